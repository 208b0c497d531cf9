"""Options of survival analyses."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, StrictInt, model_validator

from trefed.formula.grammar import learned_calls
from trefed.formula.inputs import Input, Role
from trefed.formula.literals import level_name
from trefed.formula.predictions import Prediction
from trefed.formula.surv import Censoring, Clock, Surv, parse_surv, strata_of
from trefed.formula.syntax import Node, infix
from trefed.formula.terms import Formula
from trefed.formula.time_scales import TimeUnit, time_scales_in, varies
from trefed.options.base import FormulaOptions, LikelihoodOptions, refuse_specials
from trefed.options.report import is_none
from trefed.options.summaries import SummaryWeights
from trefed.stats.survival.aft import DistributionName

MAX_TIMES = 200
MAX_CAUSES = 20
NO_ONE_HAZARD = (
    "its terms change during follow-up, so a row has no one hazard or risk; to predict, fit a "
    "model of what is known at entry or at a landmark time"
)
TIME_AT_RISK = "person-time, rates and tests"
"""The part of some curves that holds every digit of the time at risk. The rest is rounded."""


def _increasing(times: list[float]) -> list[float]:
    if any(earlier >= later for earlier, later in pairwise(times)):
        raise ValueError("each time must be later than the one before")
    return times


Times = Annotated[
    list[NonNegativeFloat], Field(min_length=1, max_length=MAX_TIMES), AfterValidator(_increasing)
]


Code = StrictInt | str
"""A value of a variable that says how follow-up ended."""


def _check_causes(surv: Surv, causes: list[Code], censored: Code) -> None:
    if surv.event is None:
        raise ValueError("competing risks need the outcome Surv(time, cause)")
    if len({*causes, censored}) <= len(causes):
        raise ValueError("each cause must differ from the others, and from `censored`")
    if len({isinstance(code, str) for code in [*causes, censored]}) > 1:
        raise ValueError(
            "causes and `censored` must be all numbers or all words; for causes in words, say "
            "which marks censoring, as in censored = 'alive'"
        )


class SurvOptions(FormulaOptions):
    """An analysis whose response is `Surv()`, in one of the forms in `censorings`."""

    censorings: ClassVar[tuple[Censoring, ...]] = ("right", "counting")

    @classmethod
    def check_formula(cls, formula: Formula) -> None:
        parse_surv(formula.response, *cls.censorings)
        refuse_specials(formula)

    @property
    def written(self) -> Surv:
        """The response as the formula has it."""
        return parse_surv(self.model.response, *self.censorings)

    @property
    def surv(self) -> Surv:
        """The response, with an event that is 0 or 1."""
        return self.written


class SurvivalModelOptions(SurvOptions, LikelihoodOptions):
    """A regression on times."""

    def inputs(self) -> list[Input]:
        return self.surv.inputs() + super().inputs()


class HazardsOptions(SurvivalModelOptions):
    """A model of proportional hazards, whose baseline is each site's and stratum's own."""

    ties: Literal["efron", "breslow"] = "efron"
    time_transform: Literal["identity", "log"] = "identity"

    @classmethod
    def check_formula(cls, formula: Formula) -> None:
        parse_surv(formula.response, *cls.censorings)
        strata_of(formula.predictors)
        if not formula.predictors.intercept:
            raise ValueError("this model has no intercept to remove; leave out '- 1' or '0 +'")

    @property
    def strata(self) -> list[Node]:
        """What defines strata within a site."""
        return strata_of(self.model.predictors)

    def clock(self) -> Clock:
        return Clock(self.surv)


class CoxOptions(HazardsOptions):
    """A Cox model with a baseline hazard for each site and stratum.

    The test of proportional hazards looks for coefficients that are linear in `time_transform`.
    Baseline survival is given at any `times`: the sites' mean and, with `by_site`, each one's.
    `time_unit` is that of follow-up, for `age_band()` and `period()`.
    """

    method: Literal["cox"] = "cox"
    times: Times | None = None
    by_site: bool = False
    time_unit: TimeUnit | None = Field(default=None, exclude_if=is_none)

    @model_validator(mode="after")
    def _can_be_split(self) -> Self:
        self.clock().check_unit()
        if self.times and self.is_time_varying:
            raise ValueError(f"leave out times: {NO_ONE_HAZARD}")
        return self

    @model_validator(mode="after")
    def _has_a_baseline(self) -> Self:
        if self.by_site and not self.times:
            raise ValueError("by_site gives each site's baseline survival; give its `times`")
        return self

    @model_validator(mode="after")
    def _suits_privacy(self) -> Self:
        if self.privacy and self.times:
            raise ValueError("privacy gives no baseline survival; leave out times")
        if self.privacy and self.cluster:
            raise ValueError(
                "privacy puts people into blocks that would split a cluster; leave out cluster "
                "and name the cohort's person, for errors that allow for a person's rows"
            )
        if self.privacy and self.time_transform != "identity":
            raise ValueError(
                "privacy has no test of proportional hazards; leave out time_transform"
            )
        if self.privacy and not self.model.predictors.terms:
            raise ValueError("privacy gives no likelihood, so the model needs at least one term")
        for term in self.model.predictors.terms if self.privacy else ():
            if not any(part.columns() for part in term):
                raise ValueError(
                    f"privacy cannot find that {term[0].text} is part of the baseline hazard; "
                    "use it only in interactions, written with ':'"
                )
        return self

    def clock(self) -> Clock:
        predictors = self.model.predictors
        scales = time_scales_in([*predictors.parts, *predictors.offsets, *self.strata])
        return Clock(self.surv, tuple(scales), self.time_unit)

    @property
    def is_time_varying(self) -> bool:
        """Whether any term, offset or stratum changes during follow-up."""
        predictors = self.model.predictors
        return varies(*predictors.parts, *predictors.offsets, *predictors.specials)

    def cannot_be_imputed(self) -> str | None:
        if self.is_time_varying:
            return "an imputation has no model of terms that change during follow-up"
        return super().cannot_be_imputed()

    def cannot_predict(self, prediction: Prediction) -> str | None:
        if self.is_time_varying:
            return NO_ONE_HAZARD
        if prediction.time is not None and prediction.time not in (self.times or ()):
            return f"it gives no risk by that time; put {prediction.time:g} in its `times`"
        return super().cannot_predict(prediction)

    def prediction_inputs(self, prediction: Prediction) -> list[Input]:
        strata = [] if prediction.time is None else self.strata
        return self.predictor_inputs() + [Input(node, "factor") for node in strata]

    def inputs(self) -> list[Input]:
        role: Role = "factor" if self.privacy or self.times else "group"
        return super().inputs() + [Input(node, role) for node in self.strata]


class FineGrayOptions(HazardsOptions):
    """Fine and Gray's model of the subdistribution hazard of one `cause`, stratified by site.

    The outcome is `Surv(time, variable)`. Any value but `cause` and `censored` is a competing
    event. Errors are always robust.
    """

    censorings: ClassVar[tuple[Censoring, ...]] = ("right",)

    method: Literal["fine_gray"] = "fine_gray"
    cause: Code
    censored: Code = 0
    robust: Literal[True] = True

    @model_validator(mode="after")
    def _names_a_cause(self) -> Self:
        _check_causes(self.written, [self.cause], self.censored)
        return self

    @property
    def surv(self) -> Surv:
        """The response, whose event is the `cause`."""
        return replace(self.written, event=self.written.coded("==", self.cause))

    @property
    def competing(self) -> Node:
        """The condition that a row ends in a competing event."""
        written = self.written
        return infix("&", written.coded("!=", self.cause), written.coded("!=", self.censored))

    def inputs(self) -> list[Input]:
        strata = [Input(node, "group") for node in self.strata]
        return [*super().inputs(), Input(self.competing, "number"), *strata]


class AftOptions(SurvivalModelOptions):
    """An accelerated failure time model."""

    censorings: ClassVar[tuple[Censoring, ...]] = ("right", "left", "interval2")

    method: Literal["aft"] = "aft"
    distribution: DistributionName = "weibull"

    @property
    def estimates_scale(self) -> bool:
        """Whether σ is a parameter."""
        return self.distribution != "exponential"

    def inputs(self) -> list[Input]:
        """Under privacy an interval's two ends need bounds, though one may be missing."""
        surv = self.surv
        ends = [surv.start, surv.time] if self.privacy and surv.start else []
        return super().inputs() + [Input(node, "number", required=False) for node in ends]


