"""What every result has."""

import json
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, computed_field

from trefed.errors import StudyError, printable
from trefed.extras import require
from trefed.formula.inputs import DROPPED, UNITS
from trefed.options.base import FormulaOptions
from trefed.options.privacy import NOT_COVERED
from trefed.options.study import Setting
from trefed.predictors.base import AnyPredictor
from trefed.results.figures import Figure
from trefed.results.kinds import Count, Given
from trefed.results.labels import Labels
from trefed.results.noise import Noise
from trefed.results.tables import Cell, Table, format_cell

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Blur", "Cell", "Combine", "Failure", "Record", "Result", "Table"]

FORMAT = 1
DUMMY_NOTE = "Dummy data. These figures come from made-up rows, and mean nothing."
_SUMMARY_ROWS = 200
_NAMING_COLUMNS = ("term", "with", "column", "variable", "predictor", "input")

RecordT = TypeVar("RecordT", bound="Record")


class Summary(str):
    """Text that shows as it is laid out when it is a prompt's last value."""

    def __repr__(self) -> str:
        return self


class Record(BaseModel):
    """Part of results.json. Fields that a later trefed adds are ignored on reading."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def blurred_fields(self, noise: Noise, blur: "Blur") -> dict[str, Any]:
        """Return the fields whose noise their kind alone does not settle. `blur` does a record."""
        return {}

    def combined_fields(self, alike: Sequence[Self], combine: "Combine") -> dict[str, Any]:
        """Return the fields that are no mere mean over imputed tables, from each one's record."""
        return {}


class Combine(Protocol):
    """The way to make one record from those of an imputation's tables."""

    def __call__(self, records: Sequence[RecordT], /) -> RecordT: ...


class Blur(Protocol):
    """The gate's way to blur a whole record."""

    def __call__(self, record: RecordT, noise: Noise, /) -> RecordT: ...


