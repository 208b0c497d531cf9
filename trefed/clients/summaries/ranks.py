"""The people between released quantiles, by which two near ranks are found across results."""

import zlib
from collections.abc import Iterator, Mapping
from itertools import groupby

import numpy as np
import polars as pl

from trefed.arrays import AnyArray, Floats, Integers
from trefed.clients.measures import Measure
from trefed.data.design import blocks
from trefed.data.rows import Rows
from trefed.formula.syntax import Node
from trefed.options.base import Options
from trefed.options.computed import ranked_column
from trefed.options.search import Search
from trefed.options.study import Study

_LOWEST, _FIRST_LOOK, _SEARCHED = 3, 256, 4096


def band_measures(
    rows: Rows,
    study: Study,
    options: Options,
    cuts: Mapping[tuple[Node, Node | None, int | None], Floats],
) -> Iterator[Measure]:
    """Measure the rows up to each series' first cut, and from each cut to the next.

    A quantile gives no sum over those rows, so it matters only beside other quantiles of the same
    column and much the same people. Arbitrary weights keep it apart from the rest. They depend on a
    series' lowest values, so it meets another however each chose its rows, and yet the groups'
    medians are not added up to be set against the overall one.
    """

    def kind(series: tuple[Node, Node | None, int | None]) -> tuple[Node, Node | None]:
        return series[0], None if series[2] is None else series[1]

    for (variable, by), alike in groupby(cuts, kind):
        x, bands, labels = rows.number(variable), np.full(len(rows), -1, np.int32), list[str]()
        column = ranked_column(study, variable) or variable
        source = rows.values(column)
        # numpy gathers several times as fast as polars.
        is_x = column == variable and source.dtype == pl.Float64
        is_reversed = column != variable and _falls_with(x, source)
        weights: AnyArray = np.zeros(len(rows), np.float32)
        for series in alike:
            among = rows.members(by, series[2]) if by and series[2] is not None else slice(None)
            values = x[among]
            own = pl.Series(values) if is_x else source[among]
            missing = np.isnan(values)
            lowest = _lowest(own.filter(~missing) if missing.any() else own)
            weights[among] = arbitrary(own, zlib.crc32(repr(lowest).encode()))
            ordered = (-values, -cuts[series]) if is_reversed else (values, cuts[series])
            bands[among] = _bands(*ordered, len(labels))
            name = Search((variable,), 0, by).label(variable, series[2], rows.levels)
            labels += [f"quantile {k + 1} of {name}" for k in range(len(cuts[series]))]
        yield Measure(labels, weights, bands, part=options.part_of(variable.label, study.derive))


def arbitrary(values: pl.Series, seed: int) -> AnyArray:
    """Return a weight near ±1 for each value, in single precision to spare memory."""
    weights = values.hash(seed).to_numpy().view(np.int32)[::2].astype(np.float32)
    weights /= 2.0**33
    for run in blocks(len(weights), 1):
        weights[run] += np.sign(weights[run])
    return weights


def _falls_with(x: Floats, source: pl.Series) -> bool:
    """Tell whether a variable reverses its column's order, as an age does a year of birth."""
    if np.isnan(x).all():
        return False
    low, high = (source[int(end(x))] for end in (np.nanargmin, np.nanargmax))
    return low is not None and high is not None and bool(high < low)


def _lowest(values: pl.Series) -> list[object]:
    """Return the first few distinct values among the lowest, each as it first occurs."""
    keys = (values if values.dtype == pl.String else values.cast(pl.Float64)).to_numpy()
    first = np.unique(keys[:_FIRST_LOOK])
    # Those of the first rows rule out nearly all the rest.
    rows = np.flatnonzero(keys <= (first[_LOWEST - 1] if len(first) >= _LOWEST else keys))
    some = keys[rows]
    lowest = np.unique(np.sort(some)[:_SEARCHED])[:_LOWEST]
    return [values[int(rows[(some == key).argmax()])] for key in lowest]


def _bands(values: Floats, cuts: Floats, first: int) -> Integers:
    """Number from `first` the cut that each value is up to, with -1 if above all or missing."""
    within = np.zeros(len(values), np.min_scalar_type(len(cuts)))
    for run in blocks(len(values), 1):
        for cut in cuts:
            within[run] += (values[run] <= cut).view(np.uint8)
    bands: Integers = np.subtract(first + len(cuts) + 1, within, dtype=np.int32)
    return bands * (within > 0) - 1
