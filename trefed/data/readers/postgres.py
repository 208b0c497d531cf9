"""A table or view in PostgreSQL."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import polars as pl
import psycopg
from psycopg import sql

from trefed.data.columns import Declared
from trefed.data.readers.base import MAX_ROWS, NO_DATABASE, NO_TABLE
from trefed.data.readers.database import DatabaseReader
from trefed.data.reading import Reading
from trefed.errors import Refusal

_SESSION = "SET DateStyle = ISO; SET extra_float_digits = 3; SET client_encoding = UTF8"
_TYPES = """
    SELECT oid, typname::text, typcategory = 'S',
        ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
    FROM pg_type t WHERE oid = ANY(%s::oid[])
"""
_DATE = """CASE {0} WHEN 'infinity' THEN '9999-12-31' WHEN '-infinity' THEN '0001-01-01'
    ELSE {0}::timestamp END"""
_SELECTED = {
    "bool": "{0}::int",
    "money": "{0}::numeric",
    "interval": "extract(epoch FROM {0})::float8 / 86400",
    **dict.fromkeys(("time", "timetz"), "extract(epoch FROM {0}::time)::float8 / 86400"),
    **dict.fromkeys(("date", "timestamp", "timestamptz"), _DATE),
}
# As the node sorts: by bytes, with missing values first.
_SORTED = "coalesce('+' || ({})::text, '')"
_NULL = "\\N"


class _Type(NamedTuple):
    name: str
    is_text: bool
    levels: list[str]


class PostgresReader(DatabaseReader):
    """Columns come as text, in a read-only transaction. `types` are theirs, by position."""

    def open(self) -> list[str]:
        with cursor_of(self.reading) as cursor:
            query = sql.SQL("SELECT * FROM {} LIMIT 0").format(self._table)
            columns = cursor.execute(query).description or []
            codes = [column.type_code for column in columns]
            types = {code: _Type(*about) for code, *about in cursor.execute(_TYPES, [codes])}
        self.types = [types[code] for code in codes]
        return [column.name for column in columns]

    @staticmethod
    def stamp(reading: Reading) -> object:
        """Return what changes when anything is written, and hourly for views of other servers."""
        with cursor_of(reading) as cursor:
            query = "SELECT pg_current_snapshot()::text, date_trunc('hour', now())::text"
            return cursor.execute(query).fetchone()

    def read(self, positions: Sequence[int]) -> list[pl.Series]:
        levels = (self.types[position].levels for position in positions)
        columns = zip(super().read(positions), levels, strict=True)
        return [text.cast(pl.Enum(own)) if own else text for text, own in columns]

    def declared(self, position: int) -> Declared:
        return Declared(self.types[position].is_text)

    def snapshot(self, positions: Sequence[int], *, by_all: bool) -> pl.DataFrame:
        every = [
            sql.SQL(_SELECTED.get(kind.name, "{0}")).format(sql.Identifier(name))
            for name, kind in zip(self.names, self.types, strict=True)
        ]
        keys = sql.SQL(", ").join(sql.SQL(_SORTED).format(column) for column in every)
        query = sql.SQL("COPY (SELECT {} FROM {} {} LIMIT {}) TO STDOUT (FORMAT csv, NULL {})")
        query_for_rows = query.format(
            sql.SQL(", ").join(every[position] for position in positions),
            self._table,
            sql.SQL('ORDER BY ARRAY[{}] COLLATE "C"' if by_all else "").format(keys),
            MAX_ROWS + 1,
            _NULL,
        )
        text = io.BytesIO()
        with cursor_of(self.reading) as cursor, cursor.copy(query_for_rows) as copy:
            text.writelines(copy)
        schema = {str(position): pl.String for position in positions}
        return pl.read_csv(
            text.getvalue(),
            has_header=False,
            schema=schema,
            raise_if_empty=False,
            null_values=_NULL,
        )

    @property
    def _table(self) -> sql.Identifier:
        return sql.Identifier(*(self.reading.table or "").split("."))


@contextmanager
def cursor_of(reading: Reading) -> Iterator[psycopg.Cursor]:
    """Open a read-only transaction, on the site's clock."""
    assert reading.postgres is not None
    try:
        connection = psycopg.connect(reading.postgres, connect_timeout=30)
    except psycopg.Error as error:
        raise Refusal(NO_DATABASE) from error
    connection.read_only = True
    try:
        with connection, connection.cursor() as cursor:
            cursor.execute(_SESSION)
            if reading.time_zone:
                cursor.execute("SELECT set_config('TimeZone', %s, true)", [reading.time_zone])
            yield cursor
    except psycopg.Error as error:
        raise Refusal(NO_TABLE) from error
