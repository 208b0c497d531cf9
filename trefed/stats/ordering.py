"""Ordering many numbers without the cache misses of sorting their positions."""

import numpy as np

from trefed.arrays import Floats, Integers

_ALL_BUT_SIGN = 2**63 - 1


def stable_order(values: Floats | Integers) -> Integers:
    """Return the positions that sort some numbers, with ties in their own order.

    Each position replaces its number's last bits, so a plain sort of integers nearly does it. A
    merge sort, which is quick on what is nearly sorted, then parts numbers that those bits told.
    """
    if (values[1:] >= values[:-1]).all():
        return np.arange(len(values))
    last_bits = 2 ** len(values).bit_length() - 1
    # Adding zero makes -0 into 0.
    keys = np.add(values, 0.0, dtype=float).view(np.int64)
    # Negative numbers' bits run the wrong way.
    keys ^= (keys >> 63) & _ALL_BUT_SIGN
    keys &= ~last_bits
    keys |= np.arange(len(values))
    keys.sort()
    keys &= last_bits
    nearly = values[keys]
    return keys if (nearly[1:] >= nearly[:-1]).all() else keys[np.argsort(nearly, kind="stable")]
