"""The values that each column takes, given its needs and what is declared or released of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from trefed.arrays import Floats
from trefed.data.declared import level_values
from trefed.dummy.needs import YEAR, Column, Need, Needs, mentioned
from trefed.formula.literals import is_code, level_name
from trefed.options.study import Variable

# It sorts first, so it is the reference, and each level that a study names has a coefficient.
OTHER = "(other)"
_OTHER_CODES = ("XX001", "XX002", "XX003")
_OTHER_NUMBERED_CODES = ("999001", "999002", "999003")
_USUAL_NUMBERS = (1.0, 10.0)
_USUAL_DATES = (40 * YEAR, 45 * YEAR)
_USUAL_DAYS = 10 * YEAR
_MOST_WHOLE_LEVELS = 8
_AT_VALUES = 0.25
_MISSING = {"gaps": 0.15, "often_missing": 0.35}
_MEAN_COUNT = 3.0


@dataclass(frozen=True)
class Released:
    """A column as a `variables` result has it."""

    type: str
    levels: list[str]


@dataclass(frozen=True)
class Shape:
    """One of some `groups` of levels, or a number that is spread evenly between `knots`.

    A number is sometimes one of its `values`, and is added to its `anchor`'s if it has one.
    """

    groups: Sequence[Sequence[str]] = ()
    knots: Sequence[float] = _USUAL_NUMBERS
    values: Sequence[float] = ()
    centres: Sequence[float] = ()
    anchor: Column | None = None
    is_date: bool = False
    is_whole: bool = False
    is_count: bool = False
    is_text: bool = False
    missing: float = 0.0
    limits: tuple[float, float] = field(default=(-math.inf, math.inf))

    @property
    def levels(self) -> list[str]:
        """All of its levels."""
        return list(dict.fromkeys(level for group in self.groups for level in group))

    def level_at(self, u: Floats) -> pl.Series:
        """Return the levels at some quantiles. Earlier groups are a little more common."""
        sizes = np.linspace(1.0, 0.6, len(self.groups))
        shares = np.concatenate(
            [np.full(len(g), s / len(g)) for g, s in zip(self.groups, sizes, strict=True)]
        )
        chosen = np.searchsorted(np.cumsum(shares / shares.sum())[:-1], u)
        return self.spelled([level for group in self.groups for level in group]).gather(chosen)

    def spelled(self, levels: list[str]) -> pl.Series:
        """Return some of its levels, in the type that they all have."""
        if self.is_text or any(map(is_code, self.levels)):
            return pl.Series(levels, dtype=pl.String)
        typed = level_values(self.levels)
        return typed.gather(list(map(self.levels.index, levels)))

    def number_at(self, u: Floats) -> Floats:
        """Return the numbers at some quantiles, before any anchor or rounding."""
        knots = np.array(self.knots)
        widths = np.diff(knots)
        # Half by width and half by interval, so that a narrow band is not left empty.
        shares = np.cumsum([0, *(widths / widths.sum() + 1 / len(widths))]) / 2
        rest = (u - _AT_VALUES) / (1 - _AT_VALUES) if self.values else u
        x = np.interp(rest, shares, knots)
        if self.is_count:
            x = np.floor(knots[0] + (x - knots[0]) ** 2 / np.ptp(knots) + 0.3)
        if not self.values:
            return np.asarray(x)
        at = np.minimum(u / _AT_VALUES * len(self.values), len(self.values) - 1).astype(int)
        return np.asarray(np.where(u < _AT_VALUES, np.array(self.values)[at], x))

    def rounded(self, x: Floats) -> Floats:
        """Keep the digits that a record would."""
        digits = 3 - math.floor(math.log10(self.knots[-1] - self.knots[0]))
        return np.clip(np.round(x, 0 if self.is_whole else max(digits, 0)), *self.limits)


def shapes_of(needs: Needs, released: Mapping[Column, Released]) -> dict[Column, Shape]:
    """Return each column's shape, after that of any anchor."""
    study, shapes = needs.study, dict[Column, Shape]()
    gaps: dict[Column, dict[Column, Need]] = {place: {} for place in needs.columns}
    for (later, earlier), gap in needs.gaps.items():
        if later in gaps and earlier in gaps:
            gaps[earlier][later] = gaps[earlier].get(later, Need()) | gap
            gaps[later][earlier] = gaps[later].get(earlier, Need()) | gap.through(float.__neg__)

    def alone(place: Column, more: Need | None = None) -> Shape:
        variable = None if place.table else study.variables.get(place.name)
        need = needs.columns[place] | (more or Need())
        return _shape(need, variable or Variable(), released.get(place))

    def is_pinned(place: Column) -> bool:
        variable = None if place.table else study.variables.get(place.name)
        need = needs.columns[place]
        return bool(need.marks or need.values or (variable and variable.bounds))

    spans: dict[Column, tuple[float, float]] = {}
    for root in sorted(gaps, key=lambda k: (not is_pinned(k), bool(k.table), -len(gaps[k]))):
        if root in shapes:
            continue
        shapes[root] = alone(root)
        spans[root], waiting = (shapes[root].knots[0], shapes[root].knots[-1]), [root]
        for parent in waiting:
            for child, gap in gaps[parent].items():
                own, base = alone(child), shapes[parent]
                if child in shapes or own.groups or base.groups or own.is_date != base.is_date:
                    continue
                low, high = spans[parent]
                knots = _gap_knots(gap, _USUAL_DAYS if own.is_date else (high - low) / 2)
                spans[child] = (max(low + knots[0], own.limits[0]), high + knots[-1])
                if is_pinned(child) or parent.table not in ("", child.table):
                    own = alone(child, Need(marks=spans[child]))
                    spans[child] = own.knots[0], own.knots[-1]
                else:
                    is_whole = own.is_date or own.is_count or knots[-1] - knots[0] > 100
                    own = replace(
                        own, knots=knots, anchor=parent, is_count=False, is_whole=is_whole
                    )
                shapes[child] = own
                waiting.append(child)
    return shapes


