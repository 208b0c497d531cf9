"""A site's bootstrap weights and outcomes for a random forest."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import Cells, Disclosure, Value, step
from trefed.clients.learning.learner import LOSSES
from trefed.clients.learning.trees import RISKS, TreeClient
from trefed.options.trees import RandomForestOptions
from trefed.stats.kernels.instructions import LANES
from trefed.stats.learning import losses


class RandomForestClient(TreeClient[RandomForestOptions]):
    """Each person, or cluster, gets a Poisson(1) weight in each tree.

    That is the bootstrap of the pooled rows, but for its fixed size, and it needs nothing from the
    other sites. A training row is scored only by the trees that gave it no weight.
    """

    boosts: ClassVar[bool] = False
    disclosure = Disclosure(
        rounds="one for each level, more for a level past max_message_mb, and about 10 more",
        usual=lambda options: (options.max_depth, options.max_depth + 10),
        risks=RISKS,
        ingress="trees",
    )

    @property
    def trees(self) -> int:
        return self.options.n_estimators

    def trains(self, finished: int) -> Flags:
        return np.asarray(self._weights > 0)

    def predictions(self, scores: Floats, rows: Integers | slice) -> AnyArray:
        predicted = self.kept["start"][:, None] + scores / np.maximum(self._scorers[rows], 1)
        return np.asarray(predicted.clip(0, 1) if self.options.classifies else predicted)

    def row_statistics(self, sums: Accumulator) -> tuple[AnyArray, AnyArray]:
        return self._statistics, self._weights

    @step(
        releases={
            "loss": LOSSES,
            "out_of_bag": Value("training rows that some tree left out, and their error", (2,)),
        },
        no_cells=("loss",),
    )
    def progress(self, sums: Accumulator) -> None:
        """Score the levels grown so far."""
        scored = np.flatnonzero(self._scorers)
        predicted = self.predictions(self.catch_up(sums).scores[:, scored], scored)
        y, held_out = self.y[scored], self.is_held_out[scored]
        each = losses.row_losses(self.options.family, y, predicted)
        sums.binned("loss", held_out.view(np.uint8), each)
        errors = losses.misses(y, predicted) if self.options.classifies else each
        sums.total("out_of_bag", np.stack([~held_out, errors * ~held_out]))
        people = self.rows.count_people((self._scorers > 0) & ~self.is_held_out)
        sums.rests_on(Cells("the rows out of bag", np.array([people])))

    @cached_property
    def _weights(self) -> AnyArray:
        weights = np.empty((self.trees, len(self.rows)), np.uint8)
        for tree in range(self.trees):
            weights[tree] = self.tree_weights(tree, bootstrap=self.options.bootstrap)
        return weights

    @cached_property
    def _scorers(self) -> Integers:
        """How many trees score each row."""
        return np.asarray((self._weights == 0).sum(axis=0, dtype=np.int32))

    @cached_property
    def _statistics(self) -> AnyArray:
        statistics = self.blank_statistics(1)
        statistics[0, 0, :, 1] = 1.0
        targets = losses.targets(self.options.family, self.y, self.outputs)
        scaled = (targets - self.kept["start"][:, None]) / self.kept["unit"]
        for channel, line in enumerate(scaled, 2):
            statistics[0, channel // LANES, :, channel % LANES] = line
        return statistics
