"""Weighted cross-products of a block shaped (columns, rows), arranged to suit BLAS."""

import numpy as np

from trefed.arrays import AnyArray, Floats

RUN = 504
"""`gram` is fastest on a multiple of this many rows. A power of two would crowd the cache."""

_NARROW = 40


def gram(x: Floats, weights: Floats | float = 1.0) -> Floats:
    """Return Σ w·xx'."""
    columns, rows = x.shape
    # NumPy computes only half of a matrix times its own transpose.
    if isinstance(weights, float) and (columns > _NARROW or rows % RUN):
        return np.asarray(weights * (x @ x.T))
    if columns > _NARROW and np.min(weights, initial=0.0) >= 0:
        root = x * np.sqrt(weights)
        return np.asarray(root @ root.T)
    weighted = x * weights
    if rows % RUN or not x.size:
        return np.asarray(np.dot(weighted, x.T))
    # A stack of short products takes BLAS's small-matrix path, and is big enough for NumPy to
    # release the interpreter's lock, which it keeps for one product with a small result.
    left, right = (part.reshape(columns, -1, RUN).swapaxes(0, 1) for part in (weighted, x))
    return np.asarray((left @ right.swapaxes(1, 2)).sum(axis=0))


def rough_product(left: Floats, right: Floats) -> Floats:
    """Return Σ xy' to about six digits, which is enough to steer a step.

    Single precision takes half the time, but only wide blocks repay the copies.
    """
    if len(left) > _NARROW:
        with np.errstate(all="ignore"):
            single = left.astype(np.float32) @ right.astype(np.float32).T
        if _is_in_range(np.abs(single).max()):
            return np.asarray(single, float)
    return np.asarray(left @ right.T)


def rough_gram(x: Floats, weights: Floats) -> Floats:
    """Do the same for Σ w·xx', where no weight is negative."""
    if len(x) > _NARROW:
        with np.errstate(all="ignore"):
            root = np.multiply(x, np.sqrt(weights), dtype=np.float32)
            single = root @ root.T
        if _is_in_range(single.diagonal()):
            return np.asarray(single, float)
    return gram(x, weights)


def _is_in_range(sums: AnyArray) -> bool:
    """Tell whether no product that matters can have overflowed or underflowed."""
    return bool(np.all((sums > 1e-20) & (sums < 1e30)))
