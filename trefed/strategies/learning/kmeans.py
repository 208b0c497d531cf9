"""K-means by Lloyd's steps on pooled sums."""

from itertools import count

import numpy as np

from trefed.arrays import Floats
from trefed.options.clustering import KmeansOptions
from trefed.results.kmeans import KmeansResult, Partition, Removal
from trefed.strategies.learning.clustering import ClusteringStrategy
from trefed.strategies.rounds import Rounds, ask, each

# How many steps in a row a small cluster's centre waits for more people to come to it.
_PATIENCE = 3


def calinski_harabasz(total: float, inertia: float, rows: int, clusters: int) -> float | None:
    """Return (between/(k - 1)) / (inertia/(n - k)), if it is finite."""
    if clusters > 1 and inertia > 0:
        return (total / inertia - 1) * (rows - clusters) / (clusters - 1)
    return None


class KmeansStrategy(ClusteringStrategy[KmeansOptions, KmeansResult]):
    """Minimises the inertia Σ ‖z - nearest centre‖², keeping the best of the restarts.

    Among several k it chooses the highest Calinski-Harabasz index.
    """

    def solve(self) -> Rounds[KmeansResult]:
        options = self.options
        self._from: dict[int, tuple[Floats, int]] = {}
        self._numbers = count()
        yield from self.prepare(standardise=options.standardise)
        if options.initial_centres:
            starts = [[(np.array(options.initial_centres) - self.origin) / self.scale]]
        else:
            starts = [[start.means for start in alike] for alike in (yield from self.own_starts())]
        runs = yield from each([each([self._run(start) for start in alike]) for alike in starts])
        fits = [min(alike, key=lambda fit: fit.inertia) for alike in runs]
        chosen = max(fits, key=self._merit)
        if not options.privacy:
            self.scales["columns"] = np.sqrt(np.diag(self.covariance))
            sources = [self._from[id(fit)] for fit in fits]
            asks = [ask("shown_clusters", centres=centres, fit=run) for centres, run in sources]
            for totals in (yield from each(asks)):
                self.check_shown(totals)
        return KmeansResult(
            **self.common(),
            k=chosen.k,
            centres=chosen.centres,
            sizes=chosen.sizes,
            within=chosen.within,
            inertia=chosen.inertia,
            calinski_harabasz=chosen.calinski_harabasz,
            iterations=chosen.iterations,
            converged=chosen.converged,
            removed=chosen.removed,
            withheld_steps=chosen.withheld_steps,
            centre_noise=chosen.centre_noise,
            total_inertia=self._total_inertia(chosen),
            scale=self.scale.tolist(),
            fits=fits,
        )

    def _total_inertia(self, fit: Partition) -> float:
        return self._pooled_inertia

    @property
    def _pooled_inertia(self) -> float:
        return float(self.n * np.sum(np.diag(self.covariance) / self.scale**2))

    @staticmethod
    def _merit(fit: Partition) -> tuple[bool, float]:
        """A perfect fit has no finite index, and a single cluster has none at all."""
        return fit.inertia == 0, fit.calinski_harabasz or 0.0

    def _run(self, centres: Floats) -> Rounds[Partition]:
        """Step until no centre moves. A centre whose sums are withheld stays where it is."""
        k, run = len(centres), next(self._numbers)
        numbers, waited = np.arange(k), np.zeros(k, int)
        removed: list[Removal] = []
        iterations = withheld_steps = 0
        while True:
            totals = yield from ask("lloyd", centres=centres, fit=run)
            iterations += 1
            sizes, small = totals["size"], np.isnan(totals["small"])
            shown, withheld = sizes > 0, bool(np.isnan(sizes).any())
            moved = centres.copy()
            moved[shown] = totals["sum"][shown] / sizes[shown, None]
            converged = np.array_equal(moved, centres)
            last = converged or iterations >= self.options.max_iterations

            withheld_steps += withheld
            waited = (waited + 1) * small
            gone = sizes == 0
            for overdue in np.flatnonzero(small & (last | (waited >= _PATIENCE)))[-1:]:
                # One at a time, since its people may be enough to save another.
                gone[overdue] = True
            removed += [
                Removal(
                    cluster=int(number) + 1, step=iterations, reason="small" if few else "empty"
                )
                for number, few in zip(numbers[gone], small[gone], strict=True)
            ]
            if last and not withheld:
                break
            centres, numbers, waited = moved[~gone], numbers[~gone], waited[~gone]

        # The sums were about the old centres. The new ones are the means, which lowers them.
        within = totals["inertia"] - sizes * ((moved - centres) ** 2).sum(axis=1)
        inertia, found = float(np.maximum(within[shown], 0).sum()), int(shown.sum())
        fit = Partition(
            k=k,
            centres=(self.origin + self.scale * moved[shown]).tolist(),
            sizes=sizes[shown].astype(int).tolist(),
            within=np.maximum(within[shown], 0).tolist(),
            inertia=inertia,
            calinski_harabasz=calinski_harabasz(self._pooled_inertia, inertia, self.n, found),
            iterations=iterations,
            converged=converged,
            removed=removed,
            withheld_steps=withheld_steps,
        )
        self._from[id(fit)] = centres, run
        return fit
