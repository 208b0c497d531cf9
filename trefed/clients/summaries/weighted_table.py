"""The weighted sums of `describe`. They rest on the same cells of people as the unweighted ones."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import Summed, Value, step
from trefed.clients.measures import PRODUCT, SQUARE, Measure
from trefed.clients.moments import add_moments, present
from trefed.clients.parts import Part
from trefed.data.rows import middle
from trefed.data.weights import row_weights
from trefed.options.summaries import EFFECTIVE_SIZES, DescribeOptions, weighted_label

if TYPE_CHECKING:
    from trefed.clients.summaries.describe import DescribeClient

COLUMN = Value("which of the columns")


def _has_weights(options: DescribeOptions) -> bool:
    return options.weights is not None


class WeightedTable(Part[DescribeOptions]):
    """Two people must not carry a group, nor those in it who have a value."""

    client: "DescribeClient"

    @cached_property
    def weights(self) -> Floats:
        """Each row's weight."""
        weights = row_weights(self.rows, self.options)
        return np.ones(len(self.rows)) if weights is None else weights

    def group_measures(self, labels: list[str]) -> Iterator[Measure]:
        """Measure each group's weights, and the squares that its effective size gives."""
        name, codes = self.options.weights, self.client.codes
        yield Measure([f"{name}[{label}]" for label in labels], self.weights, codes)
        if self.options.weight_type == "sampling":
            squares = [f"{EFFECTIVE_SIZES}[{label}]" for label in labels]
            yield Measure(squares, self.weights**2, codes, part=EFFECTIVE_SIZES, tail=SQUARE)

    def weighed(self, measure: Measure) -> Measure:
        """Return the weighted form of one of a column's measures."""
        values = self.weights if measure.values is None else self.weights * measure.values
        # Which columns computed weights had blurred would itself spell out a person's values.
        part = "" if self.options.weights in self.study.derive else measure.part
        labels = list(map(weighted_label, measure.labels))
        return replace(measure, labels=labels, values=values, part=part, tail=PRODUCT)

    @step(
        releases={"powers": Value("sums of the weights, their squares and theirs", ("groups", 3))},
        no_cells=True,
        when=_has_weights,
    )
    def weighted_groups(self, sums: Accumulator) -> None:
        """Add up each group's weights, for its effective size."""
        sums.add("powers", np.column_stack([self._by_group(self.weights**k) for k in (1, 2, 4)]))
        sums.weighs_rows(self.weights)

    @step(
        takes={"column": COLUMN},
        releases={"weight": Value("the weight behind each count of its rows", ("lines", "cells"))},
        when=_has_weights,
    )
    def weighted_factor(self, sums: Accumulator, column: Floats) -> None:
        """Add up the weights at each level of a factor. Those of a few people are withheld."""
        self.client.tabulate(sums, "weight", column, self.weights)

    @step(
        takes={"column": COLUMN},
        releases={
            "moments": Value("its weight, weighted sum and sum of squares", ("groups", 2, 2)),
            "squares": Value("the squared weights of the rows with a value", ("groups",)),
        },
        when=_has_weights,
    )
    def weighted_number(self, sums: Accumulator, column: Floats) -> None:
        """Pool a number's weighted mean and SD, except where a few people would carry them."""
        variable, codes = self.client.variable(column, is_factor=False), self.client.codes
        x, hides = self.rows.number(variable), tuple(sums.values)
        weights = np.where(np.isnan(x), 0.0, self.weights)
        members = [rows[weights[rows] > 0] for rows in self._members]
        add_moments(sums, "moments", [x[rows] for rows in members], [weights[r] for r in members])
        sums.add("squares", self._by_group(weights**2))
        self.client.rest_on_values(sums, variable, *hides)
        deviations = np.sqrt(weights) * (x - middle(present(x)))
        for values in (x, deviations):
            sums.sums_values(Summed(variable.label, values, codes, len(members), hides=hides))
        sums.weighs_fits(self._by_group(weights), np.array(list(map(self._heaviest, members))))

    @cached_property
    def _members(self) -> list[Integers]:
        sizes = np.bincount(self.client.codes, minlength=self.client.group_count)
        return np.split(np.argsort(self.client.codes, kind="stable"), np.cumsum(sizes)[:-1])

    def _by_group(self, values: Floats) -> Floats:
        return np.bincount(self.client.codes, values, self.client.group_count).astype(float)

    def _heaviest(self, rows: Integers) -> Floats:
        """Return the weights of the two heaviest people among some rows."""
        weights, people = self.weights[rows], self.rows.people
        each = weights if people is None else np.bincount(people[rows], weights)
        return np.partition(np.append(each, [0.0, 0.0]), -2)[-2:]
