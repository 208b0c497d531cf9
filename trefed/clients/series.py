"""A variable's values in order, from which counts up to any value are quick."""

from dataclasses import dataclass

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.data.rows import Rows
from trefed.formula.syntax import Node


@dataclass(frozen=True)
class Series:
    """A series' values, each person's lowest and each person's highest, all sorted."""

    values: Floats
    lowest: Floats
    highest: Floats

    @classmethod
    def of(cls, values: Floats, people: Integers | None) -> "Series":
        """Sort values, leaving out the missing ones."""
        if people is None:
            values = np.sort(values)
            values = values[: np.searchsorted(values, np.nan)]
            return cls(values, values, values)
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        values, people = values[order], people[order]
        first = np.unique(people, return_index=True)[1]
        last = len(people) - 1 - np.unique(people[::-1], return_index=True)[1]
        return cls(values, values[np.sort(first)], values[np.sort(last)])

    def split(self, cuts: Floats) -> Integers:
        """Count the rows up to each cut, the people up to it, and the people above it."""
        counts = [x.searchsorted(cuts, "right") for x in (self.values, self.lowest, self.highest)]
        return np.array([counts[0], counts[1], len(self.highest) - counts[2]])


class SortedSeries:
    """Sorts each series of some rows once."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._series: dict[tuple[Node, Node | None, int | None], Series] = {}
        self._members: dict[tuple[Node, int], Integers] = {}

    def get(self, variable: Node, by: Node | None, group: int | None) -> Series:
        """Return one variable's values, in one level of `by` or else in all rows."""
        if (variable, by, group) not in self._series:
            values, people = self._rows.number(variable), self._rows.people
            if by and group is not None:
                if (by, group) not in self._members:
                    self._members[by, group] = np.flatnonzero(self._rows.codes(by) == group)
                chosen = self._members[by, group]
                values, people = values[chosen], None if people is None else people[chosen]
            self._series[variable, by, group] = Series.of(values, people)
        return self._series[variable, by, group]
