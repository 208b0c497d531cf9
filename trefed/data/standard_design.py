"""A design in the coordinates in which a model is fitted."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.data.design import Design
from trefed.stats.regression.compact import Block, Compact, dense
from trefed.stats.regression.coordinates import Coordinates

if TYPE_CHECKING:
    from trefed.data.large_design import LargeDesign

# On fewer values, loading compiled kernels takes longer than they save.
_LARGE = 4_000_000


class StandardDesign:
    """Blocks are built as they are asked for, so no copy of the data is kept.

    With `constant`, the coordinates are those of (1, the design's other columns).
    """

    def __init__(self, design: Design, coordinates: Coordinates, *, constant: bool = False) -> None:
        self._design, self._coordinates = design, coordinates
        every = [()] * (constant and not design.layout.intercept) + design.layout.columns
        self.rows = len(design.rows)
        self._columns = [every[k] for k in coordinates.columns]

    def __len__(self) -> int:
        return len(self._columns)

    @property
    def is_large(self) -> bool:
        """Whether there are enough values to repay loading compiled kernels."""
        return len(self) * self.rows >= _LARGE

    @property
    def width(self) -> int:
        """How many values a row takes in a block from `compact`."""
        is_compact = self._coordinates.rotation is None
        return self._large.width if self._large and is_compact else len(self)

    @property
    def is_coded(self) -> bool:
        """Whether `compact` holds some terms as codes, and so is narrower than the design."""
        return self.width < len(self)

    def block(self, rows: slice | Integers, extra: int = 0) -> Floats:
        """Return some rows, followed by `extra` lines of zeros."""
        coordinates = self._coordinates
        if self._large:
            x = dense(self._large.block(rows, extra))
        else:
            x = np.zeros((len(self) + extra, len(self._design.rows.positions[rows])))
            for k, column in enumerate(self._columns):
                self._design.write(x[k], column, rows, coordinates.centre[k], coordinates.scale[k])
        if coordinates.rotation is not None:
            x[: len(self)] = coordinates.rotation @ x[: len(self)]
        return x

    def compact(self, rows: slice | Integers, extra: int = 0) -> Block:
        """Return the same matrix as `block`, in whichever form is faster to multiply."""
        if self._large and self._coordinates.rotation is None:
            return self._large.block(rows, extra)
        return self.block(rows, extra)

    def sweep(self, runs: Iterable[slice], extra: int = 0) -> Iterator[tuple[slice, Block]]:
        """Yield each run with its `compact`. Each may overwrite the last, which is in the cache."""
        x: Block | None = None
        for rows in runs:
            if self._large and isinstance(x, Compact):
                x = self._large.block(rows, extra, x.numbers)
            else:
                x = self.compact(rows, extra)
            yield rows, x

    @cached_property
    def _large(self) -> "LargeDesign | None":
        if not self.is_large:
            return None
        from trefed.data.large_design import LargeDesign

        coordinates = self._coordinates
        return LargeDesign(self._design, self._columns, coordinates.centre, coordinates.scale)
