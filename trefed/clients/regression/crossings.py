"""A site's counts of the people in the tables that two terms of a regression make."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import compress
from typing import ClassVar

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.cells import has_three_values
from trefed.clients.declaration import Value, step
from trefed.clients.measures import NO_ROWS, SQUARE, Measure
from trefed.clients.parts import Part
from trefed.clients.threshold import THRESHOLD, add_threshold
from trefed.data.rows import Rows
from trefed.formula.crossings import crossings, numbers_in, sizes_in
from trefed.formula.inputs import CELLS_APART, MADE_CELLS, SUMS_BY_LEVEL
from trefed.formula.syntax import Node
from trefed.options.base import WeightedOptions
from trefed.options.computed import (
    is_computed,
    is_linear,
    outcomes_of,
    plain_source,
    sums_outcome_by_level,
)
from trefed.options.survival import HazardsOptions

_FIRST_LOOK = 1024
# In units of min_count. A larger margin would not make a correlation's rounding any finer.
_AMPLE = 1024
# Likewise. Behind more events than this, an estimate has the least noise that any does.
_MANY_EVENTS = 16


def _has_terms(options: WeightedOptions) -> bool:
    return bool(options.model.predictors.terms)


class Crossings(Part[WeightedOptions]):
    """Finds the small cells of two terms, or of a term and the outcome, which a fit gives away."""

    keeps: ClassVar[Mapping[str, Value]] = {
        "number_cells": Value(
            "how many cells each number makes, and its pooled mean",
            ("numbers", 2),
            when=_has_terms,
        ),
    }

    def dimensions(self) -> dict[str, int]:
        sizes = {"numbers": len(self._numbers)}
        return sizes | self._crossed_sizes if "number_cells" in self.kept else sizes

    @step(
        releases={
            "rows": Value("rows used", bits=0),
            "sums": Value("the sum of each number in the formula", ("numbers",)),
            "varied": Value("1 where the site has more than two of its values", ("numbers",), 0),
            "zeros": Value("rows where it is zero, up to min_count", ("numbers",), bits=0),
            **THRESHOLD,
        },
        when=_has_terms,
        no_cells=True,
    )
    def numbers(self, sums: Accumulator) -> None:
        """Find the numbers that have two values or some zeros, and so make cells."""
        values = list(map(self.rows.number, self._numbers))
        sums.add("rows", len(self.rows))
        sums.add("sums", np.array([x.sum() for x in values]))
        sums.add("varied", np.array(list(map(has_three_values, values))))
        zeros = [np.count_nonzero(self._source(self.rows, node) == 0) for node in self._numbers]
        sums.add("zeros", np.minimum(zeros, self.min_count))
        add_threshold(sums, self.min_count)

    @step(
        releases={
            "people": Value(
                "people in each cell of two terms, up to min_count, or 16 times that of an outcome",
                ("crossed",),
                bits=0,
            ),
            "margins": Value("people at each level of those terms", ("margins",), bits=0),
        },
        when=_has_terms,
        # The host has these tables in the cross-products, and uses them only to withhold.
        no_cells=True,
    )
    def crossings(self, sums: Accumulator) -> None:
        """Find the small cells that the result would give, so that it is left out or blurred."""
        self.client.handed("number_cells")
        codes = partial(self._codes, self.rows)
        margins = [{node: size} for node, size in sizes_in(self._tables).items()]
        enough = [
            self.min_count * (1 if table.keys().isdisjoint(self._outcomes) else _MANY_EVENTS)
            for table in self._tables
        ]
        people = [
            count_tables(self.rows, [table], codes, most)
            for table, most in zip(self._tables, enough, strict=True)
        ]
        sums.add("people", np.concatenate([np.zeros(0, np.int64), *people]))
        sums.add("margins", count_tables(self.rows, margins, codes, _AMPLE * self.min_count))
        if sums_outcome_by_level(self.options):
            sums.shows(self._sums_by_level(codes))
        if self.counted:
            sums.shows([Measure([CELLS_APART], positions=NO_ROWS)])
            sums.shows(self._made_cells(codes))

    def _made_cells(self, codes: Callable[[Node, int, int], AnyArray]) -> Iterator[Measure]:
        """Measure the counted tables of a variable that the study computes, and so can shift.

        `age > 50` and `age > 52` may differ by many people, and yet by few of some level. The
        cells of a first level follow from the margins.
        """
        for table in self.counted:
            if 1 not in table.values() and any(is_computed(node, self.study) for node in table):
                is_inner = np.ones(list(table.values()), bool)
                for axis in range(len(table)):
                    np.moveaxis(is_inner, axis, 0)[0] = False
                places = np.append(np.where(is_inner.flat, is_inner.cumsum() - 1, -1), -1)
                name = ":".join(node.label for node in table)
                yield Measure(
                    [f"cell {k} of {name}" for k in np.flatnonzero(is_inner)],
                    groups=places[_cells(table, codes, len(self.rows))],
                    part=MADE_CELLS,
                )

    @cached_property
    def counted(self) -> list[dict[Node, int]]:
        """The tables whose counts an exact fit gives, and that no measure stands for.

        Those of two terms are in the cross-products, unless a continuous term weighs each row.
        """
        options, cells = self.options, self.kept["number_cells"][:, 0]
        if isinstance(options, HazardsOptions) or options.clock():
            return []
        is_table = is_linear(options) or all(
            size == 2 or node in self._outcomes
            for node, size in zip(self._numbers, cells, strict=True)
        )
        return [
            table
            for table in self._tables
            if (
                is_table
                if table.keys().isdisjoint(self._outcomes)
                else not sums_outcome_by_level(options)
            )
        ]

    def people_in(self, table: Mapping[Node, int], rows: Rows) -> Integers:
        """Count the people in each cell of a table among some other rows."""
        cells = _cells(table, partial(self._codes, rows), len(rows)) if len(rows) else NO_ROWS
        return rows.people_by(cells, math.prod(table.values()))

    def _codes(self, rows: Rows, node: Node, size: int, first: int) -> AnyArray:
        if node not in self._cuts:
            return rows.codes(node)[:first]
        if size == 1:
            return np.where(self._source(rows, node)[:first] == 0, -1, 0)
        return np.asarray(rows.number(node)[:first] > self._cuts[node])

    @cached_property
    def _cuts(self) -> dict[Node, float]:
        return dict(zip(self._numbers, self.kept["number_cells"][:, 1], strict=True))

    def _sums_by_level(self, codes: Callable[[Node, int, int], AnyArray]) -> Iterator[Measure]:
        """Measure an outcome that is often zero, or has two values, in each cell of each term.

        Two cohorts may differ by many people of a level, and yet by only one with the outcome.
        """
        outcome = self.options.model.response
        for table in self._tables if outcome in self._numbers else ():
            term = {node: size for node, size in table.items() if node != outcome}
            if outcome in table and 1 not in term.values():
                name = ":".join(node.label for node in term)
                cells = range(math.prod(term.values()))
                yield Measure(
                    [f"the sum of {outcome.label} in cell {k} of {name}" for k in cells],
                    self.rows.number(outcome),
                    _cells(term, codes, len(self.rows)),
                    part=SUMS_BY_LEVEL,
                    tail=SQUARE,
                )

    @step(
        takes={"tables": Value("1 for each table that has a small cell", ("crossings",))},
        releases={},
        when=_has_terms,
        no_cells=True,
    )
    def open_tables(self, sums: Accumulator, tables: Floats) -> None:
        """Hear that the fit is exact beside a small cell, which a table's margins would give."""
        self.memory["open tables"] = tables
        sums.shows([Measure(["a small cell of two terms"])])

    @property
    def left_open(self) -> list[list[Node]]:
        """The variables of each such table."""
        if "open tables" not in self.memory:
            return []
        return list(map(list, compress(self._tables, self.memory["open tables"])))

    @cached_property
    def _numbers(self) -> list[Node]:
        return numbers_in(self.options.model.predictors, self._outcomes, self.rows.levels)

    @cached_property
    def _outcomes(self) -> list[Node]:
        return outcomes_of(self.options, self.rows.levels)

    def _source(self, rows: Rows, node: Node) -> Floats:
        """Return the values whose zeros count, which `scale(x)` or `log(x + 1)` only moves."""
        return rows.number(plain_source(self.study, node) or node)

    @cached_property
    def _tables(self) -> list[dict[Node, int]]:
        sizes = np.clip(self.kept["number_cells"][:, 0], 0, 2).astype(int).tolist()
        return crossings(
            self.options.model.predictors,
            self.rows.levels,
            dict(zip(self._numbers, sizes, strict=True)),
            self._outcomes,
            between_terms=self.options.covaries(),
        )

    @cached_property
    def _crossed_sizes(self) -> dict[str, int]:
        return {
            "crossings": len(self._tables),
            "crossed": sum(math.prod(table.values()) for table in self._tables),
            "margins": sum(sizes_in(self._tables).values()),
        }


def _cells(
    table: Mapping[Node, int], codes: Callable[[Node, int, int], AnyArray], first: int
) -> Integers:
    cells = np.zeros(first, np.int64)
    for node, size in table.items():
        own = codes(node, size, first)
        cells = np.where((cells < 0) | (own < 0), -1, cells * size + own)
    return cells


def count_tables(
    rows: Rows,
    tables: Sequence[Mapping[Node, int]],
    codes: Callable[[Node, int, int], AnyArray],
    enough: int,
) -> Integers:
    """Count the people in every cell of some tables, end to end, up to `enough`.

    `codes` gives the cell, or -1, of a variable of some size in so many first rows. More rows are
    read only while some cell is short.
    """

    def people(table: Mapping[Node, int], first: int) -> Integers:
        cells = _cells(table, codes, min(first, len(rows)))
        counts = rows.people_by(cells, math.prod(table.values()))
        if counts.min() < enough and first < len(rows):
            return people(table, 8 * first)
        return np.minimum(counts, enough)

    return np.concatenate([np.zeros(0, np.int64), *(people(t, _FIRST_LOOK) for t in tables)])
