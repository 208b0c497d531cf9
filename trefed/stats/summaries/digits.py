"""Round numbers that stand in for a value, so that it gives away few of its digits."""

import numpy as np

from trefed.arrays import Floats

_LEADING = np.array([1.0, 2.0, 5.0])
_POWERS = np.arange(-15, 2)
ROUNDINGS = 1 + len(_POWERS) * len(_LEADING)
# Beyond this, a step would overflow or vanish.
_WIDEST_POWER = 290

# The people at more values than this are too many to solve for, from digits or from other sums.
FEW_VALUES = 16


def roundings(values: Floats) -> tuple[Floats, Floats]:
    """Round each value ever more coarsely, to steps of 1, 2 or 5 times a power of ten.

    Returns the results and their steps, shaped (values, `ROUNDINGS`). The first is the value
    itself, with a step of 0, and the last is 0.
    """
    size = np.clip(np.abs(values), 10.0**-_WIDEST_POWER, 10.0**_WIDEST_POWER)
    powers = np.floor(np.log10(np.where(values == 0, 1, size)))[:, None] + _POWERS
    powers, leading = np.repeat(powers, len(_LEADING), axis=1), np.tile(_LEADING, len(_POWERS))
    # Dividing by an exact power of ten gives the double that the decimal is read as.
    up, down = leading * 10.0 ** np.maximum(powers, 0), 10.0 ** np.maximum(-powers, 0)
    rounded = np.rint(np.copysign(size * (values != 0), values)[:, None] * down / up) * up / down
    steps = np.column_stack([np.zeros(len(values)), up / down])
    return np.column_stack([values, rounded + 0.0]), steps


def roundest_between(low: Floats, high: Floats) -> Floats:
    """Return the roundest number in the middle half of each range."""
    rounded = roundings(low / 2 + high / 2)[0]
    margin = high / 4 - low / 4
    inside = ((low + margin)[:, None] <= rounded) & (rounded <= (high - margin)[:, None])
    return np.asarray(rounded[np.arange(len(low)), (inside * np.arange(ROUNDINGS)).argmax(axis=1)])
