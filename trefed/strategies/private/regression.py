"""Regression under differential privacy: whitening, then a fixed number of noisy Newton steps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trefed.arrays import Floats
from trefed.data.declared import design_span
from trefed.formula.layout import Layout
from trefed.results.regression import coefficient_fields
from trefed.stats.leverage import squared_reach
from trefed.strategies.base import ResultT
from trefed.strategies.private.base import Noisy, PrivateStrategy, pay
from trefed.strategies.regression import RegressionOptionsT
from trefed.strategies.rounds import Rounds, together

PREPARATION_SHARE = 0.07
_WHITENING_ROUNDS = 3


@dataclass(frozen=True)
class Repaired:
    """A noisy matrix made positive definite. It is `clear` if the noise is well below it."""

    values: Floats
    vectors: Floats
    clear: bool

    @classmethod
    def of(cls, noisy: Noisy, name: str) -> "Repaired":
        """Raise eigenvalues to the noise's spectral norm, about σ√(2p) once it is symmetric."""
        values, vectors = np.linalg.eigh(noisy.symmetric(name))
        floor = max(noisy.noise(name) * np.sqrt(2 * len(values)), 1e-12 * values[-1])
        return cls(np.maximum(values, floor), vectors, bool(values[0] > 2 * floor))

    def power(self, exponent: float) -> Floats:
        """Return a power of the matrix."""
        return np.asarray(self.vectors * self.values**exponent @ self.vectors.T)


@dataclass(frozen=True)
class NoisyFit:
    """Parameters in whitened coordinates. `covariance` is None if no interval would be valid."""

    parameters: Floats
    covariance: Floats | None


class PrivateRegressionStrategy(PrivateStrategy[RegressionOptionsT, ResultT]):
    """Fits on z = `whitening` · (the design scaled to its declared ranges)."""

    whitening: Floats

    @cached_property
    def layout(self) -> Layout:
        """The design's columns."""
        return Layout(self.options.model.predictors, self.levels)

    def prepare(self) -> Rounds[None]:
        """Count the rows and whiten the design, in three rounds, for `PREPARATION_SHARE`.

        Each round shrinks the design's condition number by about its ratio of signal to noise, so
        declared bounds may be far wider than the data.
        """
        size = len(self.layout)
        self.whitening = np.eye(size)
        share = (PREPARATION_SHARE - 0.015) / _WHITENING_ROUNDS
        _, first = yield from together(self.headcount(0.015), self._moments(share, size))
        # Until now a person's rows were clipped as if they were one.
        self._whiten(first, self.people)
        for _ in range(_WHITENING_ROUNDS - 1):
            bound = 2 * squared_reach(size) * self.n / self.people
            self._whiten((yield from self._moments(share, bound)), self.n)

    def noisy_newton(
        self,
        start: Floats,
        share: float,
        *,
        warm_ups: int,
        longest_step: float,
        least_bounds: tuple[float, float] = (0.0, 0.0),
        meat: str = "meat",
        step: str = "newton",
    ) -> Rounds[NoisyFit]:
        """Solve a score equation with a step that releases `score`, `information` and the meat.

        Cheap rounds come near the solution and learn the clipping bounds, which are never below
        `least_bounds`. One last step δ = H⁻¹g then takes most of the budget. With M the
        cross-products of the units' scores, and σ the noise on each entry, its covariance is

            H⁻¹ (M + (σ_g² + σ_H²‖δ‖²)·I) H⁻¹.
        """
        beta = start
        names = ("score", "information")
        bounds = dict.fromkeys((*names, meat), 1.0)
        least = dict(zip(names, least_bounds, strict=True))
        each = 0.22 * share / (warm_ups + 1)

        for warm_up in range(warm_ups + 1):
            # The first round only looks at the sizes of the contributions.
            sums, norms = (0.35 * each, 0.15 * each) if warm_up else (0.0, 0.5 * each)
            spend = {name: pay(sums, bounds[name], norms) for name in names}
            if warm_up == warm_ups:
                spend[meat] = pay(0.0, 1.0, 0.02 * share)
            noisy = yield from self.release(step, spend, whitening=self.whitening, beta=beta)
            if warm_up:
                move = Repaired.of(noisy, "information").power(-1) @ noisy["score"]
                beta = beta + move * min(1.0, longest_step / float(np.linalg.norm(move)))
            for name in names:
                seen = noisy.covering_bound(name) or bounds[name]
                # A known bound on one row needs no margin for an unseen tail.
                bounds[name] = least[name] if seen <= 2 * least[name] else seen
        bounds[meat] = bounds["score"] ** 2
        if meat != "meat":
            bounds[meat] = noisy.covering_bound(meat) or np.nan

        shares = {"score": 0.62, "information": 0.08, meat: 0.06}
        spend = {k: pay(v * share, bounds[k]) for k, v in shares.items() if np.isfinite(bounds[k])}
        noisy = yield from self.release(step, spend, whitening=self.whitening, beta=beta)
        information = Repaired.of(noisy, "information")
        bread = information.power(-1)
        move = bread @ noisy["score"]
        length = float(np.linalg.norm(move))
        beta = beta + move * min(1.0, longest_step / length)
        if meat not in spend or not information.clear or length > longest_step / 3:
            return NoisyFit(beta, None)
        added = noisy.noise("score") ** 2 + (noisy.noise("information") * length) ** 2
        spread = Repaired.of(noisy, meat).power(1) + added * np.eye(len(beta))
        return NoisyFit(beta, bread @ spread @ bread)

    @property
    def to_terms(self) -> Floats:
        """The matrix that takes coefficients on z to those of the design's columns."""
        middle, half = design_span(self.declared, self.options.model.predictors)
        scaling = np.diag(1 / half)
        scaling[:, 0] -= middle / half
        return np.asarray((self.whitening @ scaling).T)

    def estimates(
        self, fit: NoisyFit, *, exponentiate: bool = False, without_intercept: bool = False
    ) -> dict[str, Any]:
        """Return the fields of a `RegressionResult`, from the parameters of the design."""
        matrix = self.to_terms[without_intercept:]
        names, size = self.layout.names[without_intercept:], matrix.shape[1]
        beta = matrix @ fit.parameters[:size]
        covariance = None
        if fit.covariance is not None:
            covariance = matrix @ fit.covariance[:size, :size] @ matrix.T
        return self.common() | {
            "levels": self.levels,
            "learned": {call: state.tolist() for call, state in self.learned.items()},
            **coefficient_fields(names, names, beta, covariance, None, exponentiate=exponentiate),
        }

    def _moments(self, share: float, bound: float) -> Rounds[Noisy]:
        return self.release("moments", {"gram": pay(share, bound)}, whitening=self.whitening)

    def _whiten(self, noisy: Noisy, rows: float) -> None:
        """Make the mean of zz' the identity, by a triangular map so that z₀ stays the constant."""
        factor = np.linalg.cholesky(Repaired.of(noisy, "gram").power(1) / rows)
        self.whitening = np.linalg.solve(factor, self.whitening)
