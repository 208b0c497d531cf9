"""Cox's stratified partial likelihood, in time that is linear in the rows after sorting.

With risk r = w·exp(η), an event time with d events of total weight W adds

    Σ_events w·η - (W/d) Σ_{j<d} log(Σ_others r + f_j Σ_events r)

where f_j is 1 - j/d (Efron) or 1 (Breslow). The score is X'(events - expected events). The
information adds up the risk sets' scatter matrices. Welford's update builds these from one vector
a row, so it is a single weighted Gram matrix, with no difference of large terms.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Protocol

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.stats.kernels import risk_sets as kernels
from trefed.stats.ordering import stable_order
from trefed.stats.products import RUN, gram
from trefed.stats.survival.coded_information import CodedRows, coded_information

Ties = Literal["efron", "breslow"]

# Times whose relative gap is smaller differ only by rounding, as 0.1 + 0.2 and 0.3 do.
SAME_TIME = 2e-10
_BLOCK_ROWS = 4 * RUN - 8
# Codes take so little room that this many runs go together.
_CODED_RUNS = 8


class SortedRows(Protocol):
    """A design shaped (rows, columns), in the order of `RiskSets.order`. An array will do."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> Floats: ...


class Sets(Protocol):
    """Risk sets at the event `times`, over the rows `order`."""

    order: Integers
    times: Floats
    event: Flags

    def __len__(self) -> int: ...

    def at_joining(self, values: Floats) -> Floats: ...

    def likelihood(
        self, eta: Floats, weights: Floats | None, ties: Ties, *, copies: bool = False
    ) -> "Likelihood": ...


