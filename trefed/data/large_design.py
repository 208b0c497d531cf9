"""Building the blocks of a large design: plain columns by a kernel, and factors as codes."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.data.design import Design, blocks
from trefed.data.rows import Rows
from trefed.formula.layout import Column
from trefed.formula.terms import Term
from trefed.stats.kernels import in_place
from trefed.stats.regression.compact import Compact, rows_of

# Codes beat a term's own columns from this many.
_FEWEST_CODED = 4


class LargeDesign:
    """Some columns of a design, as (column - centre) / scale. A block holds `width` lines."""

    def __init__(
        self, design: Design, columns: Sequence[Column], centre: Floats, scale: Floats
    ) -> None:
        self._design, self._columns, self._centre, self._scale = design, columns, centre, scale
        tables = _slot_tables(design.rows, columns)
        self._slots = _slots(design.rows, tables)
        self._is_coded = np.zeros(len(columns), bool)
        for table in tables.values():
            self._is_coded[table[table >= 0]] = True
        self._numeric = np.flatnonzero(~self._is_coded)
        is_plain = np.array([len(pieces) == 1 and pieces[0].index is None for pieces in columns])
        self._plain = np.flatnonzero(is_plain[self._numeric])
        self._computed = np.flatnonzero(~is_plain[self._numeric])
        sources = (design.rows.number(pieces[0].part) for pieces in compress(columns, is_plain))
        self.width = len(self._numeric) + len(tables)
        self._in_place = in_place.InPlace(
            sources, len(design.rows), centre[is_plain], scale[is_plain]
        )

    def block(self, rows: slice | Integers, extra: int, spare: Floats | None = None) -> Compact:
        """Return some rows, followed by `extra` lines of zeros, in a `spare` array if it fits."""
        design, size = self._design, len(self._columns)
        count = len(design.rows.positions[rows])
        numeric = np.append(self._numeric, size + np.arange(extra))
        shape = (len(numeric), count)
        numbers = spare if spare is not None and spare.shape == shape else np.empty(shape)
        numbers[len(self._numeric) :] = 0.0
        if isinstance(rows, slice):
            in_place.read(self._in_place.addresses, int(rows.start or 0), numbers, self._plain)
        else:
            in_place.gather(self._in_place.addresses, rows, numbers, self._plain)
        for line in self._computed.tolist():
            k = int(numeric[line])
            design.write(numbers[line], self._columns[k], rows, self._centre[k], self._scale[k])
        centre, scale = np.zeros(size + extra), np.ones(size + extra)
        np.copyto(centre[:size], self._centre, where=self._is_coded)
        np.copyto(scale[:size], self._scale, where=self._is_coded)
        return Compact(numbers, numeric, rows_of(self._slots, rows), centre, scale)


def _slots(rows: Rows, tables: dict[Term, Integers]) -> Integers:
    """Return each row's slot in each term."""
    slots = np.empty((len(tables), len(rows)), np.int16)
    for places, (term, table) in zip(slots, tables.items(), strict=True):
        for run in blocks(len(rows), 1):
            cells = rows.codes(term[0])[run]
            for part, levels in zip(term[1:], table.shape[1:], strict=True):
                cells = cells * np.int64(levels) + rows.codes(part)[run]
            table.take(cells, out=places[run], mode="clip")
    return slots


def _slot_tables(rows: Rows, columns: Sequence[Column]) -> dict[Term, Integers]:
    """For each term worth coding, give the column that is 1 in each of its cells, or else -1."""
    places: dict[Term, list[int]] = defaultdict(list)
    for position, pieces in enumerate(columns):
        if pieces and all(piece.part.label in rows.levels for piece in pieces):
            places[tuple(piece.part for piece in pieces)].append(position)
    tables: dict[Term, Integers] = {}
    for term, own in places.items():
        if len(own) >= _FEWEST_CODED:
            tables[term] = np.full([len(rows.levels[part.label]) for part in term], -1, np.int16)
            for position in own:
                tables[term][tuple(piece.index for piece in columns[position])] = position
    return tables
