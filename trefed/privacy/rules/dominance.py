"""How a sum is spread over people: its total, and its two largest contributions."""

from functools import cached_property

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.clients.cells import quartiles
from trefed.data.rows import Rows
from trefed.privacy.checks import Usual
from trefed.privacy.spreads import coarse, rest_of

_FIRST_LOOK = 8192
_PLENTY = 100
_FEWEST_FOR_A_MIDDLE = 3
# Bounds stand in for the exact figures only where they pass any policy's threshold.
_CLEARLY_SPREAD = 0.1


class Groups:
    """A site's rows in `size` groups, with -1 for none. A person's rows in a group count as one.

    Each `of_` method returns the rows of `DominanceCheck.spread`.
    """

    def __init__(self, rows: Rows, codes: Integers | None = None, size: int = 1) -> None:
        self._rows, self._codes, self.size = rows, codes, size

    @cached_property
    def _people(self) -> Integers:
        """How many people are in each group. Counts above `_PLENTY` may be understated."""
        codes = np.zeros(len(self._rows), int) if self._codes is None else self._codes
        first = self._rows.people_by(codes[:_FIRST_LOOK], self.size)
        return first if first.min() >= _PLENTY else self._rows.people_by(codes, self.size)

    def hold(self, people: int) -> Flags:
        """Tell which groups hold at least so many people."""
        return self._people >= min(people, _PLENTY)

    def usual(self, x: Floats, enough: int) -> Usual:
        """Find a column's usual value here, and how much of it the other sites may learn.

        They get it to a fraction of the quartiles' distance, so it is exact only if most share it.
        """
        rows, value, step = self._rows, 0.0, 0.0
        if not rows.is_binary(x):
            low, value, high = quartiles(x)
            step = 2.0 ** np.floor(np.log2((high - low) / 4)) if high > low else 0.0
        people = rows.count_people(~np.isnan(x[:_FIRST_LOOK]))
        if people < enough:
            people = rows.count_people(~np.isnan(x))
        is_small, each = people < enough, np.ones(self.size)
        counts = np.zeros(self.size)
        if is_small:
            codes = np.zeros(len(x), int) if self._codes is None else self._codes
            counts += np.bincount(codes[~np.isnan(x) & (codes >= 0)], minlength=self.size)
        return Usual(
            value=value * each,
            shown=(np.rint(value / step) * step if 0 < step < np.inf else value) * each,
            large=np.zeros(self.size) if is_small else coarse(min(people, _PLENTY) * each),
            small=(people if is_small and people >= _FEWEST_FOR_A_MIDDLE else 0) * each,
            rows=counts,
        )

    def typical(self, spread: Floats) -> float:
        """Return a row's mean contribution, leaving out the site's two largest."""
        few = np.sort(spread[1:], axis=None)[-2:].sum()
        return float(rest_of(spread[0].sum(), few)) / max(len(self._rows) - 2, 1)

    def of_squares(self, x: Floats, centre: float) -> Floats:
        """Spread the squares of a column about its usual value, so that no offset hides them."""
        if self._rows.people is None and len(x) > _FIRST_LOOK:
            reach = np.abs(self._rows.ends(x) - centre).max()
            bounds = self._bounds((x[:_FIRST_LOOK] - centre) ** 2, reach**2)
            if bounds is not None:
                return bounds
        squares = x - centre
        np.square(squares, out=squares)
        return self._exact(np.fmax(squares, 0.0, out=squares))

    def of_weights(self, weights: Floats, largest: float) -> Floats:
        """Spread weights, given the largest."""
        bounds = None
        if self._rows.people is None and len(weights) > _FIRST_LOOK:
            bounds = self._bounds(weights[:_FIRST_LOOK], largest)
        return self._exact(np.abs(weights)) if bounds is None else bounds

    def _bounds(self, first: Floats, largest: float) -> Floats | None:
        """Bound the totals by the first rows' and each contribution by the largest of all."""
        if self._codes is None:
            totals, occupied = first.sum(keepdims=True), np.ones(1, bool)
        else:
            totals = np.bincount(self._codes[: len(first)] + 1, first, self.size + 1)[1:]
            occupied = self.hold(1)
        if not (2 * largest < _CLEARLY_SPREAD * totals[occupied]).all():
            return None
        ceiling = np.where(occupied, largest, 0.0)
        return np.array([totals, ceiling, ceiling])

    def _exact(self, values: Floats) -> Floats:
        units, groups = self._units
        if units is not None:
            values = np.asarray(np.bincount(units, values), float)
        if not len(values):
            return np.zeros((3, self.size))
        if groups is None:
            top = int(values.argmax())
            second = max(values[:top].max(initial=0.0), values[top + 1 :].max(initial=0.0))
            return np.array([[values.sum()], [values[top]], [second]])
        totals = np.bincount(groups, values, self.size + 1)
        two = self._top_two(values[:_FIRST_LOOK], groups[:_FIRST_LOOK])
        if len(values) > _FIRST_LOOK:
            # A later value counts only if it beats some group's second largest so far.
            counts = ~(values <= two[1, 1:].min(initial=np.inf))
            counts[:_FIRST_LOOK] = True
            two = self._top_two(values.compress(counts), groups.compress(counts))
        return np.vstack([totals, two])[:, 1:]

    def _top_two(self, values: Floats, groups: Integers) -> Floats:
        first, others = np.zeros((2, self.size + 1))
        np.maximum.at(first, groups, values)
        is_top = values == first[groups]
        np.maximum.at(others, groups, np.where(is_top, 0.0, values))
        tied = np.bincount(groups[is_top], minlength=self.size + 1) > 1
        return np.stack([first, np.where(tied, first, others)])

    @cached_property
    def _units(self) -> tuple[Integers | None, Integers | None]:
        """Each row's unit, which is a person in a group, and each unit's group plus one."""
        people = self._rows.people
        groups = None if self._codes is None else np.add(self._codes, 1, dtype=np.int64)
        if people is None or groups is None:
            return people, groups
        distinct, units = np.unique(people * (self.size + 1) + groups, return_inverse=True)
        return units, distinct % (self.size + 1)
