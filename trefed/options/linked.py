"""A variable that summarises each person's records in another table."""

from collections.abc import Container
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from trefed.formula.factors import FACTOR_FUNCTIONS
from trefed.formula.grammar import TESTS, conjuncts, parse_condition
from trefed.formula.inputs import SITE
from trefed.formula.syntax import Node, column
from trefed.options.base import Condition
from trefed.options.report import is_none
from trefed.options.settings import Settings

COHORT = "cohort"

Take = Literal["any", "count", "min", "max", "sum", "mean", "first", "last"]
Owner = Literal["records", "cohort", "either"]


class Summary(Settings):
    """What to `take` of the `value`s of those of a person's records that meet `where`.

    `first` and `last` go by `order_by`, and then by the value itself.
    """

    model_config = ConfigDict(serialize_by_alias=True)

    table: Annotated[str, Field(alias="from", min_length=1)]
    where: Condition | None = Field(default=None, exclude_if=is_none)
    take: Take
    value: Condition | None = Field(default=None, exclude_if=is_none)
    order_by: Annotated[list[Condition], Field(max_length=10)] = []

    @field_validator("order_by", mode="before")
    @classmethod
    def _listed(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _complete(self) -> Self:
        take = f'take = "{self.take}"'
        if self.counts and self.value is not None:
            raise ValueError(f"{take} needs no value; to choose records, use where")
        if not self.counts and self.value is None:
            raise ValueError(f"{take} needs a value, such as a column of '{self.table}'")
        if self.take in ("first", "last") and not self.order_by:
            raise ValueError(f"{take} needs order_by, such as the column of dates")
        if self.take not in ("first", "last") and self.order_by:
            raise ValueError('order_by goes only with take = "first" or "last"')
        for part in (part for node in self.nodes for part in node.walk()):
            if part.calls("cut", "interaction", *FACTOR_FUNCTIONS):
                raise ValueError(
                    f"{part.value}() cannot be used in a summary; derive another variable with it"
                )
        return self

    def __str__(self) -> str:
        """Say what it is, in the study's words."""
        words = [
            f"{self.take} of {self.value}" if self.value else f"{self.take} of the records",
            f"from {self.table}",
            f"where {self.where}" if self.where else "",
            f"by {', '.join(self.order_by)}" if self.order_by else "",
        ]
        return " ".join(filter(None, words))

    @property
    def counts(self) -> bool:
        """Whether it only counts records, and takes no value from them."""
        return self.take in ("any", "count")

    @property
    def conditions(self) -> list[Node]:
        """What a record must satisfy."""
        return conjuncts(parse_condition(self.where)) if self.where else []

    @property
    def ranking(self) -> list[Node]:
        """What orders the records, if anything does, and then the value."""
        return [parse_condition(text) for text in (*self.order_by, self.value) if text]

    @property
    def nodes(self) -> list[Node]:
        """All of its expressions."""
        return self.conditions + self.ranking

    @property
    def names(self) -> list[str]:
        """The names in its expressions, as they are written."""
        return list(dict.fromkeys(name for node in self.nodes for name in node.columns()))

    def owner(self, written: str) -> tuple[Owner, str]:
        """Split `events.date` or `cohort.date` into whose column it is, and the column."""
        if written.startswith(f"{COHORT}."):
            return "cohort", written.removeprefix(f"{COHORT}.")
        if written.startswith(f"{self.table}."):
            return "records", written.removeprefix(f"{self.table}.")
        return "either", written

    def variables(self, own: str, derived: Container[str]) -> dict[str, str]:
        """Return the derived variables that it uses, by how it writes them.

        Its `own` name is not one, so `bmi` may be the last of a column `bmi`. The site's name is,
        since the rules must know of any analysis that can tell the sites apart.
        """
        return {
            written: name
            for written in self.names
            for owner, name in [self.owner(written)]
            if (name in derived or name == SITE)
            and (owner == "cohort" or (owner == "either" and name != own))
        }

    def columns(self, own: str, derived: Container[str]) -> list[str]:
        """Return the real columns that it names, of its table or the cohort's."""
        variables = self.variables(own, derived)
        return list(dict.fromkeys(self.owner(k)[1] for k in self.names if k not in variables))

    def pieces(self, own: str) -> dict[Node, Node]:
        """Return what is written inside it, by the hidden variable that stands for each piece.

        `sum` of `x + 1e-6 * y * (born == '1931-05-04')` hides one person's `y` in its digits, and
        so can a `where` that lets in one person's other records. So each piece is summarised too,
        over the same records, to face the rules as a piece of a term does. A count has no digits
        to spare.
        """
        if self.counts:
            return {}
        inner = (part for node in self.nodes for part in node.walk() if part is not node)
        found = [part for part in inner if part.columns() and not _only_rescales(part)]
        value = self.ranking[-1]
        # Beside another column, one that is zero for all but a few hides as a condition does.
        found += _operands(value) if len(set(value.columns())) > 1 else []
        return {column(f"{part.text}, in {own}"): part for part in found}

    def totals(self, own: str) -> dict[Node, Node]:
        """Return the pieces that it adds up, by the hidden variable that stands for each total.

        Another summary may match one of those but for a person, and be subtracted from it.
        """
        pieces = self.pieces(own).values() if self.take in ("sum", "mean") else ()
        inside = set(self.ranking[-1].walk()) if pieces else set()
        return {column(f"total {part.text}, in {own}"): part for part in pieces if part in inside}


def _operands(node: Node) -> list[Node]:
    """Return the columns whose values an expression computes with, and does not just test."""
    if node.kind == "name":
        return [node]
    if node.value in TESTS or node.calls("category"):
        return []
    return [name for arg in node.args for name in _operands(arg)]


def _only_rescales(node: Node) -> bool:
    varying = [arg for arg in node.args if arg.columns()]
    is_straight = node.value in ("+", "-", "*", "I") and len(varying) == 1
    return node.kind == "name" or (is_straight and _only_rescales(varying[0]))
