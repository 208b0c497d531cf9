"""A variable's values in order, from which counts up to any value are quick."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.clients.moments import present
from trefed.data.rows import Rows
from trefed.formula.syntax import Node

_BUCKETS = 4096
# Fewer values are quicker to sort all at once.
_FEWEST_DEALT = 2**16
_MOST_ROWS_A_PERSON = 1024


class Ranked:
    """The values that are present, among some rows or else all. It keeps no copy of them.

    The rows are dealt into buckets by size, in linear time. A count up to a cut then needs only
    the cut's own bucket sorted, and a search for quantiles visits ever fewer buckets.
    """

    def __init__(self, column: Floats, among: Integers | None = None) -> None:
        values = column if among is None else column[among]
        if (missing := np.isnan(values)).any():
            among = np.flatnonzero(~missing) if among is None else among[~missing]
            values = values[~missing]
        self._column, self._size = column, 1 if len(values) < _FEWEST_DEALT else _BUCKETS
        # The range of a sample leaves outliers to the end buckets.
        sample = np.clip(values[:: len(values) // 255 + 1], -1e300, 1e300)
        ends = (sample.min(), sample.max()) if len(sample) else (0, 0)
        self._low, self._high = map(float, ends)
        buckets = self._buckets(values)
        order = np.argsort(buckets, kind="stable")
        self._rows = (order if among is None else among.take(order)).astype(np.uint32)
        self._sizes = np.bincount(buckets, minlength=self._size)
        self._open(np.zeros(self._size, bool))

    def __len__(self) -> int:
        return len(self._rows)

    def values(self, step: int = 1) -> Floats:
        """Return every value, or every few, in rough order."""
        return self._column.take(self._rows[::step])

    def in_order(self) -> Integers:
        """Return the rows, from the lowest value to the highest."""
        return self._rows[np.argsort(self.values())].astype(np.int64)

    def up_to(self, cuts: Floats) -> Integers:
        """Count the values that are not above each cut."""
        # In single precision a cut could be given another bucket than an equal value has.
        cuts = np.asarray(cuts, np.float64)
        buckets = self._buckets(cuts)
        if not self._is_open[buckets].all():
            self._open(np.bincount(buckets.ravel(), minlength=self._size) > 0)
        return np.asarray(
            self._skipped[buckets] + self._counts[self._distinct.searchsorted(cuts, "right")]
        )

    def _open(self, buckets: Flags) -> None:
        """Sort the values of just these buckets, and count those of the others before each."""
        self._is_open, self._skipped = buckets, np.cumsum(self._sizes * ~buckets)
        places = np.repeat(self._skipped[buckets], self._sizes[buckets])
        values = self._column.take(self._rows.take(places + np.arange(len(places))))
        self._distinct, counts = np.unique(values, return_counts=True)
        self._counts = np.append(0, np.cumsum(counts)).astype(np.uint32)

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
        rows = Ranked(values, among)
        if people is None:
            return cls(rows, rows, rows)
        if among is not None:
            values, people = values[among], people[among]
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
        self._series: dict[tuple[Node, Node | None, int | None], OrderedValues] = {}
        self._members: dict[tuple[Node, int], Integers] = {}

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
            if (by, group) not in self._members:
                self._members[by, group] = np.flatnonzero(self._rows.codes(by) == group)
            return OrderedValues.of(values, people, self._members[by, group])
        # A person with several rows may be in several groups.
        if by and people is None:
            groups = range(len(self._rows.levels[by.label]))
            joined = Joined(self.get(variable, by, k).rows for k in groups)
            return OrderedValues(joined, joined, joined)
        return OrderedValues.of(values, people)
