"""Made-up people. Each value comes from a random number that can be drawn again on its own."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from scipy.special import ndtr

from trefed.arrays import Flags, Floats, Integers
from trefed.data.dates import from_days
from trefed.data.rows import Rows
from trefed.data.variables import derive_rows
from trefed.dummy.needs import Column, code_groups, mentioned
from trefed.dummy.shapes import Shape
from trefed.formula.inputs import SITE
from trefed.formula.literals import constants, level_name
from trefed.formula.syntax import Node, column
from trefed.options.study import Study

# The shares of a value's variance that go with a row's other values, and with its groups'.
_OF_THE_ROW, _OF_THE_GROUPS = 0.15, 0.25
_INNER_ROWS, _GROUPS_IN_A_GROUP = (3, 6), 4
_HAS_RECORDS, _HAS_ANOTHER = 0.45, 0.5
_USUAL_RECORDS, _MOST_RECORDS = 3, 60
_CLUMP_WIDTH, _CLUMP_REACH = 0.07, 1.8
_ROW = "`row"


@dataclass(frozen=True)
class Design:
    """What people are made from.

    `ids` are nested groups from the outside in. A column of `visits` numbers the rows in one of
    those. Each of `clumps` gathers round so many centres. A summary is of up to so many `records`.
    """

    study: Study
    shapes: Mapping[Column, Shape]
    places: Mapping[tuple[str, str], Column]
    ids: Sequence[str]
    visits: Mapping[str, str]
    clumps: Mapping[Column, int]
    counts: Mapping[str, float]


class Population:
    """The rows of every site. Each has places for a few records for each of the study's summaries.

    Those are meant to meet that summary's conditions. One more record in each table meets none.
    """

    def __init__(self, design: Design, sizes: Mapping[str, int], seed: int) -> None:
        self.design, self.random = design, np.random.default_rng([seed, *b"dummy"])
        study, counts = design.study, list(sizes.values())
        self.size = sum(counts)
        self.sites = pl.Series(SITE, list(sizes)).gather(np.repeat(range(len(sizes)), counts))
        self.groups = self._nested(counts)
        self.persons = self.groups.get(study.cohort.person or "", np.arange(self.size))
        self.slots: dict[str, list[str]] = {}
        for name, summary in study.summaries.items():
            if summary.table != study.cohort.dataset:
                most = min(max(_USUAL_RECORDS, 2 * design.counts.get(name, 0)), _MOST_RECORDS)
                self.slots.setdefault(summary.table, [""]).extend([name] * math.ceil(most))
        self._records = {name: self._how_many(name, self.size) for name in ["", *study.summaries]}
        self._clump = self.random.random(self.size)
        common = self.random.standard_normal(self.size)
        self._shared = {place: self._effects(common) for place in design.shapes}
        self._own = {
            place: self.random.standard_normal((self.size, self._width(place), 2))
            for place in design.shapes
        }
        self._orders = {k: self.random.permutation(count) for k, count in design.clumps.items()}

    def _nested(self, counts: list[int]) -> dict[str, Integers]:
        """Number each row's group at each level. No group spans two sites."""
        design, groups = self.design, {}
        inner, home = np.arange(self.size), np.repeat(range(len(counts)), counts)
        for depth, name in enumerate(design.ids[::-1]):
            least, most = (2, _GROUPS_IN_A_GROUP + 1) if depth else _INNER_ROWS
            for visit in (visit for visit, of in design.visits.items() if of == name):
                most = min(most, len(design.shapes[Column("", visit)].levels) or most)
            ends = np.cumsum(self.random.integers(min(least, most), most + 1, self.size))
            keys = np.searchsorted(ends, inner, "right") * len(counts) + home
            inner = groups[name] = np.cumsum(np.diff(keys, prepend=keys[0]) != 0)
        return groups

    def _effects(self, common: Floats) -> Floats:
        shared = common * self.random.choice([-1, 1]) * _OF_THE_ROW**0.5
        for codes in self.groups.values():
            effects = self.random.standard_normal(self.size)[codes]
            shared += effects * (_OF_THE_GROUPS / len(self.groups)) ** 0.5
        return np.asarray(shared)

    def _width(self, place: Column) -> int:
        return len(self.slots[place.table]) if place.table else 1

    def _how_many(self, name: str, size: int) -> Integers:
        further = 1 / max(1 / _HAS_ANOTHER, 1.5 * self.design.counts.get(name, 0))
        return self.random.geometric(further, size) * (self.random.random(size) < _HAS_RECORDS)

    def redraw(self, names: Iterable[str], rows: Integers) -> None:
        """Draw some rows' columns and summaries again."""
        for name in names:
            if summary := self.design.study.summary(name):
                # Another summary's records may be the ones that count in this one.
                for other in dict.fromkeys(self.slots.get(summary.table, ())):
                    chosen = rows[self.random.random(len(rows)) < (1 if other == name else 0.2)]
                    self._records[other][chosen] = self._how_many(other, len(chosen))
                slots = np.flatnonzero(np.array(self.slots.get(summary.table, [])) == name)
                cells = np.repeat(rows, len(slots)), np.tile(slots, len(rows))
                self.redraw_records(name, summary.names, *cells)
            elif (place := Column("", name)) in self._own:
                self._own[place][rows, 0] = self.random.standard_normal((len(rows), 2))

    def redraw_records(
        self, summary: str, written: Iterable[str], rows: Integers, slots: Integers
    ) -> None:
        """Draw some of a summary's columns again, in some records."""
        for place in (self.design.places[summary, name] for name in written):
            if place.table:
                self._own[place][rows, slots] = self.random.standard_normal((len(rows), 2))

    def sample(self, rows: Integers) -> "Sample":
        """Return the values of some rows, which must be all the rows of their people."""
        numbers: dict[Column, Floats] = {}
        cells = {"": (np.arange(len(rows)), np.zeros(len(rows), int))}
        for table, slots in self.slots.items():
            held = [
                self._records[name][rows] > slots[:k].count(name) for k, name in enumerate(slots)
            ]
            at, slot = np.nonzero(np.column_stack(held))
            cells[table] = at, slot
        columns: dict[str, list[pl.Series]] = {table: [] for table in cells}
        for place, shape in self.design.shapes.items():
            at, slots_at = cells[place.table]
            values = self._values(place, rows[at], slots_at)
            if values is None:
                x = self._numbers(place, rows[at], slots_at)
                if shape.anchor:
                    x = x + numbers[shape.anchor][slice(None) if shape.anchor.table else at]
                numbers[place] = shape.rounded(x)
                values = pl.Series(numbers[place])
                values = from_days(values) if shape.is_date else values
            if shape.missing:
                lacks = ndtr(self._own[place][rows[at], slots_at, 1]) < shape.missing
                values = values.set(pl.Series(lacks), None)
            columns[place.table].append(values.alias(place.name))
        frames = {k: pl.DataFrame(columns[k], height=len(cells[k][0])) for k in cells}
        return Sample(self, rows, frames, cells)

    def _quantiles(self, place: Column, rows: Integers, slots: Integers) -> Floats:
        rest = 1 - _OF_THE_ROW - (_OF_THE_GROUPS if self.groups else 0)
        return np.asarray(
            ndtr(self._shared[place][rows] + self._own[place][rows, slots, 0] * rest**0.5)
        )

    def _values(self, place: Column, rows: Integers, slots: Integers) -> pl.Series | None:
        """Return ids, visits or levels, unless the column is another kind of number."""
        design, shape = self.design, self.design.shapes[place]
        if not place.table and place.name in self.groups:
            return pl.Series(self.groups[place.name][rows] + 1)
        if not place.table and place.name in design.visits:
            codes = self.groups[design.visits[place.name]]
            visit = rows - np.searchsorted(codes, codes[rows])
            if shape.groups:
                return shape.spelled(shape.levels).gather(visit % len(shape.levels))
            first = min([math.ceil(shape.knots[0]), *shape.values])
            values = pl.Series(np.round(first + visit)).cast(pl.Float64)
            return from_days(values) if shape.is_date else values
        if not shape.groups:
            return None
        u = self._quantiles(place, rows, slots)
        values = shape.level_at(u)
        for name in dict.fromkeys(self.slots.get(place.table, ())):
            own = np.flatnonzero(np.array(self.slots[place.table])[slots] == name)
            if (sought := self._sought(name, place)) and len(own):
                values.scatter(
                    own, shape.spelled(sought).gather((u[own] * len(sought) * 0.999).astype(int))
                )
        return values

    def _sought(self, name: str, place: Column) -> list[str]:
        """Return the levels of a column that a summary's conditions ask for outright."""
        study, summary = self.design.study, self.design.study.summary(name)
        for test in summary.conditions if summary else ():
            if test.kind != "infix" or test.value not in ("==", "in", "%in%"):
                continue
            subject, other = test.args
            if subject.kind != "name" or self.design.places[name, subject.value] != place:
                continue
            if other.kind == "codes":
                found = [k for group in code_groups(study.codelists[other.value]) for k in group]
            else:
                written = constants(other) if other.kind == "list" else [other.value]
                found = [level_name(mentioned(value)) for value in written]
            return [level for level in found if level in self.design.shapes[place].levels]
        return []

    def _numbers(self, place: Column, rows: Integers, slots: Integers) -> Floats:
        shape, count = self.design.shapes[place], self.design.clumps.get(place)
        if not count or shape.is_count:
            return shape.number_at(self._quantiles(place, rows, slots))
        centres = np.array(shape.centres)
        if not len(centres):
            centres = shape.number_at((self._orders[place] + 0.5) / count)
        spread = _CLUMP_WIDTH * (shape.knots[-1] - shape.knots[0])
        x = centres[(self._clump[rows] * len(centres)).astype(int)]
        own = self._own[place][rows, slots, 0]
        x = np.abs(x + spread * own) if shape.knots[0] >= 0 else x + spread * own
        # The far tails lie anywhere, so that drawing again can still meet a condition.
        return np.where(np.abs(own) < _CLUMP_REACH, x, shape.number_at(own * 1000 % 1))


