"""Moments that lose no digits, however far the data lie from zero.

A site takes cross-products about its own mean, where floating point is accurate, and moves them
to the origin in integer arithmetic. The coordinator adds those and moves them to the pooled mean
in the same way. So 1.7e9 ± 10 keeps its variance, in one exchange.
"""

import numpy as np

from trefed.arrays import AnyArray, Floats

FRACTION_BITS = 120
# Below this, that resolution would cost a sum of squares its digits.
SMALLEST_SD = 1e-12


def to_fixed(values: Floats) -> AnyArray:
    """Return Python integers that hold `values` times 2^FRACTION_BITS.

    They round away from zero, so that a tiny variance is never taken for none.
    """
    scaled = np.copysign(np.ceil(np.ldexp(np.abs(values), FRACTION_BITS)), values)
    return np.array([int(value) for value in np.ravel(scaled).tolist()], object).reshape(
        np.shape(values)
    )


def to_float(fixed: AnyArray) -> Floats:
    """Undo `to_fixed`."""
    return np.asarray(np.ldexp(fixed.astype(float), -FRACTION_BITS))


def shift(fixed: AnyArray, by: Floats) -> AnyArray:
    """Turn Σ w·uu' into Σ w·vv', where u = (1, x) and v = (1, x + by).

    `fixed` may be a stack of matrices, with a row of `by` for each.
    """
    offset = to_fixed(np.insert(by, 0, 0.0, axis=-1))
    down, across = offset[..., :, None], offset[..., None, :]
    rows = (fixed << FRACTION_BITS) + down * fixed[..., :1, :]
    moved: AnyArray = ((rows << FRACTION_BITS) + rows[..., :, :1] * across) >> 2 * FRACTION_BITS
    return moved


def about_mean(fixed: AnyArray) -> tuple[Floats, Floats]:
    """Return the mean of x, and Σ w·uu' for u = (1, x - mean), from moments about the origin."""
    first = to_float(fixed[..., 0, :])
    mean = first[..., 1:] / np.where(first[..., :1] > 0, first[..., :1], 1.0)
    return mean, to_float(shift(fixed, -mean))
