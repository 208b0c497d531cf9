"""A site's sums for proportional hazards. Risk sets never cross sites, so each is its own."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, Generic, TypeVar

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import SQUARE, Cells, Summed, Value, step
from trefed.clients.parts import Held
from trefed.clients.regression.base import RegressionClient
from trefed.clients.regression.family import at
from trefed.clients.regression.sandwich import meat_of
from trefed.clients.survival.base import (
    EVENTS,
    add_events,
    case_cohort,
    without_times,
)
from trefed.clients.survival.time_varying import TimeVarying
from trefed.data.episodes import Episodes, at_exit
from trefed.data.follow_up import ZERO_TIME, FollowUp, stratum_codes
from trefed.data.model_frame import ModelFrame
from trefed.data.rows import Rows, code_count
from trefed.data.sorted_design import SortedDesign, outgrows_cache
from trefed.errors import Refusal
from trefed.formula.terms import Term
from trefed.options.survival import HazardsOptions
from trefed.stats.newton import NoOptimumError, Point, minimise_locally
from trefed.stats.regression.compact import gram
from trefed.stats.regression.coordinates import Coordinates
from trefed.stats.survival.risk_sets import Likelihood, Sets, latest_first

HazardsOptionsT = TypeVar("HazardsOptionsT", bound=HazardsOptions)
SetsT = TypeVar("SetsT", bound=Sets)

_RAW_SQUARE = ("covariates", "covariates")
_INFORMATIONS = ("information", "trend_cross", "trend_information")
BETA = {"parameters": Value("coefficients", ("terms",))}
EVALUATION = {
    "likelihood": Value("log partial likelihood"),
    "score": Value("score: the design times the martingale residuals", ("terms",)),
    "information": Value("covariances of the design within risk sets, summed", SQUARE),
}
FINAL = {
    **EVALUATION,
    "trend_score": Value("the score, weighted by transformed time", ("terms",)),
    "trend_cross": Value("the information, weighted by transformed time", SQUARE),
    "trend_information": Value("the information, weighted by its square", SQUARE),
    **meat_of("terms"),
}


class HazardsClient(RegressionClient[HazardsOptionsT], Generic[HazardsOptionsT, SetsT]):
    """Evaluates a partial likelihood, over the risk sets that a method gives.

    Dimension `covariates` is the design's columns without the intercept, aliased or not.
    Risk sets are of `episodes`, which are the rows themselves unless a term changes with time.
    """

    time_varying = Held(TimeVarying)
    keeps: ClassVar[Mapping[str, Value]] = {
        **RegressionClient.keeps,
        "trend_centre": Value("the pooled mean of the events' transformed times"),
    }
    _sorted: SortedDesign | None = None
    _in_coordinates = False

    @classmethod
    def row_order(cls, options: HazardsOptionsT, rows: Rows) -> Integers | None:
        """Any order is right, but in this one a sweep over large columns reads them in turn."""
        if not outgrows_cache(len(rows), rows.frame.width):
            return None
        return latest_first(rows.number(options.surv.time), stratum_codes(rows, options.strata))

    def _usable_rows(self, rows: Rows) -> Rows:
        return at_exit(rows, self.options.clock())

    @property
    def episodes(self) -> Episodes:
        """The spans of follow-up in which no term changes."""
        return self.time_varying.episodes

    @cached_property
    def split_frame(self) -> ModelFrame:
        """The episodes' design, weights and clusters."""
        rows = self.episodes.rows
        return self.frame if rows is self.rows else ModelFrame(rows, self.options, self.kept)

    @property
    def follow_up(self) -> FollowUp:
        """The episodes' times and events."""
        return self.episodes.follow_up

    @cached_property
    def strata(self) -> Integers | None:
        """Each episode's stratum within the site.

        No risk set spans two bands of time itself. As strata they leave no rounding to be taken
        for variation, so their own columns are found to be aliased.
        """
        shared = [scale.call for scale in self.episodes.bands if not scale.call.columns()]
        return stratum_codes(self.episodes.rows, [*self.options.strata, *shared])

    @cached_property
    def sets(self) -> SetsT:
        """The risk sets."""
        return self.sets_of(slice(None))

    def sets_of(self, rows: slice | Integers, stand_for: Floats | None = None) -> SetsT:
        """Return the risk sets of some rows, which may be a sample that has weights."""
        raise NotImplementedError

    def summed_terms(self) -> list[Term]:
        return without_times(super().summed_terms(), self.options)

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | dict.fromkeys(
            ("covariates", "design"), len(self.frame.layout) - 1
        )

    def parameter_count(self) -> int:
        return len(self.frame.layout) - 1

    @step(
        releases={
            **EVENTS,
            "trend": Value("weighted sum of the events' transformed times"),
            "likelihood": Value("log partial likelihood with no covariates"),
            "score": Value("its score", ("covariates",)),
            "information": Value("its information", _RAW_SQUARE),
            "meat": meat_of("covariates")["meat"],
        }
    )
    def null(self, sums: Accumulator) -> None:
        """Evaluate the model with every coefficient at zero."""
        event = self.follow_up.event
        add_events(sums, self.split_frame, event)
        x = self.sorted_design(in_coordinates=False)
        fit = self._likelihood(self._offset + np.zeros(len(self.sets)))
        sums.total("trend", fit.events_at_times * self._trend)
        self._guard_trend(sums)
        self._add_derivatives(sums, fit, x)
        at_risk = np.zeros(len(event), bool)
        at_risk[self.sets.order] = True
        people = [self.episodes.rows.count_people(chosen) for chosen in (event, at_risk)]
        sums.rests_on(Cells("the events and those at risk", np.array(people)))

    @step(
        releases={
            "information": Value("information at the site's own rough fit", _RAW_SQUARE),
            "target": Value("that times the fit, plus the score there", ("covariates",)),
        },
        no_cells=True,
    )
    def start(self, sums: Accumulator) -> None:
        """Pool a starting point: where the sites' quadratic approximations add up to a peak.

        A weak ridge keeps a site's fit finite where its own likelihood is monotone or flat.
        """
        if not len(self.sets):
            return
        chosen, weights = case_cohort(self.split_frame, self.follow_up.event)
        sets = self.sets_of(chosen, weights)
        if not len(sets) or len(self.frame.layout) == 1:
            return
        chosen, weights = chosen[sets.order], weights[sets.order]
        x = self.split_frame.in_order(chosen, self._covariates)
        spread = np.sqrt(
            gram(self.split_frame.centred.compact(chosen)).diagonal()[1:] / len(chosen)
        )
        spread[spread == 0] = 1.0
        offset = self.split_frame.design.offset_at(chosen)
        unit = float(weights[sets.event].mean())
        ridge = 0.25 * unit * np.eye(len(spread))

        def evaluate(beta: Floats) -> Point[tuple[Floats, Floats]]:
            fit = sets.likelihood(x @ (beta / spread) + offset, weights, self.options.ties)
            score, information = fit.derivatives(x)
            value = float(beta @ ridge @ beta) / 2 - fit.value
            detail = information, information @ (beta / spread) + score
            hessian = information / np.outer(spread, spread) + ridge
            return Point(value, ridge @ beta - score / spread, hessian, detail, unit)

        try:
            local = minimise_locally(evaluate, np.zeros(len(spread)), tolerance=3.0)
        except NoOptimumError:
            return
        information, target = local.point.detail
        sums.add("information", information)
        sums.add("target", target)

    @step(takes=BETA, releases=EVALUATION, no_cells=True, trial=True)
    def newton(self, sums: Accumulator, parameters: Floats) -> None:
        """Evaluate the model at some coefficients."""
        x = self.sorted_design(in_coordinates=True)
        self._add_derivatives(sums, self._likelihood(self.predictor(parameters)), x)

    def add_final(self, sums: Accumulator, parameters: Floats) -> None:
        """Add the sums that `FINAL` declares."""
        self._add_derivatives(
            sums,
            self._likelihood(self.predictor(parameters)),
            self.sorted_design(in_coordinates=True),
            self._trend - self.kept["trend_centre"],
        )
        self._guard_trend(sums)
        if self.frame.clusters is not None:
            sums.add("clusters", code_count(self.frame.clusters))

    def predictor(self, parameters: Floats) -> Floats:
        """Return each sorted episode's linear predictor."""
        return self.sorted_design(in_coordinates=True) @ parameters + self._offset

    def _add_derivatives(
        self,
        sums: Accumulator,
        fit: Likelihood,
        x: SortedDesign,
        trend: Floats | None = None,
    ) -> None:
        scores, informations = fit.trend_derivatives(x, trend)
        sums.add("likelihood", fit.value)
        for name, score in zip(("score", "trend_score"), scores, strict=False):
            sums.add(name, score)
        for name, information in zip(_INFORMATIONS, informations, strict=False):
            sums.add(name, information)
        if "meat" in sums:
            totals = fit.unit_scores(x, self.units)
            for units in sums.blocks(totals.shape[1], len(totals)):
                sums.gram("meat", totals[:, units], at(self.unit_weights, units))
        expected = np.zeros(len(self.follow_up.stop))
        expected[self.sets.order] = fit.expected
        sums.weighs_rows(self.episodes.by_row(expected) if len(self.sets) else None)

    def _guard_trend(self, sums: Accumulator) -> None:
        """Withhold the sums that time weighs, if a few very late events would dominate them."""
        times = np.full(len(self.follow_up.stop), np.nan)
        times[self.sets.order] = np.where(
            self.sets.event, self.sets.at_joining(self._trend), np.nan
        )
        weighted = tuple(name for name in sums.values if name.startswith("trend"))
        label = self.options.surv.time.label
        sums.sums_values(Summed(label, times[self.episodes.last], hides=weighted))

    @property
    def sorted_weights(self) -> Floats | None:
        """The sorted episodes' weights, if the study gives any."""
        weights = self.split_frame.weights
        return None if weights is None else weights[self.sets.order]

    def _likelihood(self, eta: Floats) -> Likelihood:
        copies = self.frame.copies is not None
        return self.sets.likelihood(eta, self.sorted_weights, self.options.ties, copies=copies)

    def spread_of(self, coordinates: Coordinates) -> tuple[Floats, float]:
        """Only variation within risk sets counts."""
        if not len(self.sets):
            return np.zeros((len(coordinates),) * 2), 0.0
        x = self.split_frame.in_order(self.sets.order, coordinates)
        fit = self._likelihood(self._offset + np.zeros(len(self.sets)))
        return fit.derivatives(x)[1], fit.events.sum()

    def sorted_design(self, *, in_coordinates: bool) -> SortedDesign:
        """Return the design about the site's own centre, which cancels from every risk set."""
        if self._sorted is None or in_coordinates != self._in_coordinates:
            coordinates = self.frame.coordinates if in_coordinates else self._covariates
            self._sorted = None  # Its memory is free before the next is made.
            self._sorted = self.split_frame.in_order(self.sets.order, coordinates)
        self._in_coordinates = in_coordinates
        return self._sorted

    @property
    def _covariates(self) -> Coordinates:
        """The design's own columns, without the intercept."""
        size = len(self.frame.layout)
        return Coordinates(np.arange(1, size), np.zeros(size - 1), np.ones(size - 1))

    @cached_property
    def _offset(self) -> Floats | float:
        return self.split_frame.design.offset_at(self.sets.order)

    @cached_property
    def _trend(self) -> Floats:
        """The event times, transformed."""
        if self.options.time_transform == "identity":
            return self.sets.times
        if (self.sets.times == 0).any():
            raise Refusal(ZERO_TIME, self.options.surv.time.label)
        return np.log(self.sets.times)

    @cached_property
    def units(self) -> Integers:
        """Each sorted episode's independent unit: its cluster, or else its row."""
        if self.frame.clusters is not None:
            return self.frame.clusters[self.episodes.row[self.sets.order]]
        return self._unit_rows[1]

    @cached_property
    def _unit_rows(self) -> tuple[Integers, Integers]:
        """The rows that are ever at risk, and each sorted episode's place among them."""
        if not self.episodes.bands:
            return self.sets.order, np.arange(len(self.sets))
        return np.unique(self.episodes.row[self.sets.order], return_inverse=True)

    @cached_property
    def unit_weights(self) -> Floats | None:
        """A row of frequency f stands for f units, each with 1/f of its score."""
        if self.frame.copies is None or self.frame.clusters is not None:
            return None
        return np.asarray(1 / self.frame.copies[self._unit_rows[0]])
