"""Where a table is, and how its site wants it read."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from trefed.formula.literals import level_name
from trefed.options.settings import Settings

TEXT = (".csv", ".tsv", ".tab", ".txt")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LABELLED = (".dta", ".sav", ".zsav", ".sas7bdat", ".xpt")
_ONLY_FOR = {
    "separator": TEXT,
    "header_row": TEXT + WORKBOOKS,
    "sheet": WORKBOOKS,
    "encoding": TEXT + LABELLED,
    "catalog": (".sas7bdat", ".xpt"),
}


def _as_name(value: Any) -> Any:
    return level_name(value) if isinstance(value, int | float) else value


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

    @model_validator(mode="after")
    def _one_type(self) -> Self:
        if self.text and self.date_format:
            raise ValueError("a column is text or has a date_format, not both")
        return self


class Reading(Settings):
    """A file at `path`, or a `table` or view reached by the connection string `postgres`."""

    path: Path | None = None
    postgres: str | None = Field(default=None, repr=False)
    table: str | None = None
    sheet: str | None = None
    catalog: Path | None = None
    header_row: PositiveInt | None = None
    separator: Annotated[str, Field(pattern=r"^[\t -!#-~]$")] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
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

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.postgres is None):
            raise ValueError('state either path = "FILE" or postgres = "CONNECTION"')
        if (self.postgres is None) != (self.table is None):
            raise ValueError("postgres and table go together")
        suffix = self.path.suffix.lower() if self.path else ""
        for option, suffixes in _ONLY_FOR.items():
            if getattr(self, option) and suffix not in suffixes:
                raise ValueError(f"{option} applies only to a file ending {' '.join(suffixes)}")
        if self.decimal == "," and suffix not in TEXT:
            raise ValueError('decimal = "," applies only to a text file')
        if suffix == ".toml" and (self.missing or self.columns or self.decimal):
            raise ValueError(f"say how to read the data in {self.path} alone")
        return self

    def within(self, folder: Path) -> Self:
        """Return the same settings with their paths taken from a folder."""
        paths = {"path": self.path, "catalog": self.catalog}
        return self.model_copy(update={k: folder / path for k, path in paths.items() if path})
