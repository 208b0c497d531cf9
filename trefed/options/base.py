"""The options that every analysis has, and those that every model with a formula has."""

from collections.abc import Container, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from trefed.errors import StudyError
from trefed.formula.grammar import check_expression, conjuncts, parse_condition
from trefed.formula.inputs import Input, calls_to_learn
from trefed.formula.predictions import Prediction
from trefed.formula.surv import Clock
from trefed.formula.syntax import Node, call, column, infix, parse
from trefed.formula.terms import Formula, parse_formula, without_cluster
from trefed.options.privacy import Privacy
from trefed.options.report import Label, is_none
from trefed.options.settings import Settings
from trefed.options.weights import RowWeights


def _checked_condition(source: str) -> str:
    check_expression(parse_condition(source))
    return source


Condition = Annotated[str, AfterValidator(_checked_condition)]


def _checked_sites(sites: list[str]) -> list[str]:
    if not sites:
        raise ValueError("it must name at least one site")
    if len(set(sites)) < len(sites):
        raise ValueError("a site is listed twice")
    return sites


Sites = Annotated[list[str], AfterValidator(_checked_sites)]


class AtEachSite(NamedTuple):
    """What is run for each site: `own` on its rows alone, and any `without` on the others'.

    `own` takes its levels, scaling and knots from the analysis that it is `coded_as`, if any.
    """

    own: "Options"
    coded_as: str | None = None
    without: "Options | None" = None


class Options(Settings):
    """One analysis of a study. `where` and `sites` narrow the study's cohort."""

    predicts: ClassVar[str | None] = None
    """The kind of predictor that its result gives, if it gives one."""

    takes_imputed: ClassVar[bool] = False
    """Whether its results from an imputation's tables can be combined."""

    method: str
    label: Label | None = Field(default=None, exclude_if=is_none)
    where: Condition | None = None
    sites: Sites | None = None
    privacy: Privacy | None = None
    imputed: str | None = None

    @model_validator(mode="after")
    def _may_be_imputed(self) -> Self:
        if self.imputed is not None and (fault := self.cannot_be_imputed()):
            raise ValueError(f"imputed: {fault}")
        return self

    def cannot_be_imputed(self) -> str | None:
        """Say why it could not run on an imputation's tables, if it could not."""
        if not self.takes_imputed:
            return (
                f"method '{self.method}' cannot run on imputed tables; only a regression with "
                "standard errors can"
            )
        return "an imputation is not differentially private" if self.privacy else None

    def inputs(self) -> list[Input]:
        """Return everything that the analysis reads from a row."""
        raise NotImplementedError

    def conditions(self) -> list[Node]:
        """Return what a row must satisfy to take part."""
        return conjuncts(parse_condition(self.where)) if self.where else []

    def clock(self) -> Clock | None:
        """Say how its follow-up is split, if it is a method that can split it."""
        return None

    def part_of(self, label: str, derived: Container[str]) -> str:
        """Name the part of the result that can be blurred alone for an input, or return ""."""
        return ""

    def follows(self) -> str | None:
        """Name another analysis whose inputs, filters and complete cases this one also takes."""
        return None

    def takes_filters(self) -> bool:
        """Tell whether it takes the `where` of the analysis that it follows, with the rest."""
        return True

    def needs(self) -> list[str]:
        """Name the analyses whose released results this one's Strategy must have to start."""
        return []

    def adds(self, analyses: Mapping[str, "Options"]) -> dict[str, "Options"]:
        """Return further analyses that this one puts into the study, by name, to need them."""
        return {}

    def at_each_site(self, analyses: Mapping[str, "Options"], without: str) -> AtEachSite | None:
        """Ask for each site's own figures. `without` will name the fit that leaves the site out."""
        return None

    def cannot_use(self, other: "Options") -> str | None:
        """Say why an analysis that this one follows or needs will not do, if it will not."""
        return None

    def predictor_inputs(self) -> list[Input]:
        """Return what it takes to predict for a row."""
        return []

    def prediction_inputs(self, prediction: Prediction) -> list[Input]:
        """Return what it takes to derive a variable from it."""
        return self.predictor_inputs()

    def predicted_factor(self) -> Node | None:
        """Return the outcome, if a chance is predicted for each of its levels."""
        return None

    def cannot_predict(self, prediction: Prediction) -> str | None:
        """Say why its result could not give a derived variable, if it could not."""
        if self.predicts is None:
            return f"method '{self.method}' gives no prediction for a row"
        if prediction.function != "predict":
            return f"it is a model, so write predict({prediction.analysis})"
        if prediction.time is not None and self.method != "cox":
            return "only a Cox model gives a risk by a time, so leave out time"
        if self.predicted_factor() and prediction.level is None:
            return "it gives a chance for each level of its outcome; choose one with level='...'"
        if prediction.level is not None and not self.predicted_factor():
            return "it gives one number for a row, so leave out level"
        return None

    def learned(self) -> list[Node]:
        """Return the calls, such as `scale(age)`, whose state comes from the pooled rows."""
        return calls_to_learn(item.node for item in self.inputs())


