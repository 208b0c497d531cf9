"""Kaplan-Meier curves and incidence rates, with no small count to be read from them."""

import math
from dataclasses import dataclass
from itertools import pairwise, product
from typing import TypedDict

import numpy as np

from trefed.arrays import Flags, Floats
from trefed.errors import AnalysisError
from trefed.options.survival import SurvivalCurvesOptions
from trefed.privacy.masking import Totals
from trefed.results import blanks
from trefed.results.hypotheses import JointTest
from trefed.results.survival_curves import Curve, Estimate, Interval, SurvivalCurvesResult
from trefed.stats.survival.kaplan_meier import (
    MOMENTS,
    MOST_DOUBT,
    Spans,
    has_survivors,
    increments,
    rounded,
)
from trefed.strategies.base import SumStrategy
from trefed.strategies.quantile_search import threshold
from trefed.strategies.regression.likelihood import chi_square
from trefed.strategies.rounds import Rounds, ask, each, together
from trefed.strategies.survival import incidence
from trefed.strategies.survival.risk_curves import RiskCurves, risk_curves

_TIED = 0.05
_SHARES = (np.arange(256) + 0.5) / 256


@dataclass(frozen=True)
class _Weighted:
    """Running totals by group and time, with any weights.

    The variances are of the hazard, of the events in the span that ends there, and of all so far.
    """

    events: Floats
    person_time: Floats
    hazard: Floats
    of_hazard: Floats
    of_span: Floats
    of_all: Floats


class _Incidence(TypedDict):
    events: int | None
    person_time: float | None
    rate: Estimate | None
    weighted_events: float | None
    weighted_person_time: float | None


