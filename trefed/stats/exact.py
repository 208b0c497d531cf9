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
    whole = np.fromiter(map(int, np.ravel(scaled).tolist()), object, np.size(scaled))
    return whole.reshape(np.shape(values))


def to_float(fixed: AnyArray) -> Floats:
    """Undo `to_fixed`."""
    return np.asarray(np.ldexp(fixed.astype(float), -FRACTION_BITS))


def shift(gram: AnyArray, by: Floats) -> AnyArray:
    """Turn Σ w·uu' into Σ w·vv', in fixed point, where u = (1, x) and v = (1, x + by).

    `gram` is in floating or fixed point, and may be a stack of matrices with a row of `by` for
    each. With o = (0, by) and t = Σ w·u + o·Σ w/2, the move adds ot' + to'.
    """
    down, across = np.triu_indices(gram.shape[-1])
    upper = gram[..., down, across]
    upper = upper if upper.dtype == object else to_fixed(upper)
    offset, first = to_fixed(np.insert(by, 0, 0.0, axis=-1)), upper[..., : gram.shape[-1]]
    twice = (first << FRACTION_BITS + 1) + offset * first[..., :1]
    gained = offset[..., down] * twice[..., across] + twice[..., down] * offset[..., across]
    moved = np.empty(gram.shape, object)
    moved[..., down, across] = moved[..., across, down] = upper + (gained >> 2 * FRACTION_BITS + 1)
    return moved


def about_mean(fixed: AnyArray) -> tuple[Floats, Floats]:
    """Return the mean of x, and Σ w·uu' for u = (1, x - mean), from moments about the origin."""
    first = to_float(fixed[..., 0, :])
    mean = first[..., 1:] / np.where(first[..., :1] > 0, first[..., :1], 1.0)
    return mean, to_float(shift(fixed, -mean))
