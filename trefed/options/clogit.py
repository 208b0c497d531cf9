"""Options of conditional logistic regression."""

from typing import Literal, Self

from pydantic import model_validator

from trefed.formula.grammar import check_expression, learned_calls
from trefed.formula.inputs import Input
from trefed.formula.surv import Surv, strata_of
from trefed.formula.syntax import parse
from trefed.formula.terms import Formula
from trefed.options.survival import HazardsOptions


class ClogitOptions(HazardsOptions):
    """Conditional logistic regression, as in `case ~ x + strata(set)`. A set lies within a site.

    `ties` matters only in a set with several cases. Weights and robust errors need an
    approximation, as in R.
    """

    method: Literal["clogit"] = "clogit"
    ties: Literal["exact", "efron", "breslow"] = "exact"  # type: ignore[assignment]
    time_transform: Literal["identity"] = "identity"

    @classmethod
    def check_formula(cls, formula: Formula) -> None:
        response = formula.response
        if response.calls("Surv") or learned_calls(response) or not response.columns():
            raise ValueError("the outcome must be 1 for a case and 0 for a control")
        check_expression(response)
        if not strata_of(formula.predictors):
            raise ValueError("name the matched sets, as in case ~ x + strata(set)")
        if not formula.predictors.intercept:
            raise ValueError("this model has no intercept to remove; leave out '- 1' or '0 +'")
        if not formula.predictors.terms:
            raise ValueError("the model needs at least one term besides strata()")

    @model_validator(mode="after")
    def _exact_is_plain(self) -> Self:
        if self.ties == "exact" and (self.weights or self.uses_sandwich):
            raise ValueError(
                "weights, robust and cluster need ties = 'efron', which is also exact if each set "
                "has one case"
            )
        return self

    def cannot_be_imputed(self) -> str | None:
        return "an imputation has no model of matched sets"

    @property
    def surv(self) -> Surv:
        """A set is a risk set: its cases have an event at the time when its controls leave."""
        return Surv("right", parse("1"), self.model.response)

    def inputs(self) -> list[Input]:
        read = [item for item in super().inputs() if item.node != self.surv.time]
        return read + [Input(node, "group") for node in self.strata]


def discordant_labels(column: str) -> tuple[str, str]:
    """Name the measures of the cases who are above, and below, a control of theirs."""
    return f"cases above a control in {column}", f"cases below a control in {column}"
