"""A table or view in Apache Spark, through Spark Connect."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import grpc  # type: ignore[import-untyped]
import polars as pl
from pyspark.errors import PySparkException
from pyspark.sql.connect import functions
from pyspark.sql.connect.client.retries import DefaultPolicy
from pyspark.sql.connect.session import SparkSession
from pyspark.sql.types import StringType

from trefed.data.columns import Declared
from trefed.data.readers.base import MAX_ROWS, NO_DATABASE, NO_TABLE
from trefed.data.readers.database import DatabaseReader
from trefed.data.reading import Reading
from trefed.errors import Refusal

_ZONE = "spark.sql.session.timeZone"
_FAULTS = (PySparkException, grpc.RpcError)
# By default it would wait ten minutes for a server that is not there.
_RETRIES = 4


class SparkReader(DatabaseReader):
    """`types` are Spark's, by position."""

    def open(self) -> list[str]:
        with session_of(self.reading) as spark:
            schema = spark.table(table_of(self.reading)).schema
        self.types = [field.dataType for field in schema]
        return schema.names

    @staticmethod
    def stamp(reading: Reading) -> object:
        """Spark does not say when a table is written, so each run opens it afresh."""
        return uuid.uuid4()

    def declared(self, position: int) -> Declared:
        return Declared(isinstance(self.types[position], StringType))

    def snapshot(self, positions: Sequence[int], *, by_all: bool) -> pl.DataFrame:
        with session_of(self.reading) as spark:
            # After a sort, Spark would set aside memory for as many rows as the limit allows.
            rows = spark.table(table_of(self.reading)).limit(MAX_ROWS + 1)
            if by_all:
                whole = functions.struct(*(rows[_quoted(name)] for name in self.names))
                rows = rows.orderBy(functions.to_json(whole))
            chosen = (rows[_quoted(self.names[k])].alias(str(k)) for k in positions)
            frame = pl.DataFrame(rows.select(*chosen).toArrow())
            zone = spark.conf.get(_ZONE) or "UTC"
        zoned = pl.selectors.datetime(time_zone="*")
        return frame.with_columns(zoned.dt.convert_time_zone(zone)).rechunk()


def table_of(reading: Reading) -> str:
    """Return a table's name, with any catalogue and schema, quoted so that it is only a name."""
    return ".".join(map(_quoted, (reading.table or "").split(".")))


@contextmanager
def session_of(reading: Reading) -> Iterator[SparkSession]:
    """Open a session of its own, which ends with all that was sent to it."""
    assert reading.spark is not None
    try:
        spark = SparkSession(reading.spark)
    except _FAULTS as error:
        raise Refusal(NO_DATABASE) from error
    reason = NO_DATABASE
    try:
        spark.client.set_retry_policies([DefaultPolicy(max_retries=_RETRIES)])
        spark.conf.set(_ZONE, reading.time_zone or spark.conf.get(_ZONE) or "UTC")
        reason = NO_TABLE
        yield spark
    except _FAULTS as error:
        raise Refusal(reason) from error
    finally:
        with suppress(*_FAULTS):
            spark.stop()


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
