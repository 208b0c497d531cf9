"""Gaussian noise that floating-point attacks cannot see through.

A sum is rounded to a fine grid, and OpenDP adds a discrete Gaussian to the integers (Canonne,
Kamath and Steinke 2020). It samples exactly, from a cryptographic source that takes no seed. On a
grid this fine the discrete Gaussian's privacy curve is the continuous one's.
"""

import math

import numpy as np

from trefed.arrays import Floats

_GRID_STEPS = 2**26
# Covers the rounding of clipping and of adding in floating point.
_MARGIN = 1 + 1e-6


def noise_sd(sensitivity: float, size: int, cost: float) -> float:
    """Return the σ at which a sum of `size` values costs `cost`.

    Rounding to the grid can move each value of two neighbouring sums one more step apart.
    """
    return (_MARGIN * sensitivity + math.sqrt(size) * _grid(sensitivity)) / math.sqrt(cost)


def add_noise(values: Floats, sensitivity: float, sd: float) -> Floats:
    """Return the values, on the grid, with independent noise on each."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    grid = _grid(sensitivity)
    space = domains.vector_domain(domains.atom_domain(T="i64")), metrics.l2_distance(T="f64")
    mechanism = measurements.make_gaussian(*space, scale=sd / grid)
    noisy = mechanism(np.rint(values.ravel() / grid).astype(np.int64))
    return np.reshape(np.array(noisy, float) * grid, values.shape)


def _grid(sensitivity: float) -> float:
    return float(2.0 ** math.floor(math.log2(sensitivity)) / _GRID_STEPS)
