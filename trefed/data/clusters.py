"""Rows in order of cluster and time, handed out in runs of whole clusters."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.data.rows import Rows
from trefed.formula.syntax import Node

_BLOCK_ROWS, _LONG_BLOCK_ROWS = 4096, 16_384

ClusterRun = tuple[slice, Integers]
"""A run of whole clusters, and their first rows counted from its start."""


def cluster_order(rows: Rows, cluster: Node, times: AnyArray | None) -> Integers | None:
    """Order rows by cluster, and by time if that is given. Return None if they already are."""
    if not len(rows):
        return None
    keys = pl.DataFrame({"cluster": rows.values(cluster), "time": 0 if times is None else times})
    runs = keys["cluster"].rle_id()
    together = runs[-1] + 1 == keys["cluster"].n_unique()
    if together and not ((keys["time"].diff() < 0) & (runs.diff() == 0)).any():
        return None
    order = keys.select(pl.arg_sort_by("cluster", "time", maintain_order=True))
    return order.to_series().to_numpy()


class Clusters:
    """The clusters of rows that are in `cluster_order`."""

    def __init__(self, ids: pl.Series) -> None:
        self.is_first: Flags = (ids != ids.shift()).fill_null(True).to_numpy()
        self.starts = np.flatnonzero(self.is_first)

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def in_pairs(self) -> Flags:
        """Which rows are not alone in their cluster."""
        return np.asarray(~(self.is_first & np.append(self.is_first[1:], True)))

    def gaps(self, times: AnyArray) -> Floats:
        """Return how long each row comes after the one before it, or 0 for a cluster's first."""
        return np.where(self.is_first, 0.0, np.diff(times, prepend=0))

    def blocks(self, *, long: bool = False) -> Iterator[ClusterRun]:
        """Cut the rows into runs that fit the processor's cache, unless one cluster does not.

        `long` runs spend less on calls, and suit rows that take little room.
        """
        edges = np.append(self.starts, len(self.is_first))
        cuts = np.searchsorted(
            edges, np.arange(0, edges[-1], _LONG_BLOCK_ROWS if long else _BLOCK_ROWS)
        )
        for first, last in pairwise(np.unique(np.append(cuts, len(self)))):
            yield slice(edges[first], edges[last]), edges[first:last] - edges[first]
