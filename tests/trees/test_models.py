"""What both kinds of tree model promise: export, prediction, restarts and clear messages."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import support
import xgboost

from benchmarks import accuracy_trees, cases
from trefed.analyses import parse_options, parse_results
from trefed.errors import StudyError, TrefedError

METHODS = ["boosted_trees", "random_forest"]
PREDICTORS = "age + log(kappa) + creatinine + group + I(age < 70)"


@pytest.fixture(scope="module")
def people():
    names = pl.col("flc.grp").replace_strict(range(1, 11), list("aébçd") * 2)
    return support.rdata("survival", "flchain").sample(1_500, seed=0).with_columns(group=names)


@pytest.mark.parametrize(
    ("method", "family", "outcome"),
    [
        *[(method, "gaussian", "futime") for method in METHODS],
        *[(method, "binomial", "sex") for method in METHODS],
        *[(method, "multinomial", "floor(futime / 1800)") for method in METHODS],
        ("boosted_trees", "poisson", "death"),
    ],
)
def test_xgboost_predicts_what_we_do(people, tmp_path, method, family, outcome):
    options = {"formula": f"{outcome} ~ {PREDICTORS}", "n_estimators": 3, "max_depth": 4}
    results = support.run(support.split(people), method=method, family=family, **options)
    fit = parse_results(results.model_dump_json(by_alias=True))["main"]
    assert fit == results["main"]
    assert fit.n == 1_500
    ((suffix, content),) = fit.files().items()
    (path := tmp_path / f"main{suffix}").write_bytes(content)
    booster = xgboost.Booster(model_file=path)
    # No row lacked these in training.
    new = people.with_columns(
        pl.when(pl.int_range(1_500) % step > 0).then(name)
        for step, name in [(3, "age"), (5, "group")]
    )
    rows = fit.dmatrix(new)
    assert booster.predict(rows) == pytest.approx(fit.predict(new), rel=1e-5, abs=1e-6)
    shap = booster.predict(rows, pred_contribs=True).sum(axis=-1)
    assert shap == pytest.approx(booster.predict(rows, output_margin=True), rel=1e-4, abs=1e-5)


def test_xgboost_reads_splits_that_only_set_missing_values_apart(people):
    rows = people.with_columns(
        group=pl.when(pl.col("age") < 70).then("group"),
        huge=pl.when(pl.col("sex") == "F").then(1e39 * pl.col("lambda")),
        y=(pl.col("age") < 70).cast(int) + 2 * (pl.col("sex") == "F").cast(int),
    )
    options = {"n_estimators": 1, "learning_rate": 1.0, "reg_lambda": 0, "holdout": 0}
    fit = support.fit(
        support.split(rows), method="boosted_trees", formula="y ~ group + huge", **options
    )
    for predicted in (fit.predict(rows), fit.booster().predict(fit.dmatrix(rows))):
        assert predicted == pytest.approx(rows["y"].to_numpy(), abs=1e-5)


def test_xgboost_matches_a_frames_categories_by_name(people):
    # XGBoost 3.2 misreads a pandas frame's categories unless they are ASCII.
    people = people.with_columns(pl.col("group").replace({"é": "ee", "ç": "c"}))
    options = {"method": "boosted_trees", "formula": "kappa ~ age + group", "n_estimators": 3}
    fit = support.fit(support.split(people), max_depth=3, **options)
    frame = people.select(
        "age", pl.col("group").cast(pl.Enum(["d", "c", "b", "ee", "a"]))
    ).to_pandas()
    assert fit.booster().inplace_predict(frame) == support.close(fit.predict(people), rel=1e-5)
    with pytest.raises(StudyError, match="no level 'q'"):
        fit.predict(people.with_columns(group=pl.lit("q")))


@pytest.mark.parametrize("method", METHODS)
def test_sites_that_forget_give_the_same_model(people, monkeypatch, method):
    options = {"method": method, "formula": f"death ~ {PREDICTORS}", "family": "binomial"}
    options |= {"n_estimators": 2, "max_depth": 3}
    options |= {"subsample": 0.7} if method == "boosted_trees" else {}
    warm = support.fit(support.split(people), **options)
    support.forget_between_rounds(monkeypatch)
    assert support.fit(support.split(people), **options) == warm


def test_fitting_and_saving_need_no_xgboost():
    script = """
import sys
sys.modules["xgboost"] = None
import polars as pl, trefed
rows = pl.DataFrame({"x": range(60), "y": range(60)})
options = {"method": "boosted_trees", "formula": "y ~ x", "n_estimators": 1, "holdout": 0}
with trefed.simulate({"a": rows, "b": rows, "c": rows}) as federation:
    fit = federation.run({"analyses": {"main": options}})["main"]
assert fit.predict(rows)[0] < fit.predict(rows)[-1] and fit.files()
fit.booster()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.endswith("run: pip install 'trefed[trees]'\n")


def test_a_damaged_model_is_refused(people):
    options = {"method": "boosted_trees", "formula": "kappa ~ age", "n_estimators": 1}
    text = json.loads(support.run(support.split(people), **options).model_dump_json(by_alias=True))
    text["analyses"]["main"]["trees"][0]["left"][0] = 10**6
    with pytest.raises(TrefedError, match="damaged"):
        parse_results(json.dumps(text))["main"].predict(people)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"formula": "y ~ a * b"}, "instead of a:b"),
        ({"formula": "y ~ poly(a, 2)"}, "curves by themselves"),
        ({"max_bin": 256}, "less than or equal to 255"),
        ({"method": "random_forest", "max_features": 3}, "more than the 2 predictors"),
        ({"method": "random_forest", "family": "poisson"}, "family must be"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(StudyError, match=words):
        parse_options({"method": "boosted_trees", "formula": "y ~ a + b", **options}, "main")


@pytest.mark.parametrize(
    ("formula", "family", "words"),
    [
        ("group ~ age", "binomial", "multinomial"),
        ("kappa ~ age", "binomial", "must be 0/1"),
        ("I(0 - kappa) ~ age", "poisson", "must not be negative"),
        ("I(0 * kappa) ~ age", "gaussian", "the same in all"),
        ("I(0 * kappa) ~ age", "binomial", "the same in all"),
        ("group ~ age", "gaussian", "holds text"),
    ],
)
def test_bad_outcomes(people, formula, family, words):
    options = {"method": "boosted_trees", "formula": formula, "family": family}
    assert words in support.failure(support.split(people), **options)


def test_accuracy_on_sharply_different_sites():
    """One line of each method from benchmarks/accuracy.py, with fewer trees."""
    _, case = cases.cases(cases.DATASETS[0])
    boosted, forest = accuracy_trees.boosted_trees(case, 20), accuracy_trees.random_forest(case, 20)
    assert np.ptp([frame["death"].mean() for frame in case.sites.values()]) > 0.5
    assert boosted.meets_target(case)
    assert forest.meets_target(case)
    assert boosted.ours > max(boosted.best_site, boosted.flower)
