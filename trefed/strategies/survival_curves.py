"""Life-table estimates from pooled counts."""

from itertools import product

import numpy as np
from scipy.special import gammaincinv

from trefed.errors import AnalysisError
from trefed.options.survival import SurvivalCurvesOptions
from trefed.privacy.masking import Totals
from trefed.results import blanks
from trefed.results.regression import critical_value
from trefed.results.survival_curves import Curve, Estimate, Interval, SurvivalCurvesResult
from trefed.strategies.base import SumStrategy
from trefed.strategies.rounds import Rounds, ask


class SurvivalCurvesStrategy(SumStrategy[SurvivalCurvesOptions, SurvivalCurvesResult]):
    """Survival is the product of the chances p of getting through each interval.

    The actuarial p is 1 - d/n', where n' is those at risk at the interval's start less half of
    those censored within it, and log p has Greenwood's variance d/(n'(n' - d)). Where rows have
    start times, or the survivors are too few to show, the interval's rate stands in:
    p = exp(-width·d/person-time), and log p has variance (log p)²/d.
    """

    def solve(self) -> Rounds[SurvivalCurvesResult]:
        totals = yield from ask("life_table")
        names = [node.label for node in self.options.groups]
        curves = [
            self._curve(totals, k, dict(zip(names, levels, strict=True)))
            for k, levels in enumerate(product(*(self.levels[name] for name in names)))
            if totals["rows"][k]
        ]
        if not any(curve.intervals for curve in curves):
            raise AnalysisError(
                "no group has enough events within `times` to show (the min_count rule); merge "
                "groups, or check the unit of `times`"
            )
        return SurvivalCurvesResult(**self.common(), curves=curves)

    def _curve(self, totals: Totals, k: int, group: dict[str, str]) -> Curve:
        grid = self.options.grid
        shown = np.flatnonzero(~np.isnan(totals["events"][k]))
        edges = [grid[0], *(grid[end + 1] for end in shown)]
        events = np.diff(totals["events"][k, shown], prepend=0.0)
        time = np.diff(totals["person_time"][k, shown], prepend=0.0)
        at_risk = np.append(totals["initial"][k], totals["at_risk"][k, shown])
        survivors = totals["survivors"][k, shown] if "survivors" in totals else events * np.nan
        effective = (at_risk[:-1] + survivors + events) / 2
        with np.errstate(all="ignore"):
            by_rate = np.diff(edges) * events / time
            actuarial = ~np.isnan(effective)
            hazard = np.cumsum(np.where(actuarial, -np.log1p(-events / effective), by_rate))
            greenwood = events / (effective * (effective - events))
            error = np.sqrt(np.cumsum(np.where(actuarial, greenwood, by_rate**2 / events)))
        intervals = [
            Interval(
                start=edges[j],
                stop=edges[j + 1],
                at_risk=blanks.count(at_risk[j]),
                events=int(events[j]),
                person_time=time[j],
                rate=self._rate(events[j], time[j]),
                survival=_survival(hazard[j], error[j]),
            )
            for j in range(len(shown))
        ]
        if len(shown) and survivors[-1] == 0 and np.isfinite(hazard[-1]):
            # Follow-up ended before the grid did, so nothing is known about its last time.
            intervals[-1] = intervals[-1].model_copy(update={"survival": None})
        return Curve(
            group=group,
            rows=int(totals["rows"][k]),
            events=int(events.sum()) if intervals else None,
            person_time=time.sum() if intervals else None,
            rate=self._rate(events.sum(), time.sum()),
            at_risk_at_end=blanks.count(at_risk[-1]) if intervals else None,
            median=median_of(intervals),
            intervals=intervals,
        )

    def _rate(self, events: float, time: float) -> Estimate | None:
        """Return an incidence rate with the exact Poisson interval."""
        if time <= 0:
            return None
        unit = self.options.per / time
        lower, upper = gammaincinv([events, events + 1], [0.025, 0.975]) * unit
        return Estimate(
            estimate=events * unit, std_error=events**0.5 * unit, lower=lower, upper=upper
        )


def _survival(hazard: float, error: float) -> Estimate:
    """Return exp(-hazard), with an interval from the log(-log) scale, which stays within 0 to 1."""
    if np.isinf(hazard):
        return Estimate(estimate=0.0)
    factor = np.exp(critical_value(0.95, None) * error / hazard)
    survival, lower, upper = np.exp(-hazard * np.array([1.0, factor, 1 / factor]))
    return Estimate(estimate=survival, std_error=survival * error, lower=lower, upper=upper)


def median_of(intervals: list[Interval]) -> float | None:
    """Interpolate within the interval in which survival reaches a half."""
    before = 1.0
    for interval in intervals:
        after = interval.survival.estimate if interval.survival else before
        if after <= 0.5:
            return interval.start + (interval.stop - interval.start) * (before - 0.5) / (
                before - after
            )
        before = after
    return None
