"""Reading a site's table. Every column comes out as numbers or text, with null for missing."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from trefed.errors import Reason, Refusal, StudyError

UNREADABLE = Reason("unreadable", "its data file cannot be read as {subject}")
UNKNOWN_FORMAT = Reason("unknown_format", "its data file is not .csv or .parquet")
REPEATED_COLUMN = Reason("repeated_column", "its data has two columns named '{subject}'")
UNUSABLE_COLUMN = Reason("unusable_column", "column '{subject}' holds neither numbers nor text")

_MISSING = ["", "NA"]
_TRUTH = {"true": 1, "false": 0}

Source = Any
"""A path, a polars or pandas frame, or a mapping from names to arrays."""


class Table:
    """A file or a frame, read on first use and typed one column at a time."""

    def __init__(self, source: Source) -> None:
        self._source = Path(source) if isinstance(source, str) else source
        self._typed: dict[str, pl.Series] = {}

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return self._frame.columns

    @property
    def height(self) -> int:
        """The number of rows."""
        return self._frame.height

    def column(self, name: str) -> pl.Series:
        """Return one column."""
        if name not in self._typed:
            if f"{name}_duplicated_0" in self.names:
                raise Refusal(REPEATED_COLUMN, name)
            self._typed[name] = _typed(self._frame[name])
        return self._typed[name]

    @cached_property
    def fingerprint(self) -> bytes:
        """A digest that changes when the data do."""
        if not isinstance(self._source, Path):
            return hashlib.sha256(self._frame.hash_rows().to_numpy().tobytes()).digest()
        with self._source.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    @cached_property
    def _frame(self) -> pl.DataFrame:
        return _read(self._source) if isinstance(self._source, Path) else _adopt(self._source)


def _read(path: Path) -> pl.DataFrame:
    suffix = path.suffix.lower()
    try:
        if suffix == ".csv":
            return pl.read_csv(path, infer_schema=False, glob=False, raise_if_empty=False)
        if suffix == ".parquet":
            return pl.read_parquet(path, glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        # The library's message quotes the file, so it stays in the site's log.
        raise Refusal(UNREADABLE, suffix) from error
    raise Refusal(UNKNOWN_FORMAT)


def _adopt(source: Source) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, Mapping):
        return pl.DataFrame(source)
    if hasattr(source, "iloc"):
        return pl.from_pandas(source)
    raise StudyError(f"data must be a path or a data frame, not {type(source).__name__}")


def _typed(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        column = _from_text(column.cast(pl.String))
    if column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Int8)
    if column.dtype == pl.String or column.dtype.is_integer():
        return column
    if not column.dtype.is_numeric():
        raise Refusal(UNUSABLE_COLUMN, column.name)
    column = column.cast(pl.Float64)
    return column.fill_nan(None) if column.is_nan().any() else column


def _from_text(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    text = text.set(text.is_in(_MISSING), None)
    # Integers come first because a long id would lose digits as a float.
    for dtype in (pl.Int64, pl.Float64):
        numbers = text.cast(dtype, strict=False)
        if numbers.null_count() == text.null_count():
            return numbers
    if text.drop_nulls().unique().str.to_lowercase().is_in(list(_TRUTH)).all():
        return text.str.to_lowercase().replace_strict(_TRUTH, return_dtype=pl.Int8)
    return text
