"""A site's own baseline hazards, behind the margins of a Cox model."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.special import xlog1py

from trefed.arrays import Flags, Floats, Integers
from trefed.clients.cells import factor_cells, people_once
from trefed.clients.measures import Measure
from trefed.clients.survival.baseline import at_risk_at_ties, events_so_far, people_at_risk
from trefed.data.design import Design
from trefed.data.follow_up import follow_up
from trefed.data.rows import Rows
from trefed.data.weights import row_weights
from trefed.options.survival import CoxOptions
from trefed.predictors.linear import LinearPredictor
from trefed.stats.responses import Predictions
from trefed.stats.survival.baseline_errors import BaselineHazard, baseline_hazard
from trefed.stats.survival.coarse_baselines import is_solvable, log_steps, rounded_in_logs
from trefed.stats.survival.risk_sets import SAME_TIME, RiskSets


class OwnBaselines:
    """The baselines at some rising `times`, from all the fit's rows here. They never leave.

    `members` are each group's rows. A group's curve rests on every event in the strata where it has
    members, so tables of people are shaped (groups, strata, times).
    """

    def __init__(
        self,
        rows: Rows,
        fit: CoxOptions,
        predictor: LinearPredictor,
        weights: Floats,
        members: list[Integers],
        times: Floats,
        min_count: int,
    ) -> None:
        self._min_count = min_count
        self._rows, self._fit, self._predictor = predictor.reading(rows), fit, predictor
        self._weights, self._members, self._times = weights, members, times
        self._seen = follow_up(rows, fit.surv)
        self._stratum = factor_cells(self._rows, fit.strata)[0].astype(np.int64)
        self._strata = math.prod(len(self._rows.levels[node.label]) for node in fit.strata)
        sizes = [np.bincount(self._stratum[own], weights[own], self._strata) for own in members]
        self._sizes = np.array(sizes, float)[..., None]

    @cached_property
    def events(self) -> Integers:
        """The people with an event since the time before."""
        people = people_once(self._rows, self._spans, self._strata, len(self._times))
        return np.asarray((self._sizes > 0) * people)

    @cached_property
    def at_risk(self) -> Integers:
        """The people at risk at each time."""
        people = people_at_risk(self._rows, self._seen, self._times, self._stratum, self._strata)
        return np.asarray((self._sizes > 0) * people)

    @property
    def followed(self) -> Floats:
        """Each group's weight, and then the part whose stratum has someone at risk at each time."""
        return np.hstack([self._sizes.sum(axis=1), (self._sizes * (self.at_risk > 0)).sum(axis=1)])

    def predict(self, linear: Floats, rows: Integers) -> Predictions:
        """Return risks 1 - exp(-H·exp(η)), as if H were known."""
        own = self._baseline.hazard[self._stratum[rows]].T * np.exp(linear - self._centre)
        return Predictions(
            -np.expm1(-own), (own * np.exp(-own))[:, None], np.zeros((len(own), 1, len(rows)))
        )

    def errors(self, risks: Floats) -> tuple[Floats, Floats]:
        """Return what H adds to the gradient of the groups' summed risks, and their covariance.

        `risks` are shaped (values, times, rows). Covariances have all the rows first, as a group.
        """
        hazard, variance, gradient = self._baseline
        by_log = np.zeros((len(self._members), *risks.shape[:2], self._strata))
        for group, own in enumerate(self._members):
            for at in np.ndindex(risks.shape[:2]):
                slopes = -xlog1py(1 - risks[at][own], -risks[at][own]) * self._weights[own]
                by_log[group][at] = np.bincount(self._stratum[own], slopes, self._strata)
        by_hazard = by_log / np.where(hazard > 0, hazard, 1.0).T
        whole = np.concatenate([by_hazard.sum(axis=0, keepdims=True), by_hazard])
        return (
            np.einsum("gvts,stp->gvtp", by_hazard, gradient),
            np.einsum("guts,gvts,st->gtuv", whole, whole, variance),
        )

    def measures(self) -> Iterator[Measure]:
        """Measure the events between times, which curves at other times could be taken from."""
        for group, sizes in enumerate(self._sizes, 1):
            labels = [
                f"events behind group {group} in stratum {stratum + 1} by {time:g}"
                for stratum in range(self._strata)
                for time in self._times
            ]
            is_behind: Flags = sizes[self._stratum, 0] > 0
            yield Measure(labels, groups=np.where(is_behind, self._spans, -1))
        shown = np.ones((self._strata, len(self._times)), bool)
        labels = [f"events in stratum {k + 1} by {self._times[j]:g}" for k, j in np.argwhere(shown)]
        yield from at_risk_at_ties(
            self._seen, self._stratum, self._spans, shown, labels, self._min_count
        )

    @cached_property
    def _spans(self) -> Integers:
        ends = np.searchsorted(self._times, self._seen.stop * (1 - SAME_TIME))
        is_counted = self._seen.event & (ends < len(self._times))
        return np.where(is_counted, self._stratum * len(self._times) + ends, -1)

    @cached_property
    def _linear(self) -> Floats:
        return np.asarray(self._predictor.linear(self._rows)[0])

    @cached_property
    def _centre(self) -> float:
        return float(self._linear.mean()) if len(self._rows) else 0.0

    @cached_property
    def _baseline(self) -> BaselineHazard:
        seen, fit, design = self._seen, self._fit, self._predictor.design(self._rows)
        weights = row_weights(self._rows, fit)
        sets = RiskSets(seen.stop, seen.event, seen.start, self._stratum)
        exact = baseline_hazard(
            sets,
            self._linear - self._centre,
            _columns(design, len(self._rows)),
            self._weights if weights is None else weights,
            self._times,
            strata=self._strata,
            ties=fit.ties,
            weight_type=fit.weight_type,
        )
        if self._min_count == 1 or not len(self._rows) or not is_solvable(self._linear):
            return exact
        steps = log_steps(events_so_far(self._spans, exact.hazard.shape), self._min_count)
        hazard = rounded_in_logs(exact.hazard, steps, self._centre)
        variance = rounded_in_logs(exact.variance, 2 * steps, 2 * self._centre)
        # The gradient is -H times the columns' means among those at risk, which count them too.
        means = exact.gradient / np.where(hazard > 0, exact.hazard, 1.0)[..., None]
        ranges = [np.ptp(x) or 1.0 for x in _columns(design, len(self._rows))]
        grain = 2.0 ** np.round(np.log2(ranges)) * steps[..., None]
        return BaselineHazard(hazard, variance, np.round(means / grain) * grain * hazard[..., None])


def _columns(design: Design, rows: int) -> Iterator[Floats]:
    line = np.empty(rows)
    for pieces in design.layout.columns:
        design.write(line, pieces, slice(None))
        yield line
