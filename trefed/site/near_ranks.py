"""A site's half of the test for quantiles that lie near earlier ones, or that list a column."""

from collections.abc import Sequence

import numpy as np

from trefed.arrays import Integers
from trefed.clients.neighbours import nearest
from trefed.site.history import History


def near_ranks(history: History, names: Sequence[bytes], enough: int) -> dict[bytes, Integers]:
    """For each of some measures that is a quantile, count the people between it and those before.

    Also give its place among the released values of its column, and the rows that have the column.
    """
    found, wanted = {}, set(names)
    for quantiles in history.quantiles_beside(names):
        first: dict[float, int] = {}
        most = 0
        for position, (name, _, new) in enumerate(quantiles):
            # A repeat is judged as the first was, which may yet be blurred.
            original, most = first.setdefault(new.cut, position), max(most, new.size)
            if name in wanted:
                _, owner, one = quantiles[original]
                # A table's quartiles of everyone and of nearly everyone may be near.
                earlier = [
                    old
                    for _, other, old in quantiles[:original]
                    if other != owner or old.group == one.group
                ]
                place = list(first).index(new.cut) + 1
                found[name] = np.append(nearest(new, earlier, enough), [place, most])
    return found
