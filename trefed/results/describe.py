"""The result of `describe`. None is a figure that is withheld or undefined."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from trefed.options.summaries import DescribeOptions
from trefed.results.base import Cell, Record, Result, Table
from trefed.results.standardise import CLIPPED_SD
from trefed.results.tables import format_cell

UNNAMED = "(rare levels)"

Line = tuple[str, list[Cell]]


class Spread(Record):
    """A number in one group. `n` counts the rows that have a value."""

    n: int | None
    missing: int | None
    mean: float | None
    sd: float | None
    q1: float | None
    median: float | None
    q3: float | None


class Counts(Record):
    """A factor in one group. `unnamed` counts the levels that are too rare for a site to name."""

    n: int | None
    missing: int | None
    unnamed: int | None
    levels: dict[str, int | None]


class Number(Record):
    """A numeric column. `smd` is the standardised difference, averaged over pairs of groups.

    A date's figures are in days since 1970.
    """

    kind: Literal["number"] = "number"
    is_date: bool
    overall: Spread
    groups: dict[str, Spread]
    smd: float | None

    def lines(self, sizes: list[int]) -> Iterator[Line]:
        """Yield a paper's lines for it, overall and then by group."""
        parts = [self.overall, *self.groups.values()]
        yield "mean (SD)", [_mean_text(part, self.is_date) for part in parts]
        yield "median [IQR]", [_median_text(part, self.is_date) for part in parts]
        if self.overall.missing != 0:
            yield "missing", _count_texts([part.missing for part in parts], sizes)


class Factor(Record):
    """A factor. `smd` is the standardised difference of its levels' shares."""

    kind: Literal["factor"] = "factor"
    overall: Counts
    groups: dict[str, Counts]
    smd: float | None

    def lines(self, sizes: list[int]) -> Iterator[Line]:
        """Yield a paper's lines for it, overall and then by group."""
        parts = [self.overall, *self.groups.values()]
        for level in self.overall.levels:
            yield level, _count_texts([part.levels[level] for part in parts], sizes)
        if self.overall.unnamed != 0:
            yield UNNAMED, _count_texts([part.unnamed for part in parts], sizes)
        if self.overall.missing != 0:
            yield "missing", _count_texts([part.missing for part in parts], sizes)


class DescribeResult(Result):
    """`groups` counts the rows at each level of `by`.

    Under privacy, `count_noise` is the largest SD of the noise on a count in one group.
    """

    options: DescribeOptions
    groups: dict[str, int]
    columns: dict[str, Annotated[Number | Factor, Field(discriminator="kind")]]
    count_noise: float | None = None

    def title(self) -> str:
        return "Table 1" + (f", by {self.options.by}" if self.options.by else "")

    def tables(self) -> list[Table]:
        return [self._for_a_paper()]

    def notes(self) -> list[str]:
        notes = ["Percentages are of all the group's rows, those with missing values included."]
        if self.count_noise is not None:
            notes += [
                *super().notes(),
                f"The noise on a group's count has an SD of up to {self.count_noise:,.0f}, and a "
                "count of missing values within three of those is taken as none. Noise tends to "
                "enlarge a small SMD. – is hidden by the noise.",
                CLIPPED_SD,
            ]
        elif any("–" in format_cell(cell) for row in self._for_a_paper().rows for cell in row[2:]):
            notes.append(
                "– is undefined or withheld: it rests on too few people (the min_count rule), or "
                "it would give such a figure back."
            )
        if len(self.groups) > 1:
            pairs = ", averaged over pairs of groups" * (len(self.groups) > 2)
            notes.append(f"SMD is the absolute standardised difference{pairs}.")
        return notes

    def _for_a_paper(self) -> Table:
        sizes = [self.n, *self.groups.values()]
        rows: list[list[Cell]] = [["n", "", *(f"{size:,}" for size in sizes), ""]]
        for name, column in self.columns.items():
            smd = None if column.smd is None else f"{column.smd:.3f}"
            for k, (label, cells) in enumerate(column.lines(sizes)):
                rows.append(["" if k else name, label, *cells, "" if k else smd])
        groups = [f"{self.options.by} = {level}" for level in self.groups]
        width = 3 + len(groups) + (len(groups) > 1)
        headings = ["column", "figure", "overall", *groups, "SMD"]
        return Table("table_1", headings[:width], [row[:width] for row in rows])


def _mean_text(spread: Spread, is_date: bool) -> str | None:
    """Show the SD to three significant figures, and the mean to the same place."""
    if spread.mean is None:
        return None
    if is_date:
        return f"{_day(spread.mean)} ({format_cell(spread.sd)} days)"
    if spread.sd is None:
        return f"{format_cell(spread.mean)} ({format_cell(None)})"
    if not spread.sd:
        return f"{spread.mean:.10g} ({format_cell(spread.sd)})"
    places = max(2 - math.floor(math.log10(spread.sd)), 0)
    return f"{spread.mean:,.{places}f} ({spread.sd:,.{places}f})"


def _median_text(spread: Spread, is_date: bool) -> str | None:
    if spread.median is None:
        return None
    values = [spread.median, spread.q1, spread.q3]
    known = [value for value in values if value is not None]
    width = max(known) - min(known) or spread.sd or abs(spread.median) or 1.0
    places = max(2 - math.floor(math.log10(width)), 0)
    median, q1, q3 = (
        "–" if v is None else _day(v) if is_date else f"{round(v, places):.15g}" for v in values
    )
    return f"{median} [{q1}, {q3}]"


def _day(days: float) -> str:
    return str(np.datetime64(math.floor(days), "D"))


def _count_texts(counts: list[int | None], sizes: list[int]) -> list[Cell]:
    return [
        None if count is None or not size else f"{count:,} ({100 * count / size:.1f}%)"
        for count, size in zip(counts, sizes, strict=True)
    ]
