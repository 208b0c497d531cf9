"""A design in another order than its rows', shaped (rows, columns), for sweeps down the rows."""

import numpy as np
from numba import njit

from trefed.arrays import Floats, Integers
from trefed.data.design import Design, blocks, keeps_whole


class SortedDesign:
    """The rows `order` of a design, without its intercept and less `centre`."""

    def __init__(self, design: Design, order: Integers, centre: Floats) -> None:
        self._design, self._order, self._centre = design, order, centre
        self.shape = (len(order), len(centre))
        self._matrix: Floats | None = None
        self._whole: Floats | None = None
        if keeps_whole(design, len(centre)):
            # Reading in order and writing whole rows misses the cache far less than the reverse.
            places = np.full(len(design.rows), -1)
            places[order] = np.arange(len(order))
            self._whole = np.empty(self.shape)
            for rows in blocks(len(places)):
                _place(self._columns(rows), centre, places[rows], self._whole)

    def __getitem__(self, rows: slice | Integers) -> Floats:
        """Return some rows. Do not write to them."""
        if self._whole is not None:
            return self._whole[rows]
        block = np.subtract(self._columns(self._order[rows]).T, self._centre, order="C")
        return block if self._matrix is None else block @ self._matrix

    def __matmul__(self, beta: Floats) -> Floats:
        product = np.empty(self.shape[0])
        for rows in blocks(len(product)):
            np.matmul(self[rows], beta, out=product[rows])
        return product

    def transform(self, matrix: Floats) -> None:
        """Replace X by X·matrix, which has no more columns, in the same memory. Call it once."""
        self.shape, self._matrix = (self.shape[0], matrix.shape[1]), matrix
        if self._whole is not None:
            narrower = self._whole.ravel()[: self.shape[0] * self.shape[1]].reshape(self.shape)
            for rows in blocks(self.shape[0]):
                narrower[rows] = self._whole[rows] @ matrix
            self._whole = narrower

    def _columns(self, rows: slice | Integers) -> Floats:
        return self._design.block(rows)[self._design.layout.intercept :]


@njit(nogil=True, cache=True)
def _place(block: Floats, centre: Floats, places: Integers, whole: Floats) -> None:
    for i in range(len(places)):
        if places[i] >= 0:
            for j in range(len(centre)):
                whole[np.uint64(places[i]), j] = block[j, i] - centre[j]
