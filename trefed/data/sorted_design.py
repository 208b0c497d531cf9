"""A design in another order than its rows', shaped (rows, columns), for sweeps down the rows."""

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.data.design import Design, blocks

# A larger matrix is kept whole only if it is not much bigger than the columns it comes from.
_ALWAYS_KEPT_BYTES = 2**26


class SortedDesign:
    """The rows `order` of a design, without its intercept and less `centre`."""

    def __init__(self, design: Design, order: Integers, centre: Floats) -> None:
        self._design, self._order, self._centre = design, order, centre
        self.shape = (len(order), len(centre))
        self._matrix: Floats | None = None
        self._whole: Floats | None = None
        small = 8 * len(order) * len(centre) <= _ALWAYS_KEPT_BYTES
        if small or len(centre) <= 2 * design.rows.frame.width:
            # Reading in order and writing whole rows misses the cache far less than the reverse.
            places = np.full(len(design.rows), len(order))
            places[order] = np.arange(len(order))
            whole = np.empty((len(order) + 1, len(centre)))
            for rows in blocks(len(places)):
                whole[places[rows]] = self._read(rows)
            self._whole = whole[:-1]

    def __getitem__(self, rows: slice | Integers) -> Floats:
        """Return some rows. Do not write to them."""
        if self._whole is not None:
            return self._whole[rows]
        block = self._read(self._order[rows])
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

    def _read(self, rows: slice | Integers) -> Floats:
        block = self._design.block(rows)[self._design.layout.intercept :]
        return np.subtract(block.T, self._centre, order="C")
