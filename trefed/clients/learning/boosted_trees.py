"""A site's gradients and Hessians for boosted trees."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import Disclosure, Value, step
from trefed.clients.learning.learner import LOSSES
from trefed.clients.learning.trees import RISKS, TreeClient
from trefed.data.features import offset_of
from trefed.options.trees import BoostedTreesOptions
from trefed.stats.learning import losses


def has_offset(options: Any) -> bool:
    """Tell whether the formula has an offset."""
    return bool(options.model.predictors.offsets)


class BoostedTreesClient(TreeClient[BoostedTreesOptions]):
    """With p the prediction, a row's gradient is p - y, and its Hessian is XGBoost's.

    That is 1 for squared error, p(1 - p) for two classes, 2p(1 - p) for more, and
    p·exp(max_delta_step) for counts.
    """

    boosts: ClassVar[bool] = True
    disclosure = Disclosure(
        rounds="one for each level of each tree, and about 10 more",
        usual=lambda options: (options.n_estimators, options.n_estimators * options.max_depth + 10),
        risks=RISKS,
        ingress="trees",
    )

    _predicted_after: tuple[int, AnyArray] | None = None
    _statistics_after = -1
    _weights: AnyArray

    @property
    def trees(self) -> int:
        return self.outputs

    def trains(self, finished: int) -> Flags:
        self._weights = np.tile(
            self.tree_weights(finished, self.options.subsample), (self.trees, 1)
        )
        return np.asarray(self._weights > 0)

    def predictions(self, scores: Floats, rows: Integers | slice) -> AnyArray:
        margins = scores + self.kept["start"][:, None].astype(scores.dtype)
        if self._offset is not None:
            margins += self._offset[rows]
        return losses.mean_of(self.options.family, margins)

    def row_statistics(self, sums: Accumulator) -> tuple[AnyArray, AnyArray]:
        finished, p = self._current(sums)
        if finished != self._statistics_after:
            self._statistics_after, unit = finished, float(self.kept["unit"])
            self._statistics[:, 0, :, 2] = (p - self._targets) / unit
            if self.options.family == "gaussian":
                self._statistics[:, 0, :, 1] = 1.0
            elif self.options.family == "poisson":
                self._statistics[:, 0, :, 1] = p * (np.exp(self.options.largest_step) / unit)
            else:
                self._statistics[:, 0, :, 1] = p * (1 - p) * min(self.outputs, 2)
        return self._statistics, self._weights

    @step(
        releases={"exposure": Value("sum of exp(offset) in the training rows")},
        no_cells=True,
        when=has_offset,
    )
    def exposure(self, sums: Accumulator) -> None:
        """Pool what turns the mean count into a rate."""
        assert self._offset is not None
        exposure = np.where(self.is_held_out, 0.0, np.exp(self._offset))
        sums.total("exposure", exposure)
        sums.weighs_rows(exposure)

    @step(releases={"loss": LOSSES}, no_cells=True)
    def progress(self, sums: Accumulator) -> None:
        """Score the trees finished so far."""
        self.add_losses(sums, self._current(sums)[1])

    def _current(self, sums: Accumulator) -> tuple[int, AnyArray]:
        growth = self.catch_up(sums)
        if self._predicted_after is None or self._predicted_after[0] != growth.finished:
            scores = growth.scores.astype(self._targets.dtype, copy=False)
            self._predicted_after = growth.finished, self.predictions(scores, slice(None))
        return self._predicted_after

    @cached_property
    def _targets(self) -> AnyArray:
        # Single precision is enough for a probability, and several times faster.
        precision = np.float32 if self.options.classifies else np.float64
        return losses.targets(self.options.family, self.y, self.outputs).astype(precision)

    @cached_property
    def _statistics(self) -> AnyArray:
        return self.blank_statistics(self.trees)

    @cached_property
    def _offset(self) -> Floats | None:
        return offset_of(self.rows, self.options.model.predictors)
