"""Delimited text files, which may be compressed."""

import bz2
import codecs
import csv
import gzip
import io
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import polars as pl

from trefed.data.columns import Declared
from trefed.data.readers.base import check_size
from trefed.data.readers.sheets import SAMPLE_ROWS, Cells, SheetReader
from trefed.data.readers.whole_rows import whole_rows
from trefed.data.text import MISSING, decimal_marks
from trefed.errors import Reason, Refusal
from trefed.formula.names import folded

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEADER_WIDTH = Reason(
    "header_width",
    "the header of its data file has more or fewer fields than the rows; name every column, or "
    "state header_row and separator",
)
WRONG_ENCODING = Reason(
    "wrong_encoding", "its data file is not {subject} text; save it as UTF-8, or state its encoding"
)

_SEPARATORS = "\t;|,"
_BLOCK, _MOST_SAMPLED = 2**21, 2**22
_OPENERS: dict[str | None, Any] = {
    None: open,
    "gzip": gzip.open,
    "bz2": bz2.open,
    "zstd": zstd.open,
}
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+][0-9]+)?")
_QUOTED_AND_SPACED = re.compile(r'"[^"]*"( "[^"]*")+\s*')

_Types = dict[int, pl.DataType]


class DelimitedReader(SheetReader):
    """Polars parses it, a block of checked rows at a time."""

    faults = (csv.Error, UnicodeError, EOFError, zlib.error, zstd.ZstdError)

    def open(self) -> None:
        with self._stream() as file:
            is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        named = self.reading.encoding or ("utf-16" if is_utf16 else "utf-8")
        self._encoding = codecs.lookup(named).name
        self._as_written: set[int] = set()
        self.names, lines = [], self._first_lines()
        if not "".join(lines).strip():
            return
        self._separator = self.reading.separator or _separator(lines)
        parser = csv.reader(lines, delimiter=self._separator, skipinitialspace=True)
        sample, ends = zip(*((row, parser.line_num) for row in parser), strict=True)
        check_size(columns=max(map(len, sample)))
        header = self.find_header(self._with_row_names(list(sample), lines[0]))
        if "\ufffd" in "".join(self.names):
            self.header_is_certain = False
        self._skip = ends[header]
        rows = [row for row in sample[header + 1 :] if "".join(row).strip()]
        self._first_has_spaces = any(" " in row[0].strip() for row in rows if len(row) > 1)
        self._body = [row for row in rows if not self._is_note(len(row), row[0])]
        width = _usual_width(self._body)[1] or len(self.names)
        # Only separators at the ends of lines may make the header and the rows differ.
        if any(self.names[width:]) or any("".join(row[len(self.names) :]) for row in self._body):
            raise Refusal(HEADER_WIDTH)
        self.names = (self.names + [""] * width)[:width]
        self._quoted, self._quotes_text = _quoting(lines[self._skip :], self._separator, width)
        cells = [cell for row in self._body for cell in row]
        self.marks = decimal_marks(cells, self._separator)
        self._missing = max(MISSING[1:], key=cells.count) if {*MISSING[1:]} & {*cells} else None

    def declared(self, position: int) -> Declared:
        return Declared(is_text=self._quotes_text and position in self._quoted)

    def read_as_written(self, position: int) -> pl.Series:
        self._as_written.add(position)
        return super().read_as_written(position)

    def _stream(self) -> Any:
        return _OPENERS[self.reading.compression](self.path, "rb")

    def _with_row_names(self, sample: Cells, first_line: str) -> Cells:
        """Add the blank name that R's write.table leaves out, above its column of row names."""
        header, *rows = sample
        rows = [row for row in rows if row]
        is_short = {len(row) for row in rows} == {len(header) + 1} and any(row[-1] for row in rows)
        # Between commas, a longer row more often comes of a decimal comma or a lost name.
        is_like_r = first_line.startswith('"') or (self._separator != "," and len(header) > 1)
        if not (is_short and is_like_r) or (self.reading.header_row or 1) > 1:
            return sample
        is_title = len(header) == 1 and all(cell[:1].isalpha() for cell in rows[0][1:])
        are_names = len({row[0] for row in rows}) == len(rows)
        return [["", *header], *sample[1:]] if are_names and not is_title else sample

    def _is_note(self, width: int, first: str) -> bool:
        """Tell whether a line is too short for a row, and starts with words that no row would."""
        is_prose = width == 1 and " " in first.strip() and not self._first_has_spaces
        return width < len(self.names) and (is_prose or self.is_words_among_figures(0, first))

    def _first_lines(self) -> list[str]:
        with io.TextIOWrapper(self._stream(), self._encoding, "replace", newline="") as file:
            lines = [file.readline(_MOST_SAMPLED).removeprefix("\ufeff")]
            size = 0
            for line in iter(lambda: file.readline(_MOST_SAMPLED), ""):
                lines.append(line)
                size += len(line)
                if len(lines) == SAMPLE_ROWS or size >= _MOST_SAMPLED:
                    break
        return lines

    def cells(self, positions: Sequence[int]) -> list[pl.Series]:
        if not self._body:
            return [pl.Series(dtype=pl.String) for _ in positions]
        types = {position: self._likely_type(position) for position in positions}
        try:
            parts = self._parse(types)
            # How the earlier rows were written matters in a column that changes type further down.
            if changed := [k for k in types if types[k].is_numeric() and _has_text(parts[k])]:
                parts = {k: parts[k] for k in parts.keys() - changed}
                parts |= self._parse(dict.fromkeys(changed, pl.String()))
        except UnicodeError as error:
            raise Refusal(WRONG_ENCODING, self._encoding) from error
        # NumPy needs each column in one piece. Joining two at a time never holds all twice.
        with ThreadPoolExecutor(2) as pool:
            joined = pool.map(lambda position: self._joined(parts.pop(position)), types)
            columns = dict(zip(types, joined, strict=True))
        return [columns[position] for position in positions]

    def _pieces(self) -> Iterator[bytes]:
        """Yield what is below the header, as UTF-8. Bad bytes in UTF-8 cost only their columns."""
        errors = "surrogateescape" if self._encoding == "utf-8" else "strict"
        with io.TextIOWrapper(self._stream(), self._encoding, errors, newline="") as file:
            above = "".join(file.readline(_MOST_SAMPLED) for _ in range(self._skip))
            if self._encoding == "utf-8":
                file.buffer.seek(len(above.encode(errors=errors)))
                yield from iter(lambda: file.buffer.read(_BLOCK), b"")
            else:
                yield from iter(lambda: file.read(_BLOCK).encode(), b"")

    def _is_aside(self, row: str, width: int) -> bool:
        is_blank = not row.replace(self._separator, "").strip()
        return is_blank or self._is_note(width, row.partition(self._separator)[0].strip('"'))

    def _parse(self, types: _Types) -> dict[int, list[pl.Series]]:
        """Return each column's blocks. The next are checked while earlier ones are parsed."""
        blocks: list[Future[list[pl.Series]]] = []
        threads = pl.thread_pool_size()
        with ThreadPoolExecutor(threads) as pool:
            for block in whole_rows(
                self._pieces(), self._separator, len(self.names), self._is_aside
            ):
                blocks.append(pool.submit(self._columns, block, types))
                if len(blocks) > threads:
                    blocks[-threads - 1].result()
        return {k: [block.result()[place] for block in blocks] for place, k in enumerate(types)}

    def _columns(self, block: bytes, types: _Types) -> list[pl.Series]:
        columns = self._typed(block, types)
        texts = [column for column in columns if column.dtype == pl.String]
        if not (self._quotes_text and texts):
            return columns
        # Where all text is quoted, NA is missing and "NA" is text. Padding tells them apart.
        text = pl.concat(texts)
        words = text.filter(text.is_in(MISSING[1:])).unique()
        has = pl.Series([block]).bin.contains  # Several times as quick as Python's search.
        if quoted := [re.escape(word) for word in words if has(f'"{word}"'.encode()).any()]:
            pattern = f'(?<=[{re.escape(self._separator)}\n])"({"|".join(quoted)})"'
            return self._typed(re.sub(pattern.encode(), rb'"\1 "', block), types)
        return columns

    def _joined(self, parts: list[pl.Series]) -> pl.Series:
        if any(part.dtype == pl.Binary for part in parts):
            parts = [part.cast(pl.Binary) for part in parts]
        column = pl.concat(parts or [pl.Series(dtype=pl.String)], rechunk=True)
        is_marked = self._quotes_text and column.dtype == pl.String
        return _without_missing(column) if is_marked else column

    def _typed(self, block: bytes, types: _Types) -> list[pl.Series]:
        """Return columns of these types, or as text those that this block shows not to be."""
        numbers = [str(k) for k, kind in types.items() if kind.is_numeric()]
        missing = dict.fromkeys(numbers, self._missing) if self._missing else None
        try:
            return self._split(block, types, null_values=missing or None)
        except pl.exceptions.ComputeError:
            texts = self._split(block, dict.fromkeys(types, pl.String()), encoding="utf8-lossy")
        is_utf8 = block.decode(errors="replace").encode() == block
        columns = []
        for text, kind in zip(texts, types.values(), strict=True):
            values = _without_missing(text)
            typed = values.cast(kind, strict=False)
            fits = kind.is_numeric() and typed.null_count() == values.null_count()
            columns.append(typed if fits else text if is_utf8 else _with_bad_bytes(text))
        return columns

    def _split(self, block: bytes, types: _Types, **how: Any) -> list[pl.Series]:
        schema = {str(k): types.get(k, pl.String) for k in range(len(self.names))}
        scan = pl.scan_csv(
            block, has_header=False, skip_lines=1, separator=self._separator, schema=schema, **how
        )
        return scan.select(map(str, types)).collect().get_columns()

    def _likely_type(self, position: int) -> pl.DataType:
        """Let polars read a column as numbers only where how they are written is moot."""
        treated = {folded(how.source or name) for name, how in self.reading.columns.items()}
        if "," in (self.reading.decimal or self.marks) or folded(self.names[position]) in treated:
            return pl.String()
        if position in self._quoted | self._as_written:
            return pl.String()
        cells = {row[position] for row in self._body if position < len(row)} - set(MISSING)
        if not cells or not all(map(_PLAIN_NUMBER.fullmatch, cells)):
            return pl.String()
        return pl.Int64() if all(cell.lstrip("-").isdigit() for cell in cells) else pl.Float64()


