"""Summaries inside PostgreSQL. The cohort and the codes go as arrays, so nothing is written."""

import polars as pl
import psycopg
from sqlglot import exp

from trefed.data.linked.records import Storage, Uploads
from trefed.data.linked.sql import Dialect, Sql, filtered, sql, table_named
from trefed.data.readers.postgres import PostgresReader, cursor_of

_STORAGE: dict[str, Storage] = {
    **dict.fromkeys(("int2", "int4", "int8"), "integer"),
    **dict.fromkeys(("float8", "numeric"), "number"),
    # The session has the site's time zone.
    **dict.fromkeys(("timestamp", "timestamptz"), "time"),
    "float4": "single",
    "bool": "truth",
    "date": "date",
    "uuid": "text",
}
_SENT = {pl.Int64: "int8", pl.Float64: "float8", pl.String: "text"}
_RECEIVED = {20: pl.Int64, 23: pl.Int64, 25: pl.String, 701: pl.Float64}
_ROWS_AT_ONCE = 50_000
_ENDLESS = (
    "CASE WHEN ISFINITE_(x) THEN {} WHEN x > MAKE_DATE_(1970, 1, 1) THEN 2932896"
    " WHEN x < MAKE_DATE_(1970, 1, 1) THEN -719162 END"
)


def _extreme(keys: list[Sql], is_last: bool, where: Sql, is_text: bool) -> Sql:
    if is_text:
        order = [*keys[:-1], sql('x COLLATE "C"', x=keys[-1])]
        ordered = [exp.Ordered(this=key, desc=is_last) for key in order]
        listed = exp.Order(this=keys[-1], expressions=ordered)
        best: Sql = exp.Anonymous(this="ARRAY_AGG", expressions=[listed])
    else:
        row = exp.Array(expressions=list(keys))
        best = (exp.Max if is_last else exp.Min)(this=row)
    place = exp.Literal.number(1 if is_text else len(keys))
    return exp.Bracket(this=exp.Paren(this=filtered(best, where)), expressions=[place], offset=1)


POSTGRES = Dialect(
    name="postgres",
    parameter="CAST(${} AS TEXT)",
    plain_text='CAST(x AS TEXT) COLLATE "C"',
    trimmed="BTRIM_(x, padding)",
    matches="TEXTREGEXEQ_(x, pattern)",
    days_of_date=_ENDLESS.format("CAST(x - MAKE_DATE_(1970, 1, 1) AS DOUBLE)"),
    days_of_time=_ENDLESS.format("ROUND_(DATE_PART_('epoch', CAST(x AS TIMESTAMP)) * 1e6) / 864e8"),
    time_of_text="CAST(x AS TIMESTAMP)",
    on_clock="TIMEZONE_(clock, x)",
    date_of_days="MAKE_DATE_(1970, 1, 1) + CAST(FLOOR(x) AS INT)",
    extreme=_extreme,
)


class PostgresEngine:
    """Each query has a read-only transaction of its own."""

    dialect = POSTGRES

    def __init__(self, reader: PostgresReader) -> None:
        self._reader = reader

    @property
    def source(self) -> Sql:
        return table_named(self._reader.reading.table or "")

    def storage(self, column: str) -> Storage:
        kind = self._reader.types[self._reader.names.index(column)]
        return "text" if kind.is_text or kind.levels else _STORAGE.get(kind.name, "other")

    def zone(self, column: str) -> None:
        return None

    def fetch(self, query: Sql, uploads: Uploads) -> pl.DataFrame:
        text, texts = POSTGRES.written(query)
        parameters: list[object] = [*texts]
        tables = []
        for name, frame in uploads.items():
            numbered = enumerate(frame.dtypes, len(parameters) + 1)
            arrays = ", ".join(f"${k}::{_SENT[type(kind)]}[]" for k, kind in numbered)
            columns = ", ".join(f'"{column}"' for column in frame.columns)
            tables.append(f'"{name}" ({columns}) AS (SELECT * FROM unnest({arrays}))')
            parameters += [column.to_list() for column in frame]
        with cursor_of(self._reader.reading) as session:
            # Compiling so many expressions takes longer than it saves.
            session.execute("SET LOCAL jit = off")
            # With no statistics on the arrays, it would sort every record for each join.
            session.execute("SET LOCAL enable_mergejoin = off")
            cursor = psycopg.RawCursor(session.connection)
            whole = f"WITH {', '.join(tables)} {text}" if tables else text
            cursor.execute(whole.encode(), parameters, binary=True)
            schema = {k.name: _RECEIVED[k.type_code] for k in cursor.description or ()}
            parts = [pl.DataFrame(schema=schema)]
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                parts.append(pl.DataFrame(rows, schema=schema, orient="row"))
        return pl.concat(parts, rechunk=True)
