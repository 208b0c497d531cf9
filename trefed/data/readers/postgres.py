"""A table or view in PostgreSQL."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl
import psycopg
from psycopg import sql

from trefed.data.readers.base import MAX_ROWS, NO_DATABASE, NO_TABLE, Reader, check_size
from trefed.data.reading import Reading
from trefed.errors import Refusal

_BOOLEAN = 16
_SESSION = """
    SET DateStyle = ISO; SET TimeZone = UTC; SET extra_float_digits = 3;
    SET client_encoding = UTF8
"""


class PostgresReader(Reader):
    """One read-only snapshot of all the columns, since a later query might see other rows.

    Rows are sorted, because a database promises no order and a run must be repeatable.
    """

    def __init__(self, reading: Reading) -> None:
        assert reading.table is not None
        with _cursor(reading) as cursor:
            text = self._copy(cursor, sql.Identifier(*reading.table.split(".")))
        schema = {str(position): pl.String for position in range(len(self.names))}
        frame = pl.read_csv(text, has_header=False, schema=schema, raise_if_empty=False)
        self._frame = frame.sort(frame.columns)

    @staticmethod
    def stamp(reading: Reading) -> object:
        """Return what changes when anything is written, and hourly for views of other servers."""
        with _cursor(reading) as cursor:
            query = "SELECT pg_current_snapshot()::text, date_trunc('hour', now())::text"
            return cursor.execute(query).fetchone()

    def read(self, positions: Sequence[int]) -> list[pl.Series]:
        return [self._frame.to_series(position) for position in positions]

    def digest(self) -> bytes:
        digest = hashlib.sha256(repr(self.names).encode())
        for rows in self._frame.iter_slices():
            digest.update(rows.write_csv().encode())
        return digest.digest()

    def _copy(self, cursor: psycopg.Cursor, table: sql.Identifier) -> bytes:
        cursor.execute(_SESSION)
        columns = cursor.execute(sql.SQL("SELECT * FROM {} LIMIT 0").format(table)).description
        self.names = [column.name for column in columns or []]
        chosen = sql.SQL(", ").join(
            sql.SQL("{}::int" if c.type_code == _BOOLEAN else "{}").format(sql.Identifier(c.name))
            for c in columns or []
        )
        query = sql.SQL("COPY (SELECT {} FROM {} LIMIT {}) TO STDOUT (FORMAT csv, NULL 'NA')")
        text = io.BytesIO()
        with cursor.copy(query.format(chosen, table, MAX_ROWS + 1)) as copy:
            text.writelines(copy)
        check_size(rows=cursor.rowcount)
        return text.getvalue()


@contextmanager
def _cursor(reading: Reading) -> Iterator[psycopg.Cursor]:
    assert reading.postgres is not None
    try:
        connection = psycopg.connect(reading.postgres, connect_timeout=30)
    except psycopg.Error as error:
        raise Refusal(NO_DATABASE) from error
    connection.read_only = True
    try:
        with connection, connection.cursor() as cursor:
            yield cursor
    except psycopg.Error as error:
        raise Refusal(NO_TABLE) from error
