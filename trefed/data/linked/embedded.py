"""The engine for files and frames: DuckDB, which streams Parquet from where it lies."""

import tempfile
from collections.abc import Iterable
from types import SimpleNamespace

import duckdb
import polars as pl
from sqlglot import exp

from trefed.data.linked.records import HeldRecords, Records, Storage, StoredRecords, Uploads
from trefed.data.linked.sql import Dialect, Sql, filtered, sql
from trefed.data.readers.parquet import ParquetReader
from trefed.data.tables import Table
from trefed.errors import Reason, Refusal

NOT_SUMMARISED = Reason(
    "not_summarised", "it could not summarise its records; the site's log says why"
)

_RECORDS = "trefed_records"
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    # It would otherwise download what it lacks.
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "2GB",
    "preserve_insertion_order": False,
}


def _extreme(keys: list[Sql], is_last: bool, where: Sql, is_text: bool) -> Sql:
    row = exp.Anonymous(this="ROW", expressions=list(keys))
    best = filtered((exp.Max if is_last else exp.Min)(this=row), where)
    return exp.Anonymous(this="STRUCT_EXTRACT", expressions=[best, exp.Literal.number(len(keys))])


DUCKDB = Dialect(
    name="duckdb",
    parameter="${}",
    plain_text="CAST(x AS TEXT)",
    trimmed="TRIM_(x, padding)",
    matches="REGEXP_MATCHES_(x, pattern)",
    days_of_date="CAST(x - MAKE_DATE_(1970, 1, 1) AS DOUBLE)",
    days_of_time="CAST(EPOCH_US_(x) AS DOUBLE) / 864e8",
    time_of_text="TRY_CAST(x AS TIMESTAMP)",
    # A time at the end of the range would overflow on another clock.
    on_clock="CASE WHEN EPOCH_US_(x) BETWEEN -4e18 AND 4e18 THEN TIMEZONE_(clock, x) END",
    date_of_days="MAKE_DATE_(1970, 1, 1) + CAST(FLOOR(x) AS INT)",
    extreme=_extreme,
)


def file_records(table: Table, names: Iterable[str], *, lenient: bool) -> Records:
    """Stream a table if it is Parquet and the engine can read these columns as the node would."""
    reader = table.reader
    if isinstance(reader, ParquetReader):
        engine = _Parquet(reader)
        columns = [table.stored(name) for name in names if table.has(name)]
        if all(engine.storage(name) != "other" and not how.date_format for name, how in columns):
            return StoredRecords(table, engine)
    if not lenient:
        table.prefetch(names)
    held = _Held()
    return HeldRecords(table, held, held.columns, lenient=lenient)


class _Held:
    dialect = DUCKDB

    def __init__(self) -> None:
        self.columns: dict[str, pl.Series] = {}

    @property
    def source(self) -> Sql:
        return exp.table_(_RECORDS, quoted=True)

    def storage(self, column: str) -> Storage:
        return "other"

    def zone(self, column: str) -> None:
        return None

    def fetch(self, query: Sql, uploads: Uploads) -> pl.DataFrame:
        return _fetch(query, {**uploads, _RECORDS: pl.DataFrame(self.columns)})


class _Parquet:
    dialect = DUCKDB

    def __init__(self, reader: ParquetReader) -> None:
        self._reader = reader

    @property
    def source(self) -> Sql:
        # In a path, DuckDB takes these three for wildcards.
        plain = {ord(mark): f"[{mark}]" for mark in "*?["}
        paths = (str(path.absolute()).translate(plain) for path in self._reader.files)
        files = exp.Array(expressions=list(map(exp.Literal.string, paths)))
        template = (
            "SELECT * FROM READ_PARQUET_(files, union_by_name = TRUE, hive_types_autocast = FALSE,"
            f" hive_partitioning = {bool(self._reader.keys)})"
        )
        return exp.Subquery(this=sql(template, files=files))

    def storage(self, column: str) -> Storage:
        if column in self._reader.keys:
            return "text"
        kind = self._reader.first_types.get(column)
        if kind is None or sum(k.lower() == column.lower() for k in self._reader.names) > 1:
            return "other"
        if isinstance(kind, pl.Datetime):
            if kind.time_zone is None:
                return "time"
            return "other" if column in self._reader.footer.offsets else "zoned"
        found: dict[Storage, bool] = {
            "text": kind in (pl.String, pl.Categorical, pl.Enum),
            "integer": kind.is_integer() and kind not in (pl.Int128, pl.UInt128),
            "number": kind in (pl.Float64, pl.Decimal),
            "single": kind == pl.Float32,
            "truth": kind == pl.Boolean,
            "date": kind == pl.Date,
        }
        return next((storage for storage, fits in found.items() if fits), "other")

    def zone(self, column: str) -> str | None:
        zone = self._reader.reading.time_zone or getattr(
            self._reader.first_types.get(column), "time_zone", None
        )
        return None if zone == "UTC" else zone

    def fetch(self, query: Sql, uploads: Uploads) -> pl.DataFrame:
        with self._reader.guarded():
            return _fetch(query, uploads)


def _fetch(query: Sql, uploads: Uploads) -> pl.DataFrame:
    text, parameters = DUCKDB.written(query)
    # What does not fit in memory goes to a folder that only this account can read.
    with tempfile.TemporaryDirectory(prefix="trefed-") as spill:
        try:
            with duckdb.connect(config={**_SETTINGS, "temp_directory": spill}) as connection:
                connection.execute("SET enable_progress_bar = false")
                for name, frame in uploads.items():
                    # Given the frame itself, DuckDB would want pyarrow.
                    stream = SimpleNamespace(__arrow_c_stream__=frame.__arrow_c_stream__)
                    connection.register(name, stream)
                return pl.DataFrame(connection.sql(text, params=parameters)).rechunk()
        except duckdb.Error as error:
            raise Refusal(NOT_SUMMARISED) from error
