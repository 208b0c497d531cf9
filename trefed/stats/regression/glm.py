"""What each row contributes to a generalised linear model, as a function of its predictor η."""

from functools import cached_property

import numpy as np

from trefed.arrays import Floats
from trefed.stats.regression.families import Family, Weights
from trefed.stats.regression.in_logs import in_logs
from trefed.stats.regression.links import LINKS, LinkName


class Contributions:
    """With D = Σ w·d(y, μ): -½ ∂D/∂η is `score`, and ½ ∂²D/∂η² is `observed`.

    So the model's score is X'·score, and its information is X'·diag(expected)·X. These come from
    `in_logs` where μ could round to the edge of its range. `mu` itself stops short of that edge,
    as in R, so that Pearson residuals are finite.
    """

    def __init__(
        self,
        family: Family,
        link: LinkName,
        y: Floats,
        eta: Floats,
        w: Weights,
        *,
        compiled: bool = False,
    ) -> None:
        self.family, self.link = family, LINKS[link]
        self.y, self.eta, self.w = y, eta, w
        self._in_logs = in_logs(family, link, y, eta, compiled=compiled)
        self._canonical = link == family.canonical

    @cached_property
    def mu(self) -> Floats:
        """The mean."""
        return self.link.mean(self.eta)

    @cached_property
    def slope(self) -> Floats:
        """μ' = ∂μ/∂η."""
        return self.link.slope(self.eta, self.mu)

    @cached_property
    def variance(self) -> Floats:
        """V(μ)."""
        return self.family.variance(self.mu)

    @property
    def deviance(self) -> Floats:
        """w·d(y, μ)."""
        each = self._in_logs.deviance() if self._in_logs else self.family.deviance(self.y, self.mu)
        return self._weighted(each)

    @property
    def pearson(self) -> Floats:
        """w(y - μ)²/V."""
        return self.w * (self.y - self.mu) ** 2 / self.variance

    @property
    def score(self) -> Floats:
        """w(y - μ)μ'/V."""
        return (
            self._weighted(self._in_logs.score())
            if self._in_logs
            else self._gain * (self.y - self.mu)
        )

    @cached_property
    def expected(self) -> Floats:
        """wμ'²/V."""
        return (
            self._weighted(self._in_logs.expected()) if self._in_logs else self._gain * self.slope
        )

    @property
    def observed(self) -> Floats:
        """wμ'²/V - w(y - μ)(μ''/V - μ'²V'/V²). The second part is zero for a canonical link."""
        if self._canonical:
            return self.expected
        if self._in_logs:
            return self._weighted(self._in_logs.observed())
        bend = self.link.curvature(self.eta, self.mu)
        bend = bend - self.slope**2 * self.family.variance_slope(self.mu) / self.variance
        return np.asarray(self.expected - self.w * (self.y - self.mu) * bend / self.variance)

    @cached_property
    def _gain(self) -> Floats:
        return self.w * self.slope / self.variance

    def _weighted(self, each: Floats) -> Floats:
        return each if isinstance(self.w, float) and self.w == 1 else self.w * each