class SurvivalCurvesStrategy(SumStrategy[SurvivalCurvesOptions, SurvivalCurvesResult]):
    """-log S(t) is the sum of -log(1 - 1/n) over the events up to t, with n at risk before each.

    So once the sites have the pooled n(t), it is a sum over their rows, as is Greenwood's variance
    V = Σ v, for v = 1/(n(n - 1)). With no censoring 1/(V + 1/rows) counts the survivors, so
    survival is withheld where that is small. It is also withheld where too few are at risk for
    n(t) to be known closely: an error δ in n moves -log S by δv.

    With weights, n is the weight at risk and an event counts by its own. The unweighted sums are
    still taken, since they decide what is shown. Sampling weights take Greenwood's place with the
    sum of each person's squared influence, which needs the curve and so goes in the last round.
    """

    _fewest: int

    def solve(self) -> Rounds[SurvivalCurvesResult]:
        risk = yield from risk_curves(self.options.grid, ranked=self.options.log_rank)
        if self.options.causes:
            return (yield from self._by_cause(risk))
        asks = [
            ask("curves", **risk.handed(), doubt=risk.doubt),
            ask("median_path", **risk.handed()),
        ]
        if self.options.restricted_mean:
            asks.append(ask("cause_paths", cuts=risk.cuts))
        totals, fine, *paths = yield from each(asks)
        self._fewest = threshold(totals)
        # The sites withhold small counts, so that zeros must go too.
        events, rows = totals["events"], totals["rows"]
        shown = (events > 0) & ((events < rows[:, None]) | (self._fewest == 1))
        _check_any(shown)
        at_risk = np.stack([self._numbers_at_risk(totals, k, line) for k, line in enumerate(shown)])
        means = [incidence.incidence_sums(risk, fine, path) for path in paths]
        declared = _declare(shown, at_risk, shown & self._is_outlasted(totals))
        (_, weighted), (log_rank, lost) = yield from together(
            together(declared, self._weighted(risk, totals, fine, shown)),
            together(self._log_rank(risk, rows > 0, shown), each(means)),
        )
        curves = [
            self._curve(
                totals,
                weighted,
                k,
                shown[k],
                at_risk[k],
                group=group,
                lost=incidence.time_lost(lost[0], k) if lost and shown[k, -1] else None,
                median=self._median(risk, k, fine, rows[k]),
            )
            for k, group in enumerate(self._groups)
            if rows[k]
        ]
        return SurvivalCurvesResult(
            **self.common(), estimator="kaplan_meier", curves=curves, log_rank=log_rank
        )

    @property
    def _groups(self) -> list[dict[str, str]]:
        names = [node.label for node in self.options.groups]
        crossed = product(*(self.levels[name] for name in names))
        return [dict(zip(names, levels, strict=True)) for levels in crossed]

    def _by_cause(self, risk: RiskCurves) -> Rounds[SurvivalCurvesResult]:
        """No figure of all the causes together is shown, since it could give a rare one back."""
        asks = [
            ask("cause_counts"),
            ask("median_path", **risk.handed()),
            ask("cause_paths", cuts=risk.cuts),
        ]
        counts, fine, paths = yield from each(asks)
        fewest, has_entries = threshold(counts), self.options.surv.start is not None
        shown = incidence.shown_causes(counts, fine, fewest)
        _check_any(shown)
        at_risk = incidence.numbers_at_risk(counts, fewest, has_entries=has_entries)
        _, sums = yield from together(
            _declare(shown, at_risk, np.zeros(counts["at_risk"].shape, bool)),
            incidence.incidence_sums(risk, fine, paths),
        )
        curves = incidence.cause_curves(
            self.options, self._groups, counts, sums, shown, at_risk, fewest=fewest
        )
        return SurvivalCurvesResult(
            **self.common(), estimator="aalen_johansen", curves=list(curves)
        )

    def _log_rank(self, risk: RiskCurves, present: Flags, shown: Flags) -> Rounds[JointTest | None]:
        """The statistic would give back the events of a group that does not show them."""
        compared = np.flatnonzero(present)[1:]
        if not (self.options.log_rank and len(compared)):
            return None
        if not (self._fewest == 1 or shown[present, -1].all()):
            return None
        risk = risk.aligned()
        left = risk.at_risk - risk.died
        size = risk.before + risk.at_risk.sum(axis=0) - risk.at_risk
        ties = (risk.after + left.sum(axis=0) - left) / np.maximum(size - 1, 1.0)
        totals = yield from ask(
            "log_rank",
            cuts=risk.cuts,
            at_risk=risk.at_risk,
            before=risk.before,
            ties=ties.clip(0, 1),
        )
        return chi_square(totals["score"][compared], totals["variance"][np.ix_(compared, compared)])

    def _weighted(
        self, risk: RiskCurves, totals: Totals, fine: Totals, shown: Flags
    ) -> Rounds[_Weighted]:
        """Return the sums that the estimates come from. With no weights, each row counts once."""
        if risk.weighed is None:
            names = ("events", "hazard", "variance", "person_time")
            events, hazard, variance, time = (totals[name] for name in names)
        else:
            events, hazard, variance, time = np.moveaxis(totals["weighted"], -1, 0)
        in_span = _in_spans(events, shown)
        if self.options.weight_type != "sampling" or risk.weighed is None:
            return _Weighted(events, time, hazard, variance, in_span, events)
        paths = zip(fine["path"], fine["weighted_path"], risk.before * risk.after, strict=True)
        edges = np.append(0.0, risk.cuts - self.options.grid[0])
        squares = yield from ask(
            "influences",
            cuts=risk.cuts,
            weighed=risk.weighed,
            greenwood=np.stack([_greenwood(edges, *one) for one in paths]),
            closes=1.0 * shown,
            rates=_ratios(in_span, _in_spans(time, shown)),
            overall=_ratios(events[:, -1], time[:, -1]),
        )
        return _Weighted(
            events, time, hazard, squares["survival"], squares["rate"], squares["overall"]
        )

    def _curve(
        self,
        totals: Totals,
        weighted: _Weighted,
        k: int,
        shown: Flags,
        at_risk: Floats,
        *,
        group: dict[str, str],
        median: float | None,
        lost: tuple[float, float] | None,
    ) -> Curve:
        grid, rows = self.options.grid, totals["rows"][k]
        numbers = list(map(blanks.count, at_risk))
        intervals = [
            Interval(start=grid[j], stop=grid[j + 1], at_risk=numbers[j])
            for j in range(len(grid) - 1)
        ]
        running = [totals["events"], totals["person_time"], weighted.events, weighted.person_time]
        so_far = np.pad([sums[k] for sums in running], ((0, 0), (1, 0))).T
        for since, end in pairwise([0, *np.flatnonzero(shown) + 1]):
            if not self._is_outlasted(totals)[k, end - 1]:
                so_far[end, 1::2] = _past_nearly_all(so_far[since], so_far[end])
            place = k, end - 1
            figures = self._incidence(so_far[end] - so_far[since], weighted.of_span[place])
            survival, blank = None, intervals[end - 1]
            if self._is_known(rows, totals["variance"][place], totals["doubt"][place]):
                survival = self._survival(weighted.hazard[place], weighted.of_hazard[place])
            intervals[end - 1] = Interval(
                start=blank.start,
                stop=blank.stop,
                at_risk=blank.at_risk,
                since=grid[since],
                survival=survival,
                **figures,
            )
        curve = Curve(
            group=group,
            rows=int(rows),
            events=None,
            person_time=None,
            rate=None,
            at_risk_at_end=numbers[-1],
            median=median,
            intervals=intervals,
        )
        if not shown[-1]:
            return curve
        whole = self._incidence(so_far[-1], weighted.of_all[k, -1])
        if lost is not None and intervals[-1].survival:
            mean = incidence.rounded_estimate(
                grid[-1] - grid[0] - lost[0], lost[1], exact=self._fewest == 1
            )
            curve = curve.model_copy(update={"restricted_mean": Estimate.of_mean(*mean)})
        return curve.model_copy(update=whole)

    def _is_outlasted(self, totals: Totals) -> Flags:
        """Tell where enough people are still at risk for the person-time so far to be exact."""
        return np.asarray((totals["at_risk"] >= self._fewest) | (self._fewest == 1))

    def _incidence(self, sums: Floats, variance: float) -> _Incidence:
        """Return a span's fields, given its events and person-time without and with weights."""
        count, time, events, exposure = sums.tolist()
        rate = None
        if time > 0 and variance > 0:
            scale = self.options.per / exposure
            rate = Estimate.of_rate(events * scale, math.sqrt(variance) * scale)
        return {
            "events": int(count),
            "person_time": time,
            "rate": rate,
            "weighted_events": events if self.options.weights else None,
            "weighted_person_time": exposure if self.options.weights else None,
        }

    def _numbers_at_risk(self, totals: Totals, k: int, shown: Flags) -> Floats:
        """Keep those that leave neither none nor a few to be found by subtracting events.

        Such a difference counts the censored since the last number shown, or those who have no
        event from then on. The others are NaN.
        """
        events = np.append(0.0, totals["events"][k])
        at_risk = np.append(totals["initial"][k], totals["at_risk"][k])
        found, accounted = np.full(len(at_risk), np.nan), totals["rows"][k]
        times = [0, *np.flatnonzero(shown) + 1] if accounted else []
        for time in times:
            number, so_far = at_risk[time], events[time]
            is_rows = not time and self.options.surv.start is None
            others = [number, accounted - number - so_far, number + so_far - events[times[-1]]]
            if is_rows or self._fewest == 1 or (np.abs(others) >= self._fewest).all():
                found[time], accounted = number, number + so_far
        return found

    def _is_known(self, rows: float, variance: float, doubt: float) -> bool:
        return doubt <= MOST_DOUBT**2 * variance and has_survivors(variance, rows, self._fewest)

    def _survival(self, hazard: float, variance: float) -> Estimate:
        """Round away the digits that only serve to work back to the numbers at risk."""
        survival = math.exp(-hazard)
        error = survival * math.sqrt(variance)
        if self._fewest > 1:
            survival, error = rounded(survival, error / 12), rounded(error, error / 25)
        return Estimate.of_survival(survival, error)

    def _median(self, risk: RiskCurves, k: int, fine: Totals, rows: float) -> float | None:
        """Find the span of events in which survival reaches a half, and the time within it."""
        start, target = self.options.grid[0], math.log(2) - 1e-12
        path = fine["path"][k]
        hazard = path[:, MOMENTS] if risk.weighed is None else fine["weighted_path"][k, :, 0]
        hazard, variance = (np.append(0.0, x[~np.isnan(x)]) for x in (hazard, path[:, -1]))
        span = int(np.searchsorted(hazard, target)) - 1
        if span == len(hazard) - 1:
            return None
        spans = Spans.of(np.append(0.0, risk.cuts - start), path[:, :MOMENTS])
        times = spans.positions(span, _SHARES)
        # Sites that judge alone can leave a span too long to interpolate in, unless it is all tied.
        is_long = spans.rows[span] > max(3 * self._fewest, spans.rows[: span + 1].sum() / 3)
        if is_long and np.ptp(np.quantile(times, [0.25, 0.75])) > _TIED * times[-1]:
            return None
        cells = np.searchsorted(risk.cuts[:-1] - start, times)
        rising = np.cumsum(increments(risk.before[k, cells], risk.after[k, cells]), axis=1)
        hazard, variance = (
            known[span] + (known[span + 1] - known[span]) * steps / steps[-1]
            for known, steps in zip((hazard, variance), rising, strict=True)
        )
        half = np.searchsorted(hazard[:-1], target)
        if not has_survivors(variance[half], rows, self._fewest):
            return None
        return rounded(start + times[half], max(times[half], 1e-300) / 1000)


