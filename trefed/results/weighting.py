"""The result of `weighting`."""

from dataclasses import replace
from typing import Any

import numpy as np

from trefed.arrays import Floats
from trefed.data.tables import Source
from trefed.options.weighting import OVERLAP, SIZES, WeightingOptions
from trefed.predictors.weighting import WeightingPredictor
from trefed.protocol import Stabilisers
from trefed.results.base import Blur, Cell, Record, Result, Table
from trefed.results.figures import Chart, Figure, Histogram, Scale
from trefed.results.kinds import Count, Estimated, Given
from trefed.results.noise import Noise

_ESTIMANDS = {
    "ate": "inverse probability weights for the average treatment effect",
    "att": "weights for the average effect in the treated",
    "overlap": "overlap weights",
}


class Bar(Record):
    """`n` counts the scores above `lower` and up to `upper`, unless too few people have them."""

    lower: Given[float]
    upper: Given[float]
    n: Count[int | None]


class WeightedGroup(Record):
    """The treated or the untreated. `n_weighted` leaves out the rows of weight 0.

    `effective_size` is Kish's (Σw)²/Σw². `mean_score` and `bars` are of all `n` rows.
    """

    n: Count[int]
    n_weighted: Count[int]
    mean_score: Estimated[float]
    total_weight: Estimated[float]
    effective_size: Estimated[float]
    bars: list[Bar]

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        """One person moves a weighted sum by about one part in the effective size."""
        own = noise.at("group", self.mean_score).among(self.effective_size)
        spread = np.sqrt(self.mean_score * (1 - self.mean_score))
        # The heaviest people move Σw² far more than a typical one does.
        shifts = own.normal(3) * own.share() / np.sqrt(own.people) * [spread, 2, 4]
        changes: dict[str, Any] = {}
        if noise.covers():
            changes["mean_score"] = float(np.clip(self.mean_score + shifts[0], 0, 1))
            changes["total_weight"] = self.total_weight * float(np.exp(shifts[1]))
        if noise.covers(SIZES):
            rows = noise.counted(self.n_weighted) if noise.covers() else self.n_weighted
            changes["effective_size"] = min(self.effective_size * float(np.exp(shifts[2])), rows)
        if noise.covers(OVERLAP):
            whole = replace(noise, parts=frozenset({""}))
            changes["bars"] = [blur(bar, whole) for bar in self.bars]
        return changes


class WeightingResult(Result):
    """`groups` has the untreated and then the treated, by their levels."""

    options: WeightingOptions
    groups: dict[str, WeightedGroup]

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        groups = {level: blur(group, noise) for level, group in self.groups.items()}
        return super().blurred_fields(noise, blur) | {"groups": groups}

    def small_parts(self, min_count: int) -> set[str]:
        is_blank = any(bar.n is None for group in self.groups.values() for bar in group.bars)
        return {OVERLAP} if is_blank else set()

    def predictor(self) -> WeightingPredictor:
        kept = np.array([group.n_weighted for group in self.groups.values()], float)
        fitted = Stabilisers(
            levels={self.options.treatment: list(self.groups)},
            learned={},
            factors=kept / kept.sum() if self.options.stabilised else np.ones(2),
        )
        return WeightingPredictor(self.options, fitted)

    def predict(self, rows: Source) -> Floats:
        """Return the weights of raw rows that have the treatment and the score."""
        return self.predictor().predict(rows, self.setting)

    def title(self) -> str:
        options = self.options
        return f"Weights for {options.treatment} from {options.score}  ({options.estimand})"

    def tables(self) -> list[Table]:
        columns = ["rows", "rows with weight", "mean score", "sum of weights", "effective size"]
        sizes: list[list[Cell]] = [
            [level, g.n, g.n_weighted, g.mean_score, g.total_weight, g.effective_size]
            for level, g in self.groups.items()
        ]
        bars: list[list[Cell]] = [
            [level, bar.lower, bar.upper, bar.n]
            for level, group in self.groups.items()
            for bar in group.bars
        ]
        treatment = self.options.treatment
        return [
            Table("weights", [treatment, *columns], sizes),
            Table("overlap", [treatment, "score above", "up to", "rows"], bars, minor=True),
        ]

    def figures(self) -> list[Figure]:
        options, groups = self.options, self.groups
        # The last bar of a rare treatment's scores would leave the others no room.
        top = min(1.0, 2 * max(group.bars[-1].lower for group in groups.values()) or 1.0)
        series = []
        for position, (level, group) in reversed(list(enumerate(groups.items()))):
            edges = [bar.lower for bar in group.bars] + [top]
            widths = np.diff(edges).tolist()
            heights = [
                bar.n and bar.n / group.n / width
                for bar, width in zip(group.bars, widths, strict=True)
            ]
            name = self.labels.level(options.treatment, level)
            label = f"{self.labels.of(options.treatment)}: {name}"
            series.append(Histogram(label, edges, heights, mirrored=position == 0))
        ends = {"lowest kept": options.trim, "highest kept": 1 - options.trim}
        guides = {name: end for name, end in ends.items() if 0 < end < top}
        caption = (
            "The propensity score in each group, before weighting. Bars are widened until each "
            "holds enough people, so the outermost say only that they lie somewhere in the tail."
        )
        x, y = Scale("Propensity score", guides=guides), Scale("Density", including=[0])
        return [Chart("overlap", caption, series, x, y)]

    def methods_text(self) -> str:
        options, labels = self.options, self.labels
        kind = ("stabilised " if options.stabilised else "") + _ESTIMANDS[options.estimand]
        text = (
            f"computed {kind} from the propensity score {labels.of(options.score)}, which is the "
            f"chance that {labels.of(options.treatment)} is "
            f"{labels.level(options.treatment, list(self.groups)[1])}"
        )
        if options.trim:
            text += f", leaving out scores below {options.trim:g} or above {1 - options.trim:g}"
        return text

    def notes(self) -> list[str]:
        untreated, treated = self.groups
        return [
            *super().notes(),
            f"The level of '{self.options.treatment}' that counts as treated is {treated}, against "
            f"{untreated}. An analysis that uses these weights treats them as known.",
        ]
