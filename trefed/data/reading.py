"""Where a table is, and how its site wants it read."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from trefed.formula.literals import level_name
from trefed.options.settings import Settings

TEXT = (".csv", ".tsv", ".tab", ".txt")
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LABELLED = (".dta", ".sav", ".zsav", ".sas7bdat", ".xpt")
_ONLY_FOR = {
    "separator": TEXT,
    "header_row": TEXT + WORKBOOKS,
    "sheet": WORKBOOKS,
    "encoding": TEXT + LABELLED,
    "member": (".xpt",),
    "catalog": (".sas7bdat", ".xpt"),
}


def _as_name(value: Any) -> Any:
    return level_name(value) if isinstance(value, int | float) else value


def _when_stated(default: Any = None, **limits: Any) -> Any:
    """Make a setting that is no part of a table's fingerprint unless it is stated."""
    return Field(default=default, exclude_if=lambda value: value == default, **limits)


Code = Annotated[str, BeforeValidator(_as_name)]


class ColumnReading(Settings):
    """One column's treatment: `missing` codes, then value `labels`, then `recode`, then its type.

    `source` is its name in the data, where that is not the name that studies use.
    """

    source: str | None = Field(default=None, alias="from")
    missing: list[Code] = []
    recode: dict[str, Code] = {}
    labels: bool = True
    date_format: str | None = None
    text: bool = False
    number: bool = _when_stated(False)
    latest_year: int | None = _when_stated(ge=100, le=9999)

    @model_validator(mode="after")
    def _one_type(self) -> Self:
        if self.text + self.number + bool(self.date_format) > 1:
            raise ValueError("a column takes only one of text, number and date_format")
        if self.latest_year and not self.date_format:
            raise ValueError("latest_year goes with a date_format that has %y")
        return self


class Reading(Settings):
    """A file or folder at `path`, or a `table` or view at the address `postgres` or `spark`."""

    path: Path | None = None
    postgres: str | None = Field(default=None, repr=False)
    spark: str | None = _when_stated(pattern="^sc://", repr=False)
    table: str | None = None
    sheet: str | None = None
    member: str | None = _when_stated()
    catalog: Path | None = None
    header_row: PositiveInt | None = None
    separator: Annotated[str, Field(pattern=r"^[\t -!#-~]$")] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    time_zone: str | None = _when_stated()
    missing: list[Code] = []
    columns: dict[str, ColumnReading] = {}

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"'{encoding}' is not an encoding; try 'windows-1252'") from None
        return encoding

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        try:
            ZoneInfo(zone or "UTC")
        except (KeyError, ValueError, OSError):
            raise ValueError(f"'{zone}' is not a time zone; try 'Europe/London'") from None
        return zone

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.path, self.postgres, self.spark].count(None) != 2:
            raise ValueError(
                'state either path = "FILE", postgres = "CONNECTION" or spark = "sc://ADDRESS"'
            )
        if (self.path is None) == (self.table is None):
            raise ValueError(f"{'spark' if self.spark else 'postgres'} and table go together")
        suffix = self.suffix
        for option, suffixes in _ONLY_FOR.items():
            if getattr(self, option) and suffix not in suffixes:
                raise ValueError(f"{option} applies only to a file ending {' '.join(suffixes)}")
        if self.decimal == "," and suffix not in TEXT:
            raise ValueError('decimal = "," applies only to a text file')
        if suffix == ".toml" and (self.missing or self.columns or self.decimal or self.time_zone):
            raise ValueError(f"say how to read the data in {self.path} alone")
        return self

    @property
    def compression(self) -> str | None:
        """How the file is compressed, as its name says."""
        return COMPRESSIONS.get(self.path.suffix.lower()) if self.path else None

    @property
    def suffix(self) -> str:
        """The ending that names the file's format. Only text is compressed as a whole."""
        if self.path is None:
            return ""
        inner = Path(self.path.stem).suffix.lower()
        return inner if self.compression and inner in TEXT else self.path.suffix.lower()

    def within(self, folder: Path) -> Self:
        """Return the same settings with their paths taken from a folder."""
        paths = {"path": self.path, "catalog": self.catalog}
        return self.model_copy(update={k: folder / path for k, path in paths.items() if path})
