"""Boosted trees and random forests. Every tool trains on all the rows, and its time includes
binning. Scores are on new rows."""

import os
from collections.abc import Iterator
from dataclasses import replace

import lightgbm
import numpy as np
import xgboost
from sklearn import ensemble

from benchmarks import harness
from benchmarks.cases import DATASETS, Case, cases
from trefed.arrays import Floats

_TEST_ROWS = 50_000
_CORES = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count() or 1))
# The peers take minutes for 100 trees of a million rows. Fewer trees spread trefed's set-up less.
_FOREST_TREES = 20


def problem(rows: int, columns: int = 20) -> Case:
    """Return normal columns, and an outcome with a curve and an interaction."""
    x, rng = harness.covariates(rows + _TEST_ROWS, columns)
    slopes = rng.normal(0, 0.3, columns) * (20 / columns) ** 0.5
    signal = x @ slopes + x[:, 0] * x[:, 1] - np.abs(x[:, 2])
    frame, _ = harness.frame_of(x, y=(rng.logistic(size=len(x)) < signal).astype(float))
    sites, test = harness.split(frame[:rows]), frame[rows:]
    return Case(f"{rows:,} × {columns}", "even", "binomial", "y", frame.columns[:-1], sites, test)


def survey() -> Case:
    """Return a real survey, at sites with 1%, 9% and 90% of its rows."""
    case = next(cases(next(dataset for dataset in DATASETS if dataset.name == "TV16")))
    rows, share = case.train, case.train.height // 100
    sites = {"a": rows[:share], "b": rows[share : 10 * share], "c": rows[10 * share :]}
    name = f"TV16, {rows.height:,} × {len(case.predictors)}, unequal sites"
    return replace(case, name=name, sites=sites)


def run(rows: int) -> Iterator[harness.Comparison]:
    """Most of the cost of a small or wide problem is its histograms, and not its rows."""
    large = problem(rows)
    yield boosted(large, trees=50, turns=2)
    yield boosted(problem(rows // 10), trees=50, turns=2)
    yield boosted(problem(rows // 10, 200), trees=10, turns=1)
    yield boosted(survey(), trees=50, turns=2)
    yield forest(large)


def boosted(case: Case, trees: int, turns: int) -> harness.Comparison:
    """Time trees of depth 6 on 255 bins, with no other limit on their leaves."""
    settings = {"n_estimators": trees, "max_depth": 6, "learning_rate": 0.3}
    models = {
        "LightGBM": lightgbm.LGBMClassifier(num_leaves=64, n_jobs=_CORES, verbose=-1, **settings),
        "XGBoost": xgboost.XGBClassifier(tree_method="hist", n_jobs=_CORES, **settings),
        "scikit-learn": ensemble.HistGradientBoostingClassifier(
            max_iter=trees,
            max_depth=6,
            max_leaf_nodes=None,
            learning_rate=0.3,
            early_stopping=False,
        ),
    }
    x, y, new = _matrices(case)
    others = {name: lambda model=model: model.fit(x, y) for name, model in models.items()}
    options = _options(case, method="boosted_trees", **settings)
    ours, fit, exchanges, peers = harness.race(case.sites, options, others, turns)
    fastest = min(peers, key=peers.__getitem__)
    remark = _aucs(case, fit.predict(case.test), fastest, models[fastest].predict_proba(new))
    task = f"boosted trees, {trees} of depth 6, {case.name}"
    return harness.Comparison(task, ours, peers, exchanges, [remark])


def forest(case: Case) -> harness.Comparison:
    """Time a forest of depth 12."""
    settings = {"n_estimators": _FOREST_TREES, "max_depth": 12, "min_samples_leaf": 10}
    options = _options(case, method="random_forest", **settings)
    ours, fit, exchanges = harness.time_trefed(case.sites, options)
    x, y, new = _matrices(case)
    peer = ensemble.RandomForestClassifier(n_jobs=_CORES, random_state=0, **settings)
    call = (
        f"ranger(x = d[1:20], y = factor(d$y), probability = TRUE, num.trees = {_FOREST_TREES}, "
        f"max.depth = 12, min.node.size = 20, num.threads = {_CORES}, verbose = FALSE)"
    )
    peers = {"scikit-learn": harness.best_time(lambda: peer.fit(x, y))[0]}
    if len(x) <= harness.SLOW_PEER_ROWS:
        peers["ranger"], _ = harness.time_in_r(case.train, "library(ranger)", call, "fit$num.trees")
    remark = _aucs(case, fit.predict(case.test), "scikit-learn", peer.predict_proba(new))
    task = f"random forest, {_FOREST_TREES} of depth 12, {case.name}"
    return harness.Comparison(task, ours, peers, exchanges, [remark])


def _options(case: Case, **options: object) -> dict[str, object]:
    return {"formula": case.formula, "family": case.family, "holdout": 0, **options}


def _matrices(case: Case) -> tuple[Floats, Floats, Floats]:
    return case.matrix(case.train), case.y(case.train), case.matrix(case.test)


def _aucs(case: Case, ours: Floats, peer: str, chances: Floats) -> str:
    return f"AUC {case.score(ours):.4f}, {peer} {case.score(chances[:, 1]):.4f}"
