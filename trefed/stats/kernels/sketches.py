"""Adding many rows to their places in a sketch."""

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.stats.kernels.compiling import kernel


@kernel()
def add_rows(
    lines: Floats,
    places: AnyArray,
    weights: AnyArray,
    values: Floats | None,
    groups: Integers | None,
) -> None:
    """Add each row's weighted value, unless it is missing, to the line after its group's."""
    for row in range(len(places)):
        value = 1.0 if values is None else values[row]
        line = 1 if groups is None else max(groups[row] + 1, 0)
        # No branch can be predicted here, and a signed index costs a test of its sign.
        amount = (value if value == value else 0.0) * weights[row]
        lines[np.uint64(line), np.uint64(places[row])] += amount
