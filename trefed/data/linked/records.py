"""A linked table's columns, as values in an engine, with the site's settings applied."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Literal, Protocol

import polars as pl
from sqlglot import exp

from trefed.data.codes import is_whole, spellings
from trefed.data.columns import UNUSABLE_COLUMN, as_text
from trefed.data.dates import DATE, MICROSECONDS_A_DAY
from trefed.data.linked.sql import HELD_TO, Dialect, Kind, Sql, Value, any_of, held, named, sql
from trefed.data.reading import ColumnReading
from trefed.data.tables import Table
from trefed.data.text import MISSING
from trefed.errors import Reason, Refusal
from trefed.formula.literals import day_of, level_number
from trefed.formula.syntax import Node

DATE_FORMAT_IN_DATABASE = Reason(
    "date_format_in_database",
    "it cannot apply a date_format to '{subject}' inside its database; give it a view in which "
    "the column holds dates",
)

IDS_TOO_LONG = Reason(
    "ids_too_long",
    "it cannot link ids of over 18 digits that its records store as decimals; have the site store "
    "them as text",
)

SOURCE = "s"
_WIDE = (pl.UInt64, pl.Int128)
_PADDED_NUMBER = "^(0[0-9]{1,30}|[0-9]{1,30}[.]0)$"
_PADDING = " \t\r\n\u00a0"

Storage = Literal["text", "integer", "number", "single", "truth", "date", "time", "zoned", "other"]
Uploads = Mapping[str, pl.DataFrame]


class Engine(Protocol):
    """Somewhere that runs a query on one table, and on small tables that go with the query."""

    dialect: Dialect

    @property
    def source(self) -> Sql:
        """The table."""

    def storage(self, column: str) -> Storage:
        """Return how the table holds a column."""

    def zone(self, column: str) -> str | None:
        """Return the clock on which to read a zoned column, unless it is the session's."""

    def fetch(self, query: Sql, uploads: Uploads) -> pl.DataFrame:
        """Run a query."""


class Records(ABC):
    """The columns of one linked table."""

    engine: Engine

    @abstractmethod
    def column(self, name: str, *, as_written: bool = False) -> Value:
        """Return a column. With `as_written`, a text file's '007' and '250.0' stay as they are."""

    def any(self, condition: Sql, uploads: Uploads) -> bool:
        """Tell whether any record meets a condition."""
        source = exp.alias_(self.engine.source, SOURCE, table=True, quoted=True)
        query = exp.select("1 AS found").from_(source).where(condition).limit(1)
        return self.engine.fetch(query, uploads).height > 0

    def _text(self, tree: Sql) -> Value:
        return Value("text", tree, spells=cache(partial(self._spelled, tree)))

    def _spelled(self, text: Sql) -> Kind:
        """Ask of the whole column, so that no study can aim the answer at one person."""
        dialect, words = self.engine.dialect, [sql("x", x=word) for word in MISSING]
        is_value = exp.not_(exp.In(this=sql("x", x=text), expressions=words))
        readings: dict[Kind, Sql] = {
            "date": dialect.date_in(text),
            "number": dialect.number_in(text),
        }
        for kind, reading in readings.items():
            if not self.any(sql("x AND y IS NULL", x=is_value, y=reading), {}):
                return kind if kind == "number" or self.any(is_value, {}) else "missing"
        return "text"


class StoredRecords(Records):
    """Records that stay in a database or in Parquet, where the engine cleans what it reads."""

    def __init__(self, table: Table, engine: Engine) -> None:
        self._table, self.engine = table, engine
        self._known: dict[str, Value] = {}

    def column(self, name: str, *, as_written: bool = False) -> Value:
        stored, how = self._table.stored(name)
        if stored not in self._known:
            self._known[stored] = self._treated(name, stored, how)
        return self._known[stored]

    def _treated(self, name: str, stored: str, how: ColumnReading) -> Value:
        storage = self.engine.storage(stored)
        if storage == "other":
            raise Refusal(UNUSABLE_COLUMN, name)
        value = self._plain(named(stored, SOURCE), storage, self.engine.zone(stored))
        if how.date_format and value.kind != "date":
            raise Refusal(DATE_FORMAT_IN_DATABASE, name)
        if how.missing:
            is_missing = self._is_among(value, how.missing)
            template = "CASE WHEN test THEN NULL ELSE x END"
            whole = value.whole and sql(template, test=is_missing, x=value.whole)
            value = replace(
                value, sql=sql(template, test=is_missing, x=value.sql), whole=whole, code=None
            )
        if value.kind == "date" or not (how.recode or how.text or value.kind == "text"):
            return value
        text = value.sql
        if value.kind != "text":
            template = "COALESCE(CAST(whole AS TEXT), CAST(x AS TEXT))"
            text = sql(template, whole=value.whole or exp.null(), x=value.sql)
        if how.recode:
            cases = [
                exp.If(
                    this=self._is_among(value, [old]),
                    true=exp.null() if new in MISSING else sql("x", x=new),
                )
                for old, new in how.recode.items()
            ]
            text = exp.Case(ifs=cases, default=text)
        found = self._text(text)
        if how.number or (how.recode and not how.text and _all_numbers(how.recode, value)):
            return Value("number", self.engine.dialect.number_in(text), 2 * HELD_TO)
        return found if how.recode else replace(found, code=value.code)

    def _plain(self, x: Sql, storage: Storage, zone: str | None) -> Value:
        dialect = self.engine.dialect
        if storage == "text":
            text = sql(dialect.plain_text, x=x)
            trimmed = sql(dialect.trimmed, x=text, padding=_PADDING)
            return Value("text", sql("NULLIF(x, '')", x=trimmed), code=trimmed)
        if storage in ("integer", "truth"):
            return _integers(x if storage == "integer" else sql("CAST(x AS INT)", x=x))
        if storage == "number":
            return _numbers(x)
        if storage == "single":
            # The decimal that was entered, unless it is a whole number.
            widened = "CASE WHEN x = FLOOR(x) THEN CAST(x AS DOUBLE) ELSE y END"
            return _numbers(sql(widened, x=x, y=sql("CAST(CAST(x AS TEXT) AS DOUBLE)", x=x)))
        if storage == "date":
            return Value("date", sql(dialect.days_of_date, x=x))
        if storage == "zoned" and zone:
            x = sql(dialect.on_clock, x=x, clock=zone)
        return Value("date", sql(dialect.days_of_time, x=x))

    def _is_among(self, value: Value, codes: list[str]) -> Sql:
        """Match codes as text or as numbers, so that -99 finds -99.0."""
        days = (day_of(Node(code, "text", code)) for code in codes)
        found = days if value.kind == "date" else map(level_number, codes)
        numbers = [sql("x", x=float(number)) for number in found if number is not None]
        tests: list[Sql] = []
        if numbers:
            x = self.engine.dialect.number_in(value.sql) if value.kind == "text" else value.sql
            tests.append(exp.In(this=sql("x", x=x), expressions=numbers))
        if value.kind == "text":
            texts = [sql("x", x=text) for code in codes for text in spellings(code)]
            tests.append(exp.In(this=sql("x", x=value.sql), expressions=texts))
        return any_of(tests)