def _gap_knots(gap: Need, usual: float) -> list[float]:
    """A gap that only has to be on one side of zero, or on either, is up to `usual`."""
    if set(gap.marks) <= {0.0} and not (gap.usual and np.ptp(gap.usual) > usual / 100):
        gap = replace(gap, marks=(*gap.marks, -0.8 * usual, 0.8 * usual))
    return _knots(gap, (-usual, usual), usual / 5)


def _knots(need: Need, default: tuple[float, float], reach: float | None) -> list[float]:
    """Lay a range over the marks. A lone one has `reach` on each side, or half its own size."""
    low, high = need.low, need.high
    points = sorted({min(max(x, low), high) for x in need.marks})
    if len(points) < 2 and (len(set(need.usual)) > 1 or not points):
        points = sorted({*points, *(min(max(x, low), high) for x in need.usual or default)})
        if len(points) > 1:
            return points
    span = points[-1] - points[0]
    reach = span / 4 or reach or abs(points[0]) / 2 or _USUAL_NUMBERS[1]
    first = points[0] - reach
    if low == 0 and points[0] > 0 and (need.usual or first < 0):
        first = 0.0
    elif points[0] > 0:
        first = max(first, points[0] / 2)
    return sorted({max(first, low), *points, min(points[-1] + reach, high)})


