"""Options of linear mixed models."""

from typing import Any, Literal, Self

from pydantic import model_validator

from trefed.formula.grammar import check_expression
from trefed.formula.inputs import SITE, Input, calls_to_learn
from trefed.formula.random_effects import Grouping, groupings
from trefed.formula.syntax import Node
from trefed.formula.terms import Formula, Terms
from trefed.options.base import WeightedOptions


class LmmOptions(WeightedOptions):
    """A linear mixed model in lme4's syntax, fitted by REML or else by maximum likelihood."""

    method: Literal["lmm"] = "lmm"
    reml: bool = True

    @classmethod
    def check_formula(cls, formula: Formula) -> None:
        check_expression(formula.response)
        if not groupings(formula.predictors):
            raise ValueError("it needs a random term, such as (1 | group); or use method 'glm'")

    @model_validator(mode="after")
    def _weights_have_a_likelihood(self) -> Self:
        if self.weight_type == "sampling":
            raise ValueError("a mixed model cannot use sampling weights; use method 'gee'")
        return self

    @model_validator(mode="before")
    @classmethod
    def _no_reml_under_privacy(cls, given: Any) -> Any:
        return (
            {"reml": False} | given if isinstance(given, dict) and given.get("privacy") else given
        )

    @model_validator(mode="after")
    def _suits_privacy(self) -> Self:
        if not self.privacy:
            return self
        ids = [node for grouping in self.groupings for node in grouping.ids]
        if len(ids) > 1 or ids[0].text == SITE:
            raise ValueError(
                "privacy allows one level of groups, marked by one id that is not site; make an "
                "outer level a fixed effect, or the cluster of method 'gee'"
            )
        if self.reml:
            raise ValueError("privacy fits by maximum likelihood; leave out reml")
        if self.weight_type == "frequency":
            raise ValueError("privacy allows a mixed model only precision weights; repeat the rows")
        return self

    @property
    def groupings(self) -> list[Grouping]:
        """The random terms, by their groups."""
        return groupings(self.model.predictors)

    @property
    def blocks(self) -> list[Terms]:
        """Each set of correlated random effects."""
        return [block for grouping in self.groupings for block in grouping.blocks]

    def inputs(self) -> list[Input]:
        slopes = [item for block in self.blocks for item in block.inputs()]
        ids = [Input(node, "group") for grouping in self.groupings for node in grouping.ids]
        outcome = Input(self.model.response, "number")
        return list(dict.fromkeys([outcome, *super().inputs(), *slopes, *ids]))

    def learned(self) -> list[Node]:
        slopes = [part for block in self.blocks for part in block.parts]
        return calls_to_learn(super().learned() + slopes)
