"""A site's sums for generalised estimating equations. A cluster's id never leaves."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST
from trefed.clients.declaration import Cells, Disclosure, Value, step
from trefed.clients.glm import GlmClient
from trefed.data.clusters import Clusters, in_clusters
from trefed.data.rows import Rows
from trefed.errors import Reason, Refusal
from trefed.formula.syntax import column
from trefed.options.gee import GeeOptions
from trefed.stats.correlations import Autoregressive, Correlation, Exchangeable, Unstructured
from trefed.stats.gee import SCANNED, TIME_STEPS, Residuals, quasi_likelihood
from trefed.stats.glm import Contributions

REPEATED_TIME = Reason(
    "repeated_time",
    "a cluster has two rows with the same '{subject}', which this working correlation cannot "
    "place; use 'exchangeable', or a finer cluster or time",
)

# A gap this close to a whole number of steps is one, allowing for single precision.
_WHOLE = 1e-4
_SCANNED_BLOCKS = 4
_SQUARE = ("terms", "terms")


def _is_correlated(options: Any) -> bool:
    return bool(options.correlation != "independence")


def _is_ar1(options: Any) -> bool:
    return bool(options.correlation == "ar1")


_MEAN: Mapping[str, Value] = {
    "beta": Value("coefficients", ("terms",)),
    "log_theta": Value("log of the shape θ", when=lambda options: options.estimates_theta),
}


class GeeClient(GlmClient[GeeOptions]):
    """A GLM's client, which fits the independence model, and the steps for correlated rows."""

    disclosure = Disclosure(
        rounds="4 to 9, and up to 100 if the fit is hard",
        risks=(
            *GlmClient.disclosure.risks,
            "Clusters are not cells. The sums change with the correlation by cluster size, so a "
            "coordinator that tries many values could solve for a cluster whose size is unique.",
        ),
    )
    keeps: ClassVar[Mapping[str, Value]] = {
        **GlmClient.keeps,
        "time_step": Value("the time that counts as one lag", when=_is_ar1),
    }

    def arrange(self, rows: Rows) -> Rows:
        if not _is_correlated(self.options):
            return rows
        return in_clusters(rows, column(self.options.cluster), self._times(rows))

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"correlations": self._correlations}

    def parameter_count(self) -> int:
        return super().parameter_count() + self._correlations

    def standing_cells(self) -> list[Cells]:
        """A correlation rests on the rows in pairs, and an unstructured one on each pair."""
        cells, options = super().standing_cells(), self.options
        if _is_correlated(options):
            paired = np.array([self.rows.count_people(self._clusters.in_pairs)])
            cells.append(Cells(f"the rows that share a {options.cluster}", paired))
        if options.correlation == "unstructured":
            both = np.zeros(self._correlations)
            for rows, starts in self._clusters.blocks():
                ones = np.ones(rows.stop - rows.start)
                both += self._correlation(both * 0, rows, starts).moments(ones, ones)[3]
            cells.append(Cells(f"the pairs of {options.time}", both.astype(int)))
        return cells

    @step(
        releases={
            "clusters": Value("clusters", bits=0),
            "follow_up": Value("time from each cluster's first row to its last", when=_is_ar1),
            "uneven": Value(
                "sites whose gaps in time are not all multiples of each possible step",
                (len(TIME_STEPS),),
                bits=0,
                when=_is_ar1,
            ),
        },
        when=_is_correlated,
    )
    def clusters(self, sums: Accumulator) -> None:
        """Count the clusters, and find the spacing of their times."""
        sums.add("clusters", len(self._clusters))
        if "uneven" in sums:
            sums.total("follow_up", self._gaps)
            gaps = np.unique(self._gaps[~self._clusters.is_first])
            even = [_whole(gaps[:16] / s).all() and _whole(gaps / s).all() for s in TIME_STEPS]
            sums.add("uneven", np.logical_not(even))

    @step(
        takes=_MEAN,
        releases={
            "misfit": Value(
                "residual products within clusters, and pairs, discounted by each trial "
                "correlation",
                (len(SCANNED), 2),
            ),
            "dispersion": Value("sums of the squared Pearson residuals and the weights", (2,)),
        },
        trial=True,
        when=_is_ar1,
    )
    def scan(self, sums: Accumulator, beta: Floats, log_theta: Floats | None = None) -> None:
        """Try a fixed range of AR(1) correlations on a sample of the clusters, for a start."""
        blocks = list(self._clusters.blocks())
        blocks = blocks[:: -(-len(blocks) // _SCANNED_BLOCKS)]
        scale = len(self.rows) / sum(rows.stop - rows.start for rows, _ in blocks)
        for rows, starts in blocks:
            r = Residuals(self._at(rows, self.x.block(rows), beta, log_theta))
            s, lags = r.weight * r.value, self._lags(rows)
            # With uneven times a negative α has no meaning, and the Strategy ignores it.
            alphas = SCANNED if _whole(lags[0][1:]).all() else np.maximum(SCANNED, 0.0)
            misfit = [Autoregressive(a, starts, *lags).misfit(s, r.weight) for a in alphas]
            sums.add("misfit", scale * np.array(misfit))
            sums.add("dispersion", scale * np.array([s @ r.value, r.weight.sum()]))

    @step(
        takes={**_MEAN, "alpha": Value("the working correlation", ("correlations",))},
        releases={
            "score": Value("the coefficients' estimating equations", ("terms",)),
            "information": Value("cross-products of the design, given the correlation", _SQUARE),
            "meat": Value("cross-products of the clusters' scores", _SQUARE),
            "bend": Value("the score's derivative in the coefficients, less its mean", _SQUARE),
            "score_slopes": Value("its derivative in the correlation", ("correlations", "terms")),
            "pearson": Value("sum of squared Pearson residuals"),
            "pearson_slopes": Value("its derivative in the coefficients", ("terms",)),
            "pairs": Value(
                "residual products within clusters, and pairs, with their derivatives in the "
                "correlation",
                (4, "correlations"),
            ),
            "pair_slopes": Value(
                "the products' derivatives in the coefficients", ("correlations", "terms")
            ),
            "quasi": Value("quasi-likelihood"),
        },
        trial=True,
        when=_is_correlated,
    )
    def equations(
        self, sums: Accumulator, beta: Floats, alpha: Floats, log_theta: Floats | None = None
    ) -> None:
        """Evaluate the estimating equations and their derivatives.

        With a = √w·g and e = √w·r, the score is (aX)'R⁻¹e.
        """
        weights = np.empty(len(self.rows))
        for rows, starts in self._clusters.blocks():
            x, correlation = self.x.block(rows), self._correlation(alpha, rows, starts)
            part = self._at(rows, x, beta, log_theta)
            r = Residuals(part)
            root, s = np.sqrt(r.weight), r.weight * r.value
            gained = x * (root * r.gain)
            solved, pull = correlation.solve(gained), correlation.solve(root * r.value)
            scores = correlation.by_cluster(gained * pull)
            sums.total("score", scores)
            sums.gram("meat", scores)
            sums.add("information", gained @ solved.T)
            sums.add("score_slopes", -correlation.paired(solved, pull))
            solved *= root * (r.slope + r.gain)
            solved += x * (root * r.gain_slope * pull)
            sums.add("bend", solved @ x.T)
            sums.total("pearson", s * r.value)
            sums.weighted("pearson_slopes", x, 2 * s * r.slope)
            sums.add("pairs", correlation.moments(s, r.weight))
            sums.add("pair_slopes", correlation.paired(x * (r.weight * r.slope), s))
            sums.total("quasi", quasi_likelihood(part))
            weights[rows] = part.expected * correlation.precision()
        sums.weighs_rows(weights)

    @step(takes=_MEAN, releases={"quasi": Value("quasi-likelihood")}, trial=True)
    def quasi(self, sums: Accumulator, beta: Floats, log_theta: Floats | None = None) -> None:
        """Evaluate the quasi-likelihood behind the QIC."""
        for rows in sums.blocks(len(self.rows)):
            part = self._at(rows, self.x.block(rows), beta, log_theta)
            sums.total("quasi", quasi_likelihood(part))

    def _at(self, rows: slice, x: Floats, beta: Floats, log_theta: Floats | None) -> Contributions:
        return self.contributions(rows, beta @ x, self.family(log_theta))

    def _times(self, rows: Rows) -> AnyArray | None:
        if self.options.correlation == "unstructured":
            return rows.codes(self.options.occasion)
        return rows.number(column(self.options.time or "")) if _is_ar1(self.options) else None

    @cached_property
    def _occasions(self) -> int:
        return len(self.rows.levels.get(self.options.occasion.label, ()))

    @cached_property
    def _correlations(self) -> int:
        if self.options.correlation == "unstructured":
            return self._occasions * (self._occasions - 1) // 2
        return int(_is_correlated(self.options))

    @cached_property
    def _clusters(self) -> Clusters:
        clusters = Clusters(self.rows.values(column(self.options.cluster)))
        times = self._times(self.rows)
        if times is not None and not (clusters.is_first | (clusters.gaps(times) > 0)).all():
            raise Refusal(REPEATED_TIME, self.options.time or "")
        return clusters

    @cached_property
    def _gaps(self) -> Floats:
        return self._clusters.gaps(np.asarray(self._times(self.rows)))

    def _lags(self, rows: slice) -> tuple[Floats, Integers]:
        """Return the distinct gaps before some rows, in steps, and which of them each row has."""
        if not self.kept["time_step"] > 0:
            raise Refusal(BAD_REQUEST, "(time_step)")
        lags, which = np.unique(self._gaps[rows] / self.kept["time_step"], return_inverse=True)
        return np.where(_whole(lags), np.rint(lags), lags), which

    def _correlation(self, alpha: Floats, rows: slice, starts: Integers) -> Correlation:
        if self.options.correlation == "unstructured":
            occasions = self.rows.codes(self.options.occasion)[rows]
            return Unstructured(alpha, starts, occasions, self._occasions)
        if _is_ar1(self.options):
            return Autoregressive(alpha, starts, *self._lags(rows))
        return Exchangeable(alpha, starts, rows.stop - rows.start)


def _whole(lags: Floats) -> AnyArray:
    return np.asarray((np.abs(lags - np.rint(lags)) < _WHOLE) & (lags > 0.5))
