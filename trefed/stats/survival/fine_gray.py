"""Fine and Gray's stratified partial likelihood, in time that is linear in the rows after sorting.

A row with a competing event at T stays at risk at a later t, with the weight G(t-)/G(T-), where G
is its stratum's Kaplan-Meier curve of censoring. That weight is a product, so a risk set's sum is

    Σ_{T ≥ t} v + G(t-) Σ_{competing, T < t} v/G(T-)

which is two running totals, one from each end. The rest is Cox's likelihood. The information is
Σ expected·xx' less a term in each risk set's mean, with x taken about a row of its own stratum.
"""

from collections.abc import Iterator

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.stats.kernels.subdistribution import add_rows, running, tie_means
from trefed.stats.survival.risk_sets import Likelihood, SortedRows, Ties, powers, tied_runs

_BLOCK_ROWS = 4096


class SubdistributionSets:
    """Who is at risk at each time of the cause. A row counts as so many `copies` in G.

    `order` lists the rows that are ever at risk, by stratum and latest first. `latest` is the last
    event time of each one's own follow-up, and `later` the next. Either is `len(times)` if none.
    A row is carried on from there with the weight `carry` × `followed`.
    """

    def __init__(
        self,
        stop: Floats,
        event: Flags,
        competing: Flags,
        strata: Integers | None = None,
        copies: Floats | None = None,
    ) -> None:
        order, stratum, time, closes = tied_runs(stop, strata)
        run: Integers = np.cumsum(closes, dtype=np.int64) - closes
        event, competing = event[order], competing[order]
        sizes = np.ones(len(order)) if copies is None else copies[order]
        fresh = np.diff(stratum[closes], prepend=-1) != 0
        followed = _still_followed(run, sizes, ~(event | competing), fresh)

        has_event = np.bincount(run[event], minlength=len(fresh)) > 0
        self.times: Floats = time[closes][has_event]
        own = np.append(stratum[closes][has_event], -1)
        self.fresh, self.followed = np.diff(own[:-1], prepend=-1) != 0, followed[has_event]
        none = len(self.times)
        latest: Integers = (np.cumsum(has_event, dtype=np.int64) - has_event)[run]
        later = np.where(competing & (own[latest - 1] == stratum), latest - 1, none)
        latest = np.where(own[latest] == stratum, latest, none)
        used = (latest < none) | (later < none)
        self.order: Integers = order[used]
        self.event: Flags = event[used]
        self.latest: Integers = latest[used]
        self.later: Integers = later[used]
        self.carry = (self.later < none) / followed[run[used]]
        opens = np.diff(stratum[used], prepend=-1) != 0
        self.stratum_starts, self.stratum = np.flatnonzero(opens), np.cumsum(opens) - 1

    def __len__(self) -> int:
        return len(self.order)

    def at_joining(self, values: Floats) -> Floats:
        """Give each row the value of the latest event time within its own follow-up, or 0."""
        return np.asarray(np.append(values, 0.0)[self.latest])

    def at_times(self, values: Floats) -> Floats:
        """Add up the values of the rows that have their event at each time."""
        return np.bincount(self.latest[self.event], values[self.event], len(self.times)).astype(
            float
        )

    def likelihood(
        self, eta: Floats, weights: Floats | None, ties: Ties, *, copies: bool = False
    ) -> "SubdistributionLikelihood":
        """Evaluate Fine and Gray's likelihood."""
        return SubdistributionLikelihood(self, eta, weights, ties, copies=copies)


def _still_followed(run: Integers, sizes: Floats, censored: Flags, fresh: Flags) -> Floats:
    """Return G just before each tied run. Events come before a censoring at the same time."""
    leaving, lost = (
        np.bincount(run, line, len(fresh)).astype(float) for line in (sizes, sizes * censored)
    )
    outlast = running(leaving[:, None].copy(), fresh, False)[:, 0] - leaving
    # No one outlasts a stratum's last time, and no weight needs G beyond it.
    steps = np.log1p(np.divide(lost, outlast, out=np.zeros(len(lost)), where=~fresh))
    return np.asarray(np.exp(steps - running(steps[:, None].copy(), fresh, True)[:, 0]))


