"""A site's table. Every column comes out as numbers, dates or text, with null for missing."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from trefed.data.codings import Coding
from trefed.data.columns import Treatment, coding, typed, untyped
from trefed.data.names import Names
from trefed.data.readers import reader_for
from trefed.data.readers.base import Reader, check_size
from trefed.data.readers.database import DatabaseReader
from trefed.data.readers.frames import FrameReader
from trefed.data.reading import ColumnReading, Reading
from trefed.data.text import MISSING
from trefed.errors import Reason, Refusal, nearest
from trefed.formula.literals import level_number
from trefed.options.study import Variable

MISSING_COLUMN = Reason("missing_column", "it has no column '{subject}'")
UNUSED_SETTING = Reason(
    "unused_setting", "its settings describe a column '{subject}' that its data does not have"
)

# Smaller columns are worth keeping, to save reading them again.
_MOST_BYTES_SPARE = 2**28

Source = Any
"""A path, a `Reading`, a polars or pandas frame, or a mapping from names to arrays."""


def described(reading: Reading) -> Reading:
    """Follow a path to a TOML file, which holds the settings of the table that it names."""
    if reading.path and reading.path.suffix.lower() == ".toml":
        return Reading.load(reading.path).within(reading.path.parent)
    return reading


class Table:
    """A file, a database's table or a frame. Columns are read and typed on first use."""

    def __init__(self, source: Source) -> None:
        if isinstance(source, str | PathLike):
            source = Reading(path=Path(source))
        self._reading = described(source) if isinstance(source, Reading) else None
        self._source = source
        self._decimal = (self._reading and self._reading.decimal) or ""
        self._raw: dict[int, pl.Series] = {}
        self._typed: dict[int, pl.Series] = {}
        self._codings: dict[int, Coding | None] = {}
        self._narrowed: dict[tuple[frozenset[str], bool], Table] = {}
        self._only: tuple[frozenset[str], bool] | None = None

    def narrowed(self, names: Iterable[str], *, is_keyed: bool) -> "Table":
        """Return a table that has fetched only some columns from a database, once it is used.

        It `is_keyed` if one of them identifies people. A file gives any column when it is asked.
        """
        if self._reading is None or self._reading.path:
            return self
        only = frozenset(names), is_keyed
        if only not in self._narrowed:
            self._narrowed = {only: Table(self._reading)}
            self._narrowed[only]._only = only
        return self._narrowed[only]

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns, as the site has renamed them. An unnamed one has ''."""
        names = [name.strip() for name in self.reader.names]
        check_size(columns=len(names))
        for position, (name, _) in self._settings.items():
            # A column that has been given a name hides any other that had it.
            names = ["" if known == name else known for known in names]
            names[position] = name
        return names

    @property
    def header_is_certain(self) -> bool:
        """Whether the names may be shown. In a file with no header they are someone's values."""
        return self.reader.header_is_certain

    @cached_property
    def height(self) -> int:
        """The number of rows."""
        if not self.names:
            return 0
        if not self._raw and not self._typed:
            reader = self._narrow_reader
            self._load([reader.kept[0] if isinstance(reader, DatabaseReader) else 0])
        return len(next(iter((self._raw | self._typed).values())))

    def has(self, name: str) -> bool:
        """Tell whether a name finds a column."""
        return bool(self._index.positions(name))

    def nearest(self, name: str) -> str:
        """Return the column that a name is probably a slip for, or ''."""
        return nearest(name, self.names) if self.header_is_certain else ""

    def prefetch(self, names: Iterable[str]) -> None:
        """Read in one pass those of some columns that exist."""
        self._load(position for name in names for position in self._index.positions(name))

    def release(self, names: Iterable[str]) -> None:
        """Forget some large columns, to be read again. Not a frame's, which may have changed."""
        held = self._typed.keys() & {k for name in names for k in self._index.positions(name)}
        if self._reading and 8 * self.height * len(held) > _MOST_BYTES_SPARE:
            self._typed = {k: column for k, column in self._typed.items() if k not in held}

    def column(self, name: str) -> pl.Series:
        """Return one column, under the name that was asked for."""
        position = self._position(name)
        if position not in self._typed:
            self._load([position])
            raw, treatment = self._raw[position].alias(name), self._treatment(position)
            column = typed(raw, treatment)
            self._codings[position] = coding(raw, column, treatment)
            # Sums need a copy in floats, beside which the integers should take little room.
            self._typed[position] = column.shrink_dtype() if column.dtype.is_integer() else column
            del self._raw[position]
        return self._typed[position].alias(name)

    def variable(self, name: str, variable: Variable | None) -> tuple[pl.Series, Coding | None]:
        """Return a column as a study declares it, with any order and codes that the data give."""
        position = self._position(name)
        treatment = self._treatment(position, variable) if variable else None
        if treatment is None or treatment == self._treatment(position):
            return self.column(name), self._codings[position]
        raw = self._narrow_reader.read_as_written(position).alias(name)
        column = typed(raw, treatment)
        return column, coding(raw, column, treatment)

    def values(self, name: str, variable: Variable | None = None) -> pl.Series:
        """Return one column, with nothing inferred from it as a whole. Text stays text."""
        position = self._position(name)
        treatment = replace(self._treatment(position, variable), marks=self._decimal)
        if treatment.kept:
            return untyped(self._narrow_reader.read_as_written(position).alias(name), treatment)
        if position not in self._raw:
            (self._raw[position],) = self._narrow_reader.read([position])
        return untyped(self._raw[position].alias(name), treatment)

    def written(self, name: str) -> pl.Series:
        """Do what `values` does, with a text file's figures kept as text: '007' and '250.0'."""
        position = self._position(name)
        treatment = replace(self._treatment(position), marks=self._decimal)
        return untyped(self._narrow_reader.read_as_written(position).alias(name), treatment)

    def stored(self, name: str) -> tuple[str, ColumnReading]:
        """Return a column's name in the data, and how the site wants it read."""
        position = self._position(name)
        return self.reader.names[position], self._treatment(position).how

    def each_column(
        self, names: Iterable[str] | None = None
    ) -> Iterator[tuple[str, pl.Series | None]]:
        """Yield some named columns, or all of them, with None for one that cannot be typed."""
        for name in dict.fromkeys(filter(None, self.names if names is None else names)):
            try:
                yield name, self.column(name)
            except Refusal:
                yield name, None

    @cached_property
    def fingerprint(self) -> bytes:
        """A digest of the data that this table reads, and of the settings it reads them with."""
        how = set(Reading.model_fields) - {"path", "catalog", "postgres", "spark"}
        settings = self._reading.model_dump_json(include=how) if self._reading else ""
        return hashlib.sha256(self._narrow_reader.digest() + settings.encode()).digest()

    @cached_property
    def _index(self) -> Names:
        return Names(self.names)

    @cached_property
    def reader(self) -> Reader:
        """What reads its format."""
        reading = self._reading
        return reader_for(reading)(reading) if reading else FrameReader(self._source)

    @cached_property
    def _narrow_reader(self) -> Reader:
        if self._only and isinstance(self.reader, DatabaseReader):
            names, is_keyed = self._only
            positions = {k for name in names for k in self._index.positions(name)}
            self.reader.narrow(positions, is_keyed=is_keyed)
        return self.reader

    @cached_property
    def _settings(self) -> dict[int, tuple[str, ColumnReading]]:
        settings, found = {}, Names([name.strip() for name in self.reader.names])
        for name, how in (self._reading.columns if self._reading else {}).items():
            position = found.position(how.source or name)
            if position is None or position in settings:
                raise Refusal(UNUSED_SETTING, name)
            settings[position] = name, how
        return settings

    def _position(self, name: str) -> int:
        position = self._index.position(name)
        if position is None:
            raise Refusal(MISSING_COLUMN, name, self.nearest(name))
        return position

    def _treatment(self, position: int, variable: Variable | None = None) -> Treatment:
        how = self._settings[position][1] if position in self._settings else ColumnReading()
        everywhere = self._reading.missing if self._reading else []
        how = how.model_copy(update={"missing": how.missing + everywhere})
        treatment = Treatment(
            self.reader.declared(position),
            how,
            self._decimal or self.reader.marks,
            self._reading.time_zone if self._reading else None,
            {word for word in (variable and variable.levels) or () if word and word in MISSING},
        )
        if variable and _asks_for_codes(variable, treatment):
            return replace(treatment, how=how.model_copy(update={"labels": False}))
        return treatment

    def _load(self, positions: Iterable[int]) -> None:
        wanted = sorted(k for k in set(positions) if k not in self._raw and k not in self._typed)
        if wanted:
            columns = self._narrow_reader.read(wanted)
            check_size(rows=len(columns[0]))
            self._raw |= dict(zip(wanted, columns, strict=True))


def _asks_for_codes(variable: Variable, treatment: Treatment) -> bool:
    """Tell whether a study declares a labelled column's codes, as levels or as their range."""
    labels, how = treatment.labels, treatment.how
    if not labels or how.recode or any(level_number(text) is not None for text in labels.values()):
        return False
    if variable.levels:
        return all(level_number(level) is not None for level in variable.levels)
    codes = [n for code in labels.keys() - how.missing if (n := level_number(code)) is not None]
    return bool(codes) and variable.bounds == (min(codes), max(codes))
