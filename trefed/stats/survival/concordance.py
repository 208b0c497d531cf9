"""Harrell's concordance within strata, with each row's part in it."""

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.stats.kernels.concordance import BRANCHES, count_pairs
from trefed.stats.ordering import stable_order
from trefed.stats.survival.risk_sets import RiskSets, or_ones

# Equal rows can get predictors that differ by rounding, depending on their place in a block.
_SAME_PREDICTOR = 1e-13


def pair_totals(sets: RiskSets, eta: Floats, weights: Floats | None) -> Floats:
    """Return, for each row, its concordant less its discordant pairs, and its comparable pairs.

    A pair is an event and another row that is at risk then and has no event then. It is
    concordant if the event has the higher η, and its weight is the product of the rows' weights.
    Each pair is counted for both of its rows.
    """
    ranks, weights = _ranks(eta), or_ones(weights, len(eta))
    nodes = [int(ranks.max(initial=0)) // BRANCHES + 1]
    while nodes[-1] > 1:
        nodes.append(-(-nodes[-1] // BRANCHES))
    # NumPy asks for huge pages and numba does not, which matters to visits in no order.
    tree, totals = np.zeros(sum(nodes) * 2 * BRANCHES), np.zeros((2, len(eta)))
    starts = np.cumsum([0, *nodes[:-1]]).astype(np.uint64)
    count_pairs(sets.timeline, ranks, weights, tree, starts, totals)
    totals *= weights
    return totals


def _ranks(eta: Floats) -> Integers:
    by_risk = stable_order(eta)
    rises = np.diff(eta[by_risk]) > _SAME_PREDICTOR * np.abs(eta).max(initial=0.0)
    ranks = np.zeros(len(eta), np.uint64)
    ranks[by_risk[1:]] = np.cumsum(rises)
    return ranks
