"""A site's half of the test for quantiles that lie near earlier ones, or that list a column."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from trefed.arrays import Integers
from trefed.clients.neighbours import Neighbours
from trefed.site.history import History


def near_ranks(history: History, names: Sequence[bytes], enough: int) -> dict[bytes, Integers]:
    """For each of some measures that is a quantile, count the people between it and those before.

    Also give its place among the released values of its column, and the rows that have the column.
    """
    found, wanted = {}, set(names)
    for quantiles in history.quantiles_beside(names):
        column, first = _Column(quantiles), dict[float, tuple[int, int]]()
        for position, (name, _, new) in enumerate(quantiles):
            # A repeat is judged as the first was, which may yet be blurred.
            original, place = first.setdefault(new.cut, (position, len(first) + 1))
            if name in wanted:
                people = column.nearest(position, original, enough)
                found[name] = np.append(people, [place, column.rows])
    return found


class _Column:
    """One column's quantiles, oldest first, and the most `rows` that any one analysis ranked."""

    def __init__(self, quantiles: Sequence[tuple[bytes, bytes, Neighbours]]) -> None:
        self._all = [one for _, _, one in quantiles]
        self._owners = np.unique([owner.hex() for _, owner, _ in quantiles], return_inverse=True)[1]
        self._groups = np.unique([one.group for one in self._all], return_inverse=True)[1]
        self._cuts = np.array([one.cut for one in self._all])
        self._lows = np.array([one.values.min(initial=np.inf) for one in self._all])
        self._highs = np.array([one.values.max(initial=-np.inf) for one in self._all])
        self._holders = defaultdict[float, list[int]](list)
        for position, one in enumerate(self._all):
            for value in set(one.values.tolist()):
                self._holders[value].append(position)
        totals = Counter[tuple[bytes, bool]]()
        for (owner, group), size in {(k, one.group): one.size for _, k, one in quantiles}.items():
            totals[owner, bool(group)] += size
        self.rows = max(totals.values(), default=0)

    def nearest(self, position: int, original: int, enough: int) -> Integers:
        """Return, for the earlier cuts on each side, the fewest people between, and but for 0.

        The sites add these up. The second is for when a cut at the same rank hides a near one.
        """
        new, owners, groups = self._all[position], self._owners, self._groups
        # A table's quartiles of everyone and of nearly everyone may be near.
        is_earlier = (owners != owners[original]) | (groups == groups[original])
        is_earlier[original:] = False
        # Those that share no value with it are unlike it, or else wholly to one side. Then any
        # one on each side stands for the rest.
        is_far = (self._lows > self._highs[position]) | (self._highs < self._lows[position])
        is_below = self._cuts < new.cut
        chosen = {k for value in set(new.values.tolist()) for k in self._holders[value]}
        chosen |= {int((is_earlier & is_far & side).argmax()) for side in (is_below, ~is_below)}
        found = np.full((2, 2), enough)
        for k in (k for k in chosen if is_earlier[k]):
            people, side = new.people_between(self._all[k], enough), found[int(is_below[k])]
            side[:] = np.minimum(side, [people, people or enough])
        found[(found[:, 0] == 0) & (found[:, 1] == enough), 1] = 0
        return found
