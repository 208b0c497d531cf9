"""Generalised linear models by Newton's method on pooled sums."""

import numpy as np

from trefed.arrays import Floats
from trefed.formula.inputs import LIKELIHOODS
from trefed.formula.syntax import Node
from trefed.options.glm import GlmOptions, GlmOptionsT
from trefed.privacy.masking import Totals
from trefed.results.glm import GlmResult
from trefed.stats.newton import TOLERANCE, NoOptimumError, Optimum, Point, minimise
from trefed.strategies.base import ResultT
from trefed.strategies.regression.family import FamilyStrategy, Start
from trefed.strategies.regression.likelihood import LikelihoodStrategy
from trefed.strategies.regression.variance import kind_of_errors
from trefed.strategies.rounds import Rounds, ask, together

_MOST_PEARSON = 100.0


class DevianceStrategy(
    FamilyStrategy[GlmOptionsT, ResultT], LikelihoodStrategy[GlmOptionsT, ResultT]
):
    """Minimises half the deviance. The negative binomial's log θ is one more parameter.

    Steps use the observed information, so every link converges quadratically.
    """

    @property
    def tolerance(self) -> float:
        return TOLERANCE

    def fit(self, start: Start) -> Rounds[Optimum[Totals]]:
        """Run Newton's method, from θ = 1 if that is a parameter."""
        log_theta = np.zeros(int(self.options.estimates_theta))
        beta, flat = np.append(start.beta, log_theta), np.append(start.flat, log_theta)
        return self.maximise(self.evaluate, beta, flat)

    def evaluate(self, parameters: Floats, step: str = "newton") -> Rounds[Point[Totals]]:
        point = yield from super().evaluate(parameters, step)
        if self.options.estimates_theta:
            self.check_overdispersed(parameters[-1], point.gradient[-1])
        return point

    def spread(self, totals: Totals) -> float:
        # One badly fitted row can make Pearson's statistic as large as it likes.
        pearson = float(totals.get("pearson", self.n))
        spread = min(pearson, _MOST_PEARSON * abs(_deviance(totals))) / self.n
        if self.options.distribution.fixed_dispersion:
            # Under separation the residuals vanish too, which would hide that the fit is flat.
            spread = max(spread, self.total_weight / self.n)
        return spread


class GlmStrategy(DevianceStrategy[GlmOptions, GlmResult]):
    """A GLM with its errors, null deviance and likelihood.

    Errors use the expected information I, as R does: φI⁻¹, or I⁻¹MI⁻¹ with M the cross-products
    of the rows' scores. With G clusters, M uses the clusters' scores, times G/(G - 1).
    """

    def solve(self) -> Rounds[GlmResult]:
        start, constants = yield from together(self.prepare_start(), ask("constants"))
        self.scales[LIKELIHOODS] = np.array([constants["constant"], start.prior_weight / self.n])
        if self.options.estimates_theta:
            fit = yield from self.fit(start)
            null = yield from self._null_deviance(start, log_theta=fit.parameters[-1])
        else:
            fit, null = yield from together(self.fit(start), self._null_deviance(start))
        return self._result(fit, null, start, constants)

    def part_that_curves(self, node: Node) -> str | None:
        """The deviance and the likelihood of a count sum y log y and log y!."""
        part = super().part_that_curves(node)
        is_logged = self.options.family != "gaussian" and node == self.options.model.response
        return LIKELIHOODS if part is None and is_logged else part

    def _null_deviance(self, start: Start, **shape: float) -> Rounds[float | None]:
        """Return the deviance with only the offset, and an intercept if the model has one."""

        def evaluate(intercept: Floats) -> Rounds[Point[None]]:
            totals = yield from ask("null", intercept=intercept[0], **shape)
            deviance, score, information = totals["null"]
            spread = max(deviance, 0.0) / self.n
            return Point(deviance / 2, np.array([-score]), np.array([[information]]), None, spread)

        if not self.layout.intercept:
            point = yield from evaluate(np.zeros(1))
            return 2 * point.value if np.isfinite(point.value) else None
        try:
            # Only the value matters, and the last step corrects it to third order.
            null = yield from minimise(evaluate, np.array([start.intercept]), tolerance=1e-2)
        except NoOptimumError:
            return None
        return float(2 * null.point.value - null.point.gradient[0] ** 2 / null.point.hessian[0, 0])

    def _result(
        self, fit: Optimum[Totals], null: float | None, start: Start, constants: Totals
    ) -> GlmResult:
        options, totals, size = self.options, fit.point.detail, len(self.coordinates)
        observations, deviance = float(constants["observations"]), _deviance(totals)
        if null is not None and null <= 1e-26 * start.prior_weight * start.intercept**2:
            raise self.constant_outcome()
        residual_df = observations - size
        dispersion = float(totals["pearson"]) / residual_df if options.estimates_dispersion else 1.0
        covariance = self.variance(totals, dispersion=dispersion)

        likelihood = aic = bic = None
        if not options.is_quasi and options.weight_type != "sampling" and deviance > 0:
            constant = constants["constant"]
            if options.estimates_theta:
                constant = totals["likelihood"] + deviance / 2
            likelihood = options.distribution.log_likelihood(
                deviance, float(constant), observations, start.prior_weight
            )
            parameters = len(fit.parameters) + options.estimates_dispersion
            aic = 2 * parameters - 2 * likelihood
            bic = np.log(observations) * parameters - 2 * likelihood

        uses_t = options.estimates_dispersion and not options.uses_sandwich
        return GlmResult(
            **self.estimates(
                fit.parameters[:size],
                covariance,
                degrees_of_freedom=residual_df if uses_t else None,
                exponentiate=options.gives_ratios,
            ),
            standard_errors=kind_of_errors(totals),
            clusters=self.clusters_in(totals),
            deviance=deviance,
            null_deviance=null,
            df_residual=residual_df,
            df_null=observations - self.layout.intercept,
            dispersion=dispersion,
            theta=np.exp(fit.parameters[size]) if options.estimates_theta else options.theta,
            log_likelihood=likelihood,
            aic=aic,
            bic=bic,
            trace=fit.trace,
        )


def _deviance(totals: Totals) -> float:
    """Unless θ is estimated, the sites' log-likelihood is just minus half the deviance."""
    return (
        float(totals["deviance"]) if "deviance" in totals else 0.0 - 2 * float(totals["likelihood"])
    )