class HeldRecords(Records):
    """Records that the node reads as it does any table, and hands to the embedded engine."""

    def __init__(
        self, table: Table, engine: Engine, columns: dict[str, pl.Series], *, lenient: bool
    ) -> None:
        self._table, self.engine, self._columns, self._lenient = table, engine, columns, lenient
        self._known: dict[tuple[str, bool], Value] = {}

    def column(self, name: str, *, as_written: bool = False) -> Value:
        key = self._table.stored(name)[0], as_written or self._lenient
        if key not in self._known:
            values = self._table.written(name) if key[1] else self._table.column(name)
            own = f"c{len(self._columns)}"
            sent, value = uploaded(values, named(own, SOURCE), lenient=self._lenient)
            if values.dtype in _WIDE:
                # The embedded engine, unlike a database, can be handed these.
                sent = values.cast(pl.Decimal(38, 0), strict=False)
            self._columns[own] = sent
            self._known[key] = self._text(value.sql) if value.kind == "text" else value
        return self._known[key]


def uploaded(values: pl.Series, tree: Sql, *, lenient: bool) -> tuple[pl.Series, Value]:
    """Return a tidy column as an engine takes it, and its value there."""
    if not lenient and not values.count():
        return values.cast(pl.Float64, strict=False), Value("missing", tree)
    if values.dtype == DATE:
        days = values.to_physical().cast(pl.Float64).to_numpy() / MICROSECONDS_A_DAY
        return pl.Series(days, nan_to_null=True), Value("date", tree)
    if values.dtype == pl.String:
        is_numbers = values.cast(pl.Float64, strict=False).count() == values.count()
        return values, Value("text", tree, spells=lambda: "number" if is_numbers else "text")
    if values.dtype.is_integer():
        return values.cast(pl.Int64, strict=False), _integers(tree)
    return values.cast(pl.Float64), _numbers(tree)


def ids_like(
    ids: pl.Series, person: Value, dialect: Dialect, *, lenient: bool
) -> tuple[pl.Series, Sql]:
    """Return the cohort's ids and the records' in one type.

    Ids link as whole numbers if either table stores numbers, and otherwise as text. When `lenient`,
    a cohort's '007' does not link to 7, since its '7' may be another person.
    """
    text = as_text(ids)
    numbers = text.cast(pl.Int64, strict=False)
    # No engine is sent a number beyond 64 bits, so such ids go as their digits.
    is_wide = ids.dtype in _WIDE or (not lenient and _any_too_long(text, numbers))
    if person.whole is not None and is_wide:
        if not (person.is_integer or lenient):
            raise Refusal(IDS_TOO_LONG)
        return text, sql("CAST(x AS TEXT)", x=person.whole)
    if person.whole is not None:
        if lenient:
            numbers = numbers.set((numbers.cast(pl.String) != text).fill_null(False), None)
        return numbers, person.whole
    if person.kind != "text":
        return text, sql("CAST(NULL AS TEXT)")
    if not ids.dtype.is_numeric():
        return text, person.sql
    is_padded = sql(dialect.matches, x=person.sql, pattern=_PADDED_NUMBER)
    template = "CASE WHEN padded THEN CAST(CAST(TRY_CAST(x AS DECIMAL(38, 1)) AS DECIMAL(38, 0))"
    return text, sql(f"{template} AS TEXT) ELSE x END", padded=is_padded, x=person.sql)


def _any_too_long(text: pl.Series, numbers: pl.Series) -> bool:
    return text.filter(numbers.is_null()).str.contains("^[0-9]+$").any()


def _integers(x: Sql) -> Value:
    return Value("number", sql("CAST(x AS DOUBLE)", x=x), whole=x, is_integer=True)


def _numbers(x: Sql) -> Value:
    whole = "CASE WHEN ABS(x) < 9e18 THEN CASE WHEN x = FLOOR(x) THEN CAST(x AS BIGINT) END END"
    return replace(held(x), whole=sql(whole, x=x))


def _all_numbers(recode: Mapping[str, str], value: Value) -> bool:
    is_number = (new in MISSING or is_whole(new) or level_number(new) for new in recode.values())
    return value.kind == "number" and all(is_number)
