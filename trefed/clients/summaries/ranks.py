"""Finding a site's people on each side of the quantiles that a result gives."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from trefed.arrays import Floats, Integers
from trefed.clients.measures import NO_ROWS, Measure
from trefed.clients.neighbours import Neighbours
from trefed.data.rows import Rows
from trefed.formula.names import folded
from trefed.formula.syntax import Node
from trefed.options.base import Options
from trefed.options.computed import ranked_column
from trefed.options.search import Search
from trefed.options.study import Study

_SAMPLE = 1024


def rank_measures(
    rows: Rows,
    study: Study,
    options: Options,
    cuts: Mapping[tuple[Node, Node | None, int | None], Floats],
    min_count: int,
) -> Iterator[Measure]:
    """Measure each series' cuts. They give no sum, so they matter only beside other quantiles."""
    for (variable, by, level), own in cuts.items():
        among = rows.members(by, level) if by and level is not None else slice(None)
        column = ranked_column(study, variable) or variable
        x = source = rows.number(variable)[among]
        if column != variable and (raw := rows.values(column)).dtype != pl.String:
            source = raw.cast(pl.Float64).to_numpy()[among]
        sign = -1 if source is not x and _falls_with(x, source) else 1
        x, persons = x if sign > 0 else -x, rows.persons[among]
        sample, size = np.sort(x[:: len(x) // _SAMPLE + 1]), int(np.count_nonzero(x == x))
        found = []
        for cut in own.tolist():
            sides = _sides(x, persons, sample[~np.isnan(sample)], sign * cut, 2 * min_count)
            near = np.concatenate([side[np.argsort(source[side])] for side in sides])
            found.append(
                Neighbours(
                    column=folded(column.label),
                    group="" if level is None else str(level),
                    cut=cut,
                    size=size,
                    values=source[near],
                    people=np.unique(persons[near], return_inverse=True)[1],
                    below=len(sides[0]),
                )
            )
        name = Search((variable,), 0, by).label(variable, level, rows.levels)
        yield Measure(
            [f"quantile {k + 1} of {name}" for k in range(len(own))],
            positions=NO_ROWS,
            part=options.part_of(variable.label, study.derive),
            neighbours=found,
        )


def _falls_with(x: Floats, source: Floats) -> bool:
    """Tell whether a variable reverses its column's order, as an age does a year of birth."""
    return not np.isnan(x).all() and bool(source[np.nanargmax(x)] < source[np.nanargmin(x)])


def _sides(x: Floats, persons: Integers, sample: Floats, cut: float, people: int) -> list[Integers]:
    """Return the nearest rows of so many people up to a cut, and over it.

    A sorted sample of the values says how far to look.
    """
    ends = np.concatenate([[-np.inf], sample, [np.inf]])
    place, reach = ends.searchsorted(cut), 4 + 2 * people * len(sample) // max(len(x), 1)
    while True:
        low, high = ends[np.clip([place - reach, place + reach], 0, len(ends) - 1)]
        near = np.flatnonzero((low <= x) & (x <= high))
        near = near[np.argsort(x[near])]
        below = x[near].searchsorted(cut, "right")
        sides, is_done = list[Integers](), True
        for side, end in ((near[:below][::-1], low), (near[below:], high)):
            firsts = np.sort(np.unique(persons[side], return_index=True)[1])
            sides.append(side[: firsts[people]] if len(firsts) > people else side)
            is_done &= len(firsts) >= people or bool(np.isinf(end))
        if is_done:
            return sides
        reach *= 8
