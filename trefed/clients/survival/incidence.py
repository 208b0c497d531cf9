"""A site's part of Aalen-Johansen cumulative incidence, and of restricted means."""

from typing import Any

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import Cells, Value, step
from trefed.clients.survival.curve_rows import AT_RISK, CUTS, CurvePart
from trefed.clients.threshold import THRESHOLD
from trefed.stats.survival.kaplan_meier import MOMENTS, increments

_BY_CAUSE = ("lines", "intervals")
_BY_GROUP = ("groups", "intervals")
_BY_CELL = ("groups", "cells")


def _has_causes(options: Any) -> bool:
    return bool(options.causes)


def _has_mean(options: Any) -> bool:
    return bool(options.restricted_mean)


def _has_either(options: Any) -> bool:
    return _has_causes(options) or _has_mean(options)


class Incidence(CurvePart):
    """An event at T adds S(T-)/n(T) to its cause's incidence F, given survival S from all causes.

    So θ = ∫ φ dF is a sum over events. It is F(t) if φ is 1 up to t, and the mean time lost before
    τ if φ(u) = τ - u. With R(u) the part of θ that comes after u, a person's influence on θ is

        φ(T)·S(T-)/n(T) for an event of the cause, less R(T)/(n - d) for one of any cause,
        less Σ φ·dF/n - R·d/(n(n - d)) over their time at risk.

    Each cause joins its own thin spans of time, so a rare cause does not blank a common one.
    """

    @step(
        takes=CUTS,
        releases={
            "any": Value(
                "events up to each cut, and moments of their cells", (*_BY_CELL, MOMENTS), 0
            ),
            "path": Value("the same for each cause, weighted", ("lines", "cells", MOMENTS)),
        },
        when=_has_either,
    )
    def cause_paths(self, sums: Accumulator, cuts: Floats) -> None:
        """Follow the events, and each cause's, through spans of enough people."""
        grouped, width = self.grouped, len(cuts)
        cell, events, listed = grouped.cells(cuts), grouped.events, grouped.listed
        powers = np.vander(np.arange(width), MOMENTS, increasing=True)
        for name, by, chosen, weights in (
            ("any", grouped.by, events, None),
            ("path", grouped.by_line, listed, grouped.each_weight[listed]),
        ):
            sums.add(name, np.cumsum(by(cell, width, chosen, weights)[..., None] * powers, axis=1))
            people = by(cell, width, grouped.once_each(chosen, cell))
            sums.rests_on(
                Cells("the events between cuts", people, (name,), merges=True, steers=True)
            )

    @step(
        releases={
            "rows": Value("rows in each group", ("groups",), bits=0),
            "events": Value("each cause's events up to each time", _BY_CAUSE, bits=0),
            "event_free": Value("sites that have anyone with none so far", _BY_GROUP, bits=0),
            "initial": Value("those at risk when the grid begins", ("groups",), bits=0),
            "at_risk": Value("those at risk just after each time", _BY_GROUP, bits=0),
            "accounted": Value("those, and the causes' events so far", _BY_GROUP, bits=0),
            **THRESHOLD,
        },
        no_cells=("rows", "threshold"),
        when=_has_causes,
    )
    def cause_counts(self, sums: Accumulator) -> None:
        """Count each cause's events, and those at risk, up to each time of the grid."""
        grouped, width = self.grouped, len(self.options.grid) - 1
        (joins, ends), listed = grouped.watched, grouped.listed
        events = self._so_far(None)
        at_risk = grouped.running(joins) - grouped.running(ends)
        sums.binned("rows", grouped.group)
        sums.add("threshold", np.array([self.min_count, 1]))
        sums.add("events", events)
        event_free = self._rest_on_causes(sums, "events")
        sums.add("event_free", event_free > 0)
        sums.rests_on(Cells("those with no event so far", event_free, hides=("event_free",)))

        sums.add("initial", at_risk[:, 0])
        sums.add("at_risk", at_risk[:, 1:])
        sums.add("accounted", at_risk[:, 1:] + events.reshape(len(at_risk), -1, width).sum(axis=1))
        people, hides = grouped.people_between(joins, ends), ("at_risk", "accounted")
        sums.rests_on(Cells("those at risk at first", people[:, 0], hides=("initial",)))
        sums.rests_on(Cells("those at risk", people[:, 1:], hides=hides))
        # Enough who leave for no listed cause stand between a number at risk and any cause's count.
        last = grouped.once_each(grouped.inside, -ends)
        others = grouped.by(ends - 1, width, last & ~listed & (ends <= width))
        sums.rests_on(Cells("those who leave otherwise", others, hides=hides, merges=True))

    @step(
        takes={
            **AT_RISK,
            "doubt": Value("the variance of the numbers at risk", _BY_CELL),
            "survival": Value("the pooled survival before each cell's events", _BY_CELL),
            "size": Value("the weight at risk before them", _BY_CELL),
            "greenwood": Value("what they add to Greenwood's sum", _BY_CELL),
            "steps": Value("about what they add to each cause's incidence", ("lines", "cells")),
        },
        releases={
            "incidence": Value(
                "each cause's incidence, its variance, that from doubt in the numbers at risk, "
                "and its events' part of Greenwood's sum",
                (*_BY_CAUSE, 4),
                when=_has_causes,
            ),
            "balance": Value(
                "the hazard and incidence of any cause, and how much of that incidence is "
                "sensitive to the numbers at risk, for any cause and for this one",
                (*_BY_CAUSE, 4),
            ),
            "time_lost": Value(
                "the mean time lost to it within the grid, its variance, and its sensitive part",
                ("lines", 3),
                when=_has_mean,
            ),
        },
        when=_has_either,
    )
    def incidence(
        self,
        sums: Accumulator,
        cuts: Floats,
        before: Floats,
        after: Floats,
        doubt: Floats,
        survival: Floats,
        size: Floats,
        greenwood: Floats,
        steps: Floats,
        weighed: Floats | None = None,
    ) -> None:
        """Add up what each event adds to its cause's incidence, and people's squared influence."""
        grouped, grid = self.grouped, self.options.grid
        cell, events, listed = grouped.cells(cuts), grouped.events, grouped.listed
        before, after, doubt, survival = grouped.at_events(cell, before, after, doubt, survival)
        doubts, thinness, jumps, leaves = np.zeros((4, len(self.rows)))
        doubts[events], own = doubt / before**2, grouped.each_weight[events]
        thinness[events] = increments(before, after)[1]
        if weighed is not None:
            before, after, _ = grouped.weighed_events(cell, weighed)
        jumps[events], leaves[events] = own * survival / before, own / np.maximum(after, own)
        tables = steps.reshape(len(size), -1, len(cuts)), size, greenwood
        spans = self._cells_at_risk(cuts)

        def variance(of_rows: Floats | Flags, of_cells: Floats | Flags) -> Floats:
            return self._variance(jumps * of_rows, leaves, of_cells, spans, *tables)

        sensitive = jumps * np.sqrt(thinness)
        amounts = increments(before, after, own)[0], jumps[events], sensitive[events]
        of_any = np.repeat(list(map(grouped.events_so_far, amounts)), tables[0].shape[1], axis=1)
        sums.add("balance", np.stack([*of_any, self._so_far(sensitive)], axis=-1))
        self._rest_on_causes(sums, *(name for name in sums.values if name != "time_lost"))
        if "incidence" in sums:
            ends = grouped.watched[1]
            variances = [variance(ends <= k, cuts <= grid[k]) for k in range(1, len(grid))]
            lines = [
                self._so_far(jumps),
                np.column_stack(variances),
                self._so_far(jumps**2 * doubts),
                self._so_far(thinness),
            ]
            sums.add("incidence", np.stack(lines, axis=-1))
        if "time_lost" in sums:
            left = grid[-1] - grouped.clipped[1]
            lost, unsure = (self._so_far(each * left)[:, -1] for each in (jumps, sensitive))
            middles = (np.append(grid[0], cuts[:-1]) + cuts) / 2
            sums.add(
                "time_lost", np.column_stack([lost, variance(left, grid[-1] - middles), unsure])
            )
            people = grouped.by_line(0 * cell, 1, grouped.once_each(listed, cell))[:, 0]
            sums.rests_on(Cells("the events within the grid", people, hides=("time_lost",)))

    def _cells_at_risk(self, cuts: Floats) -> tuple[Integers, Integers]:
        """Place each row's entry and exit among its group's running totals over the cells."""
        grouped, edges = self.grouped, np.append(self.options.grid[0], cuts)
        entered, left = (np.searchsorted(edges, times) for times in grouped.clipped)
        # An event at the first time is in the first cell, and those censored then share it.
        left = np.maximum(left, int(self.options.surv.start is None))
        return grouped.group * len(edges) + entered, grouped.group * len(edges) + left

    def _variance(
        self,
        gains: Floats,
        leaves: Floats,
        worth: Floats | Flags,
        spans: tuple[Integers, Integers],
        steps: Floats,
        size: Floats,
        greenwood: Floats,
    ) -> Floats:
        """Add up squared influences by line, for the φ that has these `worth`s in the cells."""
        grouped, (entered, left), squares = self.grouped, spans, []
        weights = grouped.each_weight
        for cause in range(steps.shape[1]):
            parts = steps[:, cause] * worth
            later = parts.sum(axis=1, keepdims=True) - parts.cumsum(axis=1)
            exposed = np.cumsum(parts / size - later * greenwood, axis=1)
            later, exposed = (np.pad(table, ((0, 0), (1, 0))).ravel() for table in (later, exposed))
            influence = gains * (grouped.cause == cause) - leaves * later[left]
            influence -= weights * (exposed[left] - exposed[entered])
            if self.options.weight_type == "frequency":
                influence /= np.sqrt(weights)
            squares.append(grouped.squares(influence))
        return np.column_stack(squares).ravel()

    def _so_far(self, amounts: Floats | None) -> Floats:
        """Count each line's events up to each time, or add up an amount that each row has."""
        grouped, width = self.grouped, len(self.options.grid) - 1
        own = None if amounts is None else amounts[grouped.listed]
        return np.cumsum(
            grouped.by_line(grouped.watched[1] - 1, width, grouped.listed, own), axis=1
        )

    def _rest_on_causes(self, sums: Accumulator, *names: str) -> Integers:
        """Withhold a line's totals until enough people have its cause. Return the event-free."""
        grouped, times = self.grouped, len(self.options.grid)
        ends, listed = grouped.watched[1], grouped.listed
        people = grouped.by_line(ends - 1, times - 1, grouped.once_each(listed, ends))
        sums.rests_on(Cells("each cause's events", people, hides=names, merges=True))
        # A group's rows less all its causes' events would give them back.
        event_free = grouped.people_between(0 * ends, np.where(listed, ends, times))[:, 1:]
        by_line = np.repeat(event_free, len(people) // max(len(event_free), 1), axis=0)
        sums.rests_on(Cells("those with none of the causes so far", by_line, hides=names))
        return event_free
