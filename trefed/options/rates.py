"""Options of `rates`."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    ValidationInfo,
    field_validator,
    model_validator,
)

from trefed.formula.grammar import check_expression, learned_calls
from trefed.formula.inputs import Input
from trefed.formula.literals import level_name
from trefed.formula.surv import Clock, Surv, parse_surv
from trefed.formula.syntax import Node, call, column, parse
from trefed.formula.terms import Formula
from trefed.formula.time_scales import TIME_SCALES, TimeScale, TimeUnit, time_scales_in
from trefed.options.base import FormulaOptions, refuse_specials
from trefed.options.summaries import distinct
from trefed.stats.summaries.standard_populations import european_standard

STANDARDISED = "the standardised figures"
MAX_BANDS = 120

ByStratum = list[float] | dict[str, Any]
"""A table for each of the strata in turn, by level, and then any list over the bands of age."""


class RatesOptions(FormulaOptions):
    """Events, person-time and rates, for each combination of the formula's variables.

    The formula is `Surv(time, event) ~ groups`, or `count ~ groups + offset(log(time))`.
    `standard` asks for directly standardised rates, and `reference_rates` for expected events.
    Both are over `strata` and over `age_bands`, through which people move as they grow older.
    They also move through groups and strata such as `period(entry, c(2005, 2010))` and `since(t)`.
    """

    method: Literal["rates"] = "rates"
    per: Annotated[float, Field(gt=0)] = 1.0
    age: str | None = None
    age_bands: Annotated[list[NonNegativeFloat], Field(max_length=MAX_BANDS)] = []
    age_limit: float | None = None
    time_unit: TimeUnit | None = None
    by_age: bool = False
    strata: Annotated[list[str], AfterValidator(distinct)] = []
    standard: Literal["esp2013", "cohort"] | ByStratum | None = None
    reference_rates: Literal["cohort"] | ByStratum | None = None

    @classmethod
    def check_formula(cls, formula: Formula) -> None:
        refuse_specials(formula)
        offsets = formula.predictors.offsets
        if any(map(learned_calls, [formula.response, *formula.predictors.parts, *offsets])):
            raise ValueError("rates are by groups, so scale() and bases do not apply; use cut()")
        if formula.response.calls("Surv") and not offsets:
            parse_surv(formula.response, "right", "counting")
        elif len(offsets) == 1 and offsets[0].calls("log") and not formula.response.calls("Surv"):
            check_expression(formula.response)
            if len(offsets[0].args) > 1 or offsets[0].keywords:
                raise ValueError("write offset(log(time)), with no base")
        else:
            raise ValueError(
                "write Surv(time, event) ~ groups, or count ~ groups + offset(log(time))"
            )

    @field_validator("standard", "reference_rates", mode="before")
    @classmethod
    def _named_or_stated(cls, given: Any, info: ValidationInfo) -> Any:
        names = ["esp2013", "cohort"] if info.field_name == "standard" else ["cohort"]
        if given is None or (isinstance(given, str) and given in names):
            return given
        if not isinstance(given, list | tuple | dict):
            raise ValueError(f"it must be {', '.join(map(repr, names))}, a list or a table")
        return _plain(given)

    @model_validator(mode="after")
    def _ages_are_complete(self) -> Self:
        if self.age is None:
            if self.age_bands or self.by_age or self.age_limit is not None:
                raise ValueError("age_bands, age_limit and by_age need `age`")
            if clock := self.clock():
                clock.check_unit()
            elif self.time_unit:
                raise ValueError("time_unit is for splitting follow-up, and a count has none")
            return self
        if not self.age_bands or not self.time_unit:
            raise ValueError(
                "`age` needs age_bands, the age at which each band starts, and the time_unit of "
                "follow-up"
            )
        if any(low >= high for low, high in pairwise(self.edges)):
            raise ValueError("age_bands must rise, and age_limit be above them")
        if not self.surv:
            raise ValueError(
                "a count does not say at what ages its events fell; derive bands with cut(), and "
                "name them in strata"
            )
        return self

    @model_validator(mode="after")
    def _standardises_over_something(self) -> Self:
        if not self.standardises:
            if self.strata or (self.age and not self.by_age):
                raise ValueError(
                    "strata and age are for `standard` or `reference_rates`; for rates in each "
                    "band of age, set by_age"
                )
            return self
        if not self.strata and not self.age:
            raise ValueError("say what to standardise over, with `age` or `strata`")
        if self.standard is not None:
            if self.by_age or set(self.groups) & set(self.stratifiers):
                raise ValueError("a rate cannot be directly standardised over what it is shown by")
            if self.standard == "esp2013":
                if self.strata or not self.age:
                    raise ValueError("'esp2013' is by age alone; give `age`, and no strata")
                european_standard(self.edges)
        for name, table in (("standard", self.standard), ("reference_rates", self.reference_rates)):
            if isinstance(table, list | dict) and not any(self._stated(name, table, self.strata)):
                raise ValueError(f"{name} needs a number above zero")
        return self

    def _stated(self, name: str, table: Any, strata: Sequence[str]) -> list[float]:
        """Return a table's numbers, if it has the shape that the strata and bands give it."""
        if strata:
            if not isinstance(table, dict):
                raise ValueError(f"{name} needs a table with the levels of '{strata[0]}'")
            return [x for inner in table.values() for x in self._stated(name, inner, strata[1:])]
        if self.age and not (isinstance(table, list) and len(table) == len(self.age_bands)):
            raise ValueError(f"{name} needs a list with a number for each of the age_bands")
        numbers = table if self.age else [table]
        if not all(isinstance(x, int | float) and 0 <= x < math.inf for x in numbers):
            raise ValueError(f"{name} needs one number, not negative, for each stratum")
        return list(numbers)

    @property
    def surv(self) -> Surv | None:
        """The response, unless it is a count."""
        response = self.model.response
        return parse_surv(response, "right", "counting") if response.calls("Surv") else None

    @property
    def time(self) -> Node:
        """When follow-up stops, or how long a count was made over."""
        return self.surv.time if self.surv else self.model.predictors.offsets[0].args[0]

    @property
    def groups(self) -> list[Node]:
        """The variables whose combinations each get a rate."""
        return self.model.predictors.parts

    @property
    def stratifiers(self) -> list[Node]:
        """The `strata`. Each is a variable's name, or a scale such as `period(...)`."""
        scales = tuple(f"{name}(" for name in TIME_SCALES)
        return [
            check_expression(parse(text)) if text.startswith(scales) else column(text)
            for text in self.strata
        ]

    @property
    def age_scale(self) -> TimeScale | None:
        """Attained age. Its first band, and any beyond `age_limit`, do not count."""
        if self.age is None:
            return None
        origin, cuts = column(self.age), list(filter(math.isfinite, self.edges))
        return TimeScale(call("age_band", origin, parse(str(cuts))), origin, tuple(cuts))

    def clock(self) -> Clock | None:
        if not self.surv:
            return None
        scales = [*time_scales_in([*self.groups, *self.stratifiers]), self.age_scale]
        return Clock(self.surv, tuple(filter(None, scales)), self.time_unit)

    @property
    def is_grouped(self) -> bool:
        """Whether there are rates besides the overall one."""
        return bool(self.groups) or self.by_age

    @property
    def standardises(self) -> bool:
        """Whether it gives more than crude rates."""
        return self.standard is not None or self.reference_rates is not None

    @property
    def edges(self) -> list[float]:
        """The ages between which the bands lie."""
        return [*self.age_bands, math.inf if self.age_limit is None else self.age_limit]

    @property
    def band_names(self) -> list[str]:
        """What the bands of age are called."""
        return [
            level_name(low) + (f" to <{level_name(high)}" if high < math.inf else "+")
            for low, high in pairwise(self.edges)
        ]

    def inputs(self) -> list[Input]:
        if self.surv:
            counted = self.surv.inputs()
        else:
            counted = [Input(self.model.response, "number"), Input(self.time, "number")]
        ages = [Input(column(self.age), "number")] if self.age else []
        factors = dict.fromkeys([*self.groups, *self.stratifiers])
        return counted + ages + [Input(node, "factor") for node in factors]


def _plain(table: Any) -> Any:
    """Spell a table's levels as a factor's are, and make its sequences lists."""
    if isinstance(table, dict):
        return {
            level_name(k) if isinstance(k, int | float) else k: _plain(v) for k, v in table.items()
        }
    return list(table) if isinstance(table, tuple) else table
