"""Bins of about equal size that each hold enough people, found without any count of a few.

Each site sorts a variable and takes the mean of every run of `min_count` people. Their pooled
histogram, on a grid that closes in on the data, places the edges. Each is the roundest number
well between two means, since a run that is tied but for one person has that person's digits. The
sites then say which bins are too small, and nothing more, until merging has left none.
"""

from collections.abc import Sequence

import numpy as np

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.errors import AnalysisError
from trefed.stats.learning.bins import TOP
from trefed.stats.summaries.digits import roundest_between
from trefed.strategies.rounds import Rounds, ask

_GRID = 2048
# Each pass settles about 11 of the 32 bits of a number in single precision.
_PASSES = 3
_TOP_KEY = int(TOP.view(np.int32))


def find_bins(
    summary: str, trial: str, variables: int, most: int
) -> Rounds[tuple[AnyArray, Flags]]:
    """Find at most `most` bins for each variable, given the names of the client's two steps.

    Returns a line of edges for each, closed by `TOP`, and whether only a few people lack it.
    """
    keys = np.tile(np.linspace(-_TOP_KEY, _TOP_KEY, _GRID).astype(np.int64), (variables, 1))
    for remaining in reversed(range(_PASSES)):
        runs = (yield from ask(summary, grid=_numbers(keys)))["runs"]
        if np.isnan(runs).any():
            raise AnalysisError("a site withheld the summary from which bins are made")
        if remaining:
            keys = np.array([_refined(*line) for line in zip(keys, runs, strict=True)])
    edges = [_edges(*line, most) for line in zip(_numbers(keys), runs, strict=True)]
    few_missing = np.zeros(variables, bool)
    while True:
        totals = yield from ask(trial, edges=padded(edges), few_missing=few_missing)
        merged = [_merged(*line) for line in zip(edges, np.isnan(totals["bins"]), strict=True)]
        newly_few = np.isnan(totals["missing"]) & ~few_missing
        if sum(map(len, merged)) == sum(map(len, edges)) and not newly_few.any():
            return padded(edges), few_missing
        edges, few_missing = merged, few_missing | newly_few


def _numbers(keys: Integers) -> AnyArray:
    """Return the numbers that lie so many single-precision steps from zero."""
    return np.asarray(np.copysign(np.abs(keys).astype(np.int32).view(np.float32), keys), np.float32)


def _refined(keys: Integers, runs: Floats) -> Integers:
    """Share out a new grid's points among the cells that hold something."""
    held = np.flatnonzero(runs)
    if not len(held):
        return keys
    starts, ends = keys[held], np.append(keys[1:], _TOP_KEY)[held]
    shares = np.append(0, np.cumsum(runs[held] + runs.sum() / len(held) / 4))
    places = np.interp(np.arange(_GRID), shares * _GRID / shares[-1], np.arange(len(shares)))
    cell = places.astype(int)
    return np.asarray(starts[cell] + (ends - starts)[cell] * (places - cell), np.int64)


def _edges(grid: AnyArray, runs: Floats, most: int) -> AnyArray:
    """Cut between cells, aiming at two runs a bin or more. A common value gets its own bin."""
    held = np.flatnonzero(runs)
    mass = runs[held]
    size = max(2.0, float(np.sort(mass)[:-most].sum()) / most)
    while len(cuts := _cuts(mass, size)) >= most:
        size *= max(len(cuts) / most, 1.02)
    below, above = grid[held[cuts - 1] + 1].astype(float), grid[held[cuts]].astype(float)
    return np.unique(roundest_between(below, above).astype(np.float32))


def _cuts(mass: Floats, size: float) -> Integers:
    """Start a new bin at each cell whose middle would take the last one past `size`."""
    before = np.cumsum(mass) - mass
    ends = np.searchsorted(before + mass / 2, before + size, "right").tolist()
    cuts, cell = [], 0
    while ends and (cell := max(ends[cell], cell + 1)) < len(ends):
        cuts.append(cell)
    return np.array(cuts, int)


def _merged(edges: AnyArray, small: Flags) -> AnyArray:
    """Join each small bin to a small one above it, or else to its neighbour towards the middle."""
    kept = np.ones(len(edges), bool)
    for position in np.flatnonzero(small[: len(edges) + 1]) if len(edges) else ():
        if position == 0 or kept[position - 1]:
            upwards = position < len(edges) and (small[position + 1] or 2 * position < len(edges))
            kept[position if upwards else position - 1] = False
    return np.asarray(edges[kept])


def padded(edges: Sequence[AnyArray]) -> AnyArray:
    """Return lines of edges as one array, with `TOP` closing each."""
    lines = np.full((len(edges), max(map(len, edges)) + 1), TOP)
    for target, line in zip(lines, edges, strict=True):
        target[: len(line)] = line
    return lines
