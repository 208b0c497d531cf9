"""Boosted trees and random forests."""

import os
from collections.abc import Iterator

import numpy as np
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import roc_auc_score

from benchmarks import harness
from trefed.arrays import Floats

_TEST_ROWS = 50_000
_CORES = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count() or 1))
# The peers take minutes for 100 trees of a million rows. Fewer trees spread trefed's set-up less.
_FOREST_TREES = 20


def problem(rows: int) -> tuple[Floats, Floats]:
    """Return 20 columns, and an outcome with a curve and an interaction."""
    x, rng = harness.covariates(rows, 20)
    signal = x @ rng.normal(0, 0.3, 20) + x[:, 0] * x[:, 1] - np.abs(x[:, 2])
    return x, (rng.logistic(size=rows) < signal).astype(float)


def run(rows: int) -> Iterator[harness.Comparison]:
    """Every tool trains on all the rows, and its time includes binning. AUCs are on new rows."""
    x, y = problem(rows + _TEST_ROWS)
    frame, terms = harness.frame_of(x, y=y)
    train, test, new, truth = frame[:rows], frame[rows:], x[rows:], y[rows:]
    x, y, sites = x[:rows], y[:rows], harness.split(train)
    common = {"formula": f"y ~ {terms}", "family": "binomial", "holdout": 0}

    def aucs(ours: Floats, peer: str, theirs: Floats) -> str:
        return f"AUC {roc_auc_score(truth, ours):.4f}, {peer} {roc_auc_score(truth, theirs):.4f}"

    settings = {"n_estimators": 50, "max_depth": 6, "learning_rate": 0.3}
    booster = xgboost.XGBClassifier(tree_method="hist", n_jobs=_CORES, **settings)
    scikit = HistGradientBoostingClassifier(
        max_iter=50, max_depth=6, max_leaf_nodes=None, learning_rate=0.3, early_stopping=False
    )
    others = {"XGBoost": lambda: booster.fit(x, y), "scikit-learn": lambda: scikit.fit(x, y)}
    options = {"method": "boosted_trees", **common, **settings}
    ours, fit, exchanges, peers = harness.race(sites, options, others, 5)
    remark = aucs(fit.predict(test), "XGBoost", booster.predict_proba(new)[:, 1])
    task = f"boosted trees, 50 of depth 6, {rows:,} × 20"
    yield harness.Comparison(task, ours, peers, exchanges, [remark])

    settings = {"n_estimators": _FOREST_TREES, "max_depth": 12, "min_samples_leaf": 10}
    ours, fit, exchanges = harness.time_trefed(
        sites, {"method": "random_forest", **common, **settings}
    )
    forest = RandomForestClassifier(n_jobs=_CORES, random_state=0, **settings)
    call = (
        f"ranger(x = d[1:20], y = factor(d$y), probability = TRUE, num.trees = {_FOREST_TREES}, "
        f"max.depth = 12, min.node.size = 20, num.threads = {_CORES}, verbose = FALSE)"
    )
    peers = {"scikit-learn": harness.best_time(lambda: forest.fit(x, y))[0]}
    if rows <= harness.SLOW_PEER_ROWS:
        peers["ranger"], _ = harness.time_in_r(train, "library(ranger)", call, "fit$num.trees")
    remark = aucs(fit.predict(test), "scikit-learn", forest.predict_proba(new)[:, 1])
    task = f"random forest, {_FOREST_TREES} of depth 12, {rows:,} × 20"
    yield harness.Comparison(task, ours, peers, exchanges, [remark])
