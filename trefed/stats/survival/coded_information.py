"""Cox's information for a design whose factors are codes, without a column for each level.

It is Σ e·xx' over the rows, for their expected events e, less the products of the risk sets' means.
Both cost a row little, but their difference can lose digits, which Welford's update never does.
"""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.stats.kernels.risk_means import add_mean_products, pulls
from trefed.stats.kernels.risk_sets import Hazards, Timeline
from trefed.stats.regression.compact import Compact

# The difference is trusted if nothing in it is less than this share of what was subtracted.
_LEAST_LEFT = 1e-4


@runtime_checkable
class CodedRows(Protocol):
    """A design in the order of the risk sets, in blocks whose indicators are not centred."""

    is_coded: bool

    def weighted(self, weights: Floats) -> Floats: ...

    def compact(self, rows: slice | Integers) -> Compact: ...

    def blocks(self) -> Iterator[tuple[slice, Compact]]: ...


def coded_information(
    x: CodedRows,
    line: Timeline,
    runs: list[tuple[int, int]],
    risk: Floats,
    hazards: Hazards,
    trends: Floats,
    expected: list[Floats],
) -> Floats | None:
    """Return the information for each line of `trends` and `expected`, unless digits were lost.

    The first line of `trends` is 1. Digits are lost where a column is nearly aliased at this site,
    or where those who leave a risk set outweigh by far those who stay.
    """
    scale = x.compact(slice(0)).scale
    squares, halves = np.zeros((2, len(trends), len(scale), len(scale)))
    for rows, block in x.blocks():
        for total, weights in zip(squares, expected, strict=True):
            total += block.gram(weights[rows])
    moments, state, cancelled = np.zeros((len(trends), len(scale))), np.zeros(2), 0.0
    for begin, end in runs:
        leavers = line.leavers[line.leaving[begin] : line.leaving[end]]
        block = x.compact(np.append(np.arange(line.first[begin], line.first[end]), leavers))
        b, emptied, lost = pulls(line, begin, end, risk, hazards, state)
        common = emptied, risk, block.numbers, block.numeric, block.slots
        to_come = [
            add_mean_products(half, moment, line, begin, b * trend[begin:end], *common)
            for half, moment, trend in zip(halves, moments, trends, strict=True)
        ]
        cancelled += float(to_come[0] @ lost)
    information = squares - (halves + halves.swapaxes(1, 2)) / np.outer(scale, scale)
    keeps_digits = _LEAST_LEFT * cancelled <= expected[0].sum() and np.isfinite(information).all()
    return information if keeps_digits and _stands_out(information[0], squares[0]) else None


def _stands_out(information: Floats, squares: Floats) -> bool:
    """Tell whether the earlier columns leave enough of each that is not zero throughout."""
    used = np.flatnonzero(squares.diagonal())
    try:
        left = np.linalg.cholesky(information[np.ix_(used, used)]).diagonal() ** 2
    except np.linalg.LinAlgError:
        return False
    return bool((left > _LEAST_LEFT * squares.diagonal()[used]).all())
