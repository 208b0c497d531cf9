"""A design matrix, handed out in blocks of rows. A block is shaped (columns, rows)."""

from collections.abc import Iterator

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.data.rows import Rows
from trefed.formula.bases import basis_of
from trefed.formula.layout import Layout, Piece
from trefed.formula.syntax import Node
from trefed.formula.terms import Terms
from trefed.stats.coordinates import Coordinates

BLOCK_ROWS = 8192
# A larger matrix is kept whole only if it is not much bigger than the columns it comes from.
_ALWAYS_KEPT_BYTES = 2**26


def blocks(rows: int) -> Iterator[slice]:
    """Cut rows into runs that fit the processor's cache."""
    return (slice(start, min(start + BLOCK_ROWS, rows)) for start in range(0, rows, BLOCK_ROWS))


class Design:
    """The columns of a formula's right-hand side, as the formula defines them."""

    def __init__(self, rows: Rows, terms: Terms) -> None:
        self.rows, self.terms = rows, terms
        self.layout = Layout(terms, rows.levels)
        self._sources = {part: self._source(part) for part in terms.parts}
        offsets = [rows.number(node) for node in terms.offsets]
        self.offset: Floats | None = np.sum(offsets, axis=0) if offsets else None

    def block(self, rows: slice | Integers, out: Floats | None = None) -> Floats:
        """Return some rows, in `out` if it is given."""
        if out is None:
            out = np.empty((len(self.layout), len(self.rows.positions[rows])))
        for target, pieces in zip(out, self.layout.columns, strict=True):
            target[:] = self._piece(pieces[0], rows) if pieces else 1.0
            for piece in pieces[1:]:
                target *= self._piece(piece, rows)
        return out

    def _piece(self, piece: Piece, rows: slice | Integers) -> AnyArray:
        source = self._sources[piece.part]
        if piece.index is None:
            return source[rows]
        values: AnyArray = (
            source[piece.index, rows] if source.ndim > 1 else source[rows] == piece.index
        )
        return values

    def _source(self, part: Node) -> AnyArray:
        if basis := basis_of(part):
            state = self.rows.learned[part.text] if basis.learns else np.zeros(0)
            return basis.evaluate(self.rows.number(part.args[0]), state)
        return self.rows.codes(part) if part.label in self.rows.levels else self.rows.number(part)


def keeps_whole(design: Design, columns: int) -> bool:
    """Tell whether a dense copy of some of a design's columns is worth its memory."""
    small = 8 * columns * len(design.rows) <= _ALWAYS_KEPT_BYTES
    return small or columns <= 2 * design.rows.frame.width


class StandardDesign:
    """A design in the pooled coordinates in which a model is fitted."""

    def __init__(self, design: Design, coordinates: Coordinates) -> None:
        self._design, self._coordinates = design, coordinates
        self.shape = (len(coordinates), len(design.rows))
        self._whole: Floats | None = None
        if keeps_whole(design, len(coordinates)):
            self.whole()

    def block(self, rows: slice) -> Floats:
        """Return some rows. Do not write to them."""
        if self._whole is not None:
            return self._whole[:, rows]
        return self._coordinates.apply(self._design.block(rows))

    def whole(self) -> Floats:
        """Return all the rows, and keep them."""
        if self._whole is None:
            whole = np.empty(self.shape)
            for rows in blocks(self.shape[1]):
                self._coordinates.apply(self._design.block(rows), out=whole[:, rows])
            self._whole = whole
        return self._whole
