"""A site's half of the test for quantiles that lie near earlier ones, or that list a column."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from trefed.arrays import Integers
from trefed.clients.neighbours import Neighbours, nearest
from trefed.site.history import History


def near_ranks(history: History, names: Sequence[bytes], enough: int) -> dict[bytes, Integers]:
    """For each of some measures that is a quantile, count the people between it and those before.

    Also give its place among the released values of its column, and the rows that have the column.
    """
    found, wanted = {}, set(names)
    for quantiles in history.quantiles_beside(names):
        first: dict[float, tuple[int, int]] = {}
        rows = _most_rows(quantiles)
        for position, (name, _, new) in enumerate(quantiles):
            # A repeat is judged as the first was, which may yet be blurred.
            original, place = first.setdefault(new.cut, (position, len(first) + 1))
            if name in wanted:
                _, owner, one = quantiles[original]
                # A table's quartiles of everyone and of nearly everyone may be near.
                earlier = [
                    old
                    for _, other, old in quantiles[:original]
                    if other != owner or old.group == one.group
                ]
                found[name] = np.append(nearest(new, earlier, enough), [place, rows])
    return found


def _most_rows(quantiles: Sequence[tuple[bytes, bytes, Neighbours]]) -> int:
    """Return the most rows that any one analysis ranked, as a whole or in groups."""
    sizes = {(owner, one.group): one.size for _, owner, one in quantiles}
    totals = Counter[tuple[bytes, bool]]()
    for (owner, group), size in sizes.items():
        totals[owner, bool(group)] += size
    return max(totals.values(), default=0)
