"""A site's part of a Cox model's baseline hazard at stated times."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.cells import factor_cells, people_once
from trefed.clients.declaration import Cells, Value, step
from trefed.clients.measures import Measure
from trefed.clients.parts import Part
from trefed.data.design import blocks
from trefed.data.follow_up import FollowUp, follow_up
from trefed.data.model_frame import ModelFrame
from trefed.data.rows import Rows
from trefed.errors import Reason, Refusal
from trefed.formula.inputs import BASELINE, SITES_BASELINES
from trefed.options.survival import CoxOptions
from trefed.protocol import site_tag
from trefed.stats.survival.coarse_baselines import is_solvable, log_steps, rounded_in_logs
from trefed.stats.survival.risk_sets import SAME_TIME, PartialLikelihood, RiskSets

MAX_STRATA = 200
TOO_MANY_BASELINES = Reason(
    "too_many_baselines",
    f"`times` gives a baseline for each stratum, and there are more than {MAX_STRATA} strata",
)

_FEW_TIMES = 3
_TABLE = ("strata", "times")
_BY_SITE = ("sites", *_TABLE)


def _has_times(options: Any) -> bool:
    return bool(options.times)


def _by_site(options: Any) -> bool:
    return bool(options.by_site)


_SITES = {"sites": Value("a number for each site's name", ("sites",), when=_by_site)}


class Baseline(Part[CoxOptions]):
    """Releases running totals over time, so that withholding one joins the spans on either side."""

    def dimensions(self) -> dict[str, int]:
        return dict(zip(_TABLE, self._shape, strict=True)) if self.options.times else {}

    @step(
        releases={"sites": Value("sites that follow anyone to each time", _TABLE, bits=0)},
        when=_has_times,
    )
    def followed(self, sums: Accumulator) -> None:
        """Find the times at which enough people are at risk."""
        sums.add("sites", self._at_risk > 0)
        sums.rests_on(Cells("those at risk", self._at_risk, ("sites",)))

    @step(
        takes={
            "beta": Value("the fitted coefficients", ("covariates",)),
            "reference": Value("round values near the design's means", ("covariates",)),
            "followed": Value("1 at each time when enough people are at risk", _TABLE),
            **_SITES,
        },
        releases={
            "weight": Value("the site's rows, if it follows anyone to each time", _TABLE),
            "hazard": Value("that times its cumulative hazard at the reference", _TABLE),
            "events": Value("its events by then", _TABLE, bits=0),
            "own_hazard": Value(
                "each site's own cumulative hazard", _BY_SITE, None, _by_site, own=True
            ),
            "own_events": Value("each site's own events by then", _BY_SITE, 0, _by_site, own=True),
        },
        when=_has_times,
    )
    def baseline(
        self,
        sums: Accumulator,
        beta: Floats,
        reference: Floats,
        followed: Floats,
        sites: Floats | None = None,
    ) -> None:
        """Add up the cumulative baseline hazard, in spans of time that hold enough events."""
        events = events_so_far(self._spans, self._shape)
        hazard = self._hazard(sums, beta, reference, events)
        people = people_once(self.rows, self._spans, *self._shape)
        at_risk = self._at_risk * (followed > 0)
        weight = np.bincount(self._stratum, self._frame.weights, len(hazard))[:, None]
        sums.add("weight", weight * (at_risk > 0))
        sums.add("hazard", weight * (at_risk > 0) * hazard)
        sums.add("events", (at_risk > 0) * events)
        hides: tuple[str, ...] = ("weight", "hazard", "events")
        # The events of a site that has left the mean no longer hide anyone in it.
        between = self._until_last(people * (at_risk > 0), followed > 0)
        sums.rests_on(Cells("the events between times", between, hides, merges=True))
        sums.rests_on(Cells("those at risk", at_risk, hides))
        if sites is not None:
            own, enough = self._is_own(sites), self._at_risk >= self.min_count
            sums.add("own_hazard", own * enough * hazard)
            sums.add("own_events", own * enough * events)
            between, hides = own * self._until_last(people, enough), ("own_hazard", "own_events")
            sums.rests_on(Cells("a site's events", between, hides, merges=True, own=True))

    @step(
        takes={
            "shown": Value("1 at each time that the result shows", _TABLE),
            "own_shown": Value("the same for each site", _BY_SITE, when=_by_site),
            **_SITES,
        },
        releases={},
        when=_has_times,
    )
    def baseline_shown(
        self,
        sums: Accumulator,
        shown: Floats,
        own_shown: Floats | None = None,
        sites: Floats | None = None,
    ) -> None:
        """Hear which times the result shows, and so whose events it counts. No sum leaves."""
        sums.shows(self._measures(shown, "", BASELINE, is_counted=True))
        if sites is not None and own_shown is not None:
            for k, (table, own) in enumerate(zip(own_shown, self._is_own(sites), strict=True)):
                where = f" at site {k + 1}"
                sums.shows(self._measures(table, where, SITES_BASELINES, is_counted=own))

    def _measures(
        self, shown: Floats, where: str, part: str, *, is_counted: Flags | bool
    ) -> Iterator[Measure]:
        """An event belongs to the first time shown, in its own stratum, that is not before it."""
        strata, ends = np.nonzero(shown)
        places = np.searchsorted(np.flatnonzero(shown), self._spans)
        counted = (self._spans >= 0) & (np.append(strata, -1)[places] == self._stratum)
        places = np.where(counted & np.all(is_counted), places, -1)
        labels = [
            f"events{where} in stratum {stratum + 1} by {self._times[end]:g}"
            for stratum, end in zip(strata, ends, strict=True)
        ]
        yield Measure(labels, groups=places, part=part)
        tied = at_risk_at_ties(
            self._seen, self._stratum, places, shown != 0, labels, self.min_count
        )
        yield from (replace(measure, part=part) for measure in tied)

    def _hazard(
        self, sums: Accumulator, beta: Floats, reference: Floats, events: Integers
    ) -> Floats:
        seen, frame = self._seen, self._frame
        sets = RiskSets(seen.stop, seen.event, seen.start, self._stratum)
        steps, expected, eta = np.zeros(0), None, np.zeros(len(self.rows))
        if len(sets):
            eta += frame.design.offset_at()
            for rows in blocks(len(eta), len(beta)):
                eta[rows] += beta @ (frame.design.block(rows)[1:] - reference[:, None])
            weights = None if frame.weights is None else frame.weights[sets.order]
            ties, copies = self.options.ties, frame.copies is not None
            fit = PartialLikelihood(sets, eta[sets.order], weights, ties, copies=copies)
            steps, expected = fit.baseline_steps, np.zeros(len(eta))
            expected[sets.order] = fit.expected
        sums.weighs_rows(expected)
        spans = self._span_of(sets.times, sets.strata)
        totals = np.bincount(spans[spans >= 0], steps[spans >= 0], math.prod(self._shape))
        hazard = totals.reshape(self._shape).cumsum(axis=1, dtype=float)
        if self.min_count > 1 and is_solvable(eta):
            return rounded_in_logs(hazard, log_steps(events, self.min_count))
        return hazard

    def _until_last(self, people: Integers, is_given: Flags) -> Integers:
        """Fill the spans after the last time that has sums, so that none is joined to them."""
        has_later = np.logical_or.accumulate(is_given[:, ::-1], axis=1)[:, ::-1]
        return np.where(has_later, people, self.min_count)

    def _is_own(self, sites: Floats) -> Flags:
        return np.asarray(sites == site_tag(self.rows.site))[:, None, None]

    def _span_of(self, times: Floats, strata: Integers) -> Integers:
        """Return the place of some times in the flattened table, or -1 beyond its last."""
        ends = np.searchsorted(self._times, times * (1 - SAME_TIME))
        return np.where(ends < len(self._times), strata * len(self._times) + ends, -1)

    @cached_property
    def _at_risk(self) -> Integers:
        return people_at_risk(self.rows, self._seen, self._times, self._stratum, self._shape[0])

    @cached_property
    def _spans(self) -> Integers:
        return np.where(self._seen.event, self._span_of(self._seen.stop, self._stratum), -1)

    @cached_property
    def _times(self) -> Floats:
        return np.array(self.options.times)

    @cached_property
    def _shape(self) -> tuple[int, int]:
        strata = math.prod(len(self.rows.levels[node.label]) for node in self.options.strata)
        if strata > MAX_STRATA:
            raise Refusal(TOO_MANY_BASELINES)
        return strata, len(self._times)

    @cached_property
    def _stratum(self) -> Integers:
        return factor_cells(self.rows, self.options.strata)[0].astype(np.int64)

    @cached_property
    def _seen(self) -> FollowUp:
        return follow_up(self.rows, self.options.surv)

    @cached_property
    def _frame(self) -> ModelFrame:
        return ModelFrame(self.rows, self.options, self.kept)


def people_at_risk(
    rows: Rows, seen: FollowUp, times: Floats, stratum: Integers, strata: int
) -> Integers:
    """Count the people at risk, shaped (strata, times)."""
    watched = (np.where(_is_watched(seen, time), stratum, -1) for time in times)
    return np.transpose([rows.people_by(each, strata) for each in watched])


def events_so_far(spans: Integers, shape: tuple[int, int]) -> Integers:
    """Count the events by each time, given each row's place among (strata, times), or -1."""
    return np.bincount(spans[spans >= 0], minlength=math.prod(shape)).reshape(shape).cumsum(axis=1)


