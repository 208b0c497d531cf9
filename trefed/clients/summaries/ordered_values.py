"""A variable's values in order, from which counts up to any value are quick."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.moments import present
from trefed.data.rows import Rows
from trefed.formula.syntax import Node
from trefed.stats.kernels import ROWS_FOR_A_KERNEL

_BUCKETS = 4096
# Fewer values are quicker to sort all at once.
_FEWEST_DEALT = 2**14
_MOST_ROWS_A_PERSON = 1024


class Ranked:
    """The values that are present, among some rows or else all."""

    def __init__(self, column: Floats, among: Integers | None = None) -> None:
        self._column, self._among = column, among
        self._sorted = np.sort(self.values())

    def __len__(self) -> int:
        return len(self._sorted)

    def values(self, step: int = 1) -> Floats:
        """Return the values of every row, or of every few."""
        return present(self._at(slice(None, None, step)))

    def in_order(self) -> Integers:
        """Return the rows, from the lowest value to the highest."""
        order = np.argsort(self._at(slice(None)))[: len(self)]
        return order if self._among is None else self._among[order]

    def up_to(self, cuts: Floats) -> Integers:
        """Count the values that are not above each cut."""
        return self._sorted.searchsorted(cuts, "right")

    def distinct(self) -> Floats:
        """Return each value once, in order."""
        return np.unique(self._sorted)

    def _at(self, places: Integers | slice) -> Floats:
        if self._among is None:
            return self._column[places]
        return self._column.take(self._among[places])


class Dealt(Ranked):
    """Many values, of which it sorts and copies only a few.

    They are dealt into buckets by size, in linear time. A bucket is opened and sorted only when a
    cut parts its values. With rounded values that is seldom, since most buckets hold just one.
    """

    def __init__(self, column: Floats, among: Integers | None = None) -> None:
        from trefed.stats.kernels.buckets import deal

        self._column, self._among, self._sorted = column, among, np.zeros(0)
        values = self._at(slice(None))
        # A little more than the range of a sample leaves just outliers to the end buckets.
        sample = np.clip(present(values[:: len(values) // 255 + 1]), -1e300, 1e300)
        self._buckets = np.empty(len(values), np.uint16)
        sizes, ends = (
            np.zeros(_BUCKETS + 1, np.int64),
            np.tile([np.inf, -np.inf], (_BUCKETS + 1, 1)),
        )
        low, high = (sample.min(), sample.max()) if len(sample) else (0.0, 0.0)
        margin = (high - low) / 4
        deal(values, low - margin, high + margin, self._buckets, sizes, ends)
        self._length = len(values) - int(sizes[-1])
        closed = np.flatnonzero(sizes[:-1])
        self._close(closed, sizes[closed], *ends[closed].T)

    def __len__(self) -> int:
        return self._length

    def up_to(self, cuts: Floats) -> Integers:
        below = self._greatest.searchsorted(cuts, "right")
        if (parted := self._least[below] <= cuts).any():
            self._open(below[parted])
            return self.up_to(cuts)
        return np.asarray(self._before[below] + super().up_to(cuts))

    def distinct(self) -> Floats:
        if (mixed := self._least[:-1] < self._greatest).any():
            self._open(np.flatnonzero(mixed))
        return np.union1d(self._sorted, self._greatest)

    def _open(self, places: Integers) -> None:
        """Sort the values of some of the closed buckets."""
        from trefed.stats.kernels.buckets import find

        wanted = np.zeros(_BUCKETS + 1, bool)
        wanted[self._closed[places]] = True
        stays, sizes = ~wanted[self._closed], np.diff(self._before)
        rows = np.empty(sizes[~stays].sum() + 1, np.int64)
        find(self._buckets, wanted, rows)
        self._sorted = np.concatenate([self._sorted, np.sort(self._at(rows[:-1]))])
        # The stable sort merges two runs in linear time.
        self._sorted.sort(kind="stable")
        self._close(
            self._closed[stays], sizes[stays], self._least[:-1][stays], self._greatest[stays]
        )

    def _close(self, buckets: Integers, sizes: Integers, least: Floats, greatest: Floats) -> None:
        self._closed, self._before = buckets, np.append(0, np.cumsum(sizes))
        # No cut parts what lies beyond the last bucket.
        self._least, self._greatest = np.append(least, np.nan), np.ascontiguousarray(greatest)


def ranked(column: Floats, among: Integers | None = None) -> Ranked:
    """Rank some rows of a column, or all, in the way that is quicker for so many."""
    is_many = len(column) >= ROWS_FOR_A_KERNEL and (among is None or len(among) >= _FEWEST_DEALT)
    return (Dealt if is_many else Ranked)(column, among)


class Joined(Ranked):
    """The values of several groups, counted without ranking them again."""

    def __init__(self, parts: Iterable[Ranked]) -> None:
        self._parts = list(parts)
        self._length = sum(map(len, self._parts))

    def __len__(self) -> int:
        return self._length

    def values(self, step: int = 1) -> Floats:
        return np.concatenate([part.values(step) for part in self._parts])

    def up_to(self, cuts: Floats) -> Integers:
        return np.asarray(sum(part.up_to(cuts) for part in self._parts))


@dataclass(frozen=True)
class OrderedValues:
    """The rows' values, each person's lowest and each person's highest."""

    rows: Ranked
    lowest: Ranked
    highest: Ranked

    @classmethod
    def of(
        cls, values: Floats, people: Integers | None, among: Integers | None = None
    ) -> "OrderedValues":
        """Rank the values of some rows, or of all, leaving out the missing ones."""
        rows = ranked(values, among)
        if people is None:
            return cls(rows, rows, rows)
        if among is not None:
            values, people = values[among], people[among]
        lowest, highest = np.full((2, people.max(initial=0) + 1), np.nan)
        np.fmin.at(lowest, people, values)
        np.fmax.at(highest, people, values)
        return cls(rows, ranked(present(lowest)), ranked(present(highest)))

    def split(self, cuts: Floats) -> Integers:
        """Count the rows up to each cut, the people up to it, and the people above it."""
        rows = lowest = highest = self.rows.up_to(cuts)
        if self.lowest is not self.rows:
            lowest, highest = self.lowest.up_to(cuts), self.highest.up_to(cuts)
        return np.array([rows, lowest, len(self.highest) - highest])


