"""A withheld or undefined figure is NaN among the totals, and None in a result."""

import math
from typing import SupportsFloat


def figure(value: SupportsFloat) -> float | None:
    """Return a figure as a result holds it."""
    return None if math.isnan(value) else float(value)


def count(value: SupportsFloat) -> int | None:
    """Return a count as a result holds it."""
    return None if math.isnan(value) else int(float(value))
