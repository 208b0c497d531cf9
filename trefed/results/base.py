"""What every result has, and the tables through which it is shown."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, computed_field

from trefed.options.study import Setting

Cell = str | int | float | None


@dataclass(frozen=True)
class Table:
    """A tidy table. None is a value that is aliased, withheld or undefined."""

    name: str
    columns: list[str]
    rows: list[list[Cell]] = field(default_factory=list)


class Record(BaseModel):
    """Part of results.json. Fields that a later trefed adds are ignored on reading."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Result(Record):
    """A valid result. `n` counts the rows used.

    `dropped` counts the rows lost to missing values, and is None when they are too few to show.
    Each method narrows `options` to its own class.
    """

    status: Literal["ok"] = "ok"
    options: Any
    setting: Setting
    n: int
    dropped: int | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def method(self) -> str:
        """The method's name in a study file."""
        return str(self.options.method)

    def title(self) -> str:
        """Describe the analysis in a line."""
        return self.method

    def tables(self) -> list[Table]:
        """Return the result's tables, the main one first."""
        raise NotImplementedError

    def statistics(self) -> dict[str, Cell]:
        """Return single figures by their labels."""
        hidden = "too few to show"
        return {
            "rows used": self.n,
            "rows dropped": hidden if self.dropped is None else self.dropped,
        }

    def notes(self) -> list[str]:
        """Return what a reader must know to interpret the result."""
        return []


class Failure(Record):
    """An analysis that gave no valid result."""

    status: Literal["failed"] = "failed"
    method: str
    error: str
