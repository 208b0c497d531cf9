"""A site's part of a life table."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import SumClient
from trefed.clients.declaration import Cells, Disclosure, Summed, Value, step
from trefed.data.follow_up import FollowUp, follow_up
from trefed.errors import Reason, Refusal
from trefed.formula.inputs import Levels
from trefed.formula.terms import Term
from trefed.options.survival import SurvivalCurvesOptions

MAX_GROUPS = 1_000
TOO_MANY_CURVES = Reason(
    "too_many_curves", f"the variables make more than {MAX_GROUPS:,} groups; use fewer"
)

_TABLE = ("groups", "intervals")


def _from_outset(options: Any) -> bool:
    return options.surv.start is None


def table_dimensions(options: SurvivalCurvesOptions, levels: Levels) -> dict[str, int]:
    """Return a life table's numbers of groups and intervals."""
    groups = math.prod(len(levels[node.label]) for node in options.groups)
    if groups > MAX_GROUPS:
        raise Refusal(TOO_MANY_CURVES)
    return {"groups": groups, "intervals": len(options.grid) - 1}


class SurvivalCurvesClient(SumClient[SurvivalCurvesOptions]):
    """Releases running totals at the grid's times, so that withholding one merges two intervals.

    The sites choose which to withhold, so the coordinator never learns where events are few.
    """

    disclosure = Disclosure(
        rounds="1 or 2",
        risks=(
            "The numbers at risk, less the events, give the number censored in an interval, which "
            "may be small.",
            "Tables of the same rows on different grids can be subtracted, to count the events "
            "between two close times.",
        ),
    )

    @cached_property
    def follow_up(self) -> FollowUp:
        """The rows' times and events."""
        return follow_up(self.rows, self.options.surv)

    @cached_property
    def group(self) -> Integers:
        """Each row's combination of levels. The last variable varies fastest."""
        group = np.zeros(len(self.rows), np.int64)
        for node in self.options.groups:
            group = group * len(self.rows.levels[node.label]) + self.rows.codes(node)
        return group

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | table_dimensions(self.options, self.rows.levels)

    def terms(self) -> list[Term]:
        groups = tuple(self.options.groups)
        return super().terms() + [groups] * bool(groups)

    def summed_terms(self) -> list[Term]:
        """Only the time that lies within the grid is summed, and the step declares it."""
        return []

    @step(
        releases={
            "rows": Value("rows in each group", ("groups",), bits=0),
            "initial": Value("those at risk when the grid begins", ("groups",), bits=0),
            "events": Value("events up to each time", _TABLE, bits=0),
            "person_time": Value("time at risk up to each time", _TABLE),
            "at_risk": Value("those at risk just after each time", _TABLE, bits=0),
            "survivors": Value(
                "those known to reach each time with no event", _TABLE, 0, _from_outset
            ),
        }
    )
    def life_table(self, sums: Accumulator) -> None:
        """Count events, people at risk and person-time by group, up to each time of the grid."""
        seen, grid = self.follow_up, np.array(self.options.grid)
        # A row is at risk just after the grid's times numbered from `joins` to before `ends`.
        ends = np.searchsorted(grid, seen.stop)
        joins = np.zeros_like(ends) if seen.start is None else np.searchsorted(grid, seen.start)
        if seen.start is None:
            ends = np.maximum(ends, 1)
        counted = seen.event & (ends > 0) & (ends < len(grid))
        sums.binned("rows", self.group)
        sums.add("events", self._running(ends, counted)[:, 1:])

        stop = np.clip(seen.stop, grid[0], grid[-1]) - grid[0]
        start = (
            np.zeros(len(stop))
            if seen.start is None
            else np.clip(seen.start, grid[0], grid[-1]) - grid[0]
        )
        at_risk = self._running(joins) - self._running(ends)
        elapsed = self._running(ends, stop) - self._running(joins, start)
        sums.add("person_time", (elapsed + at_risk * (grid - grid[0]))[:, 1:])
        sums.sums_values(Summed(self.options.surv.time.label, stop - start))
        sums.add("initial", at_risk[:, 0])
        sums.add("at_risk", at_risk[:, 1:])
        people = self._people_between(joins, ends)
        sums.rests_on(Cells("those at risk at first", people[:, 0], hides=("initial",)))
        sums.rests_on(Cells("those at risk", people[:, 1:], hides=("at_risk",)))
        if "survivors" in sums:
            passes = np.where(seen.event, ends, np.searchsorted(grid, seen.stop, side="right"))
            sums.add("survivors", (self._running(joins) - self._running(passes))[:, 1:])
            people = self._people_between(joins, passes)
            sums.rests_on(Cells("the survivors", people[:, 1:], hides=("survivors",)))
        by_time = tuple(name for name in sums.values if name not in ("rows", "initial"))
        first_events = np.diff(self._running(ends, self._once_each(counted, ends)))
        sums.rests_on(Cells("the events", first_events.astype(int), hides=by_time, merges=True))

    def _running(self, places: Integers, values: Floats | Flags | None = None) -> Floats:
        """Add up the rows whose place is at or before each time of the grid, by group."""
        groups, width = self.dimensions()["groups"], len(self.options.grid) + 1
        totals = np.bincount(self.group * width + places, values, groups * width)
        return totals.reshape(groups, width)[:, :-1].cumsum(axis=1, dtype=float)

    def _once_each(self, chosen: Flags, places: Integers) -> Flags:
        """Keep each person's earliest chosen row in a group, so that merging counts none twice."""
        if self.rows.people is None:
            return chosen
        rows = np.flatnonzero(chosen)
        rows = rows[np.argsort(places[rows], kind="stable")]
        members = self.rows.people[rows] * MAX_GROUPS + self.group[rows]
        once = np.zeros(len(chosen), bool)
        once[rows[np.unique(members, return_index=True)[1]]] = True
        return once

    def _people_between(self, joins: Integers, ends: Integers) -> Integers:
        """Count, by group and time, the people with a row that has joined and not ended."""
        if self.rows.people is not None:
            # Trim each row to what the same person's earlier rows have not covered.
            width = len(self.options.grid) + 1
            base = (self.rows.people * MAX_GROUPS + self.group) * width
            order = np.argsort(base + joins)
            covered = np.zeros(len(order), np.int64)
            covered[order[1:]] = np.maximum.accumulate((base + ends)[order])[:-1]
            joins = np.clip(covered - base, joins, ends)
        return (self._running(joins) - self._running(ends)).astype(int)
