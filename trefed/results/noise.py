"""Noise of about one person's influence, which is the same whenever the question is."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from trefed.arrays import Floats

FEWEST = "fewest"
"""A Strategy that finds a small cell behind its figures sets this one of its `scales`, to the
number of people that the noise should allow for. The result is then blurred. Infinity says that
only the cells of some columns need be hidden."""

FEWEST_IN = "fewest in "
"""Before a design column's name, it gives the events behind that estimate, in case of blurring."""

WITH_MORE_PLACES = "with more places in "
"""Before a part's name, it gives the fewest people who alone make up the last digits of a sum."""

WITH_A_THIRD_VALUE = "with a third value"
"""It gives the people who lack a number's two commonest values, for each number where some do."""

SHORT_OF_REGULAR = "short of regular"
"""It has the rows, people or clusters, and missed rows, wherever the first two give the third."""

FEWEST_BEHIND = 3
"""Noise of 0.7 of an error hides a lone person even where their value is the whole robust error."""

ROUND_TO = 5
# In standard errors. It widens an interval by 0.5%, and in a large cohort hides many people.
_LEAST_SHARE = 0.1
# In variances of one person's influence, so that a guess from a difference loses to the mean.
_MARGIN = 1.5
_LEAST_COUNT_SD = 2.0
COUNT_VARIANCE = _LEAST_COUNT_SD**2 + ROUND_TO**2 / 12
"""What noise and rounding add to a lone count's variance."""


