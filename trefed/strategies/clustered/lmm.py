"""Linear mixed models by Newton's method on the profiled likelihood."""

import numpy as np

from trefed.arrays import AnyArray, Floats
from trefed.errors import AnalysisError
from trefed.options.lmm import LmmOptions
from trefed.privacy.masking import Totals
from trefed.results.lmm import LmmResult
from trefed.stats import exact
from trefed.stats.clustered.mixed import Profile
from trefed.stats.clustered.taylor import Taylor
from trefed.stats.newton import NoOptimumError, Optimum, Point, minimise
from trefed.strategies.clustered.random_structure import SINGULAR, RandomStructure
from trefed.strategies.regression.base import RegressionStrategy
from trefed.strategies.rounds import Rounds, ask, together

# The last step, in standard errors. It is still taken, along the sums' Taylor series.
_TOLERANCE = 1e-5
# A share of the residual variance.
_HUGE = 1e11


class LmmStrategy(RegressionStrategy[LmmOptions, LmmResult]):
    """Fits y = Xβ + Σ Zb + ε, with ε ~ N(0, σ²/w) and b ~ N(0, σ²Γ) for each group.

    The parameters are Γ's entries. The sites return the sums behind the likelihood with two
    derivatives, so each round is a whole step: see `Profile`.
    """

    _rows: float
    _effects: RandomStructure
    _least_squares: Floats
    _scale: float
    _start: Floats

    @property
    def _row_variance(self) -> float:
        """The residual variance of a row of mean weight, over σ²."""
        return self._rows / self.total_weight

    def solve(self) -> Rounds[LmmResult]:
        effects = self._effects = RandomStructure(self.options, self.levels)
        covariances = effects.covariances
        _, totals, moments = yield from together(
            self.prepare(), ask("start"), ask("random_effects")
        )
        self._rows = float(totals["observations"])
        self.keep(**effects.standardise(moments))
        effects.refuse_one_a_row(self._rows, "the residuals")
        self._standardise(totals.exact("gram"))
        self._start = covariances.entries(np.eye(covariances.size)) * self._row_variance
        try:
            fit, _ = yield from together(
                minimise(self._evaluate, self._start, tolerance=_TOLERANCE),
                effects.declare_few_groups(),
            )
        except NoOptimumError as failure:
            if failure.dominated:
                raise self.dominated(failure) from None
            raise AnalysisError(
                "the variances did not converge; simplify the random effects, and check that "
                "the outcome varies within groups"
            ) from None
        return self._result(fit, totals)

    def _standardise(self, gram: AnyArray) -> None:
        """Have the sites fit the scaled least-squares residual, which keeps the sums' digits."""
        mean, centred = exact.about_mean(gram[np.ix_([0, -1], [0, -1])])
        self._scale = float(np.sqrt(max(centred[1, 1], 0.0) / self.total_weight))
        if self._scale <= 1e-14 * abs(mean[0]):
            raise AnalysisError(f"the outcome '{self.options.model.response.label}' never varies")
        centre = float(mean[0]) if self.layout.intercept else 0.0
        products = self.cross_products(gram, (centre,))
        beta = np.linalg.solve(products[:-1, :-1], products[:-1, -1])
        self.keep(outcome=[centre, self._scale], least_squares=beta)
        self._least_squares = beta + centre * np.eye(len(beta))[0]

    def _evaluate(self, entries: Floats) -> Rounds[Point[tuple[Floats, Profile]]]:
        """Return a point whose Newton step is `Profile.step`, which keeps Γ valid."""
        size = len(entries)
        totals = yield from ask("likelihood", root=self._effects.covariances.root(entries))
        products = Taylor.unstack(totals["products"], size)
        log_size = Taylor.unstack(totals["log_determinant"], size)
        with np.errstate(all="ignore"):
            profile = Profile(products, log_size, self._rows, size, reml=self.options.reml)
        if entries is self._start:
            self._check_identified(profile)
        if entries.max() > _HUGE * self._row_variance:
            raise AnalysisError(
                "the residual variance is zero: the outcome does not vary within groups, or the "
                "model fits it exactly"
            )
        if not np.isfinite(profile.hessian).all() or np.isnan(profile.objective.value):
            return Point(np.nan, profile.gradient, profile.hessian, (entries, profile))
        levels = zip(self._effects.layout.spans, self._effects.groups, strict=True)
        step = profile.step(self._effects.covariances, entries, levels)
        # Rounding grows with the rows, and the solver allows for it in proportion to the value.
        value = float(profile.objective.value) + 1000 * self._rows
        return Point(value, -profile.expected @ step, profile.expected, (entries, profile))

    def _check_identified(self, profile: Profile) -> None:
        if not profile.products.value[-1, -1] > 1e-26 * self.total_weight:
            raise AnalysisError("the fixed effects fit the outcome exactly, so no variance is left")
        self._effects.check_identified(profile.expected, profile.if_rest_known)

    def _result(self, fit: Optimum[tuple[Floats, Profile]], totals: Totals) -> LmmResult:
        options, covariances = self.options, self._effects.covariances
        here, profile = fit.point.detail
        beta, inverse, variance = profile.estimates(fit.parameters - here)
        variance *= self._scale**2
        likelihood = -float(profile.objective.at(fit.parameters - here))
        likelihood += float(totals["log_weights"]) / 2 - profile.freedom * np.log(self._scale)
        if options.reml:
            # log|X'V⁻¹X| is for the formula's own columns. Centring does not change it.
            likelihood += np.linalg.slogdet(self.coordinates.matrix(centred=True))[1]
        parameters = len(beta) + len(covariances) + 1

        root = covariances.root(fit.parameters) * np.sqrt(variance)
        effects = self._effects.fitted(root, variance * self._row_variance)
        least = covariances.least_eigenvalue(fit.parameters) / self._row_variance
        return LmmResult(
            **self.estimates(self._least_squares + self._scale * beta, variance * inverse),
            random_effects=effects,
            residual_variance=variance,
            icc=sum(level.icc for level in effects.values()),
            singular=least < SINGULAR,
            log_likelihood=likelihood,
            aic=2 * parameters - 2 * likelihood,
            bic=np.log(self._rows) * parameters - 2 * likelihood,
            trace=[value - fit.trace[-1] - likelihood for value in fit.trace],
        )
