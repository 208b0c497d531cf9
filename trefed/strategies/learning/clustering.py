"""What k-means and mixtures share: pooled moments, and starts that are no one's row."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from trefed.arrays import Floats
from trefed.errors import AnalysisError
from trefed.options.clustering import ClusteringOptions
from trefed.privacy.masking import Totals
from trefed.results.noise import FEWEST
from trefed.stats import exact
from trefed.stats.learning import ward
from trefed.strategies.base import ResultT, SumStrategy
from trefed.strategies.quantile_search import threshold
from trefed.strategies.rounds import Rounds, ask, each

ClusteringOptionsT = TypeVar("ClusteringOptionsT", bound=ClusteringOptions)

_ROWS_A_CELL = 20


@dataclass(frozen=True)
class Partition:
    """The sizes and means of groups that share out all the rows."""

    sizes: Floats
    means: Floats


class ClusteringStrategy(SumStrategy[ClusteringOptionsT, ResultT]):
    """Distances are between the points z = (x - origin)/scale.

    `mean` and `covariance` are those of x, the second with divisor n.
    """

    mean: Floats
    covariance: Floats
    origin: Floats
    scale: Floats

    def check_shown(self, totals: Totals) -> None:
        """Have the result blurred if a mean or covariance would sum a column over a few people."""
        min_count, apart = threshold(totals), totals["apart"]
        few = (apart > 0) & (apart < min_count) & (2 * apart <= totals["people"][:, None])
        pairs = totals["pairs"] if "pairs" in totals else np.zeros(0)
        if few.any() or ((pairs > 0) & (pairs < min_count)).any():
            self.scales[FEWEST] = np.array(float(min_count))

    def prepare(self, *, standardise: bool) -> Rounds[None]:
        """Pool the moments, in one round."""
        self.mean, gram = exact.about_mean((yield from ask("moments")).exact("gram"))
        rows = gram[0, 0]
        self.covariance = gram[1:, 1:] / rows
        sd = np.sqrt(np.maximum(np.diag(gram)[1:], 0) / max(rows - 1, 1))
        for name, spread, mean in zip(self.options.columns, sd, self.mean, strict=True):
            constant = spread <= 1e-14 * abs(mean)
            if constant and standardise:
                raise AnalysisError(f"'{name}' is constant; leave it out")
            if not constant and spread < exact.SMALLEST_SD:
                raise AnalysisError(f"'{name}' varies too little; rescale it")
        self.origin = self.mean if standardise else np.zeros_like(sd)
        self.scale = sd if standardise else np.ones_like(sd)
        self.keep(origin=self.origin, scale=self.scale)

    def own_starts(self) -> Rounds[list[list[Partition]]]:
        """Return the distinct starts for each number of clusters, in one round.

        For each restart, random points drawn from the pooled mean and covariance cut the rows
        into many cells. Ward's method merges the cells' pooled means into k groups.
        """
        rng = np.random.default_rng(self.options.seed)
        most = max(self.options.counts)
        cells = max(2 * most, min(self.options.most_cells, self.n // _ROWS_A_CELL))
        sketches = yield from each(
            [self._sketch(self._draw(rng, cells)) for _ in range(self.options.starts)]
        )
        starts = []
        for k in self.options.counts:
            merged = [self._merged(sketch, k, rng) for sketch in sketches]
            distinct = {
                (start.means - self._middle).astype("f4").tobytes(): start for start in merged
            }
            starts.append(list(distinct.values()))
        return starts

    @property
    def _middle(self) -> Floats:
        return (self.mean - self.origin) / self.scale

    def _draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Draw nearer the middle in more dimensions, where far points would attract no rows."""
        values, vectors = np.linalg.eigh(self.covariance / np.outer(self.scale, self.scale))
        root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
        dimensions = values.sum() / values.max() if values.max() > 0 else 1.0
        return np.asarray(self._middle + rng.normal(size=(count, len(root))) @ root / dimensions)

    def _sketch(self, points: Floats) -> Rounds[Partition]:
        totals = yield from ask("lloyd", centres=points, fit=-1)
        shown = totals["size"] > 0
        sizes, sums = totals["size"][shown], totals["sum"][shown]
        if rest := self.n - sizes.sum():
            # The withheld cells together are one more.
            sizes = np.append(sizes, rest)
            sums = np.vstack([sums, self.n * self._middle - sums.sum(axis=0)])
        return Partition(sizes, sums / sizes[:, None])

    def _merged(self, sketch: Partition, k: int, rng: np.random.Generator) -> Partition:
        sizes, means = ward.merge(sketch.sizes, sketch.means, k)
        while len(sizes) < k:
            # Too few cells could be shown, so the largest group is cut in two.
            largest, apart = sizes.argmax(), (self._draw(rng, 1)[0] - self._middle) / 4
            sizes[largest] /= 2
            sizes = np.append(sizes, sizes[largest])
            means = np.vstack([means, means[largest] + apart])
            means[largest] -= apart
        return Partition(sizes, means)
