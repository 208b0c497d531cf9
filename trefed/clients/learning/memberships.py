"""Which of a site's rows are nearest each centre, kept up from one Lloyd step to the next."""

import numpy as np

from trefed.arrays import Floats
from trefed.stats.kernels import lloyd
from trefed.stats.kernels.in_place import InPlace, gather
from trefed.stats.kernels.instructions import LANES
from trefed.stats.kernels.vector_maths import TILE, for_kernel

# An inertia that is the difference of terms this many times its size has too few digits left.
_MOST_CANCELLED = 1e4


class Cloud:
    """What all fits know of the points z: their middle, their extent and maybe a coarse copy.

    Sums are tallied in two parts. The first is on a grid so coarse that a sum over every row is
    exact, and the second puts what is left on another. So a sum does not depend on the order in
    which rows came and went, and a client that has been rebuilt gives the same one.
    """

    def __init__(self, points: InPlace, *, copies: bool) -> None:
        self.points, self.rows = points, points.addresses.rows
        columns = len(points.addresses.starts)
        sampled = np.arange(0, self.rows, self.rows // 255 + 1)
        sample = np.zeros((columns, max(len(sampled), 1)))
        gather(points.addresses, sampled, sample, np.arange(columns))
        self.middle = np.sort(sample)[:, sample.shape[1] // 2].copy()
        tiles = -(-self.rows // TILE) * copies
        values = np.empty((tiles, columns, TILE), np.int16)
        self.coarse = lloyd.Coarse(self.middle, np.empty(tiles), values)
        peaks = lloyd.survey(points.addresses, self.coarse)

        largest = np.ones(-(-(columns + 2) // (LANES // 2)) * (LANES // 2))
        largest[:columns], largest[columns] = peaks + np.abs(self.middle), peaks @ peaks
        kept_bits = 50 - self.rows.bit_length()
        self.grids = np.ldexp(1.0, np.frexp(largest)[1] - [[kept_bits], [2 * kept_bits]])


class Memberships:
    """Each row's cluster, and each cluster's sums.

    After the first step only a few rows move. The coarse copy proves that most of the rest stay,
    and only the others are read and measured exactly, so the clusters are those of plain Lloyd.
    """

    def __init__(self, cloud: Cloud, clusters: int) -> None:
        self._cloud, self.clusters = cloud, clusters
        kind = np.min_scalar_type(clusters)
        self._labels = np.full(-(-cloud.rows // TILE) * TILE, clusters, kind)
        self.labels = self._labels[: cloud.rows]
        self._tallies = np.zeros((clusters, *cloud.grids.shape))
        self._can_screen = False

    def follow(self, centres: Floats) -> None:
        """Give each row to its nearest centre, the first if several tie."""
        cloud, self._centres = self._cloud, for_kernel(centres)
        if self._can_screen:
            rows = lloyd.in_doubt(cloud.coarse, self._centres, self._labels, cloud.rows)
        else:
            rows = np.arange(cloud.rows)
        points, rounders = cloud.points.addresses, 1.5 * 2.0**52 * cloud.grids
        lloyd.move(points, rows, self._centres, cloud.middle, rounders, self._labels, self._tallies)
        self._can_screen = len(cloud.coarse.steps) > 0

    def sums(self) -> tuple[Floats, Floats, Floats]:
        """Return each cluster's rows, Σ z and Σ ‖z - centre‖².

        With m the middle and c = centre - m, the last is Σ ‖z - m‖² - 2c·Σ (z - m) + n‖c‖².
        """
        middle, grids, totals = self._cloud.middle, self._cloud.grids, self._tallies.sum(axis=1)
        columns, c = len(middle), self._centres - middle
        first, squares, sizes = totals[:, :columns], totals[:, columns], totals[:, columns + 1]
        crossed, far = (c * (first - sizes[:, None] * middle)).sum(axis=1), (c * c).sum(axis=1)
        inertia = squares - 2 * crossed + sizes * far
        floors = grids[1] / np.finfo(float).eps
        each = far + np.abs(c) @ (np.abs(middle) + floors[:columns]) + floors[columns]
        if not (squares + sizes * each <= _MOST_CANCELLED * inertia).all():
            inertia = lloyd.inertia(self._cloud.points.addresses, self._centres, self._labels)
        return sizes, first, inertia
