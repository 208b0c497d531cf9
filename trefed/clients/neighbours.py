"""A site's people on each side of a released quantile, by which two near ranks are found.

Two quantiles count the people between them if their sets hold the same people there. That is so for
one set, however it is chosen, and for sets that differ only far away, as by an age limit. So a site
remembers the nearest few on each side, and sets each new quantile beside those of the same column.
"""

import numpy as np

from trefed.arrays import Floats
from trefed.protocol import Packed, WireArray


class Neighbours(Packed):
    """The `values` of a `column` near a `cut`, in order, and the `people` who have them.

    The first `below` are up to the cut, which is on the scale of a variable made from the column.
    They are from one `group` of an analysis, which has `size` rows with a value here.
    """

    column: str
    group: str
    cut: float
    size: int
    values: WireArray
    people: WireArray
    below: int

    def people_between(self, other: "Neighbours", enough: int) -> int:
        """Count its people on the other side of another's cut. Unlike sets have `enough`."""
        mine, theirs = self.values, other.values
        if not len(mine):
            return 0
        if not len(theirs) or mine[0] > theirs[-1] or theirs[0] > mine[-1]:
            return min(len(set(self.people.tolist())), enough)
        if not (_has_all(mine, theirs) and _has_all(theirs, mine)):
            return enough
        last = theirs[other.below - 1] if other.below else -np.inf
        first = theirs[other.below] if other.below < len(theirs) else np.inf
        crosses = np.where(np.arange(len(mine)) < self.below, mine > last, mine < first)
        return min(len(set(self.people[crosses].tolist())), enough)


def _has_all(values: Floats, others: Floats) -> bool:
    """Tell whether it has each of the others as often, short of its ends, which may part a tie."""
    inner = others[(values[0] < others) & (others < values[-1])]
    own, wanted = (x.searchsorted(inner, "right") - x.searchsorted(inner) for x in (values, others))
    return bool((own >= wanted).all())