class Likelihood:
    """A log partial likelihood's `value`, for rows with some `weights`."""

    sets: Sets
    value: float
    weights: Floats

    @property
    def events(self) -> Floats:
        """The weights of the rows that have an event, and 0 for the others."""
        return self.weights * self.sets.event

    @property
    def events_at_times(self) -> Floats:
        """The weight of the events at each event time."""
        raise NotImplementedError

    @cached_property
    def expected(self) -> Floats:
        """Each row's weighted expected number of events."""
        return self._expected(1.0)

    def residuals(self, trend: Floats | None = None) -> Floats:
        """Return the derivative of `value` in each η, with each event time weighted by `trend`."""
        if trend is None:
            return self.events - self.expected
        expected = self._expected(trend)
        return self.events * self.sets.at_joining(trend) - expected

    def derivatives(self, x: SortedRows) -> tuple[Floats, Floats]:
        """Return the score and the information."""
        (score,), (information,) = self.trend_derivatives(x)
        return score, information

    def trend_derivatives(
        self, x: SortedRows, trend: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return stacks of those, and then with each event time weighted by any `trend`.

        The last information is weighted by its square.
        """
        trended, size = [] if trend is None else [self.residuals(trend)], x.shape[1]
        scores = np.zeros((1 + len(trended), size))
        informations = np.zeros((1 + 2 * len(trended), size, size))
        for rows, block, d, c in self.factors(x, trend):
            scores[0] += block @ (self.weights[rows] * self.sets.event[rows] - self.expected[rows])
            for line in trended:
                scores[1] += block @ line[rows]
            for information, line in zip(informations, c, strict=True):
                information += gram(d, line)
        return scores, informations

    def factors(
        self, x: SortedRows, trend: Floats | None = None
    ) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
        """Yield (rows, their design, d, c) in blocks, with units along the last axis.

        The information is Σ c[0]·dd'. With a `trend` over the event times, Σ c[m]·dd' is the
        information with each time weighted by its mth power, up to the square.
        """
        raise NotImplementedError

    def unit_scores(self, x: SortedRows, units: Integers) -> Floats:
        """Return the weighted score residuals, added up by unit and shaped (columns, units)."""
        raise NotImplementedError

    def _expected(self, trend: Floats | float) -> Floats:
        raise NotImplementedError


def latest_first(stop: Floats, strata: Integers | None) -> Integers:
    """Order rows by stratum, and then back in time. Tied rows keep their order."""
    order = stable_order(-stop)
    return order if strata is None else order[stable_order(strata[order])]


def tied_runs(stop: Floats, strata: Integers | None) -> tuple[Integers, Integers, Floats, Flags]:
    """Return `latest_first`, the strata and times in that order, and where each tied run ends."""
    order = latest_first(stop, strata)
    stratum = np.zeros(len(order), np.int64) if strata is None else strata[order]
    time = stop[order]
    closes = np.ones(len(order), bool)
    closes[:-1] = (time[1:] < time[:-1] * (1 - SAME_TIME)) | (stratum[1:] != stratum[:-1])
    return order, stratum, time, closes


class RiskSets:
    """Who is at risk at each event time, within strata.

    `order` lists the rows that are at risk at some event time, by stratum and latest first. Every
    array that a `PartialLikelihood` takes or gives is in that order. It is empty with no events.
    The order of a stratum's tied rows does not depend on the other strata.
    """

    def __init__(
        self,
        stop: Floats,
        event: Flags,
        start: Floats | None = None,
        strata: Integers | None = None,
    ) -> None:
        order, stratum, time, closes = tied_runs(stop, strata)
        # Those censored at an event's time are at risk for it, so they join first.
        order = order[stable_order(2 * (np.cumsum(closes) - closes) + event[order])]
        closes &= event[order]
        ends = np.flatnonzero(closes)
        # Zeros that are never written take no memory.
        self.times = time[ends]
        self.strata = np.zeros(len(ends), np.int64) if strata is None else stratum[ends]
        joins: Integers = np.cumsum(closes, dtype=np.int64) - closes
        count = len(ends)

        # Each row's first event time, going back, at which it is no longer at risk.
        exhausted = np.searchsorted(self.strata, stratum, side="right")
        if start is None:
            leaves = exhausted
        else:
            latest = stratum - 1j * np.minimum(
                start[order] * (1 + SAME_TIME), time * (1 - SAME_TIME)
            )
            leaves = np.searchsorted(self.strata - 1j * self.times, latest)
        used = leaves > joins
        self.order, joins = order[used], joins[used]
        self.event: Flags = event[self.order]
        leavers = np.flatnonzero((leaves < exhausted)[used])
        leaves = leaves[used][leavers]
        first = _offsets(joins, count)
        self.timeline = kernels.Timeline(
            first=first,
            tied=first[1:] - np.bincount(joins[self.event], minlength=count),
            fresh=np.diff(self.strata, prepend=-1) != 0,
            leaving=_offsets(leaves, count) if len(leaves) else np.zeros(count + 1, np.int64),
            leavers=leavers[stable_order(leaves)],
        )

    def __len__(self) -> int:
        return len(self.order)

    def at_joining(self, values: Floats) -> Floats:
        """Give each row the value of the latest event time at which it is at risk."""
        return np.repeat(values, np.diff(self.timeline.first))

    def likelihood(
        self, eta: Floats, weights: Floats | None, ties: Ties, *, copies: bool = False
    ) -> "PartialLikelihood":
        """Evaluate Cox's likelihood."""
        return PartialLikelihood(self, eta, weights, ties, copies=copies)

    @cached_property
    def runs(self) -> list[tuple[int, int]]:
        """Runs of event times whose rows fit the processor's cache."""
        work = self.timeline.first + self.timeline.leaving
        cuts = np.searchsorted(work, np.arange(0, work[-1], _BLOCK_ROWS))
        return list(pairwise(np.union1d(cuts, [len(self.times)]).tolist()))

    def sweep(self, x: SortedRows) -> Iterator[tuple[int, int, Floats, Floats]]:
        """Yield each run's ends, and the design of the rows that join and that leave in it."""
        line = self.timeline
        for begin, end in self.runs:
            leavers = line.leavers[line.leaving[begin] : line.leaving[end]]
            yield begin, end, x[line.first[begin] : line.first[end]], x[leavers]

    @cached_property
    def stratum_starts(self) -> Integers:
        """Where each stratum's rows begin."""
        return self.timeline.first[:-1][self.timeline.fresh]


class PartialLikelihood(Likelihood):
    """The log partial likelihood, `value`, at a linear predictor that includes any offset.

    A row of weight zero takes no part. With `copies`, a row of weight w is w rows, which changes
    only Efron's count of tied events.
    """

    sets: RiskSets

    def __init__(
        self,
        sets: RiskSets,
        eta: Floats,
        weights: Floats | None = None,
        ties: Ties = "efron",
        *,
        copies: bool = False,
    ) -> None:
        self.sets, self._rule = sets, (ties == "efron", copies)
        starts = sets.stratum_starts
        self._highest = np.maximum.reduceat(eta, starts)
        eta = eta - np.repeat(self._highest, np.diff(starts, append=len(eta)))
        self.weights = or_ones(weights, len(sets))
        self.risk = np.exp(eta)
        self.risk *= self.weights
        self._hazards, logs = kernels.hazards(sets.timeline, self.risk, self.weights, *self._rule)
        self.value = float(self.events @ eta - logs)

    @property
    def baseline_steps(self) -> Floats:
        """What each event time adds to its stratum's cumulative hazard at η = 0."""
        stratum = np.cumsum(self.sets.timeline.fresh) - 1
        return np.asarray(self._hazards.others * np.exp(-self._highest[stratum]))

    @property
    def events_at_times(self) -> Floats:
        return np.add.reduceat(self.events, self.sets.timeline.first[:-1])

    def trend_derivatives(
        self, x: SortedRows, trend: Floats | None = None
    ) -> tuple[Floats, Floats]:
        if isinstance(x, CodedRows) and x.is_coded and len(self.sets):
            line, starts = self.sets.timeline, [begin for begin, _ in self.sets.runs]
            runs = list(pairwise([*starts[::_CODED_RUNS], len(line.tied)]))
            trends = powers(trend, len(line.tied))
            expected = [self.expected, *map(self._expected, trends[1:])]
            found = coded_information(x, line, runs, self.risk, self._hazards, trends, expected)
            if found is not None:
                lines = [None] if trend is None else [None, trend]
                return np.stack([x.weighted(self.residuals(line)) for line in lines]), found
        return super().trend_derivatives(x, trend)

    def factors(
        self, x: SortedRows, trend: Floats | None = None
    ) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
        line = self.sets.timeline
        if trend is None:
            trend, earlier = np.zeros(len(line.tied)), self._earlier[None]
        else:
            earlier = powers(trend, len(trend))
            for values in earlier:
                values *= self._hazards.others
                values[:] = kernels.earlier_totals(line.fresh, values)
        common = self.risk, self._hazards, earlier, trend, np.zeros(x.shape[1]), np.zeros(2)
        for begin, end, joining, departing in self.sets.sweep(x):
            d, c = kernels.deviations(line, begin, end, joining, departing, *common)
            yield slice(line.first[begin], line.first[end]), joining.T, d.T, c

    def stratum_factors(self, x: SortedRows) -> tuple[Floats, Floats, Integers]:
        """Return all the d and c of `factors`, and the stratum whose information each adds to."""
        line, runs = self.sets.timeline, self.sets.runs
        work = line.first + line.leaving
        parts = [
            (d[:, : work[end] - work[begin]], c[0, : work[end] - work[begin]])
            for (begin, end), (_, _, d, c) in zip(runs, self.factors(x), strict=True)
        ]
        vectors, weights = (np.concatenate(side, axis=-1) for side in zip(*parts, strict=True))
        # A stratum's first d has weight zero, but is measured from the last stratum's mean.
        vectors[:, weights == 0] = 0.0
        return vectors, weights, np.repeat(self.sets.strata, np.diff(work))

    def unit_scores(self, x: SortedRows, units: Integers) -> Floats:
        totals = np.zeros((units.max(initial=-1) + 1, x.shape[1]))
        fit = self.risk, self.weights, self.residuals()
        line, present = self.sets.timeline, np.zeros(len(self.sets), bool)
        carried = np.zeros((3, x.shape[1])), np.zeros(3)
        for run in self.sets.sweep(x):
            kernels.score_residuals(line, *run, *fit, *self._rule, units, totals, present, *carried)
        return totals.T

    @cached_property
    def _earlier(self) -> Floats:
        totals: Floats = kernels.earlier_totals(self.sets.timeline.fresh, self._hazards.others)
        return totals

    def _expected(self, trend: Floats | float) -> Floats:
        line = self.sets.timeline
        others, own = self._hazards.others, self._hazards.own
        if isinstance(trend, float):
            earlier = self._earlier
        else:
            others, own = others * trend, own * trend
            earlier = kernels.earlier_totals(line.fresh, others)
        borne: Floats = kernels.exposures(line, others, own, earlier)
        borne *= self.risk
        return borne


def powers(trend: Floats | None, times: int) -> Floats:
    """Return a line of ones, and then any trend over the event times and its square."""
    lines = np.ones((1 if trend is None else 3, times))
    if trend is not None:
        lines[1:] = trend
        lines[2] *= trend
    return lines


def or_ones(weights: Floats | None, rows: int) -> Floats:
    """Return some weights, or ones that take no memory."""
    return np.broadcast_to(1.0, rows) if weights is None else weights


def _offsets(places: Integers, count: int) -> Integers:
    """Return where each of `count` places begins, were the items sorted by place."""
    return np.concatenate([[0], np.cumsum(np.bincount(places, minlength=count))])
