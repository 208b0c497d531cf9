"""The rows that one analysis uses at a site, and the people they belong to."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.data.codings import Coding, coding_of, crossed_coding
from trefed.data.dates import DATE, to_days
from trefed.data.expressions import Evaluator
from trefed.errors import Reason, Refusal
from trefed.formula.factors import values_of
from trefed.formula.grammar import learned_calls
from trefed.formula.inputs import Levels
from trefed.formula.literals import is_code, level_number
from trefed.formula.predictions import Prediction
from trefed.formula.syntax import Node
from trefed.options.codelists import CodeList

NOT_FINITE = Reason(
    "not_finite",
    "'{subject}' is infinite or undefined for some rows; leave them out with `where`",
)
UNKNOWN_LEVEL = Reason(
    "unknown_level",
    "'{subject}' has a level that is too rare to be named (the min_count rule); merge levels, or "
    "keep just the common ones with `where`",
)


class Predicts(Protocol):
    """A fitted model."""

    def variable(self, prediction: Prediction, rows: "Rows") -> pl.Series:
        """Return its prediction for each row."""


Predictors = Mapping[str, Predicts]


@dataclass
class _Coded:
    """A factor's `known` codes under some `levels`, and the rows found so far to have each."""

    levels: list[str]
    known: pl.Series
    has_others: bool
    members: dict[int, Integers] = field(default_factory=dict)

    @cached_property
    def codes(self) -> Integers:
        return self.known.fill_null(-1).to_numpy()


