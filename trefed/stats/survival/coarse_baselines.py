"""Rounding for a baseline hazard whose digits could be solved for the numbers at risk.

H adds 1/Σn·exp(η) over the events, for the n at risk with each value of η. If η has only a few
values, fifteen digits are enough to find every n, and so who was censored between two events.
"""

import numpy as np

from trefed.arrays import AnyArray, Floats

_FEW_VALUES = 16
# Values of η that are closer than this hide nothing that the rounding would.
_APART = 0.01
_STEPS_AN_ERROR = 8


def is_solvable(eta: Floats) -> bool:
    """Tell whether a linear predictor has only a few values, which its first rows usually show."""
    return all(len(np.unique(np.round(x / _APART))) <= _FEW_VALUES for x in (eta[:1024], eta))


def log_steps(events: AnyArray, fewest: int) -> Floats:
    """Return about an eighth of log H's error. A power of two says little of the events."""
    error = np.maximum(events, fewest) ** -0.5
    return np.asarray(2.0 ** np.round(np.log2(error / _STEPS_AN_ERROR)))


def rounded_in_logs(values: Floats, steps: Floats, origin: float = 0.0) -> Floats:
    """Round log(values) - `origin`, for totals that run along the last axis. They still rise."""
    with np.errstate(divide="ignore"):
        logs = np.round((np.log(values) - origin) / steps) * steps + origin
    return np.asarray(np.maximum.accumulate(np.exp(logs), axis=-1))
