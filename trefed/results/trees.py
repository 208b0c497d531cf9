"""The results of boosted trees and random forests."""

from typing import Any, ClassVar

import numpy as np

from trefed.data.tables import Source
from trefed.errors import StudyError
from trefed.extras import require
from trefed.options.trees import BoostedTreesOptions, RandomForestOptions, TreeOptions
from trefed.predictors.trees import TreesPredictor
from trefed.protocol import Trees
from trefed.results.base import Cell, Record, Table
from trefed.results.figures import Bars, Figure, Row, Scale
from trefed.results.kinds import Count, Model, Statistic
from trefed.results.learner import LearnerResult
from trefed.results.tree import Tree
from trefed.results.xgboost_json import Features, feature_name, model_json
from trefed.stats.learning.losses import mean_of

_MOST_BARS = 30


class TreesResult(LearnerResult):
    """Trees whose features are the formula's predictors, in order."""

    options: TreeOptions
    trees: Model[list[Tree]]

    @property
    def importances(self) -> dict[str, float]:
        """Each predictor's share of the gain of all the splits."""
        features, gains = self.options.features, np.zeros(len(self.options.features) + 1)
        for tree in self.trees:
            gains += np.bincount(np.add(tree.feature, 1), tree.gain, len(gains))
        shares = gains[1:] / (gains.sum() or 1.0)
        return {node.label: float(share) for node, share in zip(features, shares, strict=True)}

    def predictor(self) -> TreesPredictor:
        fitted = Trees(
            levels=self.levels,
            learned=self.states(),
            trees=[tree.branches() for tree in self.trees],
            start=np.array(self._start(), float),
        )
        return TreesPredictor(self.options, fitted)

    def xgboost_json(self) -> bytes:
        """Return the model in XGBoost's format."""
        raise NotImplementedError

    def files(self) -> dict[str, bytes]:
        return {".xgboost.json": self.xgboost_json()}

    def booster(self) -> Any:
        """Return the model as an `xgboost.Booster`, which predicts from `dmatrix(rows)`."""
        return require("xgboost").Booster(model_file=bytearray(self.xgboost_json()))

    def dmatrix(self, rows: Source) -> Any:
        """Return raw rows as an `xgboost.DMatrix`, with the formula's terms worked out."""
        predictor = self.predictor()
        usable = predictor.read(rows, self.setting)
        if len(usable.dropped):
            raise StudyError("some of the new rows lack the offset")
        offset = predictor.offset(usable)
        return require("xgboost").DMatrix(
            predictor.features(usable),
            base_margin=None if offset is None else offset + self._start()[0],
            feature_names=list(self._features),
            feature_types=["float" if names is None else "c" for names in self._features.values()],
            enable_categorical=True,
        )

    def figures(self) -> list[Figure]:
        rows = [Row(self.labels.of(name), share) for name, share in self._ranked[:_MOST_BARS]]
        caption = "The leading predictors' shares of the splits' gain."
        bars = Bars("importance", caption, rows, Scale("Share of gain", percent=True))
        return [*super().figures(), bars]

    @property
    def _ranked(self) -> list[tuple[str, float]]:
        return sorted(self.importances.items(), key=lambda pair: -pair[1])

    def tables(self) -> list[Table]:
        rows: list[list[Cell]] = list(map(list, self._ranked))
        importances = Table("importances", ["predictor", "share of gain"], rows, minor=True)
        tables = super().tables()
        tables.insert(self.metrics is not None, importances)
        return tables

    @property
    def _features(self) -> Features:
        return {feature_name(f.label): self.levels.get(f.label) for f in self.options.features}

    def _start(self) -> list[float]:
        return []


class BoostedTreesResult(TreesResult):
    """A row's margins are `start` plus its leaves' values. The outputs take the trees in turn."""

    step_name: ClassVar[str] = "iteration"
    why_estimated: ClassVar[str] = (
        "splits fall on the edges of bins that each hold min_count people, no leaf holds fewer, "
        "and rows are held out and sampled at random"
    )

    options: BoostedTreesOptions
    start: Model[list[float]]

    def methods_text(self) -> str:
        depth = self.options.max_depth
        return self.training_text(
            f"{len(self.trees):,} gradient-boosted trees of depth up to {depth}"
        )

    def title(self) -> str:
        return f"{self.options.formula}  (boosted trees, {self.options.family})"

    def xgboost_json(self) -> bytes:
        family, outputs = self.options.family, len(self.start)
        base = self.start if outputs > 1 else mean_of(family, np.array(self.start)).tolist()
        trees = [(k % outputs, tree, np.array(tree.values[0])) for k, tree in enumerate(self.trees)]
        iterations = [trees[first : first + outputs] for first in range(0, len(trees), outputs)]
        return model_json(self._features, family, base, iterations)

    def notes(self) -> list[str]:
        notes = super().notes()
        if self.metrics and self.options.early_stopping and not self.stopped_early:
            notes.append(
                "Training reached n_estimators before the held-out loss had settled; more may help."
            )
        if not self.trees:
            notes.append("No tree lowered the held-out loss, so the model is a constant.")
        return notes

    def _start(self) -> list[float]:
        return self.start


class OutOfBag(Record):
    """The training rows that some tree left out, and those trees' error on them.

    The error is the share misclassified, or the mean squared error.
    """

    rows: Count[int]
    error: Statistic[float]


class RandomForestResult(TreesResult):
    """A row's prediction is the mean of its leaves' values. The training loss is out of bag."""

    step_name: ClassVar[str] = "depth"
    why_estimated: ClassVar[str] = (
        "rows and predictors are sampled at random, splits fall on the edges of bins that each "
        "hold min_count people, and no leaf holds fewer"
    )

    options: RandomForestOptions
    out_of_bag: OutOfBag | None

    def methods_text(self) -> str:
        return self.training_text(f"a random forest of {len(self.trees):,} trees")

    def title(self) -> str:
        return f"{self.options.formula}  (random forest, {self.options.family})"

    def xgboost_json(self) -> bytes:
        """Return the forest as one iteration of parallel trees, whose sum is the prediction."""
        outputs = range(self.options.outputs(self.levels))
        trees = [
            (output, tree, np.array(tree.values[output]) / len(self.trees))
            for output in outputs
            for tree in self.trees
        ]
        return model_json(self._features, "gaussian", [0.0] * len(outputs), [trees])

    def statistics(self) -> dict[str, Cell]:
        figures = super().statistics() | {"trees": len(self.trees)}
        if self.out_of_bag:
            kind = "share misclassified" if self.options.classifies else "mean squared error"
            figures[f"out-of-bag {kind}"] = self.out_of_bag.error
        return figures
