"""Growing trees together, a level at a time, from pooled histograms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.errors import AnalysisError
from trefed.stats.kernels.packing import Packing, unpack
from trefed.stats.learning import splits
from trefed.stats.learning.bins import FeatureBins
from trefed.strategies.rounds import Rounds, ask

# Where a site must pass alone, it may turn a split down. So it is offered a node's best few,
# taken from different stretches of each feature.
_STRETCHES = 8
_OFFERS = 32
_MOST_BYTES_HELD = 2**28


@dataclass(frozen=True)
class Plan:
    """What all of a model's trees share.

    `units` turns a histogram back to the outcome's scale. `hand_over` sends the sites one change.
    `is_settled` flags the sums of nodes that no split could improve.
    """

    bins: FeatureBins
    packing: Packing
    criterion: splits.Criterion
    min_gain: float
    max_depth: int
    units: Floats
    message_bytes: float
    sites_pass_alone: bool
    generator: np.random.Generator
    hand_over: Callable[..., None]
    is_settled: Callable[[Floats], Flags] = lambda sums: np.zeros(len(sums), bool)


class Splits(NamedTuple):
    """Some splits. `sides` has a bit for each bin that goes left.

    Each child has its `sums`, and holds `held_bins` of the feature's bins.
    """

    nodes: Integers
    features: Integers
    gains: Floats
    sides: AnyArray
    sums: Floats
    held_bins: Integers

    def take(self, chosen: AnyArray) -> "Splits":
        """Return some of the splits."""
        columns: list[AnyArray] = [column[chosen] for column in self]
        return Splits(*columns)

    @property
    def request(self) -> dict[str, AnyArray]:
        """What a site needs to make them."""
        pairs = np.stack([self.nodes, self.features], axis=1).astype(np.int32)
        return {"splits": pairs, "sides": self.sides}


def joined(parts: list[Splits]) -> Splits:
    """Put lists of splits end to end."""
    return Splits(*map(np.concatenate, zip(*parts, strict=True)))


class Grower:
    """Nodes are numbered as at the sites: the roots, then the two children of each split.

    `features` has a line for each tree, of which each node may use `per_node`. Where that is most
    of them, the sites send only the smaller child of a split, and the other is what is left.
    """

    def __init__(self, plan: Plan, features: Integers, per_node: int) -> None:
        self.plan, self._features, self._per_node = plan, features, per_node
        self.tree: Integers = np.arange(len(features))
        self.sums = np.zeros((len(features), len(plan.units)))
        self.levels: list[Splits] = []
        self._open: Integers = self.tree
        # For each open node, the features that are not known to have no split left in it.
        self._live = np.ones((len(features), len(plan.bins.sizes)), bool)
        self._parents: list[Floats] | None = None

    @property
    def can_deepen(self) -> bool:
        """Whether some node may still be split."""
        return len(self._open) > 0 and len(self.levels) < self.plan.max_depth

    def deepen(self) -> Rounds[None]:
        """Split the open nodes, and hand the splits to the sites."""
        nodes = self._open
        features = self._features[self.tree[nodes]]
        allowed = self._draw(np.take_along_axis(self._live, features, axis=1))
        node_bytes = 8 * len(self.plan.units) * self.plan.bins.room(self._features).max()
        if 2 * self._per_node > features.shape[1] and len(nodes) * node_bytes < _MOST_BYTES_HELD:
            histograms = yield from self._whole_level(nodes)
            level = yield from self._choose(nodes, features, allowed, histograms)
            self._parents = [histograms[k] for k in np.searchsorted(nodes, level.nodes)]
        else:
            features, parts = features[allowed].reshape(len(nodes), -1), []
            for batch in self._batches(features):
                chosen = features[batch]
                room = self.plan.bins.room(chosen).max()
                histograms = np.empty((len(chosen), room, len(self.plan.units)))
                yield from self._ask(nodes[batch], chosen, histograms, np.arange(len(chosen)))
                every = np.ones(chosen.shape, bool)
                parts.append((yield from self._choose(nodes[batch], chosen, every, histograms)))
            level, self._parents = joined(parts), None
        self._add(level)

    def _draw(self, live: Flags) -> Flags:
        """Choose each node's features at random, but as scikit-learn does, never only dead ones."""
        if self._per_node == live.shape[1]:
            return np.ones(live.shape, bool)
        keys = self.plan.generator.random(live.shape)
        keys[np.arange(len(keys)), (keys + ~live).argmin(axis=1)] = -1.0
        allowed = np.zeros(live.shape, bool)
        np.put_along_axis(allowed, keys.argsort(axis=1)[:, : self._per_node], True, axis=1)
        return allowed

    def _add(self, level: Splits) -> None:
        children = level.sums.reshape(-1, self.sums.shape[1])
        criterion = self.plan.criterion
        is_open = (children[:, 0] > 2 * criterion.min_people - 0.5) & (
            children[:, 1] > 1.999 * criterion.min_weight
        )
        live = self._live[np.searchsorted(self._open, level.nodes).repeat(2)]
        live[np.arange(len(live)), level.features.repeat(2)] = level.held_bins.ravel() > 1
        is_open &= ~self.plan.is_settled(children)
        self._open, self._live = len(self.tree) + np.flatnonzero(is_open), live[is_open]
        self.tree = np.concatenate([self.tree, self.tree[level.nodes].repeat(2)])
        self.sums = np.concatenate([self.sums, children])
        self.levels.append(level)
        if len(level.nodes):
            self.plan.hand_over(**level.request)

    def _whole_level(self, nodes: Integers) -> Rounds[Floats]:
        """Return the nodes' histograms over all their trees' features."""
        asked = nodes
        if self._parents is not None:
            first = len(self.tree) - 2 * len(self._parents)
            pairs, place = np.unique((nodes - first) // 2, return_inverse=True)
            lefts = first + 2 * pairs
            asked = lefts + (self.sums[lefts + 1, 0] < self.sums[lefts, 0])
        features, room = self._features[self.tree[asked]], self.plan.bins.room(self._features).max()
        # A node that is asked for only to give its sibling goes after the rest.
        places, is_extra = np.searchsorted(nodes, asked), ~np.isin(asked, nodes)
        places[is_extra] = len(nodes) + np.arange(is_extra.sum())
        whole = np.empty((len(nodes) + is_extra.sum(), room, len(self.plan.units)))
        for batch in self._batches(features, room):
            yield from self._ask(asked[batch], features[batch], whole, places[batch])
        if self._parents is not None:
            for target, node, k in zip(whole, nodes, place, strict=False):
                if asked[k] != node:
                    np.subtract(self._parents[pairs[k]], whole[places[k]], out=target)
        return whole[: len(nodes)]

    def _batches(self, features: Integers, room: int = 0) -> list[slice]:
        words = self.plan.packing.words(len(self.plan.units))
        node_bytes = 8 * words * (room or self.plan.bins.room(features).max())
        size = max(int(self.plan.message_bytes // node_bytes), 1)
        return [slice(start, start + size) for start in range(0, len(features), size)]

    def _ask(
        self, nodes: Integers, features: Integers, out: Floats, places: Integers
    ) -> Rounds[None]:
        """Put some nodes' histograms at their places in `out`."""
        width = np.zeros((0, out.shape[1]), np.uint8)
        totals = yield from ask(
            "histograms", nodes=nodes, features=features.astype(np.int32), room=width
        )
        words = totals.whole("histograms")
        if words.shape != (len(places), out.shape[1], self.plan.packing.words(out.shape[2])):
            raise AnalysisError("the sites' histograms are not those that were asked for")
        unpack(out, places, words, self.plan.packing, self.plan.units)

    def _choose(
        self, nodes: Integers, features: Integers, allowed: Flags, histograms: Floats
    ) -> Rounds[Splits]:
        """Return the best split of each node that has one."""
        plan, bins = self.plan, self.plan.bins
        widths = bins.sizes[features] + 1
        if not self.levels:
            first = np.arange(histograms.shape[1]) < widths[:, :1]
            self.sums[nodes] = (histograms * first[..., None]).sum(axis=1)
        stretches, offers = (_STRETCHES, _OFFERS) if plan.sites_pass_alone else (1, 1)
        gains, cuts = splits.search(
            histograms, features, allowed, bins.sizes, bins.is_factor, plan.criterion, stretches
        )
        node, slot = np.nonzero(allowed & ~gains.any(axis=2))
        self._live[np.searchsorted(self._open, nodes[node]), features[node, slot]] = False
        gains, cuts = gains.reshape(len(nodes), -1), cuts.reshape(len(nodes), -1, 3)
        ranked = np.argsort(-gains, axis=1, kind="stable")[:, :offers]
        node, rank = np.nonzero(np.take_along_axis(gains, ranked, axis=1) >= plan.min_gain)
        best = ranked[node, rank]
        slot = best // stretches
        starts, chosen = (np.cumsum(widths, axis=1) - widths)[node, slot], features[node, slot]
        sides, sums, held = splits.divide(
            histograms, node.copy(), starts, bins.sizes[chosen], cuts[node, best], bins.side_bytes
        )
        found = Splits(nodes[node], chosen, gains[node, best], sides, sums, held)
        if plan.sites_pass_alone and len(node):
            totals = yield from ask("split_trial", **found.request)
            found = found.take(np.isfinite(totals["sides"].sum(axis=1)))
            found = found.take(np.unique(found.nodes, return_index=True)[1])
        return found