class SubdistributionLikelihood(Likelihood):
    """Takes what `PartialLikelihood` takes."""

    sets: SubdistributionSets

    def __init__(
        self,
        sets: SubdistributionSets,
        eta: Floats,
        weights: Floats | None,
        ties: Ties,
        *,
        copies: bool,
    ) -> None:
        self.sets = sets
        eta = eta - np.maximum.reduceat(eta, sets.stratum_starts)[sets.stratum]
        self.weights = np.ones(len(sets)) if weights is None else weights
        self._risk = np.exp(eta) * self.weights
        weight = self.events_at_times
        tied = np.rint(weight if copies else sets.at_times(np.ones(len(sets)))).astype(np.int64)
        others, ending = self._totals(iter([(slice(None), np.ones((len(sets), 1)))]), 1)
        parts = tied if ties == "efron" else np.minimum(tied, 1)
        self._means = tie_means(others[:, 0], ending[:, 0], parts)
        logs, self._hazard, self._own_hazard, *self._squares = weight * self._means
        self.value = float(self.events @ eta - logs.sum())

    @property
    def events_at_times(self) -> Floats:
        return self.sets.at_times(self.events)

    def factors(
        self, x: SortedRows, trend: Floats | None = None
    ) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
        trends = powers(trend, len(self.sets.times))
        expected = np.stack([self.expected, *map(self._expected, trends[1:])])
        for rows, block in self._blocks(x):
            yield rows, block.T, block.T, expected[:, rows]
        others, ending = self._totals(self._blocks(x), x.shape[1])
        # Σ (others + f·ending)²/D², as a square about the mean f and what is left.
        first, second, third = self._squares
        mean, no_rows = second / first, (slice(0), np.zeros((x.shape[1], 0)))
        yield *no_rows, (others + mean[:, None] * ending).T, -first * trends
        tied = np.flatnonzero(self._hazard != self._own_hazard)
        yield *no_rows, ending[tied].T, ((second * mean - third) * trends)[:, tied]

    def unit_scores(self, x: SortedRows, units: Integers) -> Floats:
        sets, residuals = self.sets, self.residuals()
        others, ending = self._totals(self._blocks(x), x.shape[1])
        first, second, third = (line[:, None] for line in self._squares)
        drift = self._so_far(first * others + second * ending, second * others + third * ending)
        centre = self._means[1, :, None] * others + self._means[2, :, None] * ending
        totals = np.zeros((units.max(initial=-1) + 1, x.shape[1]))
        for rows, block in self._blocks(x):
            scores = residuals[rows, None] * block + self._borne(drift, rows)
            event = sets.event[rows]
            scores[event] -= self.weights[rows][event, None] * centre[sets.latest[rows][event]]
            add_rows(totals, units[rows], scores, np.ones(len(scores)))
        return totals.T

    def _blocks(self, x: SortedRows) -> Iterator[tuple[slice, Floats]]:
        """Yield the design, in which a column that is constant within a stratum is exactly 0."""
        origins = x[self.sets.stratum_starts]
        for begin in range(0, len(self.sets), _BLOCK_ROWS):
            rows = slice(begin, begin + _BLOCK_ROWS)
            yield rows, x[rows] - origins[self.sets.stratum[rows]]

    def _totals(self, blocks: Iterator[tuple[slice, Floats]], width: int) -> tuple[Floats, Floats]:
        """Return Σ risk·x at each time, over those at risk with no event then, and with one."""
        sets = self.sets
        staying, ending, carried = np.zeros((3, len(sets.times) + 1, width))
        for rows, x in blocks:
            risk, event = self._risk[rows], sets.event[rows]
            add_rows(staying, sets.latest[rows], x, risk * ~event)
            add_rows(ending, sets.latest[rows], x, risk * event)
            add_rows(carried, sets.later[rows], x, risk * sets.carry[rows])
        staying[1:-1] += ending[:-2] * ~sets.fresh[1:, None]
        others = running(staying[:-1], sets.fresh, False)
        others += sets.followed[:, None] * running(carried[:-1], sets.fresh, True)
        return others, ending[:-1]

    def _so_far(self, steps: Floats, own: Floats) -> Floats:
        """Total some steps up to each time, the same for its own events, and × G from it on."""
        sets, count = self.sets, len(steps)
        totals = np.zeros((3, count + 1, steps.shape[1]))
        totals[0, :count] = running(steps.copy(), sets.fresh, True)
        totals[1, :count] = totals[0, :count] - steps + own
        totals[2, :count] = running(sets.followed[:, None] * steps, sets.fresh, False)
        return totals

    def _borne(self, so_far: Floats, rows: slice) -> Floats:
        """Return each row's risk, times the steps that it is at risk for."""
        sets = self.sets
        borne = so_far[sets.event[rows].astype(int), sets.latest[rows]]
        borne += sets.carry[rows, None] * so_far[2, sets.later[rows]]
        return np.asarray(self._risk[rows, None] * borne)

    def _expected(self, trend: Floats | float) -> Floats:
        steps, own = ((trend * line)[:, None] for line in (self._hazard, self._own_hazard))
        return self._borne(self._so_far(steps, own), slice(None))[:, 0]
