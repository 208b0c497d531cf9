"""The client of `describe`. It withholds small cells, where other methods refuse."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST
from trefed.clients.declaration import Cells, Disclosure, Summed, Value, step
from trefed.clients.measures import Measure, input_measures
from trefed.clients.moments import FEW_MISSING, add_moments, check_scale
from trefed.clients.parts import Held
from trefed.clients.summaries.grouped import GroupedClient
from trefed.clients.summaries.ordered_values import OrderedValues
from trefed.clients.summaries.search import NEAR_QUANTILES, QuantileSearch
from trefed.clients.summaries.weighted_table import COLUMN, WeightedTable
from trefed.errors import Refusal
from trefed.formula.syntax import Node
from trefed.formula.terms import Term
from trefed.options.search import Search
from trefed.options.summaries import DescribeOptions

_SETS = 5


class GuardedSearch(QuantileSearch):
    """The search for a table's quantiles."""

    client: "DescribeClient"

    def search_guards(self, search: Search, chosen: Integers) -> Integers:
        """Insist on what the step `number` checks, or counts would give back what it withheld."""
        listed, groups = search.series(self.rows.levels), np.arange(self.client.group_count)
        people = [
            np.where(group is None or groups == group, self.client.people_apart(variable), 0)
            for variable, group in (listed[k] for k in chosen)
        ]
        return np.reshape(people, (len(chosen), -1))


