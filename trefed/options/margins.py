"""Options of standardised means and risks."""

from numbers import Real
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field, PositiveFloat, field_validator

from trefed.formula.factors import recoding, source_of, values_of
from trefed.formula.inputs import Input, Levels
from trefed.formula.literals import constant, level_name
from trefed.formula.syntax import Node, column
from trefed.options.base import FormulaOptions, Options
from trefed.options.glm import FamilyOptions
from trefed.options.study import Study
from trefed.options.summaries import distinct
from trefed.options.survival import NO_ONE_HAZARD, CoxOptions

MAX_VALUES = 50
MAX_TIMES = 20
MAX_FIGURES = 500
"""Of values by outcome's levels or times, in each group."""

_OF_AN_OUTCOME = ("glm", "gee", "lmm", "glmm", "multinomial", "ordinal")
_OF_A_TIME = ("cox", "aft")


class MarginsOptions(Options):
    """The mean prediction `of` a regression, had every row a given value of `variable`.

    The values are those `at`, or else a factor's levels, or 0 and 1. Each is compared with the
    first, overall and within each level of `by`. A model of survival gives the risk by each of
    `times`. Without its `offset`, a model of counts gives rates.
    """

    method: Literal["margins"] = "margins"
    of: str
    variable: str
    at: (
        Annotated[list[str], Field(min_length=1, max_length=MAX_VALUES), AfterValidator(distinct)]
        | None
    ) = None
    by: str | None = None
    times: (
        Annotated[
            list[PositiveFloat], Field(min_length=1, max_length=MAX_TIMES), AfterValidator(distinct)
        ]
        | None
    ) = None
    offset: bool = True

    @field_validator("at", mode="before")
    @classmethod
    def _name_values(cls, at: object) -> object:
        if not isinstance(at, list | tuple | range | np.ndarray):
            return at
        return [level_name(float(item)) if isinstance(item, Real) else item for item in at]

    @property
    def group(self) -> Node | None:
        """`by`, as an expression."""
        return None if self.by is None else column(self.by)

    def inputs(self) -> list[Input]:
        return [Input(self.group, "factor")] if self.group else []

    def follows(self) -> str:
        return self.of

    def needs(self) -> list[str]:
        return [self.of]

    def cannot_use(self, other: Options) -> str | None:
        methods = _OF_AN_OUTCOME + _OF_A_TIME
        if other.method not in methods or not isinstance(other, FormulaOptions):
            return f"margins are of a model from one of {', '.join(methods)}"
        if other.privacy:
            return "it is private, and margins have no private form"
        if isinstance(other, CoxOptions) and other.is_time_varying:
            return NO_ONE_HAZARD
        if other.method in _OF_A_TIME and not self.times:
            return "it is a model of survival, so give the `times` by which to find the risk"
        if self.times and other.method not in _OF_A_TIME:
            return "it is not a model of survival, so leave out `times`"
        if isinstance(other, CoxOptions) and self.where:
            return "its baseline needs all its rows, so write `by` in place of `where`"
        if isinstance(other, CoxOptions) and other.strata and not other.times:
            return "its strata have no names; give it `times` too"
        if isinstance(other, CoxOptions) and not self.offset:
            return "its baseline rests on any offset, so leave out `offset`"
        if not self.offset and not other.model.predictors.offsets:
            return "it has no offset to leave out"
        return None

    def moves(self, node: Node, study: Study) -> bool:
        """Tell whether an expression changes with `variable`."""
        return self.variable in study.needed([node])

    def levels_in(self, fit: Options, levels: Levels) -> list[str] | None:
        """Return the levels that a fit gives `variable`, if it takes it as a factor."""
        nodes = (item.node for item in fit.predictor_inputs() if item.node.label in levels)
        for node in nodes:
            if source_of(node) == column(self.variable):
                values = {name: level_name(constant(k)) for k, name in recoding(values_of(node))}
                return [values.get(name, name) for name in levels[node.label]]
        return None

    def stated_values(self, study: Study, levels: Levels) -> list[str] | None:
        """Return the values to compare, given the fit's levels. None leaves them to be 0 and 1."""
        known = self.levels_in(study.analyses[self.of], levels)
        return self.at or known or study.declared_levels(column(self.variable))


def prediction_label(group: str | None) -> str:
    """Name the measure of a group's first predictions, by which their noise is sized."""
    return "the predictions" if group is None else f"the predictions[{group}]"


def gives_chances(fit: Options) -> bool:
    """Tell whether a model's margins are probabilities."""
    is_binomial = isinstance(fit, FamilyOptions) and fit.is_binomial
    return is_binomial or fit.method in _OF_A_TIME or fit.predicted_factor() is not None
