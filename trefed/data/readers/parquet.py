"""A Parquet file, or a folder of them whose `NAME=VALUE` subfolders are columns too."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.compute as pc  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]

from trefed.data.columns import Declared
from trefed.data.readers.base import NO_FILE, VERSIONED_FOLDER, FileReader, check_size, files_of
from trefed.data.readers.frames import from_pandas
from trefed.errors import Refusal

_VALUES_AT_ONCE = 2**22
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class ParquetReader(FileReader):
    """Polars reads it, and Arrow the few types whose meaning polars would lose."""

    faults = (pa.ArrowException,)

    def open(self) -> None:
        if (self.path / "_delta_log").is_dir():
            raise Refusal(VERSIONED_FOLDER)
        self.files = files_of(self.path)
        if not self.files:
            raise Refusal(NO_FILE)
        with pq.ParquetFile(self.files[0]) as first:
            self._schema = first.schema_arrow
            self._by_polars = (first.metadata.created_by or "").startswith("Polars")
            self._wide_stamps = {c.path for c in first.schema if c.physical_type == "INT96"}
        folders = self.files[0].relative_to(self.path).parts[:-1]
        self.keys = [part.partition("=")[0] for part in folders if "=" in part]
        self.keys = [key for key in self.keys if key not in self._schema.names]
        self._scan = pl.concat(map(self._scan_of, self.files), how="diagonal_relaxed")
        self.names = self._scan.collect_schema().names()
        self._height = self._scan.select(pl.len()).collect().item()

    def _scan_of(self, file: Path) -> pl.LazyFrame:
        if any(map(_has_bare_offset, self._schema)):
            scan = self._with_named_zones(file)
        else:
            scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
        named = dict(part.partition("=")[::2] for part in file.relative_to(self.path).parts[:-1])
        values = {key: unquote(named.get(key, _NO_VALUE)) for key in self.keys}
        return scan.with_columns(
            pl.lit(None if value == _NO_VALUE else value, pl.String).alias(key)
            for key, value in values.items()
        )

    def _with_named_zones(self, path: Path) -> pl.LazyFrame:
        """Read all of a file with a zone such as +05:30, for which polars will not open it."""
        with pq.ParquetFile(path) as file:
            check_size(rows=file.metadata.num_rows)
            table = file.read()
        for position, field in enumerate(table.schema):
            if _has_bare_offset(field):
                utc = table[position].cast(pa.timestamp(field.type.unit, "UTC"))
                times = utc if self.reading.time_zone else pc.local_timestamp(table[position])
                table = table.set_column(position, field.name, times)
        return pl.DataFrame(table).lazy()

    def arrow_type(self, name: str) -> Any:
        """Return a column's type in the first file, if it is there."""
        return self._schema.field(name).type if name in self._schema.names else None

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
        name = column.name
        if self.arrow_type(name) == pa.uuid():
            return column.bin.encode("hex")
        if name in self._wide_stamps:
            # Polars holds these in nanoseconds, which end in 2262.
            return pl.Series(self._by_arrow(name)).rechunk()
        if isinstance(column.dtype, pl.BaseExtension):
            return from_pandas(self._by_arrow(name).to_pandas())
        if column.dtype != pl.Categorical or self._by_polars:
            return column
        factor = self._by_arrow(name).to_pandas()
        # A program that only compresses text lists the values as it meets them, which is no order.
        is_stated = factor.cat.ordered or {b"pandas", b"r"} & {*(self._schema.metadata or ())}
        as_met = list(factor.cat.categories) == list(factor.dropna().unique())
        return column if as_met and not is_stated else from_pandas(factor)

    def _by_arrow(self, name: str) -> Any:
        tables = []
        for path in self.files:
            with pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
                tables.append(file.read([name]))
        return pa.concat_tables(tables, promote_options="permissive").column(0)


def _has_bare_offset(field: Any) -> bool:
    return (getattr(field.type, "tz", None) or "").startswith(("+", "-"))
