"""The sweep that counts concordant pairs."""

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.stats.kernels.compiling import kernel
from trefed.stats.kernels.instructions import prefetch
from trefed.stats.kernels.risk_sets import Timeline

_AT_RISK, _EVENTS = 0, 1
_AHEAD = 8
BRANCHES = 16
_BITS, _LAST = np.uint64(4), np.uint64(BRANCHES - 1)
# Only the levels nearest the leaves outgrow the cache.
_FETCHED_LEVELS = 3


@kernel(fastmath={"contract", "reassoc"})
def count_pairs(
    line: Timeline, ranks: Integers, weights: Floats, tree: Floats, starts: Integers, totals: Floats
) -> None:
    """Sweep back in time, keeping the weight at each rank of those at risk, and of the events.

    A node of the `tree` has `BRANCHES` weights of each kind, and `starts` gives each level's first
    node, from the leaves up. Scanning short runs with SIMD is faster than a binary tree.
    """
    first, tied, fresh, leaving, leavers = line
    signs = np.sign(BRANCHES - 1 - np.arange(2.0 * BRANCHES))
    whole, present = np.zeros(2), np.zeros(len(ranks), np.bool_)

    def run_of(level: int, place: np.uint64, kind: int) -> np.uint64:
        """Return where the weights of one kind begin in the node that holds a place."""
        return np.uint64((2 * np.intp(starts[level] + (place >> _BITS)) + kind) * BRANCHES)

    def visit(row: int, kind: int, weight: float, side: float, credit: float) -> None:
        """Add a weight to one kind, and count the row's pairs with the other kind."""
        later = ranks[min(row + _AHEAD, len(ranks) - 1)]
        for level in range(min(_FETCHED_LEVELS, len(starts))):
            node = np.intp(tree.ctypes.data) + 8 * np.intp(run_of(level, later, 0))
            for offset in range(0, 16 * BRANCHES + 64, 64):
                prefetch(node + offset)
            later >>= _BITS
        place, balance = ranks[row], 0.0
        for level in range(len(starts)):
            others, first_sign = run_of(level, place, 1 - kind), _LAST - (place & _LAST)
            below_less_above = 0.0
            for j in range(np.uint64(BRANCHES)):
                below_less_above += tree[others + j] * signs[first_sign + j]
            balance += below_less_above
            tree[run_of(level, place, kind) + (place & _LAST)] += weight
            place >>= _BITS
        totals[0, row] += side * balance
        totals[1, row] += credit * whole[1 - kind]
        whole[kind] += weight

    # A row's pairs with other rows' events are those seen when it leaves, less when it joined.
    opened = 0
    for g in range(len(tied)):
        if fresh[g]:
            for i in range(opened, first[g]):
                if present[i]:
                    visit(i, _AT_RISK, -weights[i], -1.0, 1.0)
            opened = first[g]
        for k in range(leaving[g], leaving[g + 1]):
            present[leavers[k]] = False
            visit(leavers[k], _AT_RISK, -weights[leavers[k]], -1.0, 1.0)
        for i in range(first[g], first[g + 1]):
            if i == tied[g]:
                for event in range(i, first[g + 1]):
                    visit(event, _EVENTS, weights[event], 1.0, 1.0)
            present[i] = True
            visit(i, _AT_RISK, weights[i], 1.0, -1.0)
    # The last stratum's rows leave together, so one running total serves them all.
    above_less_below = whole[_EVENTS]
    for rank in range(ranks.max() + np.uint64(1) if len(ranks) else np.uint64(0)):
        leaf = run_of(0, np.uint64(rank), _EVENTS) + (rank & _LAST)
        events = tree[leaf]
        tree[leaf] = above_less_below - events
        above_less_below -= 2 * events
    for i in range(opened, len(ranks)):
        totals[0, i] += present[i] * tree[run_of(0, ranks[i], _EVENTS) + (ranks[i] & _LAST)]
        totals[1, i] += present[i] * whole[_EVENTS]
