"""A variable's values in order, from which counts up to any value are quick."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.moments import present
from trefed.data.rows import Rows
from trefed.formula.syntax import Node

_BUCKETS = 4096
_ROWS_A_BUCKET = 16


class Ranked:
    """Values that are sorted only where a count needs them to be.

    They are first dealt into buckets by size, in linear time. A binary search for a cut is then
    right once the cut's own bucket is sorted, and a search for quantiles visits few buckets.
    """

    def __init__(self, values: Floats) -> None:
        self._size = min(len(values) // _ROWS_A_BUCKET + 1, _BUCKETS)
        # The range of a sample leaves outliers to the end buckets.
        sample = np.clip(values[:: len(values) // 255 + 1], -1e300, 1e300)
        ends = (sample.min(), sample.max()) if len(sample) else (0, 0)
        self._low, self._high = map(float, ends)
        buckets = self._buckets(values)
        order = np.argsort(buckets, kind="stable")
        self.values = values.take(order)
        self._starts = buckets.take(order).searchsorted(np.arange(self._size + 1, dtype=np.uint16))
        self._unsorted = np.ones(self._size, bool)

    def __len__(self) -> int:
        return len(self.values)

    def up_to(self, cuts: Floats) -> Integers:
        """Count the values that are not above each cut."""
        buckets = self._buckets(cuts)
        for bucket in set(buckets[self._unsorted[buckets]].tolist()):
            self.values[self._starts[bucket] : self._starts[bucket + 1]].sort()
        self._unsorted[buckets] = False
        return self.values.searchsorted(cuts, "right")

    def _buckets(self, values: Floats) -> Integers:
        """Rounding may blur a bucket's edge, but it never puts a larger value in a lower one."""
        scaled = np.clip(values, self._low, self._high)
        scaled -= self._low
        scaled *= (self._size - 1) / max(self._high - self._low, 1e-300)
        return scaled.astype(np.uint16)


class Joined(Ranked):
    """The values of several groups, counted without ranking them again."""

    def __init__(self, parts: Iterable[Ranked]) -> None:
        self._parts = list(parts)

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def up_to(self, cuts: Floats) -> Integers:
        return np.asarray(sum(part.up_to(cuts) for part in self._parts))


@dataclass(frozen=True)
class Series:
    """The rows' values, each person's lowest and each person's highest."""

    rows: Ranked
    lowest: Ranked
    highest: Ranked

    @classmethod
    def of(cls, values: Floats, people: Integers | None) -> "Series":
        """Rank values, leaving out the missing ones."""
        rows = Ranked(present(values))
        if people is None:
            return cls(rows, rows, rows)
        lowest, highest = np.full((2, people.max(initial=0) + 1), np.nan)
        np.fmin.at(lowest, people, values)
        np.fmax.at(highest, people, values)
        return cls(rows, Ranked(present(lowest)), Ranked(present(highest)))

    def split(self, cuts: Floats) -> Integers:
        """Count the rows up to each cut, the people up to it, and the people above it."""
        counts = {ranked: ranked.up_to(cuts) for ranked in {self.rows, self.lowest, self.highest}}
        above = len(self.highest) - counts[self.highest]
        return np.array([counts[self.rows], counts[self.lowest], above])


class SortedSeries:
    """Ranks each series of some rows once. Every row must have a level of `by`."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._series: dict[tuple[Node, Node | None, int | None], Series] = {}
        self._members: dict[tuple[Node, int], Integers] = {}

    def get(self, variable: Node, by: Node | None, group: int | None) -> Series:
        """Return one variable's values, in one level of `by` or else in all rows."""
        if (variable, by, group) not in self._series:
            self._series[variable, by, group] = self._rank(variable, by, group)
        return self._series[variable, by, group]

    def _rank(self, variable: Node, by: Node | None, group: int | None) -> Series:
        values, people = self._rows.number(variable), self._rows.people
        if by and group is not None:
            if (by, group) not in self._members:
                self._members[by, group] = np.flatnonzero(self._rows.codes(by) == group)
            chosen = self._members[by, group]
            return Series.of(values[chosen], None if people is None else people[chosen])
        # A person with several rows may be in several groups.
        if by and people is None:
            groups = range(len(self._rows.levels[by.label]))
            joined = Joined(self.get(variable, by, k).rows for k in groups)
            return Series(joined, joined, joined)
        return Series.of(values, people)