def _check_any(shown: Flags) -> None:
    if not shown.any():
        raise AnalysisError(
            "no group has enough events within `times`, and enough people with none (the "
            "min_count rule); merge groups, or check `times` and its unit"
        )


def _declare(shown: Flags, at_risk: Floats, person_time: Flags) -> Rounds[Totals]:
    has_number = ~np.isnan(at_risk)
    return ask("shown", events=1.0 * shown, at_risk=1.0 * has_number, person_time=1.0 * person_time)


def _in_spans(running: Floats, shown: Flags) -> Floats:
    """Give each interval what a running total gains in the span that it is shown in, or 0."""
    gains = np.zeros(running.shape)
    for line, totals, chosen in zip(gains, running, shown, strict=True):
        ends = np.flatnonzero(chosen)
        spread = np.repeat(np.diff(totals[ends], prepend=0.0), np.diff(ends, prepend=-1))
        line[: len(spread)] = spread
    return gains


def _ratios(events: Floats, time: Floats) -> Floats:
    return np.asarray(np.divide(events, time, out=np.zeros(time.shape), where=time > 0))


def _greenwood(edges: Floats, path: Floats, weighted_path: Floats, squared_risk: Floats) -> Floats:
    """Return one group's weighted Greenwood sum at each cut, filling in its spans of events."""
    known = ~np.isnan(path[:, 0])
    if not known.any():
        return np.zeros(len(known))
    # Those tied at a cut must not spill into the next cell.
    passed = Spans.of(edges, path[:, :MOMENTS]).passed(edges[1:] * (1 + 1e-4))[0]
    passed[known] = path[known, 0]
    events = np.diff(np.maximum.accumulate(passed), prepend=0.0)
    rising = np.cumsum(events / np.maximum(squared_risk, 1.0))
    return np.asarray(
        np.interp(rising, np.append(0.0, rising[known]), np.append(0.0, weighted_path[known, 1]))
    )


def _past_nearly_all(before: Floats, after: Floats) -> Floats:
    """Round the person-time, without and with weights, up to a time that few people outlast.

    What they have left would show beside a longer grid's, or beside the mean time. The step is at
    least the last span's time for each event, which is about what one of them has left. Steps are
    powers of two, so that those of different grids do not interleave.
    """
    events, time = after[0] - before[0], after[1::2] - before[1::2]
    if not (time > 0).all():
        return after[1::2]
    step = 2.0 ** np.ceil(np.log2(time / max(events, 4)))
    return np.asarray(np.round(after[1::2] / step) * step)