class Result(Record):
    """A valid result. `n` counts the rows used.

    `dropped` counts the rows lost to missing values, and is None when they are too few to show.
    `chosen_sites` is None unless the study names the sites that take part.
    `codes` has the number that each level stands for, where a factor is an outcome, an event or
    another number. A result is `blurred` if its exact figures could single someone out, and
    `dummy` if any site's rows were made up. Each method narrows `options` to its own class.
    """

    status: Given[Literal["ok"]] = "ok"
    options: Given[Any]
    setting: Given[Setting]
    n: Count[int]
    dropped: Count[int | None]
    chosen_sites: Given[list[str] | None] = None
    codes: Given[dict[str, dict[str, float]]] = {}
    blurred: Given[bool] = False
    blur_reason: Given[str | None] = None
    counts_rounded_to: Given[int] = 1
    dummy: Given[bool] = Field(default=False, exclude_if=operator.not_)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def method(self) -> str:
        """The method's name in a study file."""
        return str(self.options.method)

    def outcomes(self) -> list[str]:
        """Name the variables that every figure rests on. A rare one needs more noise."""
        if not isinstance(self.options, FormulaOptions):
            return []
        predictors = {item.node.label for item in self.options.model.predictors.inputs()}
        return [
            item.node.label for item in self.options.inputs() if item.node.label not in predictors
        ]

    def predictor(self) -> AnyPredictor:
        """Return the fitted model as a function of rows, if the method `predicts`."""
        raise StudyError(f"method '{self.method}' fits no model that predicts")

    def small_parts(self, min_count: int) -> set[str]:
        """Name the parts whose exact figures would give a small count back, or "" for the whole."""
        return set()

    def units(self) -> list[tuple[int, int]]:
        """Pair each count of rows with that of the clusters or people that they belong to."""
        clusters = getattr(self, "clusters", None)
        return [(self.n, clusters)] if isinstance(clusters, int) else []

    def without_small(self, min_count: int) -> Self:
        """Blank what is small, or would tell a zero from what is."""
        return self

    def for_release(self) -> Self:
        """Drop what no researcher may have, but blurring needed. The gate does this last."""
        return self

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        changes = super().blurred_fields(noise, blur)
        if self.dropped and noise.covers(DROPPED):
            changes["dropped"] = noise.counted(self.dropped)
        if isinstance(clusters := getattr(self, "clusters", None), int) and noise.covers(UNITS):
            changes["clusters"] = noise.counted(clusters)
        return changes

    @property
    def labels(self) -> Labels:
        """What figures, tables and prose call the variables and their levels."""
        return Labels.in_setting(self.setting)

    def row_labels(self, names: Iterable[str]) -> dict[str, str]:
        """Put the names of some terms or variables into a reader's words."""
        labels = self.labels
        return {name: labels.with_unit(name) for name in names}

    def labelled(self, table: Table, *, keep_names: bool = False) -> Table:
        """Apply any labels to a table's columns of names, or add the first one's as a column.

        A nested table is in a reader's words already.
        """
        places = [k for k, heading in enumerate(table.columns) if heading in _NAMING_COLUMNS]
        if table.nested or not self.labels or not places:
            return table
        names = {cell for row in table.rows for k in places if isinstance(cell := row[k], str)}
        found = self.row_labels(names - {""})
        rows = [
            [found.get(str(cell), cell) if k in places else cell for k, cell in enumerate(row)]
            for row in table.rows
        ]
        if not keep_names:
            return replace(table, rows=rows)
        both = [[*row, shown[places[0]]] for row, shown in zip(table.rows, rows, strict=True)]
        return replace(table, columns=[*table.columns, "label"], rows=both)

    def title(self) -> str:
        """Describe the analysis in a line."""
        return self.method

    def tables(self) -> list[Table]:
        """Return the result's tables, the main one first."""
        raise NotImplementedError

    def report_tables(self) -> list[Table]:
        """Return any tables that a report shows besides."""
        return []

    def file_tables(self) -> list[Table]:
        """Return any tables that are only saved as CSV."""
        return []

    def figures(self) -> list[Figure]:
        """Describe the result's figures, the main one first."""
        return []

    def methods_text(self) -> str:
        """Say what was done, to follow "We" in a paper. The report adds weights and filters."""
        return f"ran the method {self.method}"

    def counts_text(self) -> str:
        """Say how many records were analysed, or nothing if the result is not of records."""
        if self.options.privacy:
            return f"about {self.n:,} records"
        counts = f"{self.n:,} records"
        if events := getattr(self, "events", None):
            counts += f" with {events:,} events"
        if self.dropped != 0:
            dropped = f"{self.dropped:,}" if self.dropped else "a few"
            counts += f", after excluding {dropped} with missing values"
        return counts

    def statistics(self) -> dict[str, Cell]:
        """Return single figures by their labels."""
        if self.options.privacy:
            return {"rows used, about": self.n}
        hidden = "too few to show"
        return {
            "rows used": self.n,
            "rows dropped": hidden if self.dropped is None else self.dropped,
        }

    def notes(self) -> list[str]:
        """Return what a reader must know to interpret the result."""
        coded = {k: v for k, v in self.codes.items() if any(f"{v[n]:g}" != n for n in v)}
        notes = [_coding_note(self.labels.of(label), codes) for label, codes in coded.items()]
        if self.dummy:
            notes.insert(0, DUMMY_NOTE)
        if self.chosen_sites:
            notes.append(f"Only these sites took part: {', '.join(self.chosen_sites)}.")
        if self.blur_reason:
            notes.append(f"Blurred. {self.blur_reason}")
        if self.counts_rounded_to > 1:
            notes.append(f"Counts are rounded to the nearest {self.counts_rounded_to}.")
        privacy = self.options.privacy
        if not privacy:
            return notes
        return [
            *notes,
            f"Every figure is an estimate with noise, differentially private at epsilon "
            f"{privacy.epsilon:g} and delta {privacy.delta:g} for each person at each site. "
            + NOT_COVERED,
        ]

    def files(self) -> dict[str, bytes]:
        """Return what to save beside results.json, such as a model, by file suffix."""
        return {}

    def summary(self, most_rows: int = _SUMMARY_ROWS) -> Summary:
        """Return the result as text."""
        tables = [self.labelled(table).text(most_rows) for table in self.tables()]
        closing = "\n".join(map(printable, [self._statistics_text(), *self.notes()]))
        return Summary("\n\n".join([printable(self.title()), *tables, closing]))

    def to_frame(self, table: str | None = None) -> "pd.DataFrame":
        """Return the main table, or the one with this name, as a pandas frame."""
        tables = {found.name: found for found in self.tables()}
        if table is not None and table not in tables:
            raise KeyError(f"there is no table '{table}'; there are {', '.join(tables)}")
        chosen = tables[table or next(iter(tables))]
        frame: pd.DataFrame = require("pandas").DataFrame(chosen.rows, columns=chosen.columns)
        return frame

    def save(self, path: str | Path) -> None:
        """Write the result as JSON, for `trefed.load`."""
        fields = self.model_dump(mode="json", by_alias=True)
        Path(path).write_text(json.dumps({"format": FORMAT, **fields}), encoding="utf-8")

    def __repr__(self) -> str:
        return self.summary()

    __str__ = __repr__

    def _repr_html_(self) -> str:
        tables = "".join(self.labelled(table).html() for table in self.tables())
        closing = "".join(
            f"<p>{escape(line)}</p>" for line in [self._statistics_text(), *self.notes()]
        )
        return f"<p><strong>{escape(self.title())}</strong></p>{tables}{closing}"

    def _statistics_text(self) -> str:
        return "; ".join(
            f"{name} {format_cell(value)}" for name, value in self.statistics().items()
        )


def _coding_note(label: str, codes: dict[str, float]) -> str:
    if list(codes.values()) == [0, 1]:
        other, modelled = codes
        return f"The level of '{label}' that counts as 1 is {modelled}; {other} counts as 0."
    listed = ", ".join(f"{name} = {code:g}" for name, code in codes.items())
    return f"The levels of '{label}' count as numbers: {listed}."


class Failure(Record):
    """An analysis that gave no valid result."""

    status: Literal["failed"] = "failed"
    method: str
    error: str