def _shape(need: Need, variable: Variable, released: Released | None) -> Shape:
    missing = max([0.0, *(share for kind, share in _MISSING.items() if kind in need.kinds)])
    missing = missing or (_MISSING["gaps"] if variable.missing else 0.0)
    need = replace(need, values=tuple(k for k in need.values if k != variable.missing))
    is_date = released.type == "date" if released else "date" in need.kinds
    if is_date and not (variable.bounds or variable.levels):
        limits = Need(marks=need.marks, low=need.low or -math.inf, high=need.high)
        knots = _knots(limits, _USUAL_DATES, 3 * YEAR)
        return Shape(knots=knots, is_date=True, is_whole=True, missing=missing)
    if groups := _groups(need, variable, released):
        is_text = bool(need.codes) or bool(released and released.type == "text")
        return Shape(groups, is_text=is_text, missing=missing)
    if variable.bounds:
        low, high = variable.bounds
        # A band or a test that ends at a bound holds only those who are exactly there.
        need |= Need(values=tuple(mark for mark in need.marks if mark in (low, high)))
        need = replace(need, low=max(low, need.low), high=high, marks=(*need.marks, low, high))
        need = need if need.low < high else replace(need, low=low)
    elif need.low >= need.high:
        need = replace(need, high=math.inf)
    values = need.numbers
    is_count = "count" in need.kinds
    need = replace(need, marks=need.marks + tuple(x for x in values if x))
    knots = _knots(need, (0.0, 4 * _MEAN_COUNT) if is_count else _USUAL_NUMBERS, None)
    stated = [*need.marks, *values]
    is_whole = knots[-1] - knots[0] > 20 and bool(stated) and not any(x % 1 for x in stated)
    return Shape(
        knots=knots,
        values=values,
        centres=need.centres,
        is_whole=is_count or is_whole,
        is_count=is_count,
        missing=missing,
        limits=variable.bounds or (0.0 if need.low == 0 and not values else -math.inf, math.inf),
    )


def _groups(need: Need, variable: Variable, released: Released | None) -> list[Sequence[str]]:
    """Return a column's levels, or nothing if it is a number."""
    if variable.levels:
        return [[level] for level in variable.levels if level != variable.missing]
    values = [*need.values, *map(mentioned, variable.labels or ())]
    values = [k for k in dict.fromkeys(values) if k != variable.missing]
    words = [value for value in values if isinstance(value, str)]
    known = released.levels if released else []
    if need.codes:
        codes = [code for group in need.codes for code in group]
        others = _OTHER_NUMBERED_CODES if all(map(str.isdigit, codes)) else _OTHER_CODES
        return [*need.codes, *([level_name(value)] for value in values), others]
    if len(known) > 1:
        spelled = {level.casefold() for level in known}
        return [[k] for k in [*known, *(word for word in words if word.casefold() not in spelled)]]
    if words or (released and released.type == "text" and "number" not in need.kinds):
        # Beside words, 0 and 1 only say that there are two levels.
        is_pair = {0.0, 1.0} <= set(values) and "closed" in need.kinds
        levels = [*known, *(words if is_pair else map(level_name, values))]
        fewest = 3 if "classes" in need.kinds else 2
        is_open = not (is_pair or variable.labels or "closed" in need.kinds)
        spare = [OTHER, "(another)", "(yet another)"][: max(fewest - len(levels), is_open)]
        return [[level] for level in dict.fromkeys([*spare, *levels])]
    is_discrete = need.kinds & {"closed", "factor"} or variable.labels
    if not is_discrete and (not values or "number" in need.kinds or variable.bounds):
        return []
    numbers = {float(value) for value in values}
    if "closed" not in need.kinds and not (variable.labels and len(numbers) > 1):
        numbers |= {math.floor(mark) + step for mark in need.marks for step in (-1, 0, 1)}
        if variable.bounds:
            ends = math.ceil(variable.bounds[0]), math.floor(variable.bounds[1])
            numbers |= {*np.linspace(*ends, _MOST_WHOLE_LEVELS).round()}
        elif numbers != {0, 1}:
            least = min(numbers, default=1)
            first = int(need.low >= 0)
            numbers |= {least - 1 if least - 1 >= first else max(numbers, default=0) + 1}
        while len(numbers) < (3 if "classes" in need.kinds else 2):
            numbers.add(max(numbers, default=-1) + 1)
    low, high = variable.bounds or (-math.inf, math.inf)
    return [[level_name(x)] for x in sorted(numbers) if low <= x <= high]
