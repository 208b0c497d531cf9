"""A site's part of Kaplan-Meier curves and of incidence rates."""

from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import SumClient
from trefed.clients.declaration import Cells, Disclosure, Summed, Value, step
from trefed.clients.measures import Measure
from trefed.clients.parts import Held
from trefed.clients.survival.curve_rows import (
    AT_RISK,
    CUTS,
    WEIGHED_AT_RISK,
    CurveRows,
    check_cuts,
    has_weights,
)
from trefed.clients.survival.incidence import Incidence
from trefed.clients.survival.log_rank import LogRank
from trefed.clients.threshold import THRESHOLD
from trefed.formula.syntax import Node
from trefed.formula.terms import Term
from trefed.options.survival import TIME_AT_RISK, SurvivalCurvesOptions, weighted_events_label
from trefed.stats.survival.kaplan_meier import (
    MOMENTS,
    increments,
)

_TABLE = ("groups", "intervals")
_SPANS = ("groups", "places", MOMENTS)


def _has_entries(options: SurvivalCurvesOptions) -> bool:
    return options.surv.start is not None


def _has_one_cause(options: SurvivalCurvesOptions) -> bool:
    return not options.causes


class SurvivalCurvesClient(SumClient[SurvivalCurvesOptions]):
    """Releases running totals over time, so that withholding one joins the spans on either side.

    The sites choose which to withhold, until every span has enough people.
    """

    grouped = Held(CurveRows)
    by_cause = Held(Incidence)
    ranks = Held(LogRank)
    disclosure = Disclosure(
        rounds="3, or a few more if many times are tied or events number thousands",
        usual=(3, 12),
        risks=(
            "To join thin spans of time, the sites tell one another how many people leave "
            "follow-up in each of about 256 cells of time, by group and by event or censoring. "
            "Each site's count is masked, and capped at min_count.",
            "The coordinator learns the mean and variance of when people leave in each span, "
            "which give its events if the span is very short.",
        ),
    )

    def term_measures(self) -> Iterator[Measure]:
        """The groups. The events and those at risk follow, once it is known which are shown."""
        groups = range(self.dimensions()["groups"])
        labels = [f"group {group}" for group in groups]
        # As levels of the weights, they raise every figure's noise if a few people are heavy.
        weighted = [f"{self.options.weights}[{label}]" for label in labels]
        yield from self._measures(labels, self.grouped.group, weighted)

    def terms(self) -> list[Term]:
        """Few people with an event, or without one, blank the times that they bear on."""
        groups = tuple(self.options.groups)
        own = [term for term in super().terms() if term != (self.options.surv.event,)]
        return [*own, *((node,) for node in groups), groups] if groups else own

    def summed_terms(self) -> list[Term]:
        """Weights, within each group. Only the time within the grid is summed, as its step says."""
        weights: list[Term] = [(item.node,) for item in self.options.weight_inputs()]
        return (
            [*weights, tuple(self.options.groups)] if weights and self.options.groups else weights
        )

    def summed_numbers(self) -> list[Node]:
        return [*super().summed_numbers(), self.options.surv.time]

    @step(
        takes={"places": Value("the first time and each cut, twice over", ("places",))},
        releases={
            "events": Value("events within the grid", ("groups",), bits=0),
            "exits": Value("rows that have left by each cut, and moments of when", _SPANS, 0),
            "entries": Value("the same of those that have entered", _SPANS, 0, _has_entries),
            "weighted_exits": Value("the exits, weighted", _SPANS, when=has_weights),
            "weighted_entries": Value(
                "the entries, weighted", _SPANS, when=lambda o: has_weights(o) and _has_entries(o)
            ),
        },
    )
    def risk_sets(self, sums: Accumulator, places: Floats) -> None:
        """Count the rows that have left follow-up by each cut, in spans of enough people."""
        grouped = self.grouped
        cuts = places[2::2]
        check_cuts(cuts, self.options.grid)
        seen, width, inside = grouped.follow_up, len(places), grouped.inside
        exits = np.minimum(2 * np.searchsorted(cuts, seen.stop) + 2 - seen.event, width - 1)
        leaves, enters = grouped.moves
        moves = {"exits": (exits, leaves, grouped.once_each(leaves, -exits))}
        if seen.start is not None:
            entries = 2 * np.searchsorted(np.append(self.options.grid[0], cuts), seen.start)
            # Counting each person at their first entry would leave all the later ones in one span.
            shuffled = np.random.default_rng(0).permutation(len(entries))
            moves["entries"] = entries, enters, grouped.once_each(enters, shuffled)
        sums.binned("events", grouped.group[grouped.events])
        people = grouped.by(0 * exits, 1, grouped.once_each(grouped.events, exits))[:, 0]
        sums.rests_on(Cells("the events within the grid", people, hides=("events",)))
        powers = np.vander(np.arange(width), MOMENTS, increasing=True)
        for name, (place, moving, once) in moves.items():
            rows = grouped.by(place, width, moving)
            sums.add(name, np.cumsum(rows[..., None] * powers, axis=1))
            hides = [name]
            if grouped.weights is not None:
                hides.append(f"weighted_{name}")
                weight = grouped.by(place, width, moving, grouped.weights[moving])
                sums.add(hides[-1], np.cumsum(weight[..., None] * powers, axis=1))
            people = rows if once is moving else grouped.by(place, width, once)
            sums.rests_on(Cells(f"the {name}", people, hides=tuple(hides), merges=True))
        if grouped.weights is not None:
            sums.weighs_rows(grouped.weights * inside)

    @step(
        takes=AT_RISK,
        releases={
            "path": Value(
                "events up to each cut, moments of their times, and their hazard with its variance",
                ("groups", "cells", MOMENTS + 2),
            ),
            "weighted_path": Value(
                "that hazard and variance, weighted", ("groups", "cells", 2), when=has_weights
            ),
        },
    )
    def median_path(
        self,
        sums: Accumulator,
        cuts: Floats,
        before: Floats,
        after: Floats,
        weighed: Floats | None = None,
    ) -> None:
        """Follow the hazard through spans of enough events, to find where survival is a half."""
        grouped = self.grouped
        events, cell = grouped.events, grouped.cells(cuts)
        hazard = increments(*grouped.at_events(cell, before, after))
        times, width = grouped.follow_up.stop[events] - self.options.grid[0], len(cuts)
        summed = {"path": [np.ones(len(times)), times, times**2, *hazard]}
        if weighed is not None:
            summed["weighted_path"] = list(increments(*grouped.weighed_events(cell, weighed)))
        for name, amounts in summed.items():
            path = [grouped.by(cell, width, events, amount) for amount in amounts]
            sums.add(name, np.cumsum(np.stack(path, axis=-1), axis=1))
        people = grouped.by(cell, width, grouped.once_each(events, cell))
        sums.rests_on(Cells("the events between cuts", people, hides=tuple(summed), merges=True))

    @step(
        takes=AT_RISK | {"doubt": Value("their variance", ("groups", "cells"))},
        releases={
            "rows": Value("rows in each group", ("groups",), bits=0),
            "initial": Value("those at risk when the grid begins", ("groups",), bits=0),
            "events": Value("events up to each time", _TABLE, bits=0),
            "hazard": Value("the sum over those events of one in the number at risk", _TABLE),
            "variance": Value("the sum of its square", _TABLE),
            "doubt": Value("the variance of the hazard from doubt in the numbers at risk", _TABLE),
            "person_time": Value("time at risk up to each time", _TABLE),
            "at_risk": Value("those at risk just after each time", _TABLE, bits=0),
            "weighted": Value(
                "events, hazard, variance and time at risk, weighted",
                (*_TABLE, 4),
                when=has_weights,
            ),
            **THRESHOLD,
        },
        no_cells=("rows", "threshold"),
        when=_has_one_cause,
    )
    def curves(
        self,
        sums: Accumulator,
        cuts: Floats,
        before: Floats,
        after: Floats,
        doubt: Floats,
        weighed: Floats | None = None,
    ) -> None:
        """Add up events, their hazard and person-time by group, up to each time of the grid."""
        grouped = self.grouped
        (joins, ends), cell = grouped.watched, grouped.cells(cuts)
        before, after, doubt = grouped.at_events(cell, before, after, doubt)
        hazard, variance = increments(before, after)
        doubt *= variance**2
        sums.binned("rows", grouped.group)
        sums.add("threshold", np.array([self.min_count, 1]))
        summed = {"events": None, "hazard": hazard, "variance": variance, "doubt": doubt}
        for name, amounts in summed.items():
            sums.add(name, grouped.events_so_far(amounts))
        by_time = [*summed, "person_time", "at_risk"]

        start, stop = grouped.clipped
        at_risk = grouped.running(joins) - grouped.running(ends)
        sums.add("person_time", grouped.time_so_far(np.ones(len(stop))))
        sums.sums_values(Summed(self.options.surv.time.label, stop - start))
        if weighed is not None and grouped.weights is not None:
            own = grouped.weighed_events(cell, weighed)
            so_far = map(grouped.events_so_far, (own[-1], *increments(*own)))
            sums.add("weighted", np.stack([*so_far, grouped.time_so_far(grouped.weights)], axis=-1))
            by_time.append("weighted")
        sums.add("initial", at_risk[:, 0])
        sums.add("at_risk", at_risk[:, 1:])

        people = grouped.people_between(joins, ends)
        sums.rests_on(Cells("those at risk at first", people[:, 0], hides=("initial",)))
        sums.rests_on(Cells("those at risk", people[:, 1:], hides=("at_risk",)))
        self._rest_on_events(sums, *by_time)

    @step(
        takes={
            **CUTS,
            "weighed": WEIGHED_AT_RISK,
            "greenwood": Value("the pooled Greenwood sum up to each cut", ("groups", "cells")),
            "closes": Value("1 at each time that ends a span", _TABLE),
            "rates": Value("the rate in the span that each interval is shown in", _TABLE),
            "overall": Value("the rate over the whole grid", ("groups",)),
        },
        releases={
            "survival": Value("the sum of people's squared influence on the hazard", _TABLE),
            "rate": Value("the same on each span's events less those expected", _TABLE),
            "overall": Value("the same from the first time, at the overall rate", _TABLE),
        },
        when=lambda options: options.weight_type == "sampling" and _has_one_cause(options),
    )
    def influences(
        self,
        sums: Accumulator,
        cuts: Floats,
        weighed: Floats,
        greenwood: Floats,
        closes: Floats,
        rates: Floats,
        overall: Floats,
    ) -> None:
        """Add up the squares of each person's influence, for errors that allow for the weights.

        A row of weight w moves -log S(t) by w(δ/a - G(stop) + G(start)), with both times cut off
        at t. Here δ marks an event by t, a is the weight left after it, and G is Greenwood's sum.
        """
        grouped = self.grouped
        grid, (start, stop) = np.array(self.options.grid), grouped.clipped
        _, after, own = grouped.weighed_events(grouped.cells(cuts), weighed)
        jump = np.zeros(len(self.rows))
        jump[grouped.events] = own / after
        edges, so_far = np.append(grid[0], cuts), np.pad(greenwood, ((0, 0), (1, 0)))
        entered, left = (so_far[grouped.group, np.searchsorted(edges, t)] for t in (start, stop))
        if self.options.surv.start is None:
            # An event at the first time is in the first cell, and those censored then share it.
            left = np.maximum(left, so_far[grouped.group, 1])
        squares, weights = np.zeros((3, *rates.shape)), grouped.each_weight
        in_span, whole = np.zeros((2, len(self.rows)))
        for k, (begin, end) in enumerate(pairwise(grid)):
            happened = grouped.events & (grouped.watched[1] == k + 1)
            time = np.clip(stop, begin, end) - np.clip(start, begin, end)
            limit = so_far[grouped.group, np.searchsorted(edges, end)]
            exposed = weights * (np.minimum(left, limit) - np.minimum(entered, limit))
            on_hazard = jump * (grouped.watched[1] <= k + 1) - exposed
            in_span += weights * (happened - rates[grouped.group, k] * time)
            whole += weights * (happened - overall[grouped.group] * time)
            squares[:, :, k] = list(map(grouped.squares, (on_hazard, in_span, whole)))
            in_span *= closes[grouped.group, k] == 0
        for name, values in zip(sums.values, squares, strict=True):
            sums.add(name, values)
        self._rest_on_events(sums, *sums.values)

    @step(
        takes={
            "events": Value("1 at each time whose events the result shows", ("lines", "intervals")),
            "at_risk": Value("1 at each time whose number at risk it shows", ("groups", "times")),
            "person_time": Value("1 at each time up to which it shows exact person-time", _TABLE),
        },
        releases={},
    )
    def shown(
        self, sums: Accumulator, events: Floats, at_risk: Floats, person_time: Floats
    ) -> None:
        """Hear which times the result shows, and so which people it counts. No sum leaves."""
        grouped = self.grouped
        seen, grid = grouped.follow_up, np.array(self.options.grid)
        lines, ends = np.nonzero(events)
        # An event belongs to the first time shown, in its own line, that is not before it.
        own = grouped.line * len(grid) + np.maximum(np.searchsorted(grid, seen.stop) - 1, 0)
        spans = np.searchsorted(lines * len(grid) + ends, own)
        counted = grouped.listed & (np.append(lines, -1)[spans] == grouped.line)
        labels = [f"events of curve {g} by {grid[k + 1]}" for g, k in zip(lines, ends, strict=True)]
        factors = [self.rows.levels[node.label] for node in self.options.groups]
        named = list(product(*factors, *filter(None, [self.options.cause_names])))
        weighted = [
            weighted_events_label(named[g], self.options.grid[k + 1])
            for g, k in zip(lines, ends, strict=True)
        ]
        sums.shows(self._measures(labels, np.where(counted, spans, -1), weighted))
        if self.options.restricted_mean:
            whole = np.flatnonzero(events[:, -1])
            has_mean = grouped.listed & (events[grouped.line, -1] != 0)
            places = np.where(has_mean, np.searchsorted(whole, grouped.line), -1)
            lost = grouped.each_weight * (grid[-1] - grouped.clipped[1])
            sums.shows([Measure([f"time lost in curve {g}" for g in whole], lost, places)])
        for k in np.flatnonzero(at_risk.any(axis=0)):
            watched = seen.stop > grid[k] if k or seen.start is not None else grouped.inside
            watched = watched if seen.start is None else watched & (seen.start <= grid[k])
            chosen = np.flatnonzero(at_risk[:, k])
            places = np.where(at_risk[:, k], np.cumsum(at_risk[:, k] != 0) - 1, -1)
            labels = [f"those of group {g} at risk at {grid[k]}" for g in chosen]
            sums.shows(self._measures(labels, np.where(watched, places[grouped.group], -1)))
        sums.shows(self._person_times(person_time))

    def _person_times(self, shown: Floats) -> Iterator[Measure]:
        """Measure the time at risk so far. If times are whole years, it counts those at risk."""
        grouped = self.grouped
        for end, chosen in zip(self.options.grid[1:], shown.T != 0, strict=True):
            if chosen.any():
                start, stop = (np.minimum(times, end) for times in grouped.clipped)
                places = np.where(chosen, np.cumsum(chosen) - 1, -1)[grouped.group]
                labels = [f"person-time of group {g} by {end}" for g in np.flatnonzero(chosen)]
                yield Measure(labels, stop - start, places, part=TIME_AT_RISK)

    def _measures(
        self, labels: list[str], groups: Integers, weighted: list[str] | None = None
    ) -> list[Measure]:
        """Measure some sets of rows. Their weights come first, so that they size the noise."""
        counted = Measure(labels, groups=groups)
        if self.grouped.weights is None:
            return [counted]
        weighted = weighted or [f"weighted {label}" for label in labels]
        return [Measure(weighted, self.grouped.weights, groups), counted]

    def _rest_on_events(self, sums: Accumulator, *names: str) -> None:
        """Withhold running totals until enough people have had an event since the last."""
        grouped = self.grouped
        ends, times = grouped.watched[1], len(self.options.grid)
        first_events = grouped.by(ends - 1, times - 1, grouped.once_each(grouped.events, ends))
        sums.rests_on(Cells("the events", first_events, hides=names, merges=True))
        # A group's rows less its events would give them back.
        others = grouped.people_between(0 * ends, np.where(grouped.events, ends, times))[:, 1:]
        sums.rests_on(Cells("those with no event so far", others, hides=names))