class SortedSeries:
    """Ranks each series of some rows once. Every row must have a level of `by`."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._series: dict[tuple[Node, Node | None, int | None], OrderedValues] = {}

    def get(self, variable: Node, by: Node | None, group: int | None) -> OrderedValues:
        """Return one variable's values, in one level of `by` or else in all rows."""
        if (variable, by, group) not in self._series:
            self._series[variable, by, group] = self._rank(variable, by, group)
        return self._series[variable, by, group]

    def people_between(
        self, series: tuple[Node, Node | None, int | None], low: Floats, high: Floats, enough: int
    ) -> Integers:
        """Count a series' people with a value in each closed range, up to `enough`."""
        ranked, people = self.get(*series).rows, self._rows.people
        starts, stops = ranked.up_to(np.array([np.nextafter(low, -np.inf), high]))
        if people is None:
            return np.asarray(np.minimum(stops - starts, enough))
        ordered = people[ranked.in_order()]
        stops = np.minimum(stops, starts + _MOST_ROWS_A_PERSON * enough)
        spans = zip(starts.flat, stops.flat, strict=True)
        counts = [len(np.unique(ordered[start:stop])) for start, stop in spans]
        return np.asarray(np.minimum(counts, enough)).reshape(low.shape)

    def _rank(self, variable: Node, by: Node | None, group: int | None) -> OrderedValues:
        values, people = self._rows.number(variable), self._rows.people
        if by and group is not None:
            return OrderedValues.of(values, people, self._rows.members(by, group))
        # A person with several rows may be in several groups.
        if by and people is None:
            groups = range(len(self._rows.levels[by.label]))
            joined = Joined(self.get(variable, by, k).rows for k in groups)
            return OrderedValues(joined, joined, joined)
        return OrderedValues.of(values, people)
