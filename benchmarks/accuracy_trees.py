"""Boosted trees and forests beside pooled XGBoost and scikit-learn with the same settings."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import xgboost
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedXgbBagging
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from benchmarks.cases import Case, Row
from trefed.runtime.embedded import EmbeddedGrid

_BOOSTING = {"max_depth": 4, "learning_rate": 0.1}
_MIN_COUNT = 10


def rows(case: Case) -> Iterator[Row]:
    """Every model trains on all the rows it has, with no early stopping."""
    yield boosted_trees(case)
    yield random_forest(case)


def boosted_trees(case: Case, trees: int = 100) -> Row:
    """XGBoost cannot limit a leaf's rows, but for squared error its Hessian counts them."""
    settings = _BOOSTING | {"min_child_weight": _MIN_COUNT if case.family == "gaussian" else 1}
    objective = "binary:logistic" if case.family == "binomial" else "reg:squarederror"
    parameters = {"objective": objective, "tree_method": "hist", **settings}
    test = _dmatrix(case, case.test)

    def alone(frame: pl.DataFrame) -> float:
        return case.score(xgboost.train(parameters, _dmatrix(case, frame), trees).predict(test))

    fit = case.fit(method="boosted_trees", holdout=0, n_estimators=trees, **settings)
    return Row(
        "boosted trees",
        ours=case.score(fit.predict(case.test)),
        pooled=alone(case.train),
        best_site=case.best([alone(frame) for frame in case.sites.values()]),
        flower=case.score(_flower_bagging(case, parameters, trees).predict(test)),
        auc_margin=0.003,
        rmse_margin=0.01,
    )


def random_forest(case: Case, trees: int = 100) -> Row:
    """Scikit-learn gets a column for each level of a factor, and the same share of columns."""
    settings = {"n_estimators": trees, "max_depth": 12, "min_samples_leaf": _MIN_COUNT}
    settings["max_features"] = "sqrt" if case.family == "binomial" else 1 / 3
    test = case.matrix(case.test)

    def alone(frame: pl.DataFrame) -> float:
        x, y = case.matrix(frame), case.y(frame)
        if case.family == "binomial":
            forest = RandomForestClassifier(random_state=0, **settings).fit(x, y)
            return case.score(forest.predict_proba(test)[:, 1])
        return case.score(RandomForestRegressor(random_state=0, **settings).fit(x, y).predict(test))

    return Row(
        "random forest",
        ours=case.score(case.fit(method="random_forest", holdout=0, **settings).predict(case.test)),
        pooled=alone(case.train),
        best_site=case.best([alone(frame) for frame in case.sites.values()]),
        flower=None,
        auc_margin=0.01,
        rmse_margin=0.02,
    )


def _dmatrix(case: Case, frame: pl.DataFrame) -> xgboost.DMatrix:
    factors = {name: pl.Enum(levels) for name in case.predictors if (levels := case.levels(name))}
    x = frame.select(case.predictors).cast(factors).to_pandas()
    return xgboost.DMatrix(x, case.y(frame), enable_categorical=True)


def _flower_bagging(case: Case, parameters: dict[str, object], trees: int) -> xgboost.Booster:
    """Run Flower's strategy to the same number of trees: each site adds its own one a round.

    The sites start from the pooled mean, so that their first trees add to the same base.
    """
    parameters = parameters | {"base_score": case.y(case.train).mean()}
    local = dict(enumerate((_dmatrix(case, frame) for frame in case.sites.values()), 2))
    grid, strategy = EmbeddedGrid([]), FedXgbBagging()
    grid.get_node_ids = lambda: list(local)
    arrays = ArrayRecord([np.zeros(0, np.uint8)])
    for server_round in range(1, trees // len(local) + 1):
        replies = []
        for message in strategy.configure_train(server_round, arrays, ConfigRecord(), grid):
            rows = local[message.metadata.dst_node_id]
            shared = bytearray(message.content["arrays"]["0"].numpy()) or None
            booster = xgboost.train(parameters, rows, 1, xgb_model=shared)
            newest = booster[booster.num_boosted_rounds() - 1].save_raw("json")
            content = {
                "arrays": ArrayRecord([np.frombuffer(newest, np.uint8)]),
                "metrics": MetricRecord({"num-examples": rows.num_row()}),
            }
            replies.append(Message(RecordDict(content), reply_to=message))
        replies.sort(key=lambda reply: reply.metadata.src_node_id)
        arrays, _ = strategy.aggregate_train(server_round, replies)
    grid.close()
    return xgboost.Booster(model_file=bytearray(arrays["0"].numpy()))
