"""Harrell's concordance within strata, in O(n log n), with each row's part in it."""

import numpy as np
from numba import njit

from trefed.arrays import Floats, Integers
from trefed.stats.risk_kernels import Timeline, compiled
from trefed.stats.risk_sets import RiskSets

# Equal rows can get predictors that differ by rounding, depending on their place in a block.
_SAME_PREDICTOR = 1e-13
_AT_RISK, _EVENTS = 0, 1


def pair_totals(sets: RiskSets, eta: Floats, weights: Floats) -> Floats:
    """Return, for each row, its concordant less its discordant pairs, and its comparable pairs.

    A pair is an event and another row that is at risk then and has no event then. It is
    concordant if the event has the higher η, and its weight is the product of the rows' weights.
    Each pair is counted for both of its rows.
    """
    by_risk = np.argsort(eta)
    rises = np.diff(eta[by_risk]) > _SAME_PREDICTOR * np.abs(eta).max(initial=0.0)
    ranks = np.zeros(len(eta), np.int64)
    ranks[by_risk[1:]] = np.cumsum(rises)
    totals: Floats = _count_pairs(sets.timeline, ranks, int(rises.sum()).bit_length(), weights)
    return totals * weights


@compiled
def _count_pairs(line: Timeline, ranks: Integers, depth: int, weights: Floats) -> Floats:
    """Sweep back in time with two binary trees over the ranks: those at risk, and the events."""
    first, tied, fresh, leaving, leavers = line
    tree = np.zeros((2 << depth, 2))
    totals = np.zeros((2, len(ranks)))
    present = np.zeros(len(ranks), np.bool_)
    opened = 0
    # A row's pairs with other rows' events are those seen when it leaves, less when it joined.
    for g in range(len(tied) + 1):
        if g == len(tied) or fresh[g]:
            for i in range(opened, first[g]):
                if present[i]:
                    totals[0, i] -= _visit(tree, depth, ranks[i], _AT_RISK, -weights[i])
                    totals[1, i] += tree[1, _EVENTS]
            opened = first[g]
        if g == len(tied):
            break
        for k in range(leaving[g], leaving[g + 1]):
            i = leavers[k]
            present[i] = False
            totals[0, i] -= _visit(tree, depth, ranks[i], _AT_RISK, -weights[i])
            totals[1, i] += tree[1, _EVENTS]
        for i in range(first[g], first[g + 1]):
            if i == tied[g]:
                for e in range(i, first[g + 1]):
                    totals[0, e] += _visit(tree, depth, ranks[e], _EVENTS, weights[e])
                    totals[1, e] += tree[1, _AT_RISK]
            present[i] = True
            totals[0, i] += _visit(tree, depth, ranks[i], _AT_RISK, weights[i])
            totals[1, i] -= tree[1, _EVENTS]
    return totals


@njit(inline="always")
def _visit(tree: Floats, depth: int, rank: int, which: int, weight: float) -> float:
    """Add a weight to one tree, and return the other tree's weight below the rank less above."""
    node = np.uint64(rank + (1 << depth))
    one = np.uint64(1)
    balance = 0.0
    for _ in range(depth):
        tree[node, which] += weight
        balance += tree[node ^ one, 1 - which] * (2.0 * np.int64(node & one) - 1.0)
        node >>= one
    tree[1, which] += weight
    return balance