def _has_text(parts: list[pl.Series]) -> bool:
    return not all(part.dtype.is_numeric() for part in parts)


def _without_missing(text: pl.Series) -> pl.Series:
    return text.set(text.is_in(MISSING), None)


def _with_bad_bytes(text: pl.Series) -> pl.Series:
    """Put bad bytes back, to be refused if the column is used, and so not cost other analyses."""
    is_bad = text.str.contains("\ufffd").fill_null(False)
    cells = text.cast(pl.Binary)
    return (cells + pl.Series([b"\xff"])).zip_with(is_bad, cells) if is_bad.any() else text


def _quoting(lines: list[str], separator: str, width: int) -> tuple[set[int], bool]:
    """Return the columns that are quoted though they need not be, and whether that marks text.

    It does in a file that quotes no numbers, as R writes one.
    """
    needs_quotes = re.compile(rf'[{re.escape(separator.strip(" "))},"\r\n]')

    def mark(quoted: re.Match[str]) -> str:
        return "" if not quoted[1] or needs_quotes.search(quoted[1]) else '"'

    field = rf'(?<![^{re.escape(separator)}\r\n])"((?:[^"]|"")*+)"'
    rows = [line.split(separator) for line in re.sub(field, mark, "".join(lines)).splitlines()]
    full = (row for row in rows if len(row) == width)
    columns = [set(column) - set(MISSING) for column in zip(*full, strict=True)]
    quoted = {position for position, cells in enumerate(columns) if cells == {'"'}}
    has_numbers = any(cells and all(map(_PLAIN_NUMBER.fullmatch, cells)) for cells in columns)
    return quoted, bool(quoted) and has_numbers


def _separator(lines: list[str]) -> str:
    """Choose the separator that cuts the most lines into the same number of fields."""

    def score(separator: str) -> tuple[float, int]:
        try:
            rows = list(filter(None, csv.reader(lines, delimiter=separator)))
        except csv.Error:
            return 0, 0  # It leaves a field too long to be one.
        count, width = _usual_width(rows)
        return (count / len(rows), width) if width > 1 else (0, separator == ",")

    best = max(_SEPARATORS, key=score)
    # Spaces are common in text, so they separate only quoted names or what nothing else does.
    is_spaced = not score(best)[0] and score(" ")[1] > 2 and len(lines[0].split()) > 1
    return " " if is_spaced or _QUOTED_AND_SPACED.fullmatch(lines[0]) else best


def _usual_width(rows: Cells) -> tuple[int, int]:
    """Return how many rows have the commonest number of fields, and that number."""
    widths = Counter(len(row) for row in rows if row)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))
