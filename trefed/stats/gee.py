"""What each row contributes to estimating equations."""

import numpy as np
from scipy.special import xlogy

from trefed.arrays import Floats
from trefed.stats.families import Binomial, Gamma, InverseGaussian, NegativeBinomial, Poisson
from trefed.stats.glm import Contributions

TIME_STEPS = np.concatenate([1 / np.arange(100, 1, -1), np.arange(1, 1001)])
"""The spacings of `time` that an AR(1) fit can recognise, in rising order."""


class Residuals:
    """The Pearson residual r = (y - μ)/√V and the gain g = μ'/√V, with their slopes in η."""

    def __init__(self, part: Contributions) -> None:
        spread = np.sqrt(part.variance)
        widening = part.family.variance_slope(part.mu) * part.slope / (2 * part.variance)
        self.weight = np.ones_like(part.mu) * part.w
        self.value = (part.y - part.mu) / spread
        self.gain = part.slope / spread
        self.slope = -self.gain - self.value * widening
        self.gain_slope = part.link.curvature(part.eta, part.mu) / spread - self.gain * widening


def quasi_likelihood(part: Contributions) -> Floats:
    """Return w·∫(y - t)/V(t) dt up to μ, with McCullagh and Nelder's constants."""
    y, mu = part.y, part.mu
    match part.family:
        case NegativeBinomial(theta=theta):
            each = xlogy(y, mu / (mu + theta)) - theta * np.log1p(mu / theta)
        case Poisson():
            each = y * np.log(mu) - mu
        case Binomial():
            each = y * np.log(mu) + (1 - y) * np.log1p(-mu)
        case Gamma():
            each = -y / mu - np.log(mu)
        case InverseGaussian():
            each = 1 / mu - y / (2 * mu**2)
        case _:
            each = -((y - mu) ** 2) / 2
    return np.asarray(part.w * each)
