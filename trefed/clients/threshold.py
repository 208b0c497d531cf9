"""How a step tells the Strategy the `min_count` that it should plan for."""

import numpy as np

from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import Value

THRESHOLD = {"threshold": Value("the sites' highest min_count, and 1 for the site", (2,), bits=0)}


def add_threshold(sums: Accumulator, min_count: int) -> None:
    """Add what `THRESHOLD` declares."""
    sums.add("threshold", np.array([min_count, 1]))