class DescribeClient(GroupedClient[DescribeOptions]):
    """Withholds what rests on a few people. The gate blurs what would give it back."""

    search = Held(GuardedSearch)
    weighted = Held(WeightedTable)
    disclosure = Disclosure(
        rounds="1 with weights or for factors alone; otherwise 3 to 16",
        usual=lambda options: (1, 1 if options.weights else 4),
        risks=(
            NEAR_QUANTILES,
            FEW_MISSING,
            "The coordinator can find a withheld count by subtraction. A researcher cannot.",
        ),
    )

    def dimensions(self) -> dict[str, int]:
        described = [self.rows.levels.get(name, []) for name in self.options.columns]
        # A factor's cells are its missing values, its unnamed levels and its levels.
        cells = 2 + max(map(len, described))
        return super().dimensions() | {
            "groups": self.group_count,
            "lines": self.group_count + bool(self.options.by),
            "cells": cells,
        }

    def terms(self) -> list[Term]:
        return [(item.node,) for item in self.options.group_inputs() + self.options.weight_inputs()]

    def squared_numbers(self) -> list[Node]:
        return [*super().squared_numbers(), *self.options.variables]

    def sets_summed(self) -> tuple[Integers, int]:
        return self.codes, self.group_count

    def people_with_a_third_value(self, node: Node) -> Integers | int:
        is_described = node in self.options.variables
        return np.minimum(self.people_apart(node)[-1], self.min_count) if is_described else 0

    def term_measures(self) -> Iterator[Measure]:
        options, groups = self.options, None
        if by := options.group_label:
            labels = [f"in {by}[{level}]" for level in self.rows.levels[by]]
            yield (groups := Measure(labels, groups=self.codes))
        if options.weights:
            yield from self.weighted.group_measures(list(groups.labels) if groups else ["all"])
        for item in options.column_inputs():
            part = options.part_of(item.node.label, self.study.derive)
            for measure in input_measures(self.rows, item, is_summed=True, part=part, by=groups):
                # The weighted one comes first, so that all of it sizes the noise.
                if options.weights:
                    yield self.weighted.weighed(measure)
                yield measure

    @step(
        releases={
            "rows": Value("rows in each group", ("groups",), bits=0),
            "people": Value("people in each group, and in all", ("lines",), bits=0),
        },
        no_cells=True,
    )
    def groups(self, sums: Accumulator) -> None:
        """Count the rows and the people in each group."""
        sums.add("rows", self._sizes)
        people = self._with_total(self._sizes[:, None])
        if self.rows.people is not None:
            people = self._by_line(np.zeros(len(self.rows), np.int64), 1)
        sums.add("people", people[:, 0])

    @step(
        releases={"rows": Value("rows in each group, and 1 for any other level", ("levels",), 0)},
        no_cells=True,
    )
    def level_counts(self, sums: Accumulator) -> None:
        """Find declared groups that no site holds. A described factor keeps its empty levels."""
        by, levels = self.options.group_label, self.rows.levels
        counts = [self._sizes if name == by else np.ones(len(levels[name])) for name in levels]
        sums.add("rows", np.concatenate(counts))

    @step(
        takes={"column": COLUMN},
        releases={
            "rows": Value("its missing rows and levels, by group and in all", ("lines", "cells"), 0)
        },
    )
    def factor(self, sums: Accumulator, column: Floats) -> None:
        """Count a factor's levels. A small count is withheld."""
        self.tabulate(sums, "rows", column)

    def tabulate(
        self, sums: Accumulator, name: str, column: Floats, weights: Floats | None = None
    ) -> None:
        """Add a factor's rows, or their weights, by group and in all."""
        variable, width = self.variable(column, is_factor=True), sums.values[name].shape[1]
        codes = self.rows.known_codes(variable).fill_null(-1).to_numpy()
        cells = codes + 2 - self.rows.values(variable).is_null().to_numpy()
        counts = np.bincount(self.codes * width + cells, weights, self.group_count * width)
        counts = self._with_total(counts.reshape(-1, width))
        sums.add(name, counts)
        are_people = weights is None and self.rows.people is None
        people = counts if are_people else self._by_line(cells, width)
        sums.rests_on(Cells(variable.label, people, hides=(name,)))

    @step(
        takes={"column": COLUMN},
        releases={
            "moments": Value("its count, sum and sum of squares, by group", ("groups", 2, 2)),
            "missing": Value("its missing rows, by group", ("groups",), bits=0),
            "varied": Value("zeros, withheld where a few people stand apart", ("groups",), bits=0),
        },
    )
    def number(self, sums: Accumulator, column: Floats) -> None:
        """Pool a number's mean and SD, except where they would count or describe a few people."""
        variable, size = self.variable(column, is_factor=False), self.group_count
        name, x = variable.label, self.rows.number(variable)
        check_scale(x, name)
        add_moments(sums, "moments", (series.rows.values() for series in self._by_group(variable)))
        sums.sums_values(Summed(name, x, self.codes, size, hides=("moments",)))

        held = np.array([len(series.rows) for series in self._by_group(variable)], np.int64)
        people: Integers = self._sizes - held
        sums.add("missing", people)
        if self.rows.people is not None and people.any():
            people = self.rows.people_by(np.where(np.isnan(x), self.codes, -1), size)
        sums.rests_on(Cells(name, people, hides=("missing",)))
        with_value, *apart = self.people_apart(variable)
        sums.rests_on(Cells(name, with_value, hides=("moments", "varied", "missing")))
        for people in apart:
            sums.rests_on(Cells(name, people, hides=("moments", "varied")))

    def rest_on_values(self, sums: Accumulator, variable: Node, *names: str) -> None:
        """Withhold some more sums of a number wherever its moments would count a few people."""
        for people in self.people_apart(variable):
            sums.rests_on(Cells(variable.label, people, hides=names))

    def people_apart(self, variable: Node) -> Integers:
        """Count the people in the sets that n, a mean and an SD could count, by group.

        The sets are those with a value; with one other than 0; other than 1; other than the
        commonest; and other than the two commonest, since three figures fix three counts.
        Counts above `min_count` may be understated.
        """
        if variable in self._apart:
            return self._apart[variable]
        x = self.rows.number(variable)
        people = self._apart[variable] = np.full((_SETS, self.group_count), self.min_count)
        for group, series in enumerate(self._by_group(variable)):
            some = series.lowest.values(len(series.lowest) // (64 * self.min_count) + 1)
            if len(np.unique(some)) < self.min_count + 2:
                values = series.rows.distinct()
                counts = np.diff(series.rows.up_to(values), prepend=0)
                shared = values[np.argsort(-counts)[: np.count_nonzero(counts > 1)]]
                usuals = [shared[:0], np.zeros(1), np.ones(1), shared[:1], shared[:2]]
                if self.rows.people is None:
                    people[:, group] = [counts[~np.isin(values, usual)].sum() for usual in usuals]
                else:
                    within = (self.codes == group) & ~np.isnan(x)
                    apart = (within & ~np.isin(x, usual) for usual in usuals)
                    people[:, group] = list(map(self.rows.count_people, apart))
        return people

    @cached_property
    def _apart(self) -> dict[Node, Integers]:
        return {}

    @cached_property
    def _sizes(self) -> Integers:
        return np.bincount(self.codes, minlength=self.group_count)

    def _with_total(self, by_group: AnyArray) -> AnyArray:
        return np.vstack([by_group, by_group.sum(axis=0)]) if self.options.by else by_group

    def _by_line(self, cells: Integers, width: int) -> Integers:
        """Count the people in some cells, in each group and then in all."""
        within = self.rows.people_by(self.codes * width + cells, self.group_count * width)
        overall = [self.rows.people_by(cells, width)] if self.options.by else []
        return np.vstack([within.reshape(-1, width), *overall])

    def _by_group(self, variable: Node) -> list[OrderedValues]:
        by = self.options.group
        groups = range(self.group_count) if by else [None]
        return [self.search.sorted_series.get(variable, by, group) for group in groups]

    def variable(self, position: Floats, *, is_factor: bool) -> Node:
        """Return the column that a request names."""
        if float(position) in range(len(self.options.columns)):
            variable = self.options.variables[int(position)]
            if is_factor == (variable.label in self.rows.levels):
                return variable
        raise Refusal(BAD_REQUEST, "(column)")

    @property
    def group_count(self) -> int:
        """How many groups there are."""
        return len(self.rows.levels[self.options.group_label]) if self.options.by else 1

    @cached_property
    def codes(self) -> Integers:
        """Each row's group."""
        by = self.options.group
        return self.rows.codes(by) if by else np.zeros(len(self.rows), np.int32)