class FormulaOptions(Options):
    """An analysis with a formula. Subclasses widen `check_formula` to allow special forms."""

    formula: str = Field(kw_only=False)

    @model_validator(mode="before")
    @classmethod
    def _cluster_as_an_option(cls, given: Any) -> Any:
        """`+ cluster(id)` is only another spelling, so nothing further on ever sees it."""
        source = given.get("formula") if isinstance(given, Mapping) else None
        if not isinstance(source, str) or "cluster" not in cls.model_fields:
            return given
        try:
            formula, cluster = without_cluster(source)
        except StudyError as error:
            raise ValueError(f"formula: {error}") from None
        if cluster is None:
            return given
        if given.get("cluster") not in (None, cluster):
            raise ValueError(f"the formula has cluster({cluster}), so leave out `cluster`")
        return {**given, "formula": formula, "cluster": cluster}

    @field_validator("formula")
    @classmethod
    def _valid_formula(cls, source: str) -> str:
        cls.check_formula(parse_formula(source))
        return source

    @classmethod
    def check_formula(cls, formula: Formula) -> None:
        """Refuse a response or a special term that this method does not understand."""
        check_expression(formula.response)
        refuse_specials(formula)

    @property
    def model(self) -> Formula:
        """The parsed formula."""
        return parse_formula(self.formula)

    def predictor_inputs(self) -> list[Input]:
        return self.model.predictors.inputs()

    def learned(self) -> list[Node]:
        return calls_to_learn(self.model.predictors.parts + [item.node for item in self.inputs()])


def refuse_specials(formula: Formula) -> None:
    """Refuse `strata()` and random effects."""
    for special in formula.predictors.specials:
        raise ValueError(f"this method cannot use the term {special.text}")


class WeightedOptions(RowWeights, FormulaOptions):
    """A model whose rows may be weighted. A row of weight zero takes no part."""

    predicts: ClassVar[str | None] = "linear"
    takes_imputed: ClassVar[bool] = True

    def cannot_be_imputed(self) -> str | None:
        if self.weight_type == "frequency":
            return "a row with a frequency weight stands for many, who cannot share one draw"
        return super().cannot_be_imputed()

    def covaries(self) -> bool:
        """Tell whether the result has covariances between terms."""
        return len(self.model.predictors.terms) > 1

    def inputs(self) -> list[Input]:
        return self.model.predictors.inputs() + self.weight_inputs()

    def conditions(self) -> list[Node]:
        return super().conditions() + [unless_zero(item.node) for item in self.weight_inputs()]


class LikelihoodOptions(WeightedOptions):
    """A model fitted by likelihood. `robust` gives sandwich errors, and `cluster` clustered."""

    robust: bool = False
    cluster: str | None = None

    @property
    def uses_sandwich(self) -> bool:
        """Whether the errors are robust."""
        return self.robust or self.cluster is not None or self.weight_type == "sampling"

    def inputs(self) -> list[Input]:
        return super().inputs() + ([Input(column(self.cluster), "group")] if self.cluster else [])


def unless_zero(node: Node) -> Node:
    """Return the condition that a value is not zero. A missing one is left to count as missing."""
    return infix("|", call("is_missing", node), infix(">", call("abs", node), parse("0")))
