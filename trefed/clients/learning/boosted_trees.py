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
from trefed.stats.kernels.trees import fill_gradients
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
        self._weights = self.tree_weights(finished, self.options.subsample)
        return np.tile(self._weights > 0, (self.trees, 1))

    def predictions(self, scores: Floats, rows: Integers | slice) -> AnyArray:
        margins = scores + self.kept["start"][:, None].astype(scores.dtype)
        if self._offset is not None:
            margins += self._offset[rows]
        return losses.mean_of(self.options.family, margins)

    def row_statistics(self, sums: Accumulator) -> tuple[AnyArray, AnyArray]:
        finished, p = self._current(sums)
        if finished != self._statistics_after:
            self._statistics_after, unit = finished, float(self.kept["unit"])
            curvature = np.array(self._curvature(unit), float)
            for planes, means, y in zip(self._statistics, p, self._targets, strict=True):
                fill_gradients(planes[0], means, y, self._weights, unit, curvature)
        return self._statistics, np.zeros((0, 0), np.uint8)

    def _curvature(self, unit: float) -> tuple[float, float, float]:
        """Return the coefficients of 1, p and p² in the Hessian."""
        if self.options.family == "gaussian":
            return 1, 0, 0
        if self.options.family == "poisson":
            return 0, np.exp(self.options.largest_step) / unit, 0
        return 0, min(self.outputs, 2), -min(self.outputs, 2)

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
