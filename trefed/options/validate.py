"""Options of validating a model's predicted risks."""

from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from trefed.formula.grammar import check_expression
from trefed.formula.inputs import Input
from trefed.formula.layout import INTERCEPT
from trefed.formula.published import published_columns
from trefed.formula.surv import Surv, parse_surv
from trefed.formula.syntax import Node
from trefed.formula.terms import Formula, parse_formula
from trefed.options.base import AtEachSite, FormulaOptions, Options, refuse_specials
from trefed.options.survival import NO_ONE_HAZARD, AftOptions, CoxOptions
from trefed.stats.regression.links import LinkName

CURVES = "the curves"
"""The part of the result that holds the calibration and decision curves."""

OUTCOME = "the outcome predicted"

_Chance = Annotated[float, Field(gt=0, lt=1)]
_THRESHOLDS = [0.005, 0.01, 0.02, 0.03, 0.05, 0.075, *(k / 20 for k in range(2, 19))]
_PUBLISHED = ("formula", "coefficients", "link", "baseline_survival", "centre")


class ValidateOptions(Options):
    """How well the analysis `of`, or a published `formula` with its `coefficients`, predicts.

    A published survival model's risk by the `horizon` is 1 - S₀ ^ exp(Xβ - `centre`), where S₀ is
    its `baseline_survival`. An `external` validation does not take the `where` of its model.
    """

    method: Literal["validate"] = "validate"
    of: str | None = None
    external: bool = False
    leave_out: Literal["site"] | None = None
    formula: str | None = Field(None, kw_only=False)
    coefficients: dict[str, FiniteFloat] | None = None
    link: Literal["logit", "probit", "cloglog"] | None = None
    baseline_survival: _Chance | None = None
    centre: FiniteFloat | None = None
    horizon: Annotated[FiniteFloat, Field(gt=0)] | None = None
    thresholds: Annotated[list[_Chance], Field(max_length=100)] | None = None
    groups: Annotated[int, Field(ge=2, le=50)] = 10
    by_site: bool = True
    curves: Literal["overall", "by_site", "none"] = "overall"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if any(low >= high for low, high in pairwise(self.thresholds or ())):
            raise ValueError("each threshold must be higher than the one before")
        if self.of is None:
            self._check_published()
        elif given := [name for name in _PUBLISHED if getattr(self, name) is not None]:
            raise ValueError(f"{given[0]} describes a published model; leave it out, or else `of`")
        if self.curves == "by_site" and not self.by_site:
            raise ValueError("curves = 'by_site' needs each site's figures; leave out by_site")
        if self.curves == "none" and self.thresholds:
            raise ValueError("thresholds belong to the decision curve; leave out curves = 'none'")
        if self.leave_out and (self.external or not self.by_site):
            raise ValueError(
                "leave_out judges each site by a fit to the others; leave out external and by_site"
            )
        return self

    def _check_published(self) -> None:
        if self.formula is None or self.coefficients is None:
            raise ValueError(
                "give `of`, the name of a fitted model, or a published model's `formula` and "
                "`coefficients`"
            )
        if self.leave_out or self.external:
            raise ValueError("leave_out and external are for a fitted model, named by `of`")
        model = parse_formula(self.formula)
        refuse_specials(model)
        if not self.columns:
            raise ValueError("the formula needs at least one predictor")
        if model.response.calls("Surv"):
            parse_surv(model.response, "right")
            if self.horizon is None or self.baseline_survival is None:
                raise ValueError("a survival model needs `horizon`, and `baseline_survival` then")
            if self.link or INTERCEPT in self.coefficients:
                raise ValueError("a survival model has no link or Intercept; see `centre`")
            return
        check_expression(model.response)
        if (self.horizon, self.baseline_survival, self.centre) != (None, None, None):
            raise ValueError("horizon, baseline_survival and centre need Surv(time, event)")
        if model.predictors.intercept != (INTERCEPT in self.coefficients):
            raise ValueError(f"give the coefficient '{INTERCEPT}', or else '- 1' in the formula")

    @cached_property
    def columns(self) -> dict[str, Node]:
        """What each of a published model's coefficients multiplies."""
        if self.formula is None:
            return {}
        return published_columns(parse_formula(self.formula).predictors, self.coefficients or ())

    @property
    def calibration_link(self) -> LinkName:
        """The scale of the calibration slope and intercept."""
        return "cloglog" if self.horizon else "logit"

    @property
    def decision_thresholds(self) -> list[float]:
        """The risks at which net benefit is given."""
        return _THRESHOLDS if self.thresholds is None else self.thresholds

    def model_in(self, analyses: Mapping[str, Options]) -> Formula:
        """Return the formula of the model that is judged."""
        if self.of is None:
            return parse_formula(self.formula or "")
        fitted = analyses[self.of]
        assert isinstance(fitted, FormulaOptions)
        return fitted.model

    def surv_in(self, analyses: Mapping[str, Options]) -> Surv:
        """Return the response of a survival model."""
        return parse_surv(self.model_in(analyses).response, "right")

    def inputs(self) -> list[Input]:
        if self.formula is None:
            return []
        model = parse_formula(self.formula)
        outcome = self.surv_in({}).inputs() if self.horizon else [Input(model.response, "either")]
        numbers = [*self.columns.values(), *model.predictors.offsets]
        return outcome + [Input(node, "number") for node in numbers]

    def follows(self) -> str | None:
        return self.of

    def takes_filters(self) -> bool:
        return not self.external

    def needs(self) -> list[str]:
        return [self.of] if self.of else []

    def cannot_use(self, other: Options) -> str | None:
        if not isinstance(other, FormulaOptions) or not other.predicts:
            return f"method '{other.method}' gives no prediction for a row"
        if other.privacy:
            return "validation has no private form, and exact figures would undo that privacy"
        if getattr(other, "weights", None):
            return "validation does not weight its rows"
        response = other.model.response
        if not response.calls("Surv"):
            if getattr(other, "family", "") not in ("binomial", "quasibinomial"):
                return "it must predict a risk, as family 'binomial' and survival models do"
            if response.calls("cbind"):
                return "validation needs a row for each 0/1 outcome, and not cbind()"
            return "it is not a survival model, so leave out horizon" if self.horizon else None
        if not isinstance(other, CoxOptions | AftOptions):
            return "a penalised Cox model has no baseline; fit its terms by method 'cox'"
        if isinstance(other, CoxOptions) and other.is_time_varying:
            return NO_ONE_HAZARD
        if other.surv.censoring != "right":
            return "validation needs the outcome Surv(time, event)"
        if self.horizon is None:
            return "it is a survival model, so give the `horizon` at which to judge its risks"
        if isinstance(other, CoxOptions) and self.horizon not in (other.times or ()):
            return f"it gives no risk at the horizon; put {self.horizon:g} in its `times`"
        return None

    def at_each_site(self, analyses: Mapping[str, Options], without: str) -> AtEachSite | None:
        if not self.by_site:
            return None
        own = self if self.curves == "by_site" else self.model_copy(update={"curves": "none"})
        if not self.leave_out or not self.of:
            return AtEachSite(own)
        refit = analyses[self.of]
        if isinstance(refit, CoxOptions):
            refit = refit.model_copy(update={"times": [self.horizon], "by_site": False})
        return AtEachSite(own.model_copy(update={"of": without, "leave_out": None}), without=refit)
