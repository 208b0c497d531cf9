"""CSV and TSV files."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import polars as pl

from trefed.data.columns import decimal_marks
from trefed.data.readers.base import check_size
from trefed.data.readers.sheets import SAMPLE_ROWS, Cells, SheetReader
from trefed.errors import Reason, Refusal

RAGGED = Reason(
    "ragged",
    "a row of its data file has more or fewer fields than the others, or a quote is not closed; "
    "the site's log has the row",
)
WRONG_ENCODING = Reason(
    "wrong_encoding", "its data file is not {subject} text; save it as UTF-8, or state its encoding"
)

_SEPARATORS = "\t;|,"
_BLOCK = 2**22
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?([eE][-+][0-9]+)?")


class DelimitedReader(SheetReader):
    """Arrow reads it, because polars pads a short row and may cut a long one without a word.

    A file whose every line is seen to be regular goes to polars, which is twice as fast.
    """

    faults = (csv.Error,)

    def open(self) -> None:
        with self.path.open("rb") as file:
            start = file.read(_BLOCK)
        is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        named = self.reading.encoding or ("utf-16" if is_utf16 else "utf-8")
        self._encoding = codecs.lookup(named).name
        text = start.decode(self._encoding, errors="replace").removeprefix("\ufeff")
        lines = list(islice(io.StringIO(text, newline=""), SAMPLE_ROWS + 1))
        if len(lines) > 1 and len(start) == _BLOCK:
            lines.pop()
        self.names = []
        if not text.strip():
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
            raise Refusal(RAGGED)
        self.names = (self.names + [""] * width)[:width]
        self.marks = decimal_marks([cell for row in self._body for cell in row], self._separator)

    def cells(self, positions: Sequence[int]) -> list[pl.Series]:
        if not self._body:
            return [pl.Series(dtype=pl.String) for _ in positions]
        if self._is_regular:
            try:
                return list(map(_as_text, self._read_regular(positions)))
            except pl.exceptions.ComputeError:
                pass  # Text turned up far down a column of numbers.
        return list(map(_as_text, self._read_any(positions)))

    @cached_property
    def _is_regular(self) -> bool:
        """Tell whether each line has all its separators, with none of them inside quotes."""
        if self._encoding != "utf-8" or self._skip > 1 or len(self.names) < 2:
            return False
        separator = self._separator.encode()
        others = bytes(set(range(256)) - set(separator + b'"\r\n'))
        line = separator * (len(self.names) - 1) + b"\n"
        with self.path.open("rb") as file:
            while block := file.read(_BLOCK) + file.readline():
                outline = block.translate(None, others) + b"\n" * (block[-1:] != b"\n")
                outline = outline.replace(b'""', b"").replace(b"\r\n", b"\n")
                if outline != line * (len(outline) // len(line)):
                    return False
        return True

    def _read_regular(self, positions: Sequence[int]) -> list[pl.Series]:
        schema: dict[str, pl.DataType] = {str(k): pl.String() for k in range(len(self.names))}
        schema |= {str(position): self._plain_type(position) for position in positions}
        scan = pl.scan_csv(
            self.path,
            has_header=False,
            skip_lines=self._skip,
            separator=self._separator,
            schema=schema,
            null_values={name: "NA" for name, kind in schema.items() if kind != pl.String},
            glob=False,
        )
        return scan.select(pl.nth(positions)).collect().get_columns()

    def _plain_type(self, position: int) -> pl.DataType:
        """Return the type that the first rows suggest, where the text itself does not matter."""
        if "," in (self.reading.decimal or self.marks) or self.reading.columns:
            return pl.String()
        sample = [row[position] for row in self._body if row[position] not in ("", "NA")]
        if not sample or not all(map(_PLAIN_NUMBER.fullmatch, sample)):
            return pl.String()
        return pl.Int64() if all(cell.lstrip("-").isdigit() for cell in sample) else pl.Float64()

    def _read_any(self, positions: Sequence[int]) -> list[pl.Series]:
        import pyarrow as pa  # type: ignore[import-untyped]
        from pyarrow import csv as arrow

        def judge(row: Any) -> str:
            return "error" if row.text.replace(self._separator, "").strip() else "skip"

        wanted = [str(position) for position in positions]
        try:
            table = arrow.read_csv(
                pa.input_stream(self.path, compression=None),
                read_options=arrow.ReadOptions(
                    skip_rows=self._skip,
                    column_names=[str(position) for position in range(len(self.names))],
                    encoding=self._encoding,
                    block_size=_BLOCK,
                ),
                parse_options=arrow.ParseOptions(
                    delimiter=self._separator, newlines_in_values=True, invalid_row_handler=judge
                ),
                convert_options=arrow.ConvertOptions(
                    include_columns=list(dict.fromkeys([*wanted, self._last])),
                    column_types=dict.fromkeys([*wanted, self._last], pa.binary()),
                ),
            )
        except UnicodeError as error:
            raise Refusal(WRONG_ENCODING, self._encoding) from error
        except pa.ArrowInvalid as error:
            raise Refusal(RAGGED) from error
        frame = pl.DataFrame(table)
        self._refuse_swallowed_rows(frame[self._last])
        return [frame[name] for name in wanted]

    @property
    def _last(self) -> str:
        return str(len(self.names) - 1)

    def _refuse_swallowed_rows(self, last: pl.Series) -> None:
        """Notice a quote left open in the last column, which takes the next rows for its text."""
        separator = self._separator.encode()
        for text in last.filter(last.bin.contains(b"\n") | last.bin.contains(b"\r")):
            counts = {line.count(separator) for line in text.splitlines()[1:] if line}
            if counts == {len(self.names) - 1}:
                raise Refusal(RAGGED) from ValueError(f"a quote is open at {text[:80]!r}")


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric():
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
