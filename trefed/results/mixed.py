"""What the results of mixed models share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trefed.results.base import Blur, Cell, Record, Table
from trefed.results.kinds import Count, Estimated, Given, Share
from trefed.results.labels import Labels
from trefed.results.noise import Noise

_FEW_GROUPS = 10


class RandomEffects(Record):
    """The covariance of one grouping's effects, in the order of `terms`.

    `icc` is their share of a row's variance. With slopes, it is averaged over the rows.
    """

    groups: Count[int]
    terms: Given[list[str]]
    covariance: Estimated[list[list[float]]]
    icc: Share[float]

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        matrix = np.array(self.covariance)
        noisy = noise.at(matrix.tolist()).covariance(matrix, noise.share(len(matrix)))
        # Effects that the formula keeps apart stay so.
        return {"covariance": np.where(matrix == 0, 0.0, noisy).tolist()}

    @property
    def std_devs(self) -> list[float]:
        """The effects' standard deviations."""
        return [float(value) for value in np.sqrt(np.diag(self.covariance))]

    def correlation(self, first: int, second: int) -> float | None:
        """Return the correlation of two effects, or None if either does not vary."""
        scale = self.std_devs[first] * self.std_devs[second]
        return float(np.clip(self.covariance[first][second] / scale, -1, 1)) if scale else None


def variance_tables(
    levels: Mapping[str, RandomEffects], labels: Labels, *others: list[Cell]
) -> list[Table]:
    """Lay out the variances, with any `others` beneath them, the correlations and the groups."""
    variances: list[list[Cell]] = [
        [labels.of(label), term, effects.covariance[k][k], effects.std_devs[k]]
        for label, effects in levels.items()
        for k, term in enumerate(effects.terms)
    ]
    correlations: list[list[Cell]] = [
        [
            labels.of(label),
            effects.terms[j],
            term,
            effects.covariance[j][k],
            effects.correlation(j, k),
        ]
        for label, effects in levels.items()
        for k, term in enumerate(effects.terms)
        for j in range(k)
        if effects.covariance[j][k]
    ]
    groups: list[list[Cell]] = [
        [labels.of(label), effects.groups, effects.icc] for label, effects in levels.items()
    ]
    tables = [
        Table(
            "variances",
            ["group", "term", "variance", "SD"],
            [*variances, *others],
            "Random effects",
        ),
        Table("correlations", ["group", "term", "with", "covariance", "correlation"], correlations),
        Table("groups", ["group", "groups", "ICC"], groups),
    ]
    return [table for table in tables if table.rows]


def group_notes(
    levels: Mapping[str, RandomEffects], labels: Labels, *, singular: bool
) -> list[str]:
    """Return what a reader must know of the groups and their variances."""
    notes = ["Ids are local to a site: each group is assumed to sit in one TRE."]
    if singular:
        notes.append(
            "The fit is singular: a variance is zero, or some random effects are perfectly "
            "correlated. It is valid, and simpler random effects may fit as well."
        )
    notes += [
        f"'{labels.of(label)}' has only {effects.groups} groups, so its variance is "
        "imprecise, and the normal intervals of terms that vary between them are too narrow."
        for label, effects in levels.items()
        if effects.groups < _FEW_GROUPS
    ]
    return notes
