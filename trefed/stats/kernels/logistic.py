"""A row's logistic likelihood, written so that loops over rows use vector instructions."""

import numpy as np

from trefed.arrays import Floats
from trefed.stats.kernels.compiling import kernel
from trefed.stats.kernels.vector_maths import exp

# log(1 + e) = 2 atanh(u) for u = e/(2 + e), which is at most 1/3.
_ATANH = 2 / np.arange(31, 0, -2)


@kernel(fastmath={"contract"}, error_model="numpy", forceinline=True)
def logistic(y: float, eta: float) -> tuple[float, float, float]:
    """Return log(1 + exp η) - yη, y - p and p(1 - p), from y less the likelier outcome."""
    e = exp(-abs(eta))
    reciprocal = 1 / ((1 + e) * (2 + e))
    larger, u = (2 + e) * reciprocal, e * (1 + e) * reciprocal
    series = 0.0
    for term in range(len(_ATANH)):
        series = series * (u * u) + _ATANH[term]
    lesser, surprise = e * larger, y - (1.0 if eta > 0 else 0.0)
    return series * u - eta * surprise, surprise + (lesser if eta > 0 else -lesser), lesser * larger


@kernel(fastmath={"contract"}, error_model="numpy")
def logistic_rows(y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each row's `logistic`."""
    if len(y) != len(eta):
        raise ValueError("the outcomes and predictors do not match")
    loss, score, variance = np.empty(len(y)), np.empty(len(y)), np.empty(len(y))
    for i in range(len(y)):
        loss[i], score[i], variance[i] = logistic(y[i], eta[i])
    return loss, score, variance
