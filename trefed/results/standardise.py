"""The result of `standardise`."""

from typing import TYPE_CHECKING

import numpy as np

from trefed.options.summaries import OUTLYING, StandardiseOptions
from trefed.results.base import Cell, Record, Result, Table

if TYPE_CHECKING:
    from trefed.arrays import Floats
    from trefed.data.tables import Source


class Standardised(Record):
    """One column, and its z-scores as the sites computed them. `outlying` is None if too few."""

    n: int
    mean: float
    sd: float
    z_mean: float
    z_sd: float
    outlying: int | None


class StandardiseResult(Result):
    """`saved_at` counts those of the `sites` that saved their rows' z-scores."""

    options: StandardiseOptions
    columns: dict[str, Standardised]
    saved_at: int
    sites: int

    def predict(self, source: "Source") -> "Floats":
        """Return z-scores for rows that you hold, shaped (rows, columns), NaN where missing."""
        from trefed.data.new_rows import new_rows

        rows = new_rows(source, self.setting, self.options.inputs(), {}, {})
        pairs = zip(self.options.variables, self.columns.values(), strict=True)
        return np.column_stack([(rows.number(x) - c.mean) / c.sd for x, c in pairs])

    def title(self) -> str:
        return "Standardisation by the pooled mean and SD"

    def tables(self) -> list[Table]:
        headings = ["column", "n", "mean", "SD", "mean of z", "SD of z", f"|z| > {OUTLYING}"]
        rows: list[list[Cell]] = [[name, *dict(c).values()] for name, c in self.columns.items()]
        return [Table("columns", headings, rows)]

    def notes(self) -> list[str]:
        notes = ["Each column drops its own missing values. No row's z-score leaves its site."]
        if any(column.outlying is None for column in self.columns.values()):
            notes.append("A count that is not shown is of too few people (the min_count rule).")
        if self.saved_at:
            notes.append(
                f"{self.saved_at} of {self.sites} sites saved z-scores in their workspace."
            )
        if self.options.save and self.saved_at < self.sites:
            notes.append(
                f"{self.sites - self.saved_at} of {self.sites} sites saved nothing, having no "
                "workspace: the embedded engine writes no files."
            )
        return notes