def at_risk_at_ties(
    seen: FollowUp,
    stratum: Integers,
    places: Integers,
    shown: Flags,
    labels: list[str],
    fewest: int,
) -> Iterator[Measure]:
    """If a span's events are tied, its hazard is a ratio or two, which give those at risk.

    `shown` is shaped (strata, times). `labels` name its spans, and `places` has each event's.
    """
    (strata, ends), events = np.nonzero(shown), np.flatnonzero(places >= 0)
    ties = np.full((2, len(labels)), np.nan)
    for place in np.flatnonzero(np.bincount(places[events]) >= fewest):
        times = np.unique(seen.stop[events[places[events] == place]])
        if len(times) <= _FEW_TIMES:
            ties[:, place] = times[[0, -1]]
    for which, tied in zip(("first", "last"), ties, strict=True):
        for end in np.unique(ends):
            own, spans = np.flatnonzero(ends == end), np.full(len(shown), -1)
            spans[strata[own]] = range(len(own))
            groups = spans[stratum]
            watched = _is_watched(seen, np.append(tied[own], np.nan)[groups])
            names = [f"those at risk at the {which} of the {labels[k]}" for k in own]
            yield Measure(names, groups=np.where(watched, groups, -1))


def _is_watched(seen: FollowUp, time: Floats | float) -> Flags:
    watched = seen.stop >= time * (1 - SAME_TIME)
    return watched if seen.start is None else watched & (seen.start < time)
