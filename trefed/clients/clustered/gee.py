"""A site's sums for generalised estimating equations."""

from collections.abc import Mapping

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.clustered.gee_clusters import WorkingCorrelation
from trefed.clients.declaration import SQUARE, Disclosure, Value, step
from trefed.clients.parts import Held
from trefed.clients.regression.family import FamilyClient
from trefed.clients.regression.glm import GlmClient, GlmSums
from trefed.data.rows import Rows
from trefed.options.gee import GeeOptions
from trefed.stats.clustered.correlations import Autoregressive
from trefed.stats.clustered.gee import AR1_RANGE, Residuals, quasi_likelihood
from trefed.stats.regression import compact
from trefed.stats.regression.glm import Contributions

_SAMPLED_BLOCKS = 10
_NARROW = 32

_MEAN: Mapping[str, Value] = {
    "beta": Value("coefficients", ("terms",)),
    "log_theta": Value("log of the shape θ", when=lambda options: options.estimates_theta),
}
_EQUATIONS: Mapping[str, Value] = {
    "score": Value("the coefficients' estimating equations", ("terms",)),
    "information": Value("cross-products of the design, given the correlation", SQUARE),
    "meat": Value("cross-products of the clusters' scores", SQUARE),
    "bend": Value("the score's derivative in the coefficients, less its mean", SQUARE),
    "score_slopes": Value("its derivative in the correlation", ("correlations", "terms")),
    "dispersion": Value("sums of the squared Pearson residuals, the weights and the rows", (3,)),
    "pearson_slopes": Value("the first one's derivative in the coefficients", ("terms",)),
    "pairs": Value(
        "residual products within clusters, and pairs, with their derivatives in the correlation",
        (4, "correlations"),
    ),
    "pair_slopes": Value(
        "the products' derivatives in the coefficients", ("correlations", "terms")
    ),
    "quasi": Value("quasi-likelihood"),
}


class GeeClient(FamilyClient[GeeOptions]):
    """Evaluates the estimating equations, a run of whole clusters at a time."""

    independent = Held(GlmSums)
    working = Held(WorkingCorrelation)
    disclosure = Disclosure(
        rounds="4 to 10, and up to 100 if the fit is hard",
        risks=(
            *GlmClient.disclosure.risks,
            "Clusters are not cells. The sums change with the correlation by cluster size, so a "
            "coordinator that tries many values could solve for a cluster whose size is unique.",
        ),
    )

    @classmethod
    def row_order(cls, options: GeeOptions, rows: Rows) -> Integers | None:
        return WorkingCorrelation.row_order(options, rows)

    def parameter_count(self) -> int:
        return super().parameter_count() + self.working.correlations

    @step(
        takes=_MEAN,
        releases={
            "misfit": Value(
                "residual products and pairs, weighted by each of some correlations",
                (len(AR1_RANGE), 2),
            ),
            "dispersion": Value("sums of the squared Pearson residuals and the weights", (2,)),
        },
        no_cells=True,
        trial=True,
        when=lambda options: options.is_ar1,
    )
    def misfits(self, sums: Accumulator, beta: Floats, log_theta: Floats | None = None) -> None:
        """Try a range of AR(1) correlations for a start, on a sample of a large site's clusters."""
        blocks = list(self.working.clusters.blocks())
        sample = blocks[:: len(blocks) // _SAMPLED_BLOCKS + 1]
        scale = len(self.rows) / max(sum(rows.stop - rows.start for rows, _ in sample), 1)
        weights = np.zeros(len(self.rows))
        for rows, starts in sample:
            part = self._at(rows, self.frame.x.compact(rows), beta, log_theta)
            r, lags = Residuals(part), self.working.lags(rows)
            s, weights[rows] = r.weight * r.value, part.expected
            misfit = [Autoregressive(a, starts, *lags).misfit(s, r.weight) for a in AR1_RANGE]
            sums.add("misfit", scale * np.array(misfit))
            sums.add("dispersion", scale * np.array([s @ r.value, r.weight.sum()]))
        sums.weighs_rows(weights)

    @step(
        takes={**_MEAN, "alpha": Value("the working correlation", ("correlations",))},
        releases=_EQUATIONS,
        no_cells=True,
        trial=True,
        when=lambda options: options.is_correlated,
    )
    def equations(
        self, sums: Accumulator, beta: Floats, alpha: Floats, log_theta: Floats | None = None
    ) -> None:
        """Evaluate the estimating equations and their derivatives.

        With a = √w·g and e = √w·r, the score is (aX)'R⁻¹e.
        """
        weights = np.zeros((1 + self.has_flat_weights, len(self.rows)))
        is_linear = self.options.link_name == self.options.distribution.canonical == "identity"
        is_narrow = self.frame.x.width <= _NARROW and self.options.correlation != "unstructured"
        for rows, starts in self.working.clusters.blocks(long=is_narrow):
            x, correlation = (
                self.frame.x.compact(rows),
                self.working.correlation(alpha, rows, starts),
            )
            part = self._at(rows, x, beta, log_theta)
            r = Residuals(part)
            root, s = np.sqrt(r.weight), r.weight * r.value
            gain, pull = root * r.gain, correlation.solve(root * r.value)
            bending = None if is_linear else (root * (r.slope + r.gain), root * r.gain_slope * pull)
            scores = correlation.totals(x, gain * pull)
            information, slopes, bend = correlation.products(x, gain, pull, bending)
            sums.total("score", scores)
            sums.gram("meat", scores)
            sums.add("information", information)
            sums.add("score_slopes", -slopes)
            sums.add("bend", bend)
            sums.add("dispersion", np.array([s @ r.value, r.weight.sum(), len(s)]))
            sums.weighted("pearson_slopes", x, 2 * s * r.slope)
            sums.add("pairs", correlation.moments(s, r.weight))
            sums.add("pair_slopes", correlation.paired(x, s, r.weight * r.slope))
            sums.total("quasi", quasi_likelihood(part))
            weights[:, rows] = self.row_weights(part)
            weights[0, rows] *= correlation.precision()
        for line in weights:
            sums.weighs_rows(line)

    @step(takes=_MEAN, releases={"quasi": Value("quasi-likelihood")}, no_cells=True, trial=True)
    def quasi(self, sums: Accumulator, beta: Floats, log_theta: Floats | None = None) -> None:
        """Evaluate the quasi-likelihood behind the QIC."""
        weights = np.empty(len(self.rows))
        for rows in sums.blocks(len(self.rows), self.frame.x.width):
            part = self._at(rows, self.frame.x.compact(rows), beta, log_theta)
            sums.total("quasi", quasi_likelihood(part))
            weights[rows] = part.expected
        sums.weighs_rows(weights)

    def _at(
        self, rows: slice, x: compact.Block, beta: Floats, log_theta: Floats | None
    ) -> Contributions:
        return self.contributions(rows, beta @ x, self.family(log_theta))