@dataclass(frozen=True)
class Noise:
    """`key` is the sites' secret for these people and this question, and no researcher gets it.

    Half of the variance comes from `cohort_key`, which is for these people whatever is asked, so
    that rewording a question cannot average it away. `fewest` is the effective number of people
    behind the outcome, such as its cases.
    `behind` has the effective number of people behind each measure, by its label. `scales` are
    from the Strategy, for a result that has no errors of its own to size its noise by. `parts`
    names what is to be blurred, where "" is the whole result. If it is `for_cells` alone, the
    result stays in the history, so its estimates need not hide anyone from a subtraction.
    """

    key: bytes
    cohort_key: bytes
    people: int
    min_count: int
    behind: Mapping[str, float] = field(default_factory=dict)
    scales: Mapping[str, Floats] = field(default_factory=dict)
    parts: frozenset[str] = frozenset({""})
    fewest: float = math.inf
    for_cells: bool = False

    def covers(self, part: str = "") -> bool:
        """Tell whether a part of the result is to be blurred."""
        return bool(self.parts & {"", part})

    def whole(self) -> Self:
        """Return the noise for a record that lies wholly within a part that is to be blurred."""
        return replace(self, parts=frozenset({""}))

    def at(self, *names: object) -> Self:
        """Return independent noise for the figure that these names pick out."""
        key, cohort_key = (
            hashlib.sha256(key + repr(names).encode()).digest()
            for key in (self.key, self.cohort_key)
        )
        return replace(self, key=key, cohort_key=cohort_key)

    def about(self, labels: Iterable[str]) -> Self:
        """Return the noise for figures that rest on these variables, or on their levels."""
        names = tuple(labels)
        levels = tuple(f"{name}[" for name in names)
        found = [
            n for label, n in self.behind.items() if label in names or label.startswith(levels)
        ]
        return replace(self, fewest=min([self.fewest, *found]))

    @property
    def influence(self) -> float:
        """The share by which one person moves a variance or a deviance, with a margin."""
        return _MARGIN / max(min(self.people / 2, self.fewest), _MARGIN)

    def among(self, people: float) -> Self:
        """Return the noise for figures that rest on only so many people."""
        return replace(self, people=max(int(people), 1))

    def normal(self, *shape: int) -> Floats:
        """Return standard normal numbers."""
        keys, size = (self.key, self.cohort_key), math.prod(shape)
        stream = b"".join(hashlib.shake_256(key).digest(4 * size) for key in keys)
        draws = ndtri((np.frombuffer(stream, "<u4") + 0.5) / 2**32).reshape(2, *shape)
        return np.asarray(draws.sum(axis=0) / math.sqrt(2))

    def share(self, figures: int = 1, label: str = "") -> float:
        """Return the noise's SD in standard errors, for one of some figures about the same rows.

        One of n people moves an estimate by about 1/√n of its error. They move p estimates by
        √(p/n) in the direction of their own row, which is where a subtraction would look. One of d
        events moves it by 1/√d.
        """
        events = float(self.scales.get(FEWEST_IN + label, math.inf))
        in_cell = _MARGIN / min(self.behind.get(label, math.inf), self.fewest)
        in_cell = max(in_cell, 1 / events)
        return math.sqrt(max(_LEAST_SHARE**2, (figures - 1 + _MARGIN) / self.people, in_cell))

    @property
    def least_count(self) -> int:
        """The lowest count that is shown."""
        return ROUND_TO * math.ceil(self.min_count / ROUND_TO)

    def count(self, value: float, figures: int = 1) -> int:
        """Return a count with noise, rounded. It is never below `min_count`."""
        shift = max(_LEAST_COUNT_SD, math.sqrt(figures)) * np.clip(self.normal(), -3, 3)
        return max(nearest_multiple(value + float(shift)), self.least_count)

    def counted(self, value: float, offset: float = 0) -> int:
        """Blur a count, the same wherever it stands. It may be an `offset` short of a known one.

        One below `min_count` is not of people, or is a zero that may be shown.
        """
        if value + offset < self.min_count:
            return int(value)
        return max(self.at("count", float(value + offset)).count(value + offset) - int(offset), 1)

    def estimates(
        self, values: Floats, covariance: Floats, labels: Sequence[str] = ()
    ) -> tuple[Floats, Floats]:
        """Return noisy estimates, and a noisy covariance that includes the estimates' noise.

        With V = RR' for upper triangular R, column j of R is how the estimates move with the part
        of the j-th term that the earlier ones do not explain. It gets noise for the people there.
        """
        root, shares = _upper_root(covariance), self._shares(labels or [""] * len(values))
        moved = values + root @ (shares * self.at("estimates").normal(len(values)))
        return moved, self.covariance(covariance, shares) + self.added(covariance, labels)

    def added(self, covariance: Floats, labels: Sequence[str] = ()) -> Floats:
        """Return the covariance of the noise that `estimates` adds."""
        root = _upper_root(covariance)
        return np.asarray((root * self._shares(labels or [""] * len(root)) ** 2) @ root.T)

    def _shares(self, labels: Sequence[str]) -> Floats:
        own = replace(self, fewest=math.inf if self.for_cells else max(self.fewest, FEWEST_BEHIND))
        return np.array([own.share(1 if self.for_cells else len(labels), k) for k in labels])

    def covariance(self, matrix: Floats, shares: Floats | float) -> Floats:
        """Return R·exp(E)·R', where E is symmetric noise of SD √2·sᵢsⱼ or more.

        That is what a person adds to the cross-products in R's coordinates. It stays a covariance.
        """
        size = len(matrix)
        draws = self.at("covariance").normal(size, size)
        scale = np.minimum(np.broadcast_to(shares, size), 0.7)
        values, vectors = np.linalg.eigh((draws + draws.T) * np.outer(scale, scale))
        half = _upper_root(matrix) @ (vectors * np.exp(values / 2))
        return np.asarray(half @ half.T)


def count_variance(figures: float) -> float:
    """Return what noise and rounding add to each of some counts of the same people."""
    return max(_LEAST_COUNT_SD**2, figures) + ROUND_TO**2 / 12


def nearest_multiple(value: float, step: int = ROUND_TO) -> int:
    """Round a count."""
    return step * math.floor(value / step + 0.5)


def _upper_root(covariance: Floats) -> Floats:
    """Factor a covariance that may be singular, as a sandwich of few clusters is."""
    errors = np.sqrt(np.maximum(np.diag(covariance), 0.0))
    scale = np.where(errors > 0, errors, 1.0)
    values, vectors = np.linalg.eigh((covariance / np.outer(scale, scale))[::-1, ::-1])
    lower = np.linalg.qr((vectors * np.sqrt(np.maximum(values, 0.0))).T).R.T
    lower *= np.where(np.diag(lower) < 0, -1.0, 1.0)
    return np.asarray(errors[:, None] * lower[::-1, ::-1])
