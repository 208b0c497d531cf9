"""What each row contributes to a generalised linear model, as a function of its predictor η."""

import numpy as np

from trefed.arrays import Floats
from trefed.stats.families import Family, Weights
from trefed.stats.links import LINKS, LinkName


class Contributions:
    """With D = Σ w·d(y, μ): -½ ∂D/∂η is `score`, and ½ ∂²D/∂η² is `observed`.

    So the model's score is X'·score, and its information is X'·diag(expected)·X, with
    expected = wμ'²/V.
    """

    def __init__(self, family: Family, link: LinkName, y: Floats, eta: Floats, w: Weights) -> None:
        self.family, self.link = family, LINKS[link]
        self.y, self.eta, self.w = y, eta, w
        self.mu = self.link.mean(eta)
        self.slope = self.link.slope(eta, self.mu)
        self.variance = family.variance(self.mu)
        self._gain = w * self.slope / self.variance
        self.expected = self._gain * self.slope
        self._canonical = link == family.canonical

    @property
    def deviance(self) -> Floats:
        """w·d(y, μ)."""
        return self.w * self.family.deviance(self.y, self.mu)

    @property
    def pearson(self) -> Floats:
        """w(y - μ)²/V."""
        return self.w * (self.y - self.mu) ** 2 / self.variance

    @property
    def score(self) -> Floats:
        """w(y - μ)μ'/V."""
        return self._gain * (self.y - self.mu)

    @property
    def observed(self) -> Floats:
        """wμ'²/V - w(y - μ)(μ''/V - μ'²V'/V²). The second part is zero for a canonical link."""
        if self._canonical:
            return self.expected
        bend = self.link.curvature(self.eta, self.mu)
        bend = bend - self.slope**2 * self.family.variance_slope(self.mu) / self.variance
        return np.asarray(self.expected - self.w * (self.y - self.mu) * bend / self.variance)
