"""The result of `standardise`."""

from typing import TYPE_CHECKING

import numpy as np

from trefed.options.summaries import OUTLYING, StandardiseOptions
from trefed.results.base import Cell, Record, Result, Table

if TYPE_CHECKING:
    from trefed.arrays import Floats
    from trefed.data.tables import Source

CLIPPED_SD = "An SD is of clipped values, so it is too low for a column with a long tail."


class Standardised(Record):
    """One column, and its z-scores as the sites computed them. `outlying` is None if too few.

    `n` is None if it would show that a few people lack a value.
    Under privacy, `interval` is the mean's at 95%, and a figure that noise hides is None.
    """

    n: int | None
    mean: float | None
    sd: float | None
    z_mean: float | None
    z_sd: float | None
    outlying: int | None
    interval: tuple[float, float] | None = None


class StandardiseResult(Result):
    """`saved_at` counts those of the `sites` that saved z-scores. It is None under privacy."""

    options: StandardiseOptions
    columns: dict[str, Standardised]
    saved_at: int | None
    sites: int

    def predict(self, source: "Source") -> "Floats":
        """Return z-scores for rows that you hold, shaped (rows, columns), NaN where missing."""
        from trefed.data.new_rows import new_rows

        rows = new_rows(source, self.setting, self.options.inputs(), {}, {})
        means, sds = np.array([(c.mean, c.sd) for c in self.columns.values()], float).T
        x = np.column_stack([rows.number(variable) for variable in self.options.variables])
        return np.asarray((x - means) / sds)

    def title(self) -> str:
        return "Standardisation by the pooled mean and SD"

    def tables(self) -> list[Table]:
        private = self.options.privacy
        middle = ["mean, lower 95%", "mean, upper 95%"] if private else ["mean of z", "SD of z"]
        headings = ["column", "n", "mean", "SD", *middle, f"|z| > {OUTLYING}"]
        rows: list[list[Cell]] = [
            [name, c.n, c.mean, c.sd, *(c.interval or (c.z_mean, c.z_sd)), c.outlying]
            for name, c in self.columns.items()
        ]
        return [Table("columns", headings, rows)]

    def notes(self) -> list[str]:
        notes = ["Each column drops its own missing values. No row's z-score leaves its site."]
        if self.saved_at is None:
            saved = ["Each site that has a workspace saved z-scores there."] * self.options.save
            hidden = "Intervals include the noise. A figure that is not shown is hidden by it."
            return [*super().notes(), *notes, hidden, CLIPPED_SD, *saved]
        if any(None in (column.n, column.outlying) for column in self.columns.values()):
            notes.append("A count that is not shown would count a few people (the min_count rule).")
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
