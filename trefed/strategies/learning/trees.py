"""What the Strategies of boosted trees and forests share: bins, changes and finished trees."""

import numpy as np

from trefed.arrays import AnyArray, Floats
from trefed.errors import AnalysisError
from trefed.formula.inputs import Levels
from trefed.options.trees import MAX_BINS, TreeOptions, TreeOptionsT
from trefed.results.tree import Tree
from trefed.stats.kernels.packing import Packing
from trefed.stats.learning.bins import FeatureBins
from trefed.stats.learning.splits import Criterion
from trefed.strategies.base import ResultT
from trefed.strategies.learning.binning import find_bins
from trefed.strategies.learning.growth import Grower, Plan, joined
from trefed.strategies.learning.learner import LearnerStrategy
from trefed.strategies.rounds import Rounds, together

# XGBoost's, here for an outcome of unit variance.
_LEAST_GAIN = 1e-6
# In their units, the sizes of the rows' weighted gradients or Hessians average 1.5 at most.
_HEADROOM = 8


class TreeStrategy(LearnerStrategy[TreeOptionsT, ResultT]):
    """`changes` counts the splits and values that have been handed to the sites."""

    bins: FeatureBins
    changes = 0

    def prepare(self) -> Rounds[None]:
        """Pool the outcome and agree the bins."""
        features = self.options.features
        levels = level_counts(self.options, self.levels)
        finding = find_bins("feature_summary", "feature_trial", len(features), self.options.max_bin)
        _, (edges, few_missing) = yield from together(self.begin(), finding)
        self.bins = FeatureBins(edges, few_missing, levels)
        self.keep(edges=edges, few_missing=few_missing)

    @property
    def min_people(self) -> float:
        """The fewest people that a leaf may hold."""
        return float(max(self.options.min_samples_leaf, self.outcome.min_count))

    def plan(self, criterion: Criterion, units: list[float], gamma: float) -> Plan:
        """Settle how trees grow. `units` are what the sites divide a histogram's sums by."""
        # A count's Hessians are raised by exp(largest_step).
        raised = np.exp(criterion.largest_step) if self.options.family == "poisson" else 1.0
        packing = Packing.of(self.n, len(self.sites), _HEADROOM * self.n * raised)
        self.keep(packing=packing)
        return Plan(
            bins=self.bins,
            packing=packing,
            criterion=criterion,
            min_gain=max(gamma, _LEAST_GAIN * units[2] ** 2 / units[1]),
            max_depth=self.options.max_depth,
            units=np.array(units),
            message_bytes=1e6 * self.options.max_message_mb,
            sites_pass_alone=not self.pools and self.outcome.min_count > 1,
            generator=np.random.default_rng(self.options.seed),
            hand_over=self.hand_over,
        )

    def hand_over(self, **change: AnyArray) -> None:
        """Send the sites the next change to the trees."""
        self.keep(**{f"{kind}/{self.changes}": array for kind, array in change.items()})
        self.changes += 1

    def trees_of(self, grower: Grower, values: Floats, depth: int | None = None) -> list[Tree]:
        """Return a grower's trees, down to some depth, given every node's values."""
        bins, splits = self.bins, joined(grower.levels[:depth])
        roots = int(grower.tree.max()) + 1
        size = roots + 2 * len(splits.nodes)
        order = np.argsort(grower.tree[:size], kind="stable")
        ends = np.cumsum(np.bincount(grower.tree[:size]))
        place = np.empty(size, int)
        place[order] = np.arange(size) - np.append(0, ends)[grower.tree[order]]

        def spread(at_splits: AnyArray, at_leaves: object) -> AnyArray:
            column = np.full(size, at_leaves, at_splits.dtype)
            column[splits.nodes] = at_splits
            return column

        lefts = np.unpackbits(splits.sides, axis=1, bitorder="little").view(bool)
        missing_left = lefts[np.arange(len(lefts)), bins.missing[splits.features]]
        lefts = lefts & (np.arange(lefts.shape[1]) < bins.sizes[splits.features, None])
        by_level = bins.is_factor[splits.features]
        last_left = np.where(by_level, 0, np.count_nonzero(lefts, axis=1) - 1)
        columns = {
            "feature": spread(splits.features, -1),
            "threshold": spread(bins.edges[splits.features, last_left] * ~by_level, 0),
            "missing_left": spread(missing_left, False),
            "left": spread(place[roots::2], -1),
            "gain": spread(splits.gains, 0),
            "people": np.rint(grower.sums[:size, 0]).astype(int),
            "weight": grower.sums[:size, 1],
        }
        levels_left: list[dict[int, list[int]]] = [{} for _ in range(roots)]
        for node, line in zip(splits.nodes[by_level], lefts[by_level], strict=True):
            levels_left[grower.tree[node]][int(place[node])] = np.flatnonzero(line).tolist()
        return [
            Tree(
                feature=columns["feature"][nodes].tolist(),
                threshold=columns["threshold"][nodes].tolist(),
                missing_left=columns["missing_left"][nodes].tolist(),
                left=columns["left"][nodes].tolist(),
                gain=columns["gain"][nodes].tolist(),
                people=columns["people"][nodes].tolist(),
                weight=columns["weight"][nodes].tolist(),
                values=values[nodes].T.tolist(),
                levels_left=levels,
            )
            for nodes, levels in zip(np.split(order, ends[:-1]), levels_left, strict=True)
        ]


def level_counts(options: TreeOptions, agreed: Levels) -> list[int]:
    """Return how many levels each feature has, or 0 for a number."""
    features = options.features
    levels = [len(agreed.get(feature.label, ())) for feature in features]
    if max(levels) > MAX_BINS:
        label = features[int(np.argmax(levels))].label
        raise AnalysisError(f"'{label}' has more than {MAX_BINS} levels; group them")
    return levels
