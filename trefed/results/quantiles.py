"""The result of `quantiles`."""

from typing import Any

import numpy as np

from trefed.options.search import series_label
from trefed.options.summaries import QuantilesOptions
from trefed.results import blanks, words
from trefed.results.base import Blur, Cell, Record, Table
from trefed.results.grouped import GroupedResult
from trefed.results.kinds import Count, Given, OwnValue
from trefed.results.noise import Noise
from trefed.results.ranks import blur_quantiles
from trefed.results.words import listed

APPROXIMATE = (
    "A computed variable gets only the digits that min_count people share, and a quantile within "
    "min_count ranks of another is interpolated between its neighbours."
)


class ColumnQuantiles(Record):
    """Each column's quantiles by probability, and its count of values that are not missing.

    A count is None if it would show that a few values are missing. A quantile is None where too
    few people lie beyond it, or privacy noise hides it. `approximate` lists each column's
    probabilities whose quantiles were rounded or interpolated.
    """

    quantiles: OwnValue[dict[str, dict[str, float | None]]] = {}
    counts: Count[dict[str, int | None]] = {}
    approximate: Given[dict[str, list[str]]] = {}

    def lines(self) -> list[list[Cell]]:
        """Return a table's row for each column."""
        return [[name, self.counts[name], *q.values()] for name, q in self.quantiles.items()]


class QuantilesResult(GroupedResult, ColumnQuantiles):
    """With `by`, the figures are in `groups` alone."""

    options: QuantilesOptions
    groups: dict[str, ColumnQuantiles] = {}

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        def noisy(part: ColumnQuantiles, group: str | None) -> dict[str, Any]:
            quantiles, counts = dict(part.quantiles), dict(part.counts)
            for name in filter(noise.covers, part.quantiles):
                own, values = noise.at(name, group), np.array([*quantiles[name].values()], float)
                label = series_label(name, self.options.group_label, group)
                moved = map(blanks.figure, blur_quantiles(values, label, noise))
                quantiles[name] = dict(zip(quantiles[name], moved, strict=True))
                counts[name] = (count := counts[name]) and own.at("count").count(count)
            return {"quantiles": quantiles, "counts": counts}

        groups = {level: p.model_copy(update=noisy(p, level)) for level, p in self.groups.items()}
        return super().blurred_fields(noise, blur) | noisy(self, None) | {"groups": groups}

    def methods_text(self) -> str:
        columns = words.listed(map(self.labels.of, self.options.columns))
        by = f", by {listed(map(self.labels.of, self.options.by_names))}" if self.options.by else ""
        return f"found pooled quantiles of {columns}{by}"

    def title(self) -> str:
        by = f" by {listed(self.options.by_names)}" if self.options.by else ""
        return f"Quantiles{by}"

    def tables(self) -> list[Table]:
        headings = ["column", "n", *(f"{100 * p:.10g}%" for p in self.options.probabilities)]
        if self.options.by is None:
            return [Table("quantiles", headings, self.lines())]
        rows = [[level, *line] for level, part in self.groups.items() for line in part.lines()]
        return [Table("quantiles", ["group", *headings], rows)]

    def notes(self) -> list[str]:
        if self.options.privacy:
            return [
                *super().notes(),
                "Each column drops its own missing values. A quantile that is not shown has too "
                "few rows beyond it to tell from the noise.",
            ]
        notes = ["R's type 7 quantiles. Each column drops its own missing values."]
        parts = (self, *self.groups.values())
        if any(None in line.values() for part in parts for line in part.quantiles.values()):
            notes.append(
                "A quantile that is not shown has too few people beyond it (the min_count rule)."
            )
        if rough := dict.fromkeys(name for part in parts for name in part.approximate):
            notes.append(f"Some quantiles of {', '.join(rough)} are approximate. {APPROXIMATE}")
        if any(None in part.counts.values() for part in parts):
            notes.append("A count that is not shown would count a few people (the min_count rule).")
        return notes + super().notes()