class Sample:
    """Some rows' tables as they now stand, and the study's variables as a site would make them.

    `cells` has each record's position among `rows`, and its slot.
    """

    def __init__(
        self,
        population: Population,
        rows: Integers,
        frames: dict[str, pl.DataFrame],
        cells: Mapping[str, tuple[Integers, Integers]],
    ) -> None:
        self.rows, self.frames, self.cells = rows, frames, cells
        self._population, self._study = population, population.design.study
        # With its definition gone, a summary is read as though it were a column.
        derive = {k: v for k, v in self._study.derive.items() if not self._study.summary(k)}
        self._setting = self._study.setting.model_copy(update={"derive": derive})
        self._read, self._made = cache(self._column), cache(self._derived)
        self.records = cache(self._records)

    def variables(self, nodes: Iterable[Node]) -> Rows:
        """Return what some expressions read."""
        return self._made(tuple(self._setting.needed(nodes)))

    def _derived(self, names: Sequence[str]) -> Rows:
        return derive_rows(self._read, len(self.rows), self._setting, names, "")

    def _column(self, name: str) -> pl.Series:
        if name == SITE and name not in self.frames[""]:
            return self._population.sites.gather(self.rows)
        return self._summarised(name) if self._study.summary(name) else self.frames[""][name]

    def _records(self, name: str) -> tuple[Rows, Integers, Integers]:
        """Join a summary's records to their people's rows. Return each pair's record and row."""
        summary, persons = self._study.summaries[name], self._population.persons[self.rows]
        table = summary.table if summary.table in self.frames else ""
        theirs = pl.DataFrame({"person": persons[self.cells[table][0]]}).with_row_index("record")
        ours = pl.DataFrame({"person": persons}).with_row_index("row")
        pairs = theirs.join(ours, "person", maintain_order="left_right")
        record, row = (pairs[k].to_numpy().astype(np.int64) for k in ("record", "row"))
        places = {k: self._population.design.places[name, k] for k in summary.names}
        cohort = self.variables(column(p.name) for p in places.values() if not p.table).frame
        values = [
            (
                self.frames[table][p.name].gather(record) if p.table else cohort[p.name].gather(row)
            ).alias(k)
            for k, p in places.items()
        ]
        frame = pl.DataFrame(values, height=len(row))
        return Rows(frame, np.arange(len(row)), codelists=self._study.codelists), record, row

    def _summarised(self, name: str) -> pl.Series:
        summary, (pairs, _, row) = self._study.summaries[name], self.records(name)
        kept: Flags = np.ones(len(row), bool)
        for condition in summary.conditions:
            kept = kept & pairs.holds(condition)
        if summary.counts:
            counts = np.bincount(row[kept], minlength=len(self.rows))
            return pl.Series(np.minimum(counts, 1) if summary.take == "any" else counts)
        ranks = {str(k): pairs.values(node) for k, node in enumerate(summary.ranking)}
        frame = pl.DataFrame(ranks | {_ROW: row}).filter(kept).drop_nulls().sort(*ranks)
        taken = frame.group_by(_ROW).agg(getattr(pl.col([*ranks][-1]), summary.take)())
        every = pl.DataFrame({_ROW: np.arange(len(self.rows))})
        values = every.join(taken, _ROW, "left", maintain_order="left").to_series(1)
        return from_days(values) if pairs.is_date(summary.ranking[-1]) else values
