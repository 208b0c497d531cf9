"""Summaries inside Spark. The cohort and the codes go as views that end with the session."""

import polars as pl
from pyspark.sql import types
from sqlglot import exp

from trefed.data.linked.records import Storage, Uploads
from trefed.data.linked.sql import Dialect, Sql, filtered, table_named
from trefed.data.readers.spark import SparkReader, session_of

_STORAGE: dict[type, Storage] = {
    **dict.fromkeys((types.StringType, types.CharType, types.VarcharType), "text"),
    **dict.fromkeys((types.DoubleType, types.DecimalType), "number"),
    # The session has the site's time zone.
    **dict.fromkeys((types.TimestampType, types.TimestampNTZType), "time"),
    types.IntegralType: "integer",
    types.FloatType: "single",
    types.BooleanType: "truth",
    types.DateType: "date",
}
_SENT = {pl.Int64: "bigint", pl.Float64: "double", pl.String: "string"}


def _extreme(keys: list[Sql], is_last: bool, where: Sql, is_text: bool) -> Sql:
    fields = [exp.alias_(key, f"k{place}") for place, key in enumerate(keys, 1)]
    row = exp.Anonymous(this="STRUCT", expressions=fields)
    best = filtered((exp.Max if is_last else exp.Min)(this=row), where)
    return exp.Dot(this=exp.Paren(this=best), expression=exp.to_identifier(f"k{len(keys)}"))


SPARK = Dialect(
    name="spark",
    parameter=":p{}",
    # Bytes have no collation.
    plain_text="CAST(CAST(x AS BINARY) AS TEXT)",
    trimmed="BTRIM_(x, padding)",
    matches="REGEXP_LIKE_(x, pattern)",
    days_of_date="CAST(UNIX_DATE_(x) AS DOUBLE)",
    days_of_time=(
        "(UNIX_DATE_(CAST(x AS DATE)) * 864e8 + (HOUR_(x) * 36e8 + MINUTE_(x) * 6e7"
        " + CAST(EXTRACT(SECOND FROM x) * 1000000 AS DOUBLE))) / 864e8"
    ),
    time_of_text="TRY_CAST(x AS TIMESTAMPNTZ)",
    on_clock="FROM_UTC_TIMESTAMP_(x, clock)",
    date_of_days="DATE_FROM_UNIX_DATE_(CAST(FLOOR(x) AS INT))",
    extreme=_extreme,
)


class SparkEngine:
    """Each query has a session of its own, and only ever selects."""

    dialect = SPARK

    def __init__(self, reader: SparkReader) -> None:
        self._reader = reader

    @property
    def source(self) -> Sql:
        return table_named(self._reader.reading.table or "")

    def storage(self, column: str) -> Storage:
        kind = self._reader.types[self._reader.names.index(column)]
        return next((name for known, name in _STORAGE.items() if isinstance(kind, known)), "other")

    def zone(self, column: str) -> None:
        return None

    def fetch(self, query: Sql, uploads: Uploads) -> pl.DataFrame:
        text, texts = SPARK.written(query)
        with session_of(self._reader.reading) as spark:
            for name, frame in uploads.items():
                schema = ", ".join(f"`{k}` {_SENT[type(v)]}" for k, v in frame.schema.items())
                rows = frame.to_arrow(compat_level=pl.CompatLevel.oldest())
                spark.createDataFrame(rows, schema).createOrReplaceTempView(name)
            parameters = {f"p{number}": given for number, given in enumerate(texts, 1)}
            return pl.DataFrame(spark.sql(text, args=parameters).toArrow()).rechunk()
