"""Trees that grow together, as a site sees them: which of its rows are in each node."""

from collections.abc import Iterable

import numpy as np

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.clients.base import BAD_REQUEST
from trefed.data.rows import Rows
from trefed.errors import Refusal
from trefed.options.trees import MAX_BINS
from trefed.stats.kernels import trees as kernels
from trefed.stats.kernels.packing import Packing
from trefed.stats.learning.bins import FeatureBins


class BinnedRows:
    """Each row's bin of each feature, laid out both ways."""

    def __init__(self, rows: Rows, columns: Iterable[AnyArray], bins: FeatureBins) -> None:
        if bins.sizes.max() > MAX_BINS:
            raise Refusal(BAD_REQUEST, "(edges)")
        self.bins = bins
        self.people = np.zeros(0, np.int64) if rows.people is None else rows.people.astype(np.int64)
        self.by_feature = np.empty((len(bins.sizes), len(rows)), np.uint8)
        for feature, (values, out) in enumerate(zip(columns, self.by_feature, strict=True)):
            edges = np.arange(1, MAX_BINS) if bins.is_factor[feature] else bins.edges[feature]
            inner = edges[: bins.sizes[feature] - 1].astype(np.float32)
            kernels.assign_bins(values, inner, bins.missing[feature], out)
        self.by_row = np.ascontiguousarray(self.by_feature.T)


class Grove:
    """Nodes are numbered as they are made: the roots, then the two children of each split.

    Everything that a request supplies is checked here, before a kernel sees it.
    """

    def __init__(self, binned: BinnedRows, rows: Integers | None, trains: Flags) -> None:
        """Plant a tree for each line of `trains`, which flags `rows`, or else all the rows."""
        self._binned = binned
        self._order = np.empty(trains.shape, np.uint32)
        self._nodes = np.zeros((len(trains), 5), np.int64)
        for tree, (line, flags) in enumerate(zip(self._order, trains, strict=True)):
            trained = kernels.plant(line, flags)
            if rows is not None:
                line[:] = rows[line]
            self._nodes[tree] = tree, 0, trained, trained, len(line)
        self._is_split = np.zeros(len(trains), bool)

    def people_in_roots(self, enough: int) -> Integers:
        """Count the people that each tree trains on, stopping at `enough`."""
        trees = len(self._order)
        splits = np.stack([np.arange(trees), np.zeros(trees, int)], axis=1)
        if not len(self._binned.people):
            return self._nodes[:trees, 2]
        all_right = np.zeros((trees, self._binned.bins.side_bytes), np.uint8)
        return self.people_on_sides(splits, all_right, enough)[:, 0]

    def people_on_sides(self, splits: AnyArray, sides: AnyArray, enough: int) -> Integers:
        """Count the people on the two sides of each (node, feature), stopping at `enough`."""
        arguments = self._checked(splits, sides)
        return np.asarray(kernels.people_on_sides(*arguments, self._binned.people, enough))

    def split(self, splits: AnyArray, sides: AnyArray) -> None:
        """Split some leaves. A bit of `sides` is set for each bin that goes left."""
        arguments = self._checked(splits, sides)
        # Splitting a node again would change who is in its children, unchecked.
        before = np.count_nonzero(self._is_split)
        self._is_split[splits[:, 0]] = True
        if np.count_nonzero(self._is_split) != before + len(splits):
            raise Refusal(BAD_REQUEST, "(splits)")
        self._nodes = np.concatenate([self._nodes, kernels.partition(*arguments)])
        self._is_split = np.concatenate([self._is_split, np.zeros(2 * len(splits), bool)])

    def add_values(self, scores: Floats, nodes: AnyArray, values: AnyArray, boosts: bool) -> None:
        """Add some nodes' values to the rows' scores, as the kernel of this name does."""
        if values.shape != (len(nodes), 1 if boosts else len(scores)):
            raise Refusal(BAD_REQUEST, "(values)")
        kernels.add_values(scores, self._order, self._find(nodes), values.astype(float), boosts)

    def histograms(
        self,
        out: Integers,
        packing: Packing,
        nodes: AnyArray,
        features: AnyArray,
        lanes: AnyArray,
        weights: AnyArray,
    ) -> None:
        """Fill in some nodes' histograms, as `tree_kernels.add_histograms` does."""
        bins = self._binned.bins
        chosen = _indices(features, len(bins.sizes))
        # The kernel takes 8 KiB for each, however few its bins.
        if chosen.shape[1] > len(bins.sizes):
            raise Refusal(BAD_REQUEST, "(features)")
        if (bins.room(chosen) > out.shape[1]).any():
            raise Refusal(BAD_REQUEST, "(room)")
        found, by_row = self._find(nodes), self._binned.by_row
        kernels.add_histograms(
            out, packing, self._order, found, chosen, bins.sizes, by_row, lanes, weights
        )

    def _find(self, nodes: AnyArray) -> Integers:
        return self._nodes[_indices(nodes, len(self._nodes))]

    def _checked(
        self, splits: AnyArray, sides: AnyArray
    ) -> tuple[Integers, Integers, Integers, AnyArray, AnyArray]:
        bins = self._binned.bins
        if sides.shape != (len(splits), bins.side_bytes):
            raise Refusal(BAD_REQUEST, "(sides)")
        nodes, features = self._find(splits[:, 0]), _indices(splits[:, 1], len(bins.sizes))
        return self._order, nodes, features, sides.astype(np.uint8), self._binned.by_feature


def _indices(given: AnyArray, size: int) -> Integers:
    if given.dtype.kind != "i" or ((given < 0) | (given >= size)).any():
        raise Refusal(BAD_REQUEST, "(nodes or features)")
    return given.astype(np.uint32)
