"""What text files and spreadsheets share: a header to find, and blank or total rows to notice."""

import re
from abc import abstractmethod
from collections.abc import Sequence

import polars as pl

from trefed.data.columns import MISSING
from trefed.data.readers.base import FileReader
from trefed.errors import Reason, Refusal

SAMPLE_ROWS = 200
_FOOTER_ROWS = 5

NO_HEADER = Reason(
    "no_header", "its data file has no row of column names; add one, or state header_row"
)
TOTAL_ROW = Reason("total_row", "its data file ends with a row of totals; remove that row")

_FIGURE = re.compile(r"[-+]?[.,]?\d[\d\s.,:/TZeE+-]*")
_TOTAL = r"(?i)^\s*(grand |sub)?(totals?|sum|mean|average)\b"

Cells = list[list[str]]


class SheetReader(FileReader):
    """A grid of cells, in which a person may have left more than the table."""

    _filled: pl.Series | None = None

    @abstractmethod
    def cells(self, positions: Sequence[int]) -> list[pl.Series]:
        """Read some columns of the rows below the header."""

    def find_header(self, sample: Cells) -> int:
        """Take the names from the first rows, and return their row's position."""
        sample = [[cell.strip() for cell in row] for row in sample]
        stated = self.reading.header_row
        position = stated - 1 if stated else _header_position(sample)
        if position >= len(sample):
            raise Refusal(NO_HEADER)
        self.names = sample[position]
        self.header_is_certain = bool(stated) or _is_certain(self.names, sample[position + 1 :])
        return position

    def load(self, positions: Sequence[int]) -> list[pl.Series]:
        if self._filled is not None:
            columns = self.cells(positions)
        else:
            # A row of totals says so in the first column.
            first = next((position for position, name in enumerate(self.names) if name), 0)
            wanted = list(dict.fromkeys([first, *positions]))
            found = dict(zip(wanted, self.cells(wanted), strict=True))
            filled = _any_filled(list(found.values()))
            if not filled.all():
                filled = _any_filled(self.cells(range(len(self.names))))
            _refuse_totals(found[first].filter(filled))
            self._filled, columns = filled, [found[position] for position in positions]
        return columns if self._filled.all() else [c.filter(self._filled) for c in columns]


def _header_position(sample: Cells) -> int:
    """Find the first row that names the columns in use. A title or a note names only a few."""
    filled = [{k for k, cell in enumerate(row) if cell} for row in sample]
    if not any(filled):
        return 0
    used = set().union(*[cells for cells in filled if cells][-SAMPLE_ROWS // 4 :])
    first_data = next(
        (
            position
            for position, row in enumerate(sample)
            if 2 * len(filled[position]) > len(used) and any(map(_FIGURE.fullmatch, row))
        ),
        len(sample),
    )
    # R and pandas leave the column of row numbers unnamed.
    named = [len(cells & used | {0} & used) if cells else 0 for cells in filled]
    above = named[:first_data] if max(named[:first_data], default=0) * 2 > len(used) else named
    position = above.index(max(above[: first_data + 1]))
    names = [cell for cell in sample[position] if cell]
    if all(_FIGURE.fullmatch(cell) or cell in MISSING for cell in names):
        raise Refusal(NO_HEADER)
    return position


def _is_certain(names: list[str], body: Cells) -> bool:
    """Tell whether words stand above figures, and no name could be a value of its column."""
    evidence = False
    for position, name in enumerate(names):
        below = {row[position] for row in body if position < len(row)} - set(MISSING)
        if name and (_FIGURE.fullmatch(name) or name in below or name in MISSING):
            return False
        evidence |= bool(name and below) and all(map(_FIGURE.fullmatch, below))
    return evidence


def _any_filled(columns: list[pl.Series]) -> pl.Series:
    filled = pl.repeat(False, len(columns[0]), eager=True)
    for column in columns:
        if filled.all():
            break
        is_text = column.dtype == pl.String
        filled |= (
            (column.str.strip_chars() != "").fill_null(False) if is_text else ~column.is_null()
        )
    return filled


def _refuse_totals(first: pl.Series) -> None:
    # 'Total' may be a level, as of a hip replacement, but then other rows have it too.
    if first.dtype == pl.String and first.tail(1).str.contains(_TOTAL).any():
        earlier = first.head(-_FOOTER_ROWS)
        if not earlier.str.contains(_TOTAL).any():
            raise Refusal(TOTAL_ROW)
