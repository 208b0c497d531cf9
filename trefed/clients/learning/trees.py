"""What the clients of boosted trees and forests share: bins, histograms and the trees so far."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar

import numpy as np
from scipy.special import pdtr

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST
from trefed.clients.declaration import Cells, Value, step
from trefed.clients.learning import binning
from trefed.clients.learning.grove import BinnedRows, Grove
from trefed.clients.learning.learner import LearnerClient
from trefed.data.features import feature_columns
from trefed.data.rows import code_count
from trefed.errors import Refusal
from trefed.formula.terms import Term
from trefed.options.trees import TreeOptionsT
from trefed.stats.kernels.instructions import LANES
from trefed.stats.kernels.packing import Packing
from trefed.stats.kernels.trees import in_order, look_up_weights
from trefed.stats.learning.bins import FeatureBins

RISKS = (
    "Every node holds min_count people, but one bin of a node's histogram may hold one person, "
    "whose outcome or residual the coordinator then sees, beside that bin and the node's splits.",
    "Sites that pool their counts check the nodes a round late. A dishonest coordinator could get "
    "one round's histograms of any number of one-person nodes, and so those people's records.",
    "Histograms of many nodes and trees can be combined to follow such a person across predictors.",
    "A leaf whose people all have the same outcome says so, to the researcher and to every site.",
    "Which people a tree sampled is secret. But someone who knows their predictors can estimate "
    "their outcomes from many trees, the better the more leaves there are for each person.",
    "The edges of the bins show each predictor's pooled distribution.",
)

_STEPS = 2**16
_NODE = "a tree node"
_SPLITS = Value("a node, and the predictor that splits it", ("splits", 2))
_SIDES = Value("the bins that go left, a bit each", ("splits", "bytes"))


@cache
def _poisson_quantiles(mean: float) -> AnyArray:
    places = (np.arange(_STEPS) + 0.5) / _STEPS
    return np.searchsorted(pdtr(np.arange(12), mean), places).astype(np.uint8)


@dataclass
class Growth:
    """The rows' scores, and the trees in hand, after some of the Strategy's changes."""

    scores: Floats
    rows: Integers | None
    grove: Grove | None = None
    changes: int = 0
    finished: int = 0


class TreeClient(LearnerClient[TreeOptionsT]):
    """The Strategy hands over numbered changes: some splits, or values for some nodes.

    A rebuilt client applies them all again. A node's people are declared once, when it is made.
    """

    boosts: ClassVar[bool]
    """Whether values finish a tree an output, and not a level of trees that share all outputs."""

    keeps: ClassVar[Mapping[str, Value]] = {
        **LearnerClient.keeps,
        **binning.trial_takes("features"),
        "start": Value("the prediction before any tree", ("outputs",)),
        "unit": Value("a typical size of the outcome, by which histograms are divided"),
        "packing": Value("which bits of a histogram's words count its people", (2,)),
        "splits": _SPLITS,
        "sides": _SIDES,
        "nodes": Value("nodes that take a value", ("nodes",)),
        "values": Value("what they add to their rows' predictions", ("nodes", "values")),
        "final": Value("how many changes make the finished model"),
    }

    @property
    def trees(self) -> int:
        """How many trees grow together."""
        raise NotImplementedError

    def trains(self, finished: int) -> Flags:
        """Flag the rows that each tree in hand trains on, after `finished` rounds of boosting."""
        raise NotImplementedError

    def row_statistics(self, sums: Accumulator) -> tuple[AnyArray, AnyArray]:
        """Return the statistics and weights that `tree_kernels.add_histograms` takes."""
        raise NotImplementedError

    def predictions(self, scores: Floats, rows: Integers | slice) -> AnyArray:
        """Turn the scores of rows that every tree has scored into predictions."""
        raise NotImplementedError

    def dimensions(self) -> dict[str, int]:
        sizes = {"features": len(self.options.features), "words": self._packing.words(self._sums)}
        return super().dimensions() | sizes

    @property
    def _sums(self) -> int:
        return 3 if self.boosts else 2 + self.outputs

    @property
    def _packing(self) -> Packing:
        low_bits, field_bits = map(int, self.kept.get("packing", (0, 0)))
        if not 0 <= low_bits <= field_bits <= 32:
            raise Refusal(BAD_REQUEST, "(packing)")
        return Packing(low_bits, field_bits)

    def readable(self, name: str, values: AnyArray) -> AnyArray:
        return self._packing.unpacked(values, self._sums) if name == "histograms" else values

    def summed_terms(self) -> list[Term]:
        return [(self.options.model.response,)]

    def tree_weights(self, tree: int, share: float = 1.0, *, bootstrap: bool = False) -> AnyArray:
        """Return each row's weight in a tree. A training row's has mean `share`.

        A leaf's value is a linear equation in its rows' outcomes, and a model has more leaves than
        people. So unless every site has its rules off, the weights are Poisson and secret. Weights
        of 0 or 1 would not do, since a leaf's count shows when all its people were sampled.
        """
        if bootstrap or self.min_count > 1:
            source = self.generator("tree", self._question, tree).bit_generator
            drawn = source.random_raw(self._unit_count // 2 + 1).view(np.uint32)
            return look_up_weights(_poisson_quantiles(share), drawn, self.units, self.is_held_out)
        sampled = share == 1 or self.draw("tree", self._question, tree) < share
        return np.asarray(sampled & ~self.is_held_out, np.uint8)

    @cached_property
    def _unit_count(self) -> int:
        return code_count(self.units)

    @cached_property
    def _question(self) -> str:
        """A digest of what shapes the trees. Other trees on the same sample would give it away."""
        options = self.options.model_dump_json(exclude={"max_message_mb"})
        # Deriving a variable from the trees' own predictions must not change them.
        setting, read = self.study.setting, self.study.names(self.options)
        derive = {name: text for name, text in setting.derive.items() if name in read}
        words = setting.model_copy(update={"derive": derive}).model_dump_json() + options
        found = hashlib.sha256(words.encode())
        found.update(np.ascontiguousarray(self.y).data)
        return found.hexdigest()

    def blank_statistics(self, sets: int) -> AnyArray:
        """Return room for the rows' statistics, with the first, which counts people, filled in."""
        planes = -(-self._sums // LANES)
        statistics = np.zeros((sets, planes, len(self.rows), LANES), np.float32)
        statistics[:, 0, :, 0] = self.stands_for_person
        return statistics

    @step(
        takes={"grid": Value("a grid for each predictor", ("features", "cells"))},
        releases=binning.summary_sums("features"),
        no_cells=True,
    )
    def feature_summary(self, sums: Accumulator, grid: AnyArray) -> None:
        """Summarise each predictor, so that it can be cut into bins."""
        self._variables.add_summary(sums, grid)

    @step(takes=binning.trial_takes("features"), releases=binning.trial_sums("features"))
    def feature_trial(self, sums: Accumulator, edges: AnyArray, few_missing: AnyArray) -> None:
        """Say which of the predictors' bins hold too few people."""
        self._variables.add_trial(sums, "a bin of a predictor", edges, few_missing)

    @step(
        takes={
            "nodes": Value("nodes of the trees in hand", ("nodes",)),
            "features": Value("the predictors that each is asked about", ("nodes", "chosen")),
            "room": Value("no values: its width is the most bins that a node needs", (0, "bins")),
        },
        releases={
            "histograms": Value(
                "in each bin of each node: people, then Hessians and gradients, or weights and "
                "outcomes",
                ("nodes", "bins", "words"),
                bits=0,
            )
        },
        # Each node and bin faced the rule when it was made.
        no_cells=True,
    )
    def histograms(
        self, sums: Accumulator, nodes: AnyArray, features: AnyArray, room: AnyArray
    ) -> None:
        """Sum the training rows of some nodes by bin."""
        grove = self._grove(self.catch_up(sums), sums)
        # Zeros are zeros in either type, and a float could not hold a whole word.
        words = sums.values["histograms"] = sums.values["histograms"].view(np.int64)
        grove.histograms(words, self._packing, nodes, features, *self.row_statistics(sums))

    @step(
        takes={"splits": _SPLITS, "sides": _SIDES},
        releases={"sides": Value("zeros, withheld for a small side", ("splits", 2), bits=0)},
    )
    def split_trial(self, sums: Accumulator, splits: AnyArray, sides: AnyArray) -> None:
        """Say which splits would leave too few people on a side, where a site must pass alone."""
        grove = self._grove(self.catch_up(sums), sums)
        sums.rests_on(
            Cells(
                _NODE, grove.people_on_sides(splits, sides, self.min_count), ("sides",), steers=True
            )
        )

    def catch_up(self, sums: Accumulator) -> Growth:
        """Apply the changes that have come, and declare the cells that they make."""
        growth = self._growth
        if self._is_new("bins", 0):
            bins = self._binned.bins
            for feature, line in zip(self.options.features, self._binned.by_feature, strict=True):
                people = self.rows.people_by(line, int(bins.sizes.max()) + 1)
                sums.rests_on(Cells(f"the bins of {feature.label}", people, can_wait=True))
        while any(f"{kind}/{growth.changes}" in self.kept for kind in ("splits", "nodes")):
            self._apply(growth, sums)
        return growth

    def final_predictions(self) -> AnyArray:
        growth = Growth(np.zeros((self.outputs, len(self.rows))), self.held_out)
        for _ in range(int(self.kept["final"])):
            self._apply(growth, None)
        return self.predictions(growth.scores[:, self.held_out], self.held_out)

    def _apply(self, growth: Growth, sums: Accumulator | None) -> None:
        grove, change = self._grove(growth, sums), growth.changes
        if f"splits/{change}" in self.kept:
            splits, sides = self._changed("splits", change), self._changed("sides", change)
            if sums is not None and self._is_new("splits", change):
                people = grove.people_on_sides(splits, sides, self.min_count)
                sums.rests_on(Cells(_NODE, people, can_wait=True))
            grove.split(splits, sides)
        else:
            nodes, values = self._changed("nodes", change), self._changed("values", change)
            grove.add_values(growth.scores, nodes, values, self.boosts)
            if self.boosts:
                growth.grove, growth.finished = None, growth.finished + 1
        growth.changes += 1

    def _changed(self, kind: str, change: int) -> AnyArray:
        if f"{kind}/{change}" not in self.kept:
            raise Refusal(BAD_REQUEST, f"({kind})")
        return self.kept[f"{kind}/{change}"]

    def _grove(self, growth: Growth, sums: Accumulator | None) -> Grove:
        if growth.grove is None:
            if growth.rows is None:
                trains = self.trains(growth.finished)
            else:
                trains = np.zeros((self.trees, len(growth.rows)), bool)
            growth.grove = Grove(self._binned, growth.rows, trains)
            if sums is not None and self._is_new("roots", growth.finished):
                people = growth.grove.people_in_roots(self.min_count)
                sums.rests_on(Cells("the rows that a tree samples", people, can_wait=True))
        return growth.grove

    def _is_new(self, kind: str, number: int) -> bool:
        """Tell, once only, that the cells of the change or the roots with this number are due."""
        is_new = number > int(self.memory.get(kind, -1))
        if is_new:
            self.memory[kind] = np.array(number)
        return is_new

    @cached_property
    def _growth(self) -> Growth:
        return Growth(np.zeros((self.outputs, len(self.rows))), None)

    @cached_property
    def _variables(self) -> binning.Variables:
        columns = feature_columns(self.rows, self.options.features)
        return binning.Variables(
            self.rows, columns, self.stands_for_person, self.min_count, in_order
        )

    @cached_property
    def _binned(self) -> BinnedRows:
        # The sorted copies have served their purpose.
        vars(self).pop("_variables", None)
        features = self.options.features
        levels = [len(self.rows.levels.get(feature.label, ())) for feature in features]
        bins = FeatureBins(binning.ascending(self.kept["edges"]), self.kept["few_missing"], levels)
        return BinnedRows(self.rows, feature_columns(self.rows, features), bins)
