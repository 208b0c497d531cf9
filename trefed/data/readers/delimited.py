"""CSV and TSV files."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow as pa  # type: ignore[import-untyped]
from pyarrow import csv as arrow

from trefed.data.columns import MISSING, decimal_marks
from trefed.data.readers.base import check_size
from trefed.data.readers.sheets import SAMPLE_ROWS, Cells, SheetReader
from trefed.errors import Reason, Refusal
from trefed.formula.names import folded

RAGGED = Reason(
    "ragged",
    "a row of its data file has more or fewer fields than the others, or a quote is not closed; "
    "the site's log has the row",
)
HEADER_WIDTH = Reason(
    "header_width",
    "the header of its data file has more or fewer fields than the rows; name every column, or "
    "state header_row and separator",
)
WRONG_ENCODING = Reason(
    "wrong_encoding", "its data file is not {subject} text; save it as UTF-8, or state its encoding"
)

_SEPARATORS = "\t;|,"
_BLOCK, _BLOCKS_JOINED = 2**22, 16
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?([eE][-+][0-9]+)?")


class DelimitedReader(SheetReader):
    """Arrow reads it, because polars pads a short row and may cut a long one without a word."""

    faults = (csv.Error, UnicodeError)

    def open(self) -> None:
        with self.path.open("rb") as file:
            is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        named = self.reading.encoding or ("utf-16" if is_utf16 else "utf-8")
        self._encoding = codecs.lookup(named).name
        self.names, lines = [], self._first_lines()
        if not "".join(lines).strip():
            return
        self._separator = self.reading.separator or _separator(lines)
        parser = csv.reader(lines, delimiter=self._separator, skipinitialspace=True)
        sample, ends = zip(*((row, parser.line_num) for row in parser), strict=True)
        check_size(columns=max(map(len, sample)))
        header = self.find_header(list(sample))
        if "\ufffd" in "".join(self.names):
            self.header_is_certain = False
        self._skip = ends[header]
        self._body = [row for row in sample[header + 1 :] if "".join(row).strip()]
        width = _usual_width(self._body)[1] or len(self.names)
        # Only separators at the ends of lines may make the header and the rows differ.
        if any(self.names[width:]) or any("".join(row[len(self.names) :]) for row in self._body):
            raise Refusal(HEADER_WIDTH)
        self.names = (self.names + [""] * width)[:width]
        self.marks = decimal_marks([cell for row in self._body for cell in row], self._separator)

    def _first_lines(self) -> list[str]:
        with self.path.open(encoding=self._encoding, errors="replace", newline="") as file:
            lines = [file.readline(_BLOCK).removeprefix("\ufeff")]
            size = 0
            while len(lines) < SAMPLE_ROWS and size < _BLOCK and (line := file.readline(_BLOCK)):
                lines.append(line)
                size += len(line)
        return lines

    def cells(self, positions: Sequence[int]) -> list[pl.Series]:
        if not self._body:
            return [pl.Series(dtype=pl.String) for _ in positions]
        last = len(self.names) - 1
        wanted = dict.fromkeys([*positions, last])
        types = {str(position): self._likely_type(position) for position in wanted}
        try:
            read = self._parse_as_likely(types)
        except UnicodeError as error:
            raise Refusal(WRONG_ENCODING, self._encoding) from error
        except pa.ArrowInvalid as error:
            raise Refusal(RAGGED) from error
        columns = {}
        for name in types:
            # NumPy needs each column in one piece. Joining one at a time never holds all twice.
            columns[int(name)] = pl.Series(name, read.pop(name)).rechunk()
            pa.default_memory_pool().release_unused()
        if columns[last].dtype in (pl.Binary, pl.String):
            self._refuse_swallowed_rows(columns[last].cast(pl.Binary))
        return [_as_text(columns[position]) for position in positions]

    def _parse_as_likely(self, types: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._parse(list(types), types)
        except pa.ArrowInvalid:
            # Arrow can find the types itself, but then holds all the text in memory.
            return self._parse(list(types), {k: t for k, t in types.items() if t == pa.binary()})

    def _parse(self, names: list[str], types: dict[str, Any]) -> dict[str, Any]:
        reading = arrow.ReadOptions(
            skip_rows=self._skip,
            column_names=[str(position) for position in range(len(self.names))],
            encoding=self._encoding,
            block_size=_BLOCK,
        )
        parsing = arrow.ParseOptions(
            delimiter=self._separator, newlines_in_values=True, invalid_row_handler=self._judge
        )
        converting = arrow.ConvertOptions(
            include_columns=names, column_types=types, null_values=MISSING
        )
        with pa.input_stream(self.path, compression=None) as file:
            table = arrow.read_csv(file, reading, parsing, converting)
        if table.column(0).num_chunks > 2 * _BLOCKS_JOINED:
            blocks, table = table.to_batches(), None
            table = pa.Table.from_batches(_joined(blocks))
        return dict(zip(names, table.columns, strict=True))

    def _judge(self, row: Any) -> str:
        return "error" if row.text.replace(self._separator, "").strip() else "skip"

    def _likely_type(self, position: int) -> Any:
        """Let Arrow read a column as numbers only where how they are written is moot."""
        treated = {folded(how.source or name) for name, how in self.reading.columns.items()}
        if "," in (self.reading.decimal or self.marks) or folded(self.names[position]) in treated:
            return pa.binary()
        cells = {row[position] for row in self._body if position < len(row)} - set(MISSING)
        if not cells or not all(map(_PLAIN_NUMBER.fullmatch, cells)):
            return pa.binary()
        return pa.int64() if all(cell.lstrip("-").isdigit() for cell in cells) else pa.float64()

    def _refuse_swallowed_rows(self, last: pl.Series) -> None:
        """Notice a quote left open in the last column, which takes the next rows for its text."""
        separator = self._separator.encode()
        for text in last.filter(last.bin.contains(b"\n") | last.bin.contains(b"\r")):
            counts = {line.count(separator) for line in text.splitlines()[1:] if line}
            if counts == {len(self.names) - 1}:
                raise Refusal(RAGGED) from ValueError(f"a quote is open at {text[:80]!r}")


def _joined(blocks: list[Any]) -> Iterator[Any]:
    """Join a few blocks at a time. Short columns share pages, so freeing one would free nothing."""
    while blocks:
        yield pa.concat_batches(blocks[:_BLOCKS_JOINED])
        del blocks[:_BLOCKS_JOINED]


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype not in (pl.Binary, pl.String):
        return column
    try:
        text = column.cast(pl.String)
    except pl.exceptions.PolarsError:
        # Bytes are refused when the column is used, so they do not cost other analyses.
        return column
    # A space before the quotes makes them part of the text.
    padded = text.str.starts_with(' "').any()
    return text.str.replace(r'^ +"(.*)"\s*$', "$1") if padded else text


def _separator(lines: list[str]) -> str:
    """Choose the separator that cuts the most lines into the same number of fields."""

    def score(separator: str) -> tuple[float, int]:
        try:
            rows = list(filter(None, csv.reader(lines, delimiter=separator)))
        except csv.Error:
            return 0, 0  # It leaves a field too long to be one.
        count, width = _usual_width(rows)
        return (count / len(rows), width) if width > 1 else (0, separator == ",")

    return max(_SEPARATORS, key=score)


def _usual_width(rows: Cells) -> tuple[int, int]:
    """Return how many rows have the commonest number of fields, and that number."""
    widths = Counter(len(row) for row in rows if row)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))
