"""The sums behind a mean and an SD."""

from collections.abc import Iterable
from itertools import chain, repeat

import numpy as np

from trefed.arrays import Floats
from trefed.clients.accumulator import Accumulator
from trefed.data.rows import middle
from trefed.errors import Reason, Refusal

TOO_SMALL = Reason("too_small", "the values of '{subject}' are too near 0 to sum; rescale it")

FEW_MISSING = (
    "A small count of a number's missing values is left out of the table. The coordinator still "
    "learns it."
)

# Squares below this would lose their digits to the fixed-point resolution of 2^-120.
_SMALLEST = 1e-12


def present(values: Floats) -> Floats:
    """Return the values that are not missing."""
    missing = np.isnan(values)
    return values.compress(~missing) if missing.any() else values


def check_scale(values: Floats, subject: str) -> Floats:
    """Return a column, refusing it if its values are all tiny, and not all 0."""
    if not (np.abs(values[:64]) >= _SMALLEST).any():
        largest = np.abs(present(values)).max(initial=0.0)
        if 0 < largest < _SMALLEST:
            raise Refusal(TOO_SMALL, subject)
    return values


def add_moments(
    sums: Accumulator, name: str, samples: Iterable[Floats], weights: Iterable[Floats | None] = ()
) -> None:
    """Add Σ w·uu' for u = (1, x), losing no digits. The sum has a matrix for each sample."""
    grams, centres = [], []
    for x, w in zip(samples, chain(weights, repeat(None)), strict=False):
        # A centre that is one of the values makes a constant's deviations exactly 0.
        centres.append(middle(x[:: len(x) // 255 + 1]))
        deviations = x - centres[-1]
        weight, weighted = (len(x), deviations) if w is None else (w.sum(), w * deviations)
        total = weighted.sum()
        grams.append([[weight, total], [total, weighted @ deviations]])
    sums.add(name, np.array(grams))
    sums.uncentre(name, np.array(centres)[:, None])
