"""A site's events and person-time, by group and stratum."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from trefed.arrays import Flags, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import SumClient
from trefed.clients.declaration import Cells, Disclosure, Summed, Value, step
from trefed.clients.measures import Measure
from trefed.clients.threshold import THRESHOLD, add_threshold
from trefed.data.person_time import Spells, spells
from trefed.errors import Reason, Refusal
from trefed.formula.syntax import Node
from trefed.formula.terms import Term
from trefed.formula.time_scales import varies
from trefed.options.rates import STANDARDISED, RatesOptions

MAX_CELLS = 2_000
TOO_MANY_RATES = Reason(
    "too_many_rates", f"the groups and strata make more than {MAX_CELLS:,} cells; use fewer"
)

_TABLE = ("lines", "strata")


class _People(NamedTuple):
    """An entry for each person in each of `size` cells."""

    size: int
    cell: Integers
    time: Floats
    events: Floats

    def total(self, amounts: Floats) -> Floats:
        return np.bincount(self.cell, amounts, self.size).astype(float)

    def having(self, amounts: Floats) -> Integers:
        return np.bincount(self.cell[amounts > 0], minlength=self.size)


class RatesClient(SumClient[RatesOptions]):
    """A table has a line for each group, if there are groups, and then one for everyone."""

    disclosure = Disclosure(
        rounds="1",
        risks=(
            "The coordinator learns the events and person-time in each stratum of a group, "
            "however few, and can find a withheld group's by subtraction. A researcher gets no "
            "stratum's figures, and standardised figures are blurred if a stratum is thin.",
        ),
    )

    def dimensions(self) -> dict[str, int]:
        options, levels = self.options, self.rows.levels
        bands = len(options.age_bands) or 1
        groups = math.prod(len(levels[node.label]) for node in options.groups)
        groups *= bands if options.by_age else 1
        strata = math.prod(len(levels[node.label]) for node in options.stratifiers)
        strata *= bands if options.standardises else 1
        if groups * strata > MAX_CELLS:
            raise Refusal(TOO_MANY_RATES)
        sizes = {"groups": groups, "lines": groups + options.is_grouped, "strata": strata}
        return super().dimensions() | sizes

    def terms(self) -> list[Term]:
        """Few people with the event, or without it, blank or blur a line, as in any group.

        So do few people in a band that follow-up passes through.
        """
        surv = self.options.surv
        terms = [term for term in super().terms() if not varies(*term)]
        return [term for term in terms if not surv or term != (surv.event,)]

    def summed_terms(self) -> list[Term]:
        """Counts of events. The step declares the time in each group."""
        return [] if self.options.surv else [(self.options.model.response,)]

    def summed_numbers(self) -> list[Node]:
        return [*super().summed_numbers(), self.options.time]

    def term_measures(self) -> Iterator[Measure]:
        """Each group's events and time, and those of the strata that standardising weighs."""
        options, sizes, seen = self.options, self.dimensions(), self._spells
        positions = self.rows.positions[seen.row]

        def measure(name: str, values: Floats, codes: Integers, size: int, part: str) -> Measure:
            labels = [f"{name} {k}" for k in range(size)]
            return Measure(labels, values, codes, positions, part=part)

        groups, strata = sizes["groups"], sizes["strata"]
        yield measure("events of group", seen.events, self._group, groups, "")
        yield measure("person-time of group", seen.time, self._group, groups, "")
        if not options.standardises:
            return
        cells, size = self._group * strata + self._stratum, groups * strata
        yield measure("person-time of cell", seen.time, cells, size, STANDARDISED)
        if options.standard is not None:
            yield measure("events of cell", seen.events, cells, size, STANDARDISED)
        elif options.reference_rates == "cohort":
            yield measure("events of stratum", seen.events, self._stratum, strata, STANDARDISED)

    @step(
        releases={
            "events": Value("events in each stratum, by group and in all", _TABLE, bits=0),
            "time": Value("person-time in each", _TABLE),
            "at_risk": Value("people with time in each, up to min_count", _TABLE, bits=0),
            "cases": Value("people with an event in each, up to min_count", _TABLE, bits=0),
            "spared": Value("people with no event in a group, up to min_count", ("lines",), 0),
            "powers": Value(
                "sums of squares and fourth powers of people's events, time, and time in a "
                "stratum, which size any noise",
                ("lines", 3, 2),
            ),
        }
    )
    def table(self, sums: Accumulator) -> None:
        """Add up events and person-time. A group's are withheld if they rest on a few people."""
        strata, everyone = self.dimensions()["strata"], np.zeros(len(self._group), np.int64)
        parts = [(self._group, self.dimensions()["groups"])]
        parts += [(everyone, 1)] if self.options.is_grouped else []
        lines = [self._people(codes, size, is_by_age=False) for codes, size in parts]
        cells = lines
        if self.options.standardises:
            cells = [
                self._people(codes * strata + self._stratum, size * strata, is_by_age=True)
                for codes, size in parts
            ]
        for name, values in {
            "events": [some.total(some.events) for some in cells],
            "time": [some.total(some.time) for some in cells],
            "at_risk": [np.minimum(some.having(some.time), self.min_count) for some in cells],
            "cases": [np.minimum(some.having(some.events), self.min_count) for some in cells],
            "spared": [np.minimum(some.having(some.events == 0), self.min_count) for some in lines],
            "powers": list(map(_powers, lines, cells)),
        }.items():
            sums.add(name, np.concatenate(values).reshape(sums.values[name].shape))
        at_risk = np.concatenate([some.having(some.time) for some in lines])
        cases = np.concatenate([some.having(some.events) for some in lines])
        sums.rests_on(Cells("those at risk", at_risk, hides=tuple(sums.values)))
        sums.rests_on(Cells("the events", cases, hides=("events", "cases")))
        for times in self._times_by_row():
            sums.sums_values(replace(times, hides=tuple(sums.values)))

    def _times_by_row(self) -> Iterator[Summed]:
        """Yield the time that each row gives to its lines, taking one band at a time."""
        seen, size, label = self._spells, len(self.rows), self.options.time.label
        lines = self.dimensions()["lines"]
        everyone = np.full(len(seen.row), lines - 1)
        parts: list[tuple[Integers, Flags | slice]] = [(everyone, slice(None))]
        moving = list(filter(varies, self.options.groups))
        if moving or self.options.by_age:
            band = self._codes(moving, by_age=self.options.by_age)
            bands = math.prod(len(self.rows.levels[node.label]) for node in moving)
            bands *= len(self.options.age_bands) if self.options.by_age else 1
            parts += [(self._group, band == k) for k in range(bands)]
        elif self.options.groups:
            parts.append((self._group, slice(None)))
        for codes, chosen in parts:
            rows, line = seen.row[chosen], np.full(size, -1)
            line[rows] = codes[chosen]
            time = np.bincount(rows, seen.time[chosen], size)
            yield Summed(label, np.where(line < 0, np.nan, time), line, lines)

    @step(releases=THRESHOLD, no_cells=True)
    def threshold(self, sums: Accumulator) -> None:
        """Say how many people are a few."""
        add_threshold(sums, self.min_count)

    @cached_property
    def _spells(self) -> Spells:
        return spells(self.rows, self.options)

    @cached_property
    def _group(self) -> Integers:
        return self._codes(self.options.groups, by_age=self.options.by_age)

    @cached_property
    def _stratum(self) -> Integers:
        return self._codes(self.options.stratifiers, by_age=self.options.standardises)

    def _codes(self, factors: list[Node], *, by_age: bool) -> Integers:
        """Return each spell's combination of levels. The last varies fastest, and age is last."""
        codes = np.zeros(len(self._spells.row), np.int64)
        for node in factors:
            codes = codes * len(self.rows.levels[node.label]) + self._spells.codes(node)
        return codes * (len(self.options.age_bands) or 1) + self._spells.band if by_age else codes

    def _people(self, cells: Integers, size: int, *, is_by_age: bool) -> _People:
        """Join the spells that a person has in one cell."""
        seen = self._spells
        is_split = varies(*self.options.groups, *self.options.stratifiers)
        if self.rows.people is None and not is_split and (is_by_age or not self.options.age):
            return _People(size, cells, seen.time, seen.events)
        units = self.rows.persons[seen.row].astype(np.int64) * size + cells
        frame = pl.DataFrame({"unit": units, "time": seen.time, "events": seen.events})
        unit, time, events = frame.group_by("unit", maintain_order=True).sum()
        return _People(size, unit.to_numpy() % size, time.to_numpy(), events.to_numpy())


def _powers(lines: _People, cells: _People) -> Floats:
    squares = [(lines, lines.events**2), (lines, lines.time**2), (cells, cells.time**2)]
    totals = [[some.total(x), some.total(x * x)] for some, x in squares]
    by_line = [np.reshape(pair, (2, lines.size, -1)).sum(axis=2) for pair in totals]
    return np.moveaxis(np.array(by_line), -1, 0)