@dataclass
class Rows:
    """Filtered rows, perhaps none. Values are computed on first use, and are read-only.

    `positions` are the rows' places in the dataset. `people` numbers each row's person within
    the dataset, or is None where each row is a person. `dropped` holds the `people`, or the
    positions, of the rows lost to missing values, and `excluded` of those lost to each of the
    study's conditions in turn. `first_lacking` says, for each of `dropped`, which of the study's
    inputs was the first that it lacked. `declared` holds the levels that the study itself lists,
    and `codings` those that the data declare.
    `eligible` are the `positions` before incomplete rows were dropped, if any were. `site` names
    the site, so that seeded draws differ between sites. When `lenient`, a value that would be
    refused is missing. `predictors` are those sent to the site, by their analyses' names.
    The columns that are `absent` from the site's table are missing throughout.
    """

    frame: pl.DataFrame
    positions: Integers
    people: Integers | None = None
    dropped: Integers = field(default_factory=lambda: np.zeros(0, int))
    levels: Levels = field(default_factory=dict)
    learned: Mapping[str, AnyArray] = field(default_factory=dict)
    first_lacking: Integers = field(default_factory=lambda: np.zeros(0, int))
    excluded: list[Integers] = field(default_factory=list)
    declared: Levels = field(default_factory=dict)
    codings: Mapping[str, Coding] = field(default_factory=dict)
    codelists: Mapping[str, CodeList] = field(default_factory=dict)
    eligible: Integers | None = None
    site: str = ""
    lenient: bool = False
    absent: frozenset[str] = frozenset()
    predictors: Predictors = field(default_factory=dict)
    _cache: dict[tuple[str, Node], AnyArray] = field(default_factory=dict, init=False)
    _codes: dict[Node, _Coded] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def persons(self) -> Integers:
        """Each row's person, or its position where each row is a person."""
        return self.positions if self.people is None else self.people

    @property
    def _evaluator(self) -> Evaluator:
        return Evaluator(
            self.frame,
            self.learned,
            self.declared,
            self.codings,
            codelists=self.codelists,
            lenient=self.lenient,
        )

    def values(self, node: Node) -> pl.Series:
        """Return an input's numbers or text. A date is its days since 1970."""
        values = self._evaluator.values(values_of(node))
        return to_days(values) if values.dtype == DATE else values

    def is_date(self, node: Node) -> bool:
        """Tell whether an input's numbers stand for dates."""
        return self._evaluator.values(values_of(node)).dtype == DATE

    def coding(self, node: Node) -> Coding | None:
        """Return the order and codes that the data give an input's levels, if they give any."""
        if values_of(node).calls("interaction"):
            names = self.values(node).drop_nulls().unique().to_list()
            return crossed_coding(values_of(node), names, self.codings)
        return coding_of(node, self.codings)

    def is_coded(self, node: Node) -> bool:
        """Tell whether an input is text that stands for numbers, as value labels do."""
        coding = self.coding(node)
        return bool(coding and coding.codes) and self.values(node).dtype == pl.String

    def holds(self, condition: Node) -> Flags:
        """Return whether a condition is true of each row. A missing one is not."""
        return self._evaluator.holds(condition).to_numpy()

    def number(self, node: Node) -> Floats:
        """Return a numeric input, with NaN where it is missing."""
        if ("number", node) not in self._cache:
            values = self.values(node)
            # With no rows at any site, none can say that a column is a factor.
            if values.dtype == pl.String and (len(values) or self.lenient):
                values = self._from_text(node, values)
            floats = values.cast(pl.Float64)
            # This is five times as quick as leaving the nulls to `to_numpy`.
            numbers = (floats.fill_null(np.nan) if floats.has_nulls() else floats).to_numpy()
            ends = np.array([numbers.min(initial=np.inf), numbers.max(initial=-np.inf)])
            if not np.isfinite(ends).all() and (
                np.count_nonzero(np.isfinite(numbers)) + values.null_count() < len(numbers)
            ):
                if not self.lenient:
                    raise Refusal(NOT_FINITE, node.label)
                numbers, ends = np.where(np.isfinite(numbers), numbers, np.nan), np.full(2, np.nan)
            self._cache["number", node], self._cache["ends", node] = numbers, ends
        return self._cache["number", node]

    def _from_text(self, node: Node, text: pl.Series) -> pl.Series:
        """Return the codes behind some labels, or else the numbers that the text spells."""
        coding = self.coding(node)
        if coding and coding.codes:
            codes = pl.Series(list(coding.codes.values()), dtype=pl.Float64)
            numbers = codes.gather(level_codes(text, list(coding.codes)))
            if numbers.null_count() == text.null_count():
                return numbers
        return self._evaluator.as_number(node, text)

    def ends(self, values: Floats) -> Floats:
        """Return the least and greatest of some values."""
        return self._fact("ends", values, lambda: np.array([values.min(), values.max()]))

    def is_binary(self, values: Floats) -> bool:
        """Tell whether every value is 0 or 1."""
        if not set(values[:16].tolist()) <= {0, 1}:
            return False
        return bool(self._fact("binary", values, lambda: ((values == 0) | (values == 1)).all()))

    def _fact(self, name: str, values: Floats, find: Callable[[], ArrayLike]) -> AnyArray:
        """Find something out about some values, and only once if `number` gave them."""
        for (kind, node), known in self._cache.items():
            if known is values and kind == "number":
                if (name, node) not in self._cache:
                    self._cache[name, node] = np.asarray(find())
                return self._cache[name, node]
        return np.asarray(find())

    def codes(self, node: Node) -> Integers:
        """Return each row's position among a factor's agreed levels, with -1 where missing."""
        coded = self._coded(node)
        if coded.has_others and not self.lenient:
            raise Refusal(UNKNOWN_LEVEL, node.label)
        return coded.codes

    def known_codes(self, node: Node) -> pl.Series:
        """Do what `codes` does, with null where a value is missing or is no agreed level."""
        return self._coded(node).known

    def members(self, node: Node, level: int) -> Integers:
        """Return the rows that have one level of a factor."""
        members = self._coded(node).members
        if level not in members:
            members[level] = np.flatnonzero(self.codes(node) == level)
        return members[level]

    def _coded(self, node: Node) -> _Coded:
        levels = self.levels[node.label]
        if node not in self._codes or self._codes[node].levels != levels:
            values, is_declared = self.values(node), values_of(node).label in self.declared
            known = level_codes(values, levels, padding=not is_declared)
            has_others = known.null_count() > values.null_count()
            self._codes[node] = _Coded(list(levels), known, has_others)
        return self._codes[node]

    def groups(self, node: Node) -> Integers:
        """Number the distinct values of an id from 0, in sorted order."""
        if ("groups", node) not in self._cache:
            self._cache["groups", node] = dense_codes(self.values(node))
        return self._cache["groups", node]

    def take(self, order: Integers | slice) -> Self:
        """Return the rows at some positions, for instance in sorted order."""
        return self._at(order, self.frame[order])

    def move(self, order: Integers) -> Self:
        """Do what `take` does, freeing each column once it is copied. `self` is left with none."""
        self._cache.clear()
        self._codes.clear()
        index = pl.Series(order, dtype=pl.get_index_type())
        columns = [self.frame.drop_in_place(name).gather(index) for name in self.frame.columns]
        return self._at(order, pl.DataFrame(columns, height=len(order)))

    def _at(self, order: Integers | slice, frame: pl.DataFrame) -> Self:
        people = None if self.people is None else self.people[order]
        return replace(self, frame=frame, positions=self.positions[order], people=people)

    def with_levels(self, levels: Levels) -> Self:
        """Return the same rows with the factors' agreed levels."""
        other = self._keeping_columns(replace(self, levels=levels))
        other._codes = self._codes
        return other

    def with_learned(self, learned: Mapping[str, AnyArray]) -> Self:
        """Return the same rows with pooled state for `scale()` and the bases."""
        other = self._keeping_columns(replace(self, learned=learned))
        other._codes = {
            node: known for node, known in self._codes.items() if not learned_calls(node)
        }
        return other

    def _keeping_columns(self, other: Self) -> Self:
        """Pass on the columns already checked, which neither levels nor pooled state change."""
        other._cache = {key: known for key, known in self._cache.items() if key[1].kind == "name"}
        return other

    def count_people(self, chosen: Flags) -> int:
        """Count the people with a chosen row. `chosen` may cover just the first rows."""
        if self.people is None:
            return int(np.count_nonzero(chosen))
        return pl.Series(self.people[: len(chosen)][chosen]).n_unique()

    def people_by(self, cells: Integers, size: int) -> Integers:
        """Count the people in each of `size` cells, given each row's cell, or -1 for none.

        `cells` may cover just the first rows.
        """
        cells = cells.astype(np.int64, copy=False) + 1
        if self.people is not None:
            pairs = pl.Series(self.people[: len(cells)] * (size + 1) + cells)
            cells = pairs.unique().to_numpy() % (size + 1)
        return np.bincount(cells, minlength=size + 1)[1:]


