"""A site's clipped histograms for boosted trees and forests."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.clients.base import BAD_REQUEST
from trefed.clients.declaration import Disclosure, Value, step
from trefed.clients.learning.boosted_trees import has_offset
from trefed.clients.private.clipping import ClippingAccumulator
from trefed.clients.private.learning.learner import PrivateLearnerClient
from trefed.data.features import feature_columns, offset_of
from trefed.errors import Refusal
from trefed.options.trees import BoostedTreesOptions, RandomForestOptions, TreeOptionsT
from trefed.stats.learning import losses, tree_table

_EDGES = Value("edges of each predictor's bins", ("features", "edges"))
_TREE = Value("a tree's splits and values", ("nodes", "fields"))
_RISKS = ("The trees that enter a site are differentially private, like everything released.",)


class PrivateTreeClient(PrivateLearnerClient[TreeOptionsT]):
    """A row's residual depends on that row, and on trees that were built from noisy sums."""

    keeps: ClassVar[Mapping[str, Value]] = {
        **PrivateLearnerClient.keeps,
        "edges": _EDGES,
        "start": Value("the model before any tree", ("outputs",)),
        "tree": _TREE,
    }

    _added: tuple[int, Floats] | None = None

    def statistics(self) -> tuple[Floats, Floats]:
        """Return every row's residuals and weights, each shaped (outputs or 1, rows)."""
        raise NotImplementedError

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {
            "features": len(self.options.features),
            "edges": self.options.max_bin - 1,
            "bytes": self._width // 8,
            "fields": 2 + self.outputs + self._width // 8,
        }

    @step(
        takes={"edges": Value("trial edges of each predictor's bins", ("features", "trials"))},
        releases={
            "counts": Value(
                "rows at or above each edge, and below the next", ("features", "trials")
            ),
            "missing": Value("rows that lack each predictor", ("features",)),
        },
    )
    def feature_counts(self, sums: ClippingAccumulator, edges: AnyArray) -> None:
        """Learn where the numeric predictors lie, and which predictors have missing values.

        A row is in one bin of each of p numbers, so its norm is at most √p.
        """
        bins = np.full((len(edges), len(self.rows)), -1)
        for k, (line, values) in enumerate(zip(edges, self._features, strict=True)):
            if not self._levels[k]:
                found = k * len(line) + _bin_of(values, line[1:])
                bins[k] = np.where(np.isnan(values), -1, found)
        sums.binned("counts", bins)
        sums.total("missing", np.isnan(self._features))

    @step(releases={"residuals": Value("the training rows' residuals", ("outputs",))})
    def residuals(self, sums: ClippingAccumulator) -> None:
        """Learn how large people's residuals are, to choose where to clip them."""
        sums.total("residuals", self.statistics()[0] * ~self.is_held_out)

    @step(
        takes={
            "tree": _TREE,
            "leaves": Value("the leaves to look into", ("leaves",)),
            "features": Value("the predictors that each may split on", ("leaves", "slots")),
            "cells": Value("the bins in each cell", ("leaves", "slots", "cells", "bytes")),
            "scales": Value("what to multiply the residuals and the weights by", ("channels",)),
        },
        releases={
            "histograms": Value(
                "the training rows' residuals and weights in each cell",
                ("leaves", "slots", "cells", "channels"),
            )
        },
    )
    def histograms(
        self,
        sums: ClippingAccumulator,
        tree: Floats,
        leaves: AnyArray,
        features: AnyArray,
        cells: AnyArray,
        scales: Floats,
    ) -> None:
        """Sum the weights in a growing tree's leaves, and the residuals that their values leave.

        A row is in one leaf, and in one cell of each of k slots. So its norm is √k times that of
        its scaled residuals and weights, however many leaves and cells there are.
        """
        residuals, weights = self.statistics()
        # With more slots than predictors, one row could fill the memory.
        if cells.shape[1] > len(self._bins) or len(scales) != len(residuals) + len(weights):
            raise Refusal(BAD_REQUEST, "(histograms)")
        nodes, (count, slots, size, _) = self._leaves(tree), cells.shape
        values = np.vstack([residuals - weights * tree[nodes, 2 : 2 + self.outputs].T, weights])
        place = np.full(len(tree), -1)
        place[tree_table.as_index(leaves, len(tree))] = np.arange(count)
        leaf, slot = np.where(self.is_held_out, -1, place[nodes]), np.arange(slots)[:, None]
        feature = tree_table.as_index(features, len(self._bins)).T[:, leaf]
        bins = np.take_along_axis(self._bins, feature, axis=0)
        cell = tree_table.unpacked(cells).argmax(axis=2)[leaf, slot, bins]
        first = ((leaf * slots + slot) * size + cell) * len(values)
        places = np.where(leaf >= 0, first[:, None] + np.arange(len(values))[:, None], -1)
        sums.binned("histograms", places, scales[:, None] * values)

    def summed_trees(self) -> tuple[int, Floats]:
        """Return the number of finished trees, and the sum of their values for each row."""
        count, total = self._added or (0, np.zeros((self.outputs, len(self.rows))))
        while f"tree/{count}" in self.kept:
            tree = self.kept[f"tree/{count}"]
            count, total = count + 1, total + tree[self._leaves(tree), 2 : 2 + self.outputs].T
        self._added = count, total
        return self._added

    @cached_property
    def start(self) -> Floats:
        """The model before any tree, as a column."""
        return self.handed("start")[:, None].astype(float)

    @cached_property
    def targets(self) -> Floats:
        """What a perfect model would predict."""
        return losses.targets(self.options.family, self.y, self.outputs).astype(float)

    def _leaves(self, tree: Floats) -> Integers:
        if not len(tree):
            raise Refusal(BAD_REQUEST, "(tree)")
        return tree_table.leaves_of(tree, self._bins, self.outputs, self.options.max_depth)

    @cached_property
    def _levels(self) -> list[int]:
        return [len(self.rows.levels.get(node.label, ())) for node in self.options.features]

    @cached_property
    def _width(self) -> int:
        return tree_table.bin_count(self.options.max_bin, self._levels)

    @cached_property
    def _features(self) -> AnyArray:
        return np.stack(list(feature_columns(self.rows, self.options.features)))

    @cached_property
    def _bins(self) -> AnyArray:
        lines = zip(self._features, self.handed("edges"), self._levels, strict=True)
        bins = [values if levels else _bin_of(values, edges) for values, edges, levels in lines]
        return np.where(np.isnan(self._features), self._width - 1, bins).astype(np.int16)


