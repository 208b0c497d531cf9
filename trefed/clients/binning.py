"""A site's half of finding bins that each hold enough people. See `strategies.binning`.

Values are compared in single precision, and a value equal to an edge lies in the bin above it.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from trefed.arrays import AnyArray, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST
from trefed.clients.declaration import Cells, Value
from trefed.data.rows import Rows
from trefed.errors import Refusal


def summary_sums(variables: str) -> dict[str, Value]:
    """Declare what `add_summary` releases, given the dimension that counts the variables."""
    meaning = "runs of min_count people whose mean is in each cell of the grid"
    return {"runs": Value(meaning, (variables, "cells"), bits=0)}


def trial_sums(variables: str) -> dict[str, Value]:
    """Declare what `add_trial` releases, given the dimension that counts the variables."""
    return {
        "bins": Value("zeros, withheld for a small bin", (variables, "edges"), bits=0),
        "missing": Value("zeros, withheld if only a few people lack a value", (variables,), bits=0),
    }


def ascending(edges: AnyArray) -> AnyArray:
    """Return a request's edges in single precision, refusing any that are out of order."""
    if (np.diff(edges.astype(float)) < 0).any():
        raise Refusal(BAD_REQUEST, "(edges)")
    return edges.astype(np.float32)


def run_means(values: AnyArray, size: int) -> AnyArray:
    """Sort values, one a person, and return the mean of each run of `size` of them.

    The last run also takes those left over, so that no mean rests on fewer.
    """
    ordered = np.sort(values.astype(np.float32, copy=False))
    ordered = ordered[: np.searchsorted(ordered, np.float32(np.nan))]
    runs = len(ordered) // size
    means = ordered[: runs * size].reshape(runs, size) @ np.full(size, 1 / size)
    if runs:
        means[-1] = ordered[(runs - 1) * size :].mean(dtype=float)
    return np.asarray(means, np.float32)


def add_summary(sums: Accumulator, means: Sequence[AnyArray], grid: AnyArray) -> None:
    """Count each variable's run means in the cells that start at the points of its grid."""
    below = [np.searchsorted(*pair) for pair in zip(means, ascending(grid), strict=True)]
    sums.add("runs", np.diff(below, append=[[len(line)] for line in means]))


def people_in_bins(rows: Rows, variables: Iterable[AnyArray], edges: AnyArray) -> Integers:
    """Count each variable's people in the bins that end at its edges, then in the missing bin.

    The last edge only closes the last bin, and is taken to be above every value.
    """
    counts = []
    for values, line in zip(variables, ascending(edges), strict=True):
        ends = np.append(line[:-1], np.float32(np.nan))
        single = values.astype(np.float32, copy=False)
        if rows.people is None:
            below = np.searchsorted(np.sort(single), ends)
            counts.append(np.diff(below, prepend=0, append=len(single)))
        else:
            counts.append(rows.people_by(np.searchsorted(ends, single, "right"), len(line) + 1))
    return np.array(counts)


def add_trial(sums: Accumulator, subject: str, people: Integers) -> None:
    """Release only which bins hold too few people: their zeros are withheld."""
    sums.rests_on(Cells(subject, people[:, :-1], hides=("bins",)))
    sums.rests_on(Cells(subject, people[:, -1], hides=("missing",)))
