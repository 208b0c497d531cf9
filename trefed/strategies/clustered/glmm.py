"""Generalised linear mixed models by Newton's method on the integrated likelihood."""

import numpy as np

from trefed.arrays import Floats
from trefed.errors import AnalysisError
from trefed.options.glmm import GlmmOptions
from trefed.results.glmm import GlmmResult, LatentEffects
from trefed.stats.clustered.laplace import Expansion
from trefed.stats.clustered.mixed_steps import next_step
from trefed.stats.newton import NoOptimumError, Optimum, Point, minimise
from trefed.strategies.clustered.random_structure import SINGULAR, RandomStructure
from trefed.strategies.regression.base import invert
from trefed.strategies.regression.family import FamilyStrategy, Start
from trefed.strategies.rounds import Rounds, ask, together

# The last step, which is still taken, in standard errors for each √n.
_TOLERANCE = 1e-6
_FIRST_VARIANCE = 0.3
# An SD of 15 on the link's scale spans every chance and rate that data could show.
_HUGE = 225.0
_LONGEST_IN_THETA = 2.0
_LATENT_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


class GlmmStrategy(FamilyStrategy[GlmmOptions, GlmmResult]):
    """Fits g(μ) = Xβ + Σ Zb, with b ~ N(0, Γ) for each group.

    The parameters are β, Γ's entries and any log θ. The sites return the likelihood with its exact
    gradient and Hessian in all of them, so each round is a whole step: see `next_step`.
    """

    _effects: RandomStructure
    _entries: slice
    _first: Floats

    def solve(self) -> Rounds[GlmmResult]:
        options = self.options
        effects = self._effects = RandomStructure(options, self.levels)
        covariances = effects.covariances
        start, moments, size = yield from together(
            self.prepare_start(), ask("random_effects"), ask("observations")
        )
        rows = float(size["observations"])
        self.keep(**effects.standardise(moments))
        if options.is_binomial and start.prior_weight == rows == max(effects.groups):
            effects.refuse_one_a_row(rows, "a 0/1 outcome's own variation")
        self._entries = slice(len(start.beta), len(start.beta) + len(covariances))
        others = _FIRST_VARIANCE * covariances.entries(np.eye(covariances.size))
        others = np.append(others, np.zeros(int(options.estimates_theta)))
        self._first, flat = np.append(start.beta, others), np.append(start.flat, others)
        tolerance = _TOLERANCE * float(np.sqrt(self.n))
        try:
            fit, _ = yield from together(
                minimise(self._evaluate, self._first, flat, tolerance=tolerance),
                effects.declare_few_groups(),
            )
        except NoOptimumError as failure:
            raise self.no_fit(failure) from None
        self._check_bounded(fit.parameters)
        return self._result(fit, start, rows)

    def _evaluate(self, parameters: Floats) -> Rounds[Point[Expansion]]:
        """Return a point whose Newton step is `next_step`, which keeps Γ valid."""
        entries, covariances = self._entries, self._effects.covariances
        shape = {"log_theta": parameters[-1]} if self.options.estimates_theta else {}
        root = covariances.root(parameters[entries])
        totals = yield from ask("likelihood", beta=parameters[: entries.start], root=root, **shape)
        value, gradient = -float(totals["likelihood"]), -totals["score"]
        at = Expansion(value, gradient, totals["information"], totals["traces"], totals["scoring"])
        if parameters is self._first and np.isfinite(value):
            self._effects.check_identified(at.scoring, at.scoring)
        try:
            with np.errstate(all="ignore"):
                step, metric = next_step(at, covariances, parameters, entries)
        except (ValueError, NoOptimumError):
            # The sites withheld the sums, or they are all rounding. The search steps back.
            return Point(np.nan, gradient, at.hessian, at)
        if step[entries].max() > 0:
            self._check_bounded(parameters)
        if shape:
            self.check_overdispersed(parameters[-1], gradient[-1])
            step /= max(1.0, abs(step[-1]) / _LONGEST_IN_THETA)
        # Rounding grows with the rows, and the solver allows for it in proportion to the value.
        return Point(value + 1000 * self.total_weight, -metric @ step, metric, at)

    def _check_bounded(self, parameters: Floats) -> None:
        huge = np.where(parameters[self._entries] > _HUGE, 1.0, 0.0)
        if huge.any():
            raise AnalysisError(
                f"the variance of {self._effects.involved_in(huge)} grows without limit, because "
                "the outcome hardly varies within its groups; use method 'gee', or a row for each "
                "group"
            )

    def no_fit(self, failure: NoOptimumError) -> AnalysisError:
        moving = int(np.abs(failure.direction).argmax())
        if self._entries.start <= moving < self._entries.stop and not failure.dominated:
            names = self._effects.involved_in(failure.direction[self._entries])
            return AnalysisError(
                f"the variances of {names} did not converge; simplify the random effects, and "
                "check that the outcome varies within groups"
            )
        return super().no_fit(failure)

    def _covariance(self, at: Expansion, root: Floats) -> Floats:
        """Invert the Hessian with Γ's root for Γ, where a singular fit is an ordinary optimum."""
        entries = self._entries
        chain, bend = np.eye(len(at.gradient)), np.zeros_like(at.hessian)
        in_root = self._effects.covariances.in_root(root, at.gradient[entries])
        chain[entries, entries], bend[entries, entries] = in_root
        return np.asarray(chain.T @ invert(chain @ at.hessian @ chain.T + bend) @ chain)

    def _result(self, fit: Optimum[Expansion], start: Start, rows: float) -> GlmmResult:
        options, effects, entries = self.options, self._effects, self._entries
        root, terms = effects.covariances.root(fit.parameters[entries]), slice(entries.start)
        covariance = self._covariance(fit.point.detail, root)
        theta = float(np.exp(fit.parameters[-1])) if options.estimates_theta else options.theta
        residual = _LATENT_VARIANCES.get(options.link_name)
        if residual is None:
            # The log-normal approximation of Nakagawa, Johnson and Schielzeth (2017).
            residual = float(np.log1p(1 / start.mean + (1 / theta if theta else 0.0)))
        levels = effects.fitted(root, residual)
        errors = effects.variance_errors(fit.parameters[entries], covariance[entries, entries])
        likelihood, parameters = -fit.point.detail.value, len(fit.parameters)
        return GlmmResult(
            **self.estimates(
                fit.parameters[terms], covariance[terms, terms], exponentiate=options.gives_ratios
            ),
            random_effects={
                label: LatentEffects.of(level, errors[label], has_ratios=options.gives_ratios)
                for label, level in levels.items()
            },
            icc=sum(level.icc for level in levels.values()),
            singular=effects.covariances.least_eigenvalue(fit.parameters[entries]) < SINGULAR,
            theta=theta,
            log_likelihood=likelihood,
            aic=2 * parameters - 2 * likelihood,
            bic=np.log(rows) * parameters - 2 * likelihood,
            trace=[value - fit.trace[-1] - likelihood for value in fit.trace],
        )
