"""What a regression predicts from its linear predictors, and how that moves with its parameters."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from trefed.arrays import Floats
from trefed.stats.regression.categorical import log_shares
from trefed.stats.regression.links import Link
from trefed.stats.survival.aft import Errors


class Predictions(NamedTuple):
    """`values` are shaped (outcomes, rows).

    Their derivatives have a middle axis: for each linear predictor, and for each other parameter.
    """

    values: Floats
    by_linear: Floats
    by_other: Floats


def means(linear: Floats, link: Link) -> Predictions:
    """μ = g⁻¹(η)."""
    mu = link.mean(linear)
    return Predictions(mu, link.slope(linear, mu)[:, None], np.zeros((1, 0, mu.shape[1])))


def multinomial_chances(linear: Floats) -> Predictions:
    """∂pₖ/∂ηⱼ = pₖ(δⱼₖ - pⱼ), where the first level has no η."""
    p = np.exp(log_shares(linear))
    slopes = p[:, None] * (np.eye(len(p))[:, 1:, None] - p[1:])
    return Predictions(p, slopes, np.zeros((len(p), 0, p.shape[1])))


def ordinal_chances(linear: Floats, thresholds: Floats) -> Predictions:
    """pₖ = F(τₖ - η) - F(τₖ₋₁ - η), for the logistic F. The other parameters are the τ."""
    below = expit(thresholds[:, None] - linear)
    size = len(thresholds)
    signs = np.eye(size + 1, size) - np.eye(size + 1, size, -1)
    by_threshold = signs[:, :, None] * (below * (1 - below))
    values = np.diff(below, axis=0, prepend=0.0, append=1.0)
    return Predictions(values, -by_threshold.sum(axis=1, keepdims=True), by_threshold)


def risks(linear: Floats, errors: Errors, scale: float, times: Floats) -> Predictions:
    """F(z) for z = (log t - η)/σ, in an AFT model. The other parameter is log σ."""
    z = (np.log(times)[:, None] - linear) / scale
    density = np.exp(errors.evaluate(z.ravel(), np.ones(z.size, bool))[0]).reshape(z.shape)
    return Predictions(
        np.exp(errors.log_cdf(z)), -density[:, None] / scale, -(density * z)[:, None]
    )
