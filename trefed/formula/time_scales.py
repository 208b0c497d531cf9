"""The terms that change during follow-up: `since()`, `age_band()`, `period()` and `time_band()`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from trefed.errors import StudyError
from trefed.formula.literals import constants, day_of, level_name
from trefed.formula.syntax import Node

MAX_CUTS = 120
SINCE = "since"
BANDS = ("age_band", "period", "time_band")
TIME_SCALES = (SINCE, *BANDS)

TimeUnit = Literal["years", "months", "weeks", "days"]
UNITS_IN_A_YEAR = {"years": 1.0, "months": 12.0, "weeks": 365.25 / 7, "days": 365.25}

_USES = {
    SINCE: "since(t), for the time t at which something begins",
    "age_band": "age_band(age, c(50, 60)), for the age at time zero and the ages to split at",
    "period": "period(entry, c(2005, 2010)), for the date of time zero and the years to split at",
    "time_band": "time_band(c(30, 365)), or time_band(t, c(30, 365)) to count from a time t",
}


@dataclass(frozen=True)
class TimeScale:
    """Something that runs with follow-up, from each row's `origin`, and is split at `cuts`.

    A period's cuts are years, or days since 1970 if it has `dated` cuts.
    """

    call: Node
    origin: Node | None
    cuts: tuple[float, ...] = (0.0,)
    dated: bool = False

    @classmethod
    def of(cls, call: Node) -> "TimeScale":
        """Check a call's arguments."""
        origins = call.args if call.calls(SINCE) else call.args[:-1]
        needs_origin = call.calls(SINCE, "age_band")
        if call.keywords or not call.args or len(origins) > 1 or (needs_origin and not origins):
            raise StudyError(f"write {_USES[call.value]}")
        origin = next(iter(origins), None)
        if origin and time_scales_in([origin]):
            raise StudyError(f"{origin.text} changes with time, so it cannot be in {call.value}()")
        if call.calls(SINCE):
            return cls(call, origin)
        if call.args[-1].kind != "list":
            raise StudyError(f"write {_USES[call.value]}")
        written, days = constants(call.args[-1]), list(map(day_of, call.args[-1].args))
        dated = call.calls("period") and None not in days
        cuts = [float(x) for x in (days if dated else written) if isinstance(x, int | float)]
        is_rising = len(cuts) == len(written) and cuts == sorted(set(cuts))
        if not is_rising or len(cuts) > MAX_CUTS or not all(map(math.isfinite, cuts)):
            raise StudyError(
                f"{call.value}() needs up to {MAX_CUTS} finite values to split at, in increasing "
                "order; the first and last bands are open"
            )
        if call.calls("period") and not dated and not 1 <= cuts[0] <= cuts[-1] <= 9999:
            raise StudyError("period() splits at years, or at dates such as '2020-03-23'")
        return cls(call, origin, tuple(cuts), dated)

    @property
    def needs_unit(self) -> bool:
        """Whether its cuts are in other units than follow-up's."""
        return self.call.calls("age_band", "period")

    @property
    def levels(self) -> list[str]:
        """What its bands are called."""
        cuts = list(map(level_name, constants(self.call.args[-1])))
        if self.call.calls("time_band"):
            between = [f"{low} to {high}" for low, high in pairwise(cuts)]
            return [f"up to {cuts[0]}", *between, f"after {cuts[-1]}"]
        between = [f"{low} to <{high}" for low, high in pairwise(cuts)]
        return [f"<{cuts[0]}", *between, f"{cuts[-1]}+"]

    @property
    def column(self) -> str:
        """The name of its values among split rows' columns. No study can write it."""
        return f"`{self.call.text}"


def time_scales_in(nodes: Iterable[Node]) -> list[TimeScale]:
    """Return the distinct parts of some expressions that change during follow-up."""
    calls = (part for node in nodes for part in node.walk() if part.calls(*TIME_SCALES))
    return list(map(TimeScale.of, dict.fromkeys(calls)))


def varies(*nodes: Node) -> bool:
    """Tell whether any of some expressions changes during follow-up."""
    return any(part.calls(*TIME_SCALES) for node in nodes for part in node.walk())


def refuse_time_scales(nodes: Iterable[Node]) -> None:
    """Refuse what changes during follow-up, where there is no follow-up to split."""
    for scale in time_scales_in(nodes):
        raise StudyError(
            f"{scale.call.value}() changes during follow-up, so it can be used only among the "
            "terms of a cox or rates formula that has Surv()"
        )
