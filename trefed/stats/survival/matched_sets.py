"""The likelihood of matched sets, given how many cases each has.

A set of n rows with m cases adds Σ_cases η - log B(n, m). B(j, k) sums the products of r = exp(η)
over every choice of k among the first j rows, so B(j, k) = B(j-1, k) + rⱼ·B(j-1, k-1).

Going back from the last row with k cases still to place, row j is one of them with chance
q(j, k) = rⱼ·B(j-1, k-1) / B(j, k). If P(j, k) is the chance of being there, a row's chance of being
a case is Σₖ P·q. With μ(j, k) the mean total of x over k cases among the first j rows, the
information is Σ P·q(1 - q)·dd' for d = xⱼ + μ(j-1, k-1) - μ(j-1, k), by the law of total variance.
So it is a weighted Gram matrix, with no difference of large terms.
"""

from collections.abc import Iterator

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.stats.survival.risk_sets import (
    Likelihood,
    PartialLikelihood,
    RiskSets,
    SortedRows,
    Ties,
)

MAX_STATES = 2**23
"""The most rows times cases that one set may have."""

_STATES_AT_ONCE = 2**17


class MatchedSets:
    """Risk sets with one time each. Those without a case are left out of `order`."""

    def __init__(self, case: Flags, strata: Integers | None, *, exact: bool) -> None:
        self._sets = sets = RiskSets(np.ones(len(case)), case, None, strata)
        self.order, self.times, self.event = sets.order, sets.times, sets.event
        self.starts, self.sizes = sets.timeline.first[:-1], np.diff(sets.timeline.first)
        self.cases = sets.timeline.first[1:] - sets.timeline.tied
        self._exact = exact

    def __len__(self) -> int:
        return len(self.order)

    def at_joining(self, values: Floats) -> Floats:
        """Give each row its set's value."""
        return self._sets.at_joining(values)

    def likelihood(
        self, eta: Floats, weights: Floats | None, ties: Ties, *, copies: bool = False
    ) -> Likelihood:
        """With one case a set, Cox's likelihood is the exact one."""
        if self._exact and (self.cases > 1).any():
            return ExactLikelihood(self, eta)
        return PartialLikelihood(self._sets, eta, weights, ties, copies=copies)

    def alike(self) -> Iterator[tuple[Integers, int]]:
        """Yield the rows, shaped (size, sets), of sets that have one size and number of cases."""
        kinds = self.sizes * (int(self.cases.max()) + 1) + self.cases
        order = np.argsort(kinds, kind="stable")
        for sets in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
            size, cases = int(self.sizes[sets[0]]), int(self.cases[sets[0]])
            step = max(_STATES_AT_ONCE // (size * cases), 1)
            for begin in range(0, len(sets), step):
                yield self.starts[sets[begin : begin + step]] + np.arange(size)[:, None], cases


class ExactLikelihood(Likelihood):
    """The conditional likelihood of rows that have no weights."""

    sets: MatchedSets

    def __init__(self, sets: MatchedSets, eta: Floats) -> None:
        self.sets, self._eta = sets, eta - sets.at_joining(np.maximum.reduceat(eta, sets.starts))
        self.weights = np.ones(len(sets))
        self.value, self._chances = float(self.events @ self._eta), np.empty(len(sets))
        for rows, cases in sets.alike():
            log_total, q, reached = _chain(self._eta[rows], cases)
            self.value -= float(log_total.sum())
            self._chances[rows] = (reached * q).sum(axis=1)

    @property
    def events_at_times(self) -> Floats:
        return self.sets.cases.astype(float)

    def _expected(self, trend: Floats | float) -> Floats:
        return self._chances

    def factors(
        self, x: SortedRows, trend: Floats | None = None
    ) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
        width = x.shape[1]
        nothing = np.zeros((width, 0))
        for begin in range(0, len(self.sets), 4096):
            block = slice(begin, min(begin + 4096, len(self.sets)))
            yield block, x[block].T, nothing, np.zeros((1, 0))
        for rows, cases in self.sets.alike():
            _, q, reached = _chain(self._eta[rows], cases)
            means = np.zeros((cases + 1, rows.shape[1], width))
            for j, own in enumerate(x[rows.ravel()].reshape(*rows.shape, width)):
                d = own + means[:-1] - means[1:]
                means[1:] += q[j][..., None] * d
                weights = reached[j] * q[j] * (1 - q[j])
                yield slice(0), nothing, d.reshape(weights.size, width).T, weights.reshape(1, -1)


def _chain(eta: Floats, cases: int) -> tuple[Floats, Floats, Floats]:
    """Return log B(n, m) of some sets, and q and P shaped (rows, cases from 1, sets)."""
    size, count = eta.shape
    log_b = np.vstack([np.zeros(count), np.full((cases, count), -np.inf)])
    q, reached = np.zeros((2, size, cases, count))
    for j in range(size):
        most = min(j + 1, cases)
        taken = eta[j] + log_b[:most]
        log_b[1 : most + 1] = np.logaddexp(log_b[1 : most + 1], taken)
        q[j, :most] = np.exp(taken - log_b[1 : most + 1])
    reached[-1, -1] = 1.0
    for j in range(size - 1, 0, -1):
        placed = reached[j] * q[j]
        reached[j - 1] = reached[j] - placed
        reached[j - 1, :-1] += placed[1:]
    return log_b[-1], q, reached
