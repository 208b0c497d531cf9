"""A design in another order than its rows', shaped (rows, columns), for sweeps down the rows."""

import numpy as np
from numba import njit

from trefed.arrays import Floats, Integers
from trefed.data.design import MOST_BYTES_COPIED, blocks
from trefed.data.standard_design import StandardDesign

_WINDOWS = 8


class SortedDesign:
    """The rows `order` of a design. Each sweep builds a large one again, a window at a time."""

    def __init__(self, design: StandardDesign, order: Integers) -> None:
        self._design, self._order = design, order
        self.shape = (len(order), len(design))
        self._places = np.full(design.rows, -1, np.int32)
        self._places[order] = np.arange(len(order))
        self._start, self._window = 0, np.empty((0, len(design)))
        self._is_whole = 8 * len(order) * len(design) <= MOST_BYTES_COPIED
        if self._is_whole:
            self._load(0, len(order))

    def __getitem__(self, rows: slice | Integers) -> Floats:
        """Return some rows. Do not write to them."""
        if self._is_whole:
            return self._window[rows]
        if not isinstance(rows, slice):
            return np.ascontiguousarray(self._design.block(self._order[rows]).T)
        size = len(self._order)
        start, stop, _ = rows.indices(size)
        if not self._start <= start <= stop <= self._start + len(self._window):
            self._load(start, min(stop + size // _WINDOWS, size))
        return self._window[start - self._start : stop - self._start]

    def __matmul__(self, beta: Floats) -> Floats:
        if self._is_whole:
            return self._window @ beta
        parts = [beta @ self._design.compact(rows) for rows in self._runs()]
        return np.concatenate(parts)[self._order]

    def weighted(self, weights: Floats) -> Floats:
        """Return Σ w·x."""
        if self._is_whole:
            return weights @ self._window
        by_row = np.append(weights, 0.0)[self._places]
        return np.asarray(sum(self._design.compact(rows) @ by_row[rows] for rows in self._runs()))

    def _load(self, start: int, stop: int) -> None:
        """Reading in order and writing whole rows misses the cache far less than the reverse."""
        self._start, self._window = start, np.empty((stop - start, self.shape[1]))
        chosen = np.flatnonzero((start <= self._places) & (self._places < stop))
        is_most = 2 * len(chosen) > len(self._places)
        for run in blocks(len(self._places) if is_most else len(chosen), self.shape[1]):
            rows = run if is_most else chosen[run]
            _place(self._design.block(rows), self._places[rows] - start, self._window)

    def _runs(self) -> list[slice]:
        return list(blocks(self._design.rows, self._design.width))


@njit(nogil=True, cache=True)
def _place(block: Floats, places: Integers, window: Floats) -> None:
    for i in range(len(places)):
        if 0 <= places[i] < len(window):
            for j in range(len(block)):
                window[np.uint64(places[i]), j] = block[j, i]
