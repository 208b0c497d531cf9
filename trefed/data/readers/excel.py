"""Excel and OpenDocument workbooks."""

from collections.abc import Sequence

import fastexcel
import polars as pl

from trefed.data.readers.base import NO_SHEET, WHICH_SHEET
from trefed.data.readers.sheets import SAMPLE_ROWS, SheetReader
from trefed.errors import Refusal

# A sheet with fewer rows holds notes, where another has more.
_FEWEST_ROWS = 20


class ExcelReader(SheetReader):
    """A workbook is parsed whole, so its one sheet of data is kept."""

    faults = (fastexcel.FastExcelError,)

    def open(self) -> None:
        book = fastexcel.read_excel(self.path)
        if self.reading.sheet and self.reading.sheet not in book.sheet_names:
            raise Refusal(NO_SHEET)
        sheets = [
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in ([self.reading.sheet] if self.reading.sheet else book.sheet_names)
        ]
        tallest = max(sheet.height for sheet in sheets)
        tables = [sheet for sheet in sheets if sheet.height >= min(tallest, _FEWEST_ROWS)]
        self.names = []
        if not tallest:
            return
        if len(tables) > 1:
            raise Refusal(WHICH_SHEET)
        text = tables[0].to_polars()
        header = self.find_header(
            [list(row) for row in text.head(SAMPLE_ROWS).fill_null("").rows()]
        )
        self._text = text.slice(header + 1)
        # As text, a number is rounded to nine decimals.
        exact = book.load_sheet(tables[0].name, header_row=None, skip_rows=0, dtypes="float")
        self._numbers = exact.to_polars().slice(header + 1)

    def cells(self, positions: Sequence[int]) -> list[pl.Series]:
        return [self._column(position) for position in positions]

    def _column(self, position: int) -> pl.Series:
        text, numbers = self._text.to_series(position), self._numbers.to_series(position)
        rounded = text.cast(pl.Float64, strict=False)
        lost_digits = ((numbers != rounded) & ((numbers - rounded).abs() < 1e-8)).fill_null(False)
        return numbers.cast(pl.String).zip_with(lost_digits, text)
