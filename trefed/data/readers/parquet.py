"""A Parquet file, or a folder of them whose `NAME=VALUE` subfolders are columns too."""

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from trefed.data.columns import Declared
from trefed.data.readers.base import (
    NO_FILE,
    VERSIONED_FOLDER,
    FileReader,
    check_size,
    files_of,
    needing_extras,
)
from trefed.data.readers.frames import as_factor, from_pandas
from trefed.data.readers.parquet_footer import Footer, FooterError, dictionary
from trefed.errors import Refusal

_VALUES_AT_ONCE = 2**22
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class ParquetReader(FileReader):
    """Polars reads it. The first file's footer restores what polars would lose."""

    faults = (FooterError, pl.exceptions.PanicException)

    def open(self) -> None:
        if (self.path / "_delta_log").is_dir():
            raise Refusal(VERSIONED_FOLDER)
        self.files = files_of(self.path)
        if not self.files:
            raise Refusal(NO_FILE)
        self.footer = Footer(self.files[0])
        self.first_types = _scan(self.footer.source()).collect_schema()
        folders = self.files[0].relative_to(self.path).parts[:-1]
        self.keys = [part.partition("=")[0] for part in folders if "=" in part]
        self.keys = [key for key in self.keys if key not in self.first_types]
        self._scan = pl.concat(map(self._scan_of, self.files), how="diagonal_relaxed")
        self.names = self._scan.collect_schema().names()
        self._height = self._scan.select(pl.len()).collect().item()

    def _scan_of(self, file: Path) -> pl.LazyFrame:
        scan = self._in_zones(Footer(file)) if self.footer.offsets else self._in_range(file)
        named = dict(part.partition("=")[::2] for part in file.relative_to(self.path).parts[:-1])
        values = {key: unquote(named.get(key, _NO_VALUE)) for key in self.keys}
        return scan.with_columns(
            pl.lit(None if value == _NO_VALUE else value, pl.String).alias(key)
            for key, value in values.items()
        )

    def _in_range(self, source: Path | bytes) -> pl.LazyFrame:
        """Polars would hold the widest timestamps in nanoseconds, which end in 2262."""
        if not self.footer.wide_stamps:
            return _scan(source)
        types = _scan(source).collect_schema()
        for name, kind in types.items():
            if name in self.footer.wide_stamps and isinstance(kind, pl.Datetime):
                types[name] = pl.Datetime("us", kind.time_zone)
        return _scan(source, types)

    def _in_zones(self, footer: Footer) -> pl.LazyFrame:
        """Put times on their offsets' clocks, or leave them in UTC if the site names a zone."""
        offsets = {} if self.reading.time_zone else footer.offsets
        return self._in_range(footer.source()).with_columns(
            pl.col(name).dt.replace_time_zone(None) + datetime.strptime(offset, "%z").utcoffset()
            for name, offset in offsets.items()
        )

    def declared(self, position: int) -> Declared:
        return Declared(is_text=self.names[position] not in self.keys)

    def load(self, positions: Sequence[int]) -> list[pl.Series]:
        # A table that is only summarised may be of any length.
        check_size(rows=self._height)
        # NumPy needs each column in one piece. Joining a few at a time never holds all twice.
        step = max(_VALUES_AT_ONCE // max(self._height, 1), 1)
        queries = (pl.nth(positions[k : k + step]) for k in range(0, len(positions), step))
        columns = (c for some in queries for c in self._scan.select(some).collect().rechunk())
        return list(map(self._as_written, columns))

    def _as_written(self, column: pl.Series) -> pl.Series:
        name, footer = column.name, self.footer
        if name in footer.uuids and column.dtype == pl.Binary:
            return column.bin.encode("hex")
        if isinstance(column.dtype, pl.BaseExtension):
            return _from_extension(column.ext.storage(), column.dtype)
        if column.dtype != pl.Categorical or footer.is_by_polars:
            return column
        met = column.drop_nulls().unique(maintain_order=True).to_list()
        listed = [value for file in self.files for value in dictionary(file, name)]
        levels, is_ordered = list(dict.fromkeys(listed + met)), name in footer.ordered
        # A program that only compresses text lists the values as it meets them, which is no order.
        if levels == met and not (is_ordered or footer.is_by_pandas_or_r):
            return column
        codes = column.cast(pl.Enum(levels)).to_physical()
        return as_factor(pl.Series(levels, dtype=pl.String), codes, is_ordered=is_ordered)


def _scan(source: Path | bytes, types: pl.Schema | None = None) -> pl.LazyFrame:
    casts = pl.ScanCastOptions(datetime_cast="nanosecond-downcast") if types else None
    return pl.scan_parquet(
        source, glob=False, hive_partitioning=False, schema=types, cast_options=casts
    )


def _from_extension(stored: pl.Series, kind: pl.BaseExtension) -> pl.Series:
    """Only pandas knows what its periods and intervals stand for."""
    if kind.ext_name() not in ("pandas.period", "pandas.interval"):
        return stored
    with needing_extras():
        import pandas as pd

    about = json.loads(kind.ext_metadata() or "")
    if "freq" in about:
        ordinals = stored.fill_null(pd.NaT.value).to_numpy()
        return from_pandas(pd.PeriodIndex.from_ordinals(ordinals, freq=about["freq"]).to_series())
    left, right = (pd.Index(side.to_numpy()) for side in stored.struct.unnest())
    return from_pandas(pd.IntervalIndex.from_arrays(left, right, about["closed"]).to_series())