def code_count(codes: Integers) -> int:
    """Return how many things some codes number from 0."""
    return int(codes.max()) + 1 if len(codes) else 0


def middle(values: Floats) -> Floats:
    """Return a middle value of each line of values, or 0 if the lines are empty."""
    size = values.shape[-1]
    return np.sort(values)[..., size // 2] if size else np.zeros(values.shape[:-1])


def dense_codes(values: pl.Series) -> Integers:
    """Number distinct values from 0, in sorted order."""
    return (values.rank("dense").cast(pl.Int64) - 1).to_numpy()


def level_codes(values: pl.Series, levels: list[str], *, padding: bool = False) -> pl.Series:
    """Match values to levels by name, or by value where both are numbers. Others are null.

    A value that matches no name exactly may match one in another case. With `padding`, the text
    '0420' is not the level '420'.
    """
    # Of '0420' and '420', the number is the second.
    ranked = sorted(enumerate(levels), key=lambda level: not is_code(level[1]))
    numbers = {n: code for code, name in ranked if (n := level_number(name)) is not None}
    if values.dtype != pl.String:
        by_value = {float(number): code for number, code in numbers.items()}
        return _look_up(values.cast(pl.Float64), by_value)
    codes = values.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Int32)
    if codes.null_count() == values.null_count():
        return codes
    spellings = Counter(map(str.casefold, levels))
    loose = {name.casefold(): k for k, name in enumerate(levels) if spellings[name.casefold()] == 1}
    found = {name: code for code, name in enumerate(levels)}
    for value in values.filter(codes.is_null()).drop_nulls().unique():
        number = level_number(value)
        code = loose.get(value.casefold(), None if number is None else numbers.get(number))
        if code is not None and not (padding and (is_code(value) or is_code(levels[code]))):
            found[value] = code
    return _look_up(values, found)


def _look_up(values: pl.Series, codes: Mapping[Any, int]) -> pl.Series:
    if not codes:
        return pl.repeat(None, len(values), dtype=pl.Int32, eager=True)
    # For a factor's few levels, bisection is quicker than the join that `replace_strict` makes.
    keys = sorted(codes)
    known = pl.Series(keys, dtype=values.dtype)
    places = known.head(-1).search_sorted(values)
    found = pl.Series(values.name, [codes[key] for key in keys], pl.Int32).gather(places)
    return found.set(known.gather(places).ne_missing(values), None)
