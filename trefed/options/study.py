"""A study: its variables, its cohort and its analyses."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from trefed.formula.grammar import parse_condition
from trefed.formula.inputs import Input, level_name
from trefed.formula.syntax import Node, column
from trefed.options.base import Condition, Options
from trefed.options.settings import Settings

MAX_ANALYSES = 200

Outside = Literal["error", "missing"]


class Variable(Settings):
    """What is publicly known about one column."""

    levels: Annotated[list[str], Field(min_length=1)] | None = None
    bounds: tuple[float, float] | None = None
    unit: str | None = None
    outside: Outside | None = None

    @field_validator("levels", mode="before")
    @classmethod
    def _name_levels(cls, levels: Any) -> Any:
        if not isinstance(levels, list | tuple):
            return levels
        return [level_name(item) if isinstance(item, int | float) else item for item in levels]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.levels and self.bounds:
            raise ValueError("a variable has levels or bounds, not both")
        if self.levels and len(set(self.levels)) < len(self.levels):
            raise ValueError("a level is listed twice")
        if self.bounds and self.bounds[0] >= self.bounds[1]:
            raise ValueError("bounds must be [lowest, highest]")
        return self


class Cohort(Settings):
    """The rows that all of a study's analyses start from.

    Rows that lack any of the `complete` columns are left out of every analysis, so that models
    with different terms can share one set of complete cases.
    """

    dataset: str | None = None
    where: Condition | None = None
    person: str | None = None
    complete: list[str] = []


class Setting(Settings):
    """All of a study but its analyses."""

    variables: dict[str, Variable] = {}
    cohort: Cohort = Field(default_factory=Cohort)
    outside: Outside = "error"
    secure_aggregation: bool = True


class Study(Setting):
    """A whole study. `trefed.analyses.parse_study` gives each analysis its method's options."""

    analyses: Annotated[
        dict[str, SerializeAsAny[Options]], Field(min_length=1, max_length=MAX_ANALYSES)
    ]

    @property
    def setting(self) -> Setting:
        """All of the study but its analyses."""
        return Setting.model_construct(
            **{name: getattr(self, name) for name in Setting.model_fields}
        )

    def inputs(self, options: Options) -> list[Input]:
        """Return what an analysis reads from a row, and what the cohort requires to be there."""
        return options.inputs() + [Input(column(name), "group") for name in self.cohort.complete]

    def conditions(self, options: Options) -> list[Node]:
        """Return everything that a row must satisfy to take part in an analysis."""
        shared = [parse_condition(self.cohort.where)] if self.cohort.where else []
        return shared + options.conditions()

    def columns(self, options: Options) -> list[str]:
        """Return the columns that an analysis reads, filters included."""
        nodes = [item.node for item in self.inputs(options)] + self.conditions(options)
        return list(dict.fromkeys(name for node in nodes for name in node.columns()))

    def declared_levels(self, node: Node) -> list[str] | None:
        """Return the levels that the study gives a bare column."""
        variable = self.variables.get(node.value) if node.kind == "name" else None
        return variable.levels if variable else None
