"""The response of a survival model, `Surv(...)`, and its `strata()` terms."""

from dataclasses import dataclass
from typing import Literal

from trefed.errors import StudyError
from trefed.formula.factors import values_of
from trefed.formula.grammar import check_expression, learned_calls
from trefed.formula.inputs import Input
from trefed.formula.literals import level_name
from trefed.formula.syntax import Node, infix, parse
from trefed.formula.terms import Terms
from trefed.formula.time_scales import TimeScale, TimeUnit, refuse_time_scales

Censoring = Literal["right", "counting", "left", "interval2"]

FORMS: dict[Censoring, str] = {
    "right": "Surv(time, event)",
    "counting": "Surv(start, stop, event)",
    "left": "Surv(time, event, type='left')",
    "interval2": "Surv(lower, upper, type='interval2')",
}
_ARGUMENTS = ("time", "time2", "event")


@dataclass(frozen=True)
class Surv:
    """`time` is when follow-up stops, or an interval's upper end. `start` is the other end.

    With no `event`, every row of right-censored data ends in one.
    """

    censoring: Censoring
    time: Node
    event: Node | None = None
    start: Node | None = None

    def inputs(self) -> list[Input]:
        """Return what the response reads. An interval needs only one of its ends."""
        if self.censoring == "interval2" and self.start:
            lower, upper = self.start.text, self.time.text
            either = parse(f"ifelse(is_missing({lower}), {upper}, {lower})")
            return [Input(either, "group", made_of=(self.start, self.time))]
        return [Input(node, "number") for node in (self.start, self.time, self.event) if node]

    def coded(self, operator: str, code: int | str) -> Node:
        """Compare the event, as a variable of competing causes, with one of its codes."""
        assert self.event is not None
        value = Node(repr(code), "text" if isinstance(code, str) else "number", level_name(code))
        return infix(operator, values_of(self.event), value)


@dataclass(frozen=True)
class Clock:
    """Follow-up, the `scales` on which to split it, and its `unit` if any of those needs one."""

    surv: Surv
    scales: tuple[TimeScale, ...] = ()
    unit: TimeUnit | None = None

    def check_unit(self) -> None:
        """Refuse a unit that is lacking, or that would change nothing."""
        needing = [scale.call.value for scale in self.scales if scale.needs_unit]
        if needing and not self.unit:
            raise StudyError(f"{needing[0]}() needs the time_unit of follow-up, such as 'days'")
        if self.unit and not needing:
            raise StudyError("time_unit is only for splitting follow-up by age or calendar period")


def parse_surv(response: Node, *allowed: Censoring) -> Surv:
    """Read a response as R's `Surv` does, if it has one of the `allowed` forms."""
    wrong = StudyError("the outcome must be " + " or ".join(FORMS[form] for form in allowed))
    named = dict(response.keywords)
    stated = named.pop("type", None)
    unnamed = [name for name in _ARGUMENTS if name not in named]
    if not response.calls("Surv") or named.keys() - _ARGUMENTS or len(response.args) > len(unnamed):
        raise wrong
    named |= zip(unnamed, response.args, strict=False)
    if any(node.calls("factor", "as.factor") for node in named.values()):
        raise StudyError(
            "for competing risks write Surv(time, cause) without factor(), and give "
            "survival_curves `causes = [1, 2]`, or use fine_gray with `cause = 1`"
        )
    given = [check_expression(named[name]) for name in _ARGUMENTS if name in named]
    kind = stated.value if stated else "counting" if len(given) == 3 else "right"
    if "time" not in named or kind not in allowed:
        raise wrong
    if learned_calls(response):
        raise StudyError("scale() cannot be used inside Surv()")
    refuse_time_scales([response])
    match kind, given:
        case "right", [time]:
            return Surv("right", time)
        case "right", [time, event]:
            return Surv("right", time, event)
        case "left", [time, event]:
            return Surv("left", time, event)
        case "counting", [start, stop, event]:
            return Surv("counting", stop, event, start)
        case "interval2", [lower, upper]:
            return Surv("interval2", upper, None, lower)
    raise wrong


def strata_of(terms: Terms) -> list[Node]:
    """Return the expressions inside `strata()` terms, and refuse any other special term."""
    for special in terms.specials:
        if not special.calls("strata"):
            raise StudyError(f"this method cannot use the term {special.text}")
        if special.keywords or not special.args or learned_calls(special):
            raise StudyError("write strata(x) or strata(x, y), without scale()")
    return [check_expression(values_of(node)) for term in terms.specials for node in term.args]
