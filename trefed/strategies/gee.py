"""Generalised estimating equations by Newton's method on pooled sums."""

from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from trefed.arrays import Floats
from trefed.errors import AnalysisError
from trefed.options.gee import GeeOptions
from trefed.privacy.masking import Totals
from trefed.results.gee import GeeResult
from trefed.stats.correlations import unstructured_matrix
from trefed.stats.gee import SCANNED, TIME_STEPS
from trefed.stats.newton import MAX_EVALUATIONS, TOLERANCE, Optimum
from trefed.strategies.family import Start
from trefed.strategies.gee_equations import Equations
from trefed.strategies.glm import DevianceStrategy
from trefed.strategies.regression import invert
from trefed.strategies.rounds import Rounds, ask, together

_MAX_INVALID = 8
# Beyond this many steps between a cluster's rows, time is treated as continuous.
_MAX_MEAN_LAG = 1000


class GeeStrategy(DevianceStrategy[GeeOptions, GeeResult]):
    """Solves Σ D'V⁻¹(y - μ) = 0 over the clusters, with V = A^½R(α)A^½ and D = ∂μ/∂β.

    The covariance is the sandwich I⁻¹MI⁻¹, where I = Σ D'V⁻¹D and M holds the cross-products of
    the clusters' scores. The model that ignores correlation is fitted in the same rounds. It
    gives the QIC its penalty, shows up separation, and is the start of last resort.
    """

    _clusters: int
    _weight: float
    _shape: dict[str, Any]
    _time_step: float | None = None
    _lowest = -1.0

    def solve(self) -> Rounds[GeeResult]:
        self._shape = {}
        if self.options.correlation == "independence":
            start = yield from self._start()
            plain = yield from self._independent(start)
            beta = plain.parameters[: len(self.coordinates)]
            quasi = float((yield from ask("quasi", beta=beta, **self._shape))["quasi"])
            self._count_clusters(plain.point.detail)
            return self._gee_result(beta, plain.point.detail, plain, quasi, {})

        start, counts = yield from together(self._start(), ask("clusters"))
        self._count_clusters(counts)
        if self._clusters == self.n:
            raise AnalysisError(
                f"every '{self.options.cluster}' has one row, so there is no correlation to "
                "estimate; use correlation 'independence'"
            )
        if self.options.correlation == "ar1":
            self._choose_time_step(counts)
        if self.options.estimates_theta:
            plain = yield from self._independent(start)
            root = yield from self._quickly(plain.parameters[:-1])
        else:
            plain, root = yield from together(self._independent(start), self._quickly(start.beta))
        if root is None:
            root = yield from self._carefully(plain.parameters[: len(self.coordinates)])
        beta, alpha = np.split(root.parameters + root.newton_step(), [root.size])
        quasi = float(root.totals["quasi"])
        return self._gee_result(beta, root.totals, plain, quasi, self._describe(alpha, root))

    def _start(self) -> Rounds[Start]:
        start = yield from self.prepare_start()
        self._weight = start.prior_weight
        return start

    def _independent(self, start: Start) -> Rounds[Optimum[Totals]]:
        """Fit the GLM. The negative binomial's θ is estimated here, and then held fixed."""
        log_theta = np.zeros(int(self.options.estimates_theta))
        fit = yield from self.fit(*(np.append(b, log_theta) for b in (start.beta, start.flat)))
        if len(log_theta):
            self._shape = {"log_theta": fit.parameters[-1]}
        mean_square = float(fit.point.detail["pearson"]) / np.trace(fit.point.hessian)
        if mean_square <= 1e-28 * (fit.parameters @ fit.parameters):
            raise AnalysisError("the model fits the outcome exactly, so no variance is left")
        return fit

    def _count_clusters(self, totals: Totals) -> None:
        self._clusters = int(totals["clusters"])
        if self._clusters < 2:
            raise AnalysisError(f"'{self.options.cluster}' must mark at least two clusters")

    def _choose_time_step(self, counts: Totals) -> None:
        """One lag is the longest step that divides every gap, or else a power of ten."""
        mean_gap = float(counts["follow_up"]) / (self.n - self._clusters)
        steps = TIME_STEPS[(counts["uneven"] == 0) & (mean_gap <= TIME_STEPS * _MAX_MEAN_LAG)]
        self._time_step = float(steps[-1] if len(steps) else 10 ** np.floor(np.log10(mean_gap) - 1))
        self._lowest = -1.0 if len(steps) else 0.0
        self.keep(time_step=self._time_step)

    def _evaluate_equations(self, parameters: Floats) -> Rounds[Equations]:
        beta, alpha = np.split(parameters, [len(self.coordinates)])
        totals = yield from ask("equations", beta=beta, alpha=alpha, **self._shape)
        return Equations(parameters, totals, self.n, self._weight)

    def _with_correlation(self, beta: Floats) -> Rounds[Floats]:
        """Append to β the α that its residuals give, which is NaN if there is none."""
        if self.options.correlation != "ar1":
            times = len(self._times)
            zeros = np.zeros(times * (times - 1) // 2 if times else 1)
            point = yield from self._evaluate_equations(np.append(beta, zeros))
            alpha = point.alternating_step()[len(beta) :] if point.usable else zeros * np.nan
            return np.append(beta, alpha)
        totals = yield from ask("scan", beta=beta, **self._shape)
        (pearson, weight), allowed = totals["dispersion"], self._lowest < SCANNED
        if not pearson > 0:
            return np.append(beta, np.nan)
        loss = totals["misfit"][allowed] @ [-2 * weight / pearson, 1.0]
        spline = CubicSpline(np.arctanh(SCANNED[allowed]), loss)
        candidates = np.append(spline.derivative().roots(extrapolate=False), spline.x)
        return np.append(beta, np.tanh(candidates[np.nanargmin(spline(candidates))]))

    def _quickly(self, beta: Floats) -> Rounds[Equations | None]:
        """Take Newton's steps for as long as each brings the root nearer."""
        parameters = yield from self._with_correlation(beta)
        distance = np.inf
        while self._may_be_valid(parameters):
            point = yield from self._evaluate_equations(parameters)
            if not point.usable or not point.distance() < 0.7 * distance:
                break
            if (distance := point.distance()) <= TOLERANCE:
                return point
            parameters = parameters + point.newton_step()
        return None

    def _carefully(self, beta: Floats) -> Rounds[Equations]:
        """Alternate between β and α from the independence fit, halving steps that are invalid."""
        target = yield from self._with_correlation(beta)
        here = np.append(beta, np.zeros(len(target) - len(beta)))
        length, invalid, last = 1.0, 0, np.inf
        for _ in range(MAX_EVALUATIONS):
            trial, point = here + length * (target - here), None
            if self._may_be_valid(trial):
                point = yield from self._evaluate_equations(trial)
            if point is None or not point.usable:
                length, invalid = length / 2, invalid + 1
                if invalid > _MAX_INVALID:
                    raise self._invalid(target[len(beta) :])
                continue
            if (distance := point.distance()) <= TOLERANCE:
                return point
            near = distance < min(0.3, last)
            length = 1.0 if distance < last else 0.5
            here, last = trial, distance
            target = here + (point.newton_step() if near else point.alternating_step())
        raise AnalysisError(
            f"the equations did not converge with correlation '{self.options.correlation}'; try "
            "a simpler working correlation"
        )

    def _may_be_valid(self, parameters: Floats) -> bool:
        alpha = parameters[len(self.coordinates) :]
        return bool(np.isfinite(parameters).all() and ((self._lowest < alpha) & (alpha < 1)).all())

    def _invalid(self, alpha: Floats) -> AnalysisError:
        name, worst = self.options.correlation, alpha[np.argmax(np.abs(alpha))]
        if abs(worst) >= 1:
            cause = f"an estimate of {worst:.3g} is not between -1 and 1"
        elif name == "ar1" and worst <= self._lowest:
            cause = "it is not positive, as it must be when times are irregular"
        elif name == "exchangeable" and worst < 0:
            cause = f"{worst:.3g} is too negative for the largest cluster"
        elif (
            self._times and np.linalg.eigvalsh(unstructured_matrix(alpha, len(self._times)))[0] < 0
        ):
            cause = "its matrix is not positive definite"
        else:
            return AnalysisError(
                f"the equations with correlation '{name}' have no solution that link "
                f"'{self.options.link_name}' allows; try the family's default link, or "
                "correlation 'independence'"
            )
        return AnalysisError(
            f"the {name} working correlation is invalid: {cause}. Try a simpler one; "
            "'independence' still gives valid robust errors"
        )

    @property
    def _times(self) -> list[str]:
        unstructured = self.options.correlation == "unstructured"
        return self.levels[self.options.occasion.label] if unstructured else []

    def _describe(self, alpha: Floats, root: Equations) -> dict[str, Any]:
        if not self._times:
            return {"correlation": float(alpha[0]), "time_step": self._time_step}
        matrix = unstructured_matrix(np.where(root.observed, alpha, np.nan), len(self._times))
        lines = [[None if np.isnan(value) else value for value in line] for line in matrix]
        return {"correlation": lines, "times": self._times}

    def _gee_result(
        self,
        beta: Floats,
        totals: Totals,
        plain: Optimum[Totals],
        quasi: float,
        correlation: dict[str, Any],
    ) -> GeeResult:
        options, bread = self.options, invert(totals["information"])
        covariance = bread @ totals["meat"] @ bread
        ignoring = plain.point.detail
        precision = ignoring["information"] * self._weight / ignoring["pearson"]
        penalty = float(np.sum(precision * covariance))
        return GeeResult(
            **self.estimates(
                beta, covariance, exponentiate=options.link_name in ("log", "logit", "cloglog")
            ),
            **correlation,
            clusters=self._clusters,
            dispersion=float(totals["pearson"]) / self._weight,
            theta=np.exp(self._shape["log_theta"]) if self._shape else options.theta,
            quasi_likelihood=quasi,
            qic=2 * (penalty - quasi),
            qicu=2 * (len(beta) - quasi),
            cic=penalty,
        )