class SurvivalCurvesOptions(SummaryWeights, SurvOptions):
    """Survival at `times`, for each combination of the formula's variables.

    Rates are events in `per` units of person-time. Sampling weights give robust errors.
    With `causes`, the event is a variable of competing causes, and each of those listed gets its
    cumulative incidence. `restricted_mean` and `log_rank` go up to the last time.
    """

    method: Literal["survival_curves"] = "survival_curves"
    times: Times
    per: Annotated[float, Field(gt=0)] = 1.0
    causes: Annotated[list[Code], Field(min_length=1, max_length=MAX_CAUSES)] | None = None
    censored: Code = 0
    restricted_mean: bool = False
    log_rank: bool = False

    @classmethod
    def check_formula(cls, formula: Formula) -> None:
        super().check_formula(formula)
        if formula.predictors.offsets or any(map(learned_calls, formula.predictors.parts)):
            raise ValueError(
                "curves are drawn by groups, so offset(), scale() and bases do not apply"
            )

    @model_validator(mode="after")
    def _has_an_interval(self) -> Self:
        if len(self.times) < 2 and (self.written.start or not self.times[0]):
            raise ValueError("times must mark at least one interval, as in [0, 365]")
        return self

    @model_validator(mode="after")
    def _options_suit(self) -> Self:
        if self.privacy and (self.causes or self.restricted_mean or self.log_rank):
            raise ValueError("privacy gives no causes, restricted_mean or log_rank")
        if self.causes:
            _check_causes(self.written, self.causes, self.censored)
        elif self.censored != 0:
            raise ValueError("`censored` is a code among competing risks; list their `causes`")
        if self.causes and self.per != 1:
            raise ValueError(
                "`per` is for rates; for a cause's, leave out causes and write "
                "Surv(time, cause == 1)"
            )
        if self.log_rank and self.causes:
            raise ValueError(
                "log_rank does not compare incidences; use fine_gray, or for a cause's hazard "
                "leave out causes and write Surv(time, cause == 1)"
            )
        if self.log_rank and self.weights:
            raise ValueError("log_rank takes no weights; use a weighted cox model's tests")
        if self.log_rank and not self.groups:
            raise ValueError("log_rank compares groups, and the formula has none")
        return self

    @property
    def surv(self) -> Surv:
        """The response. With causes, its event is one of any cause."""
        if not self.causes:
            return self.written
        return replace(self.written, event=self.written.coded("!=", self.censored))

    @property
    def cause_names(self) -> list[str]:
        """The causes, named as levels are."""
        return [level_name(cause) for cause in self.causes or ()]

    @property
    def cause_conditions(self) -> list[Node]:
        """The condition that a row ends in each cause."""
        return [self.written.coded("==", cause) for cause in self.causes or ()]

    @property
    def grid(self) -> list[float]:
        """The intervals' edges. Without start times, follow-up begins at zero."""
        return [0.0] * (self.surv.start is None and self.times[0] > 0) + self.times

    @property
    def groups(self) -> list[Node]:
        """The variables whose combinations each get a curve."""
        return self.model.predictors.parts

    def inputs(self) -> list[Input]:
        groups = [Input(node, "factor") for node in self.groups]
        return self.surv.inputs() + groups + self.weight_inputs()


def weighted_events_label(group: Iterable[str], time: float) -> str:
    """Name the measure of a group's weighted events, in the span that ends at a time."""
    return f"weighted events of [{', '.join(group)}] by {time}"
