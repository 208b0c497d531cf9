"""A design in another order than its rows', shaped (rows, columns), for sweeps down the rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.data.design import MOST_BYTES_COPIED, blocks
from trefed.data.standard_design import StandardDesign
from trefed.stats.kernels.compiling import kernel
from trefed.stats.regression.compact import Compact, as_compact

# Less than one row in this many is a sample, whose rows are fetched one by one.
_SAMPLE = 4


def outgrows_cache(rows: int, columns: int) -> bool:
    """Tell whether so many values are too many to copy, or to read out of order."""
    return 8 * rows * columns > MOST_BYTES_COPIED


class SortedDesign:
    """The rows `order` of a design. A small one is copied, and a large one built for each sweep.

    One that `is_coded` is copied as codes, and as dense rows only if it is asked for those.
    """

    def __init__(self, design: StandardDesign, order: Integers) -> None:
        self._design, self._order = design, order
        self.shape, self.is_coded = (len(order), len(design)), design.is_coded
        self._is_sample = _SAMPLE * len(order) < design.rows

    @cached_property
    def _copy(self) -> Floats | None:
        if outgrows_cache(*self.shape):
            return None
        if self._is_sample:
            return self._gathered(self._order)
        # Reading in order and writing whole rows misses the cache far less than the reverse.
        copy, places = np.empty(self.shape), np.full(self._design.rows, -1)
        places[self._order] = np.arange(len(self._order))
        for rows in blocks(len(places), self.shape[1]):
            _place(self._design.block(rows), places[rows], copy)
        return copy

    def __getitem__(self, rows: slice | Integers) -> Floats:
        """Return some rows. Do not write to them."""
        return self._gathered(self._order[rows]) if self._copy is None else self._copy[rows]

    def _gathered(self, chosen: Integers) -> Floats:
        out = np.empty((len(chosen), self.shape[1]))
        for run in blocks(*out.shape):
            _place(self._design.block(_as_run(chosen[run])), np.arange(run.start, run.stop), out)
        return out

    def compact(self, rows: slice | Integers) -> Compact:
        """Return some rows, shaped (columns, rows), with their indicators not centred."""
        if self._coded_copy is None:
            return self._uncentred(self._order[rows])
        return self._coded_copy.among(rows if isinstance(rows, slice) else _as_run(rows))

    @cached_property
    def _coded_copy(self) -> Compact | None:
        is_small = not outgrows_cache(len(self._order), self._design.width)
        return self._uncentred(self._order) if self.is_coded and is_small else None

    def _uncentred(self, chosen: Integers) -> Compact:
        block = as_compact(self._design.compact(_as_run(chosen)))
        return replace(block, centre=np.zeros(len(block)))

    def __matmul__(self, beta: Floats) -> Floats:
        if not self.is_coded and self._copy is not None:
            return self._copy @ beta
        linear = np.empty(len(self._order))
        for rows, block in self.blocks():
            linear[rows] = beta @ block
        return linear

    def weighted(self, weights: Floats) -> Floats:
        """Return Σ w·x."""
        if not self.is_coded and self._copy is not None:
            return weights @ self._copy
        return sum((x @ weights[rows] for rows, x in self.blocks()), np.zeros(self.shape[1]))

    def blocks(self) -> Iterator[tuple[slice, Compact]]:
        """Yield all the rows, as `compact` gives them."""
        return ((rows, self.compact(rows)) for rows in blocks(len(self._order), self._design.width))


def _as_run(rows: Integers) -> slice | Integers:
    """Rows that follow one another are read faster as a slice."""
    is_run = len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all()
    return slice(rows[0], rows[-1] + 1) if is_run else rows


@kernel()
def _place(block: Floats, places: Integers, out: Floats) -> None:
    for i in range(len(places)):
        if places[i] >= 0:
            for j in range(len(block)):
                out[np.uint64(places[i]), j] = block[j, i]
