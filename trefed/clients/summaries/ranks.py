"""The people between released quantiles, by which two near ranks are found across results."""

import zlib
from collections.abc import Iterator, Mapping
from itertools import groupby

import numpy as np
import polars as pl

from trefed.arrays import AnyArray, Floats
from trefed.clients.measures import Measure
from trefed.data.design import blocks
from trefed.data.rows import Rows
from trefed.formula.syntax import Node
from trefed.options.base import Options
from trefed.options.computed import ranked_column
from trefed.options.search import Search
from trefed.options.study import Study

_LOWEST, _SEARCHED = 3, 4096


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
        source = rows.values(ranked_column(study, variable) or variable)
        weights: AnyArray = np.zeros(len(rows), np.float32)
        for series in alike:
            within = ~np.isnan(x)
            if by:
                within &= rows.codes(by) == series[2]
            own = source if within.all() else source.filter(within)
            lowest = own.bottom_k(_SEARCHED).unique().sort().head(_LOWEST).to_list()
            weights[within] = arbitrary(own, zlib.crc32(repr(lowest).encode()))
            within &= x <= cuts[series][-1]
            for run in blocks(len(rows)):
                found = cuts[series].searchsorted(x[run][within[run]])
                bands[run][within[run]] = len(labels) + found
            name = Search((variable,), 0, by).label(variable, series[2], rows.levels)
            labels += [f"quantile {k + 1} of {name}" for k in range(len(cuts[series]))]
        yield Measure(labels, weights, bands, part=options.part_of(variable.label, study.derive))


def arbitrary(values: pl.Series, seed: int) -> AnyArray:
    """Return a weight near ±1 for each value, in single precision to spare memory."""
    weights = values.hash(seed).to_numpy().view(np.int32)[::2].astype(np.float32)
    weights /= 2.0**33
    for run in blocks(len(weights)):
        weights[run] += np.sign(weights[run])
    return weights