def _bin_of(values: AnyArray, edges: AnyArray) -> Integers:
    # A search of unsorted edges would start from where the row before ended.
    return np.asarray(np.searchsorted(np.sort(edges), values, "right"))


class PrivateBoostedTreesClient(PrivateTreeClient[BoostedTreesOptions]):
    """A row's residual is y - p, and its weight the Hessian of its loss."""

    disclosure = Disclosure(
        rounds="one for each tree, up to one a level if ε is large, and about 20 more",
        usual=lambda options: (options.n_estimators, options.n_estimators * options.max_depth + 20),
        risks=_RISKS,
        ingress="trees",
    )

    def statistics(self) -> tuple[Floats, Floats]:
        p = self._predictions()
        if self.options.classifies:
            return self.targets - p, p * (1 - p) * min(self.outputs, 2)
        return self.targets - p, p if self.options.family == "poisson" else np.ones_like(p)

    def final_predictions(self) -> AnyArray:
        return self._predictions()[:, self.held_out]

    @step(releases={"exposure": Value("sum of exp(offset) in the training rows")}, when=has_offset)
    def exposure(self, sums: ClippingAccumulator) -> None:
        """Learn what turns the mean count into a rate."""
        sums.total("exposure", np.where(self.is_held_out, 0.0, np.exp(self._offset)))

    def _predictions(self) -> Floats:
        margins = self.start + self.summed_trees()[1] + self._offset
        return losses.mean_of(self.options.family, margins)

    @cached_property
    def _offset(self) -> Floats | float:
        offset = offset_of(self.rows, self.options.model.predictors)
        return 0.0 if offset is None else offset


class PrivateForestClient(PrivateTreeClient[RandomForestOptions]):
    """A row's residual is its outcome less the mean, and its weight is 1."""

    disclosure = Disclosure(
        rounds="at most max_depth, and 10 more",
        usual=lambda options: (10, options.max_depth + 10),
        risks=_RISKS,
        ingress="trees",
    )

    def statistics(self) -> tuple[Floats, Floats]:
        return self.targets - self.start, np.ones((1, len(self.rows)))

    def final_predictions(self) -> AnyArray:
        count, total = self.summed_trees()
        return total[:, self.held_out] / max(count, 1)
