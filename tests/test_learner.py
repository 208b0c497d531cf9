"""What the predictive models share, tested through one that predicts a column of the data."""

import sys
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl
import pytest
import support
from sklearn import metrics

import trefed.analyses
from trefed.clients.learning.holdout import units_of
from trefed.clients.learning.learner import LearnerClient
from trefed.data.rows import Rows
from trefed.errors import StudyError
from trefed.extras import MissingExtraError, require
from trefed.options.learner import LearnerOptions
from trefed.results.learner import LearnerResult
from trefed.strategies.learning.learner import LearnerStrategy, Learning, Outcome
from trefed.strategies.learning.metrics import calibration


class EchoOptions(LearnerOptions):
    method: Literal["echo"] = "echo"


class EchoResult(LearnerResult):
    why_estimated = "it echoes"


class EchoStrategy(LearnerStrategy):
    def solve(self):
        yield from self.begin()
        self.learning.record(0, np.zeros(2))
        return EchoResult(**(yield from self.finish()))


@pytest.fixture
def held_out(monkeypatch):
    """Install the method `echo`, and collect the rows that its clients hold out."""
    frames = []

    class EchoClient(LearnerClient):
        def final_predictions(self):
            frames.append(self.rows.frame[self.held_out])
            parts = self.options.model.predictors.parts
            return np.array([self.rows.number(part)[self.held_out] for part in parts])

    echo = trefed.analyses.Analysis(EchoOptions, EchoClient, EchoStrategy, EchoResult)
    monkeypatch.setattr(trefed.analyses, "find_analysis", lambda method: echo)
    return frames


def risks(rows, seed=0):
    rng = np.random.default_rng(seed)
    p = rng.beta(0.6, 2, rows)
    return pl.DataFrame({"p": p, "y": (rng.random(rows) < p).astype(int)})


@pytest.mark.parametrize("sites", [2, 5])
def test_binary_metrics_match_scikit_learn(held_out, sites):
    frame = risks(10_000)
    fit = support.fit(
        support.split(frame, sites), method="echo", formula="y ~ p", family="binomial"
    )
    y, p = pl.concat(held_out).select("y", "p")
    assert fit.n_held_out == len(y) == pytest.approx(2_000, abs=150)
    assert fit.metrics.loss == support.close(metrics.log_loss(y, p))
    assert fit.metrics.brier == support.close(metrics.brier_score_loss(y, p))
    assert fit.metrics.accuracy == support.close(metrics.accuracy_score(y, p > 0.5))
    assert fit.metrics.auc == pytest.approx(metrics.roc_auc_score(y, p), abs=1e-3)
    groups = fit.metrics.calibration["1"]
    assert np.dot(groups.rows, groups.observed) == support.close(y.sum())
    assert np.dot(groups.rows, groups.predicted) == support.close(p.sum())
    assert "estimate" in fit.notes()[0]


@pytest.mark.parametrize(("sites", "rows", "within"), [(20, 1_000, 0.01), (2, 800, 0.1)])
def test_the_auc_of_small_sites_is_near_and_its_doubt_is_stated(held_out, sites, rows, within):
    options = {"method": "echo", "formula": "y ~ p", "family": "binomial"}
    fit = support.fit(support.split(risks(rows), sites), **options)
    exact = metrics.roc_auc_score(*pl.concat(held_out).select("y", "p"))
    assert abs(fit.metrics.auc - exact) <= min(within, fit.metrics.auc_doubt)
    # Two sites must each fill every bin alone, which leaves few bins.
    assert ("may be off by" in fit.notes()[-1]) == (sites == 2)


def test_multiclass_metrics_match_scikit_learn(held_out):
    rng = np.random.default_rng(0)
    p = rng.dirichlet([1, 1, 1], 6_000)
    y = (rng.random((6_000, 1)) > p.cumsum(axis=1)).sum(axis=1)
    frame = pl.DataFrame(p, schema=list("abc")).with_columns(y=y)
    options = {"method": "echo", "formula": "y ~ a + b + c", "family": "multinomial"}
    fit = support.fit(support.split(frame), **options)
    rows = pl.concat(held_out)
    y, p = rows["y"], rows.select("a", "b", "c").to_numpy()
    assert fit.metrics.loss == support.close(metrics.log_loss(y, p))
    assert fit.metrics.brier == support.close(metrics.brier_score_loss(y, p))
    auc = metrics.roc_auc_score(y, p, multi_class="ovr")
    assert fit.metrics.auc == pytest.approx(auc, abs=1e-3)


def test_regression_metrics_match_scikit_learn(held_out):
    frame = risks(2_000).with_columns(y=pl.col("y") + 1e9, p=pl.col("p") + 1e9)
    fit = support.fit(support.split(frame), method="echo", formula="y ~ p")
    y, p = pl.concat(held_out).select("y", "p")
    assert fit.metrics.rmse == support.close(metrics.root_mean_squared_error(y, p))
    assert fit.metrics.mae == support.close(metrics.mean_absolute_error(y, p))
    assert fit.metrics.r_squared == support.close(metrics.r2_score(y, p))


def test_a_class_with_few_held_out_people_has_no_auc(held_out):
    frame = risks(1_000).with_columns(y=(pl.int_range(1_000) < 25).cast(int))
    fit = support.fit(support.split(frame), method="echo", formula="y ~ p", family="binomial")
    assert 0 < pl.concat(held_out)["y"].sum() < 10
    assert fit.metrics.auc is None
    assert not fit.metrics.calibration
    assert "withheld" in fit.notes()[-1]


@pytest.mark.parametrize(
    ("study", "options"), [({"cohort": {"person": "id"}}, {}), ({}, {"cluster": "id"})]
)
def test_people_and_clusters_are_held_out_whole(held_out, study, options):
    frame = risks(3_000).with_columns(id=pl.int_range(3_000) % 600, p=pl.int_range(3_000) % 600)
    sites = support.split(frame, by="id")
    support.fit(sites, study=study, method="echo", formula="y ~ p", **options)
    assert set(pl.concat(held_out)["p"].value_counts()["count"]) == {5}


def test_a_person_in_two_clusters_joins_them():
    rows = Rows(pl.DataFrame({"ward": [1, 1, 2, 2, 3]}), np.arange(5), np.array([0, 1, 1, 2, 3]))
    units = units_of(rows, "ward")
    assert len(set(units[:4])) == 1
    assert units[4] != units[0]


def test_too_few_held_out_people_are_refused(held_out):
    sites = support.split(risks(150))
    assert "holdout" in support.failure(sites, method="echo", formula="y ~ p", holdout=0.015)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"formula": "y ~ 1"}, "at least one predictor"),
        ({"formula": "y ~ y + p"}, "also be a predictor"),
        ({"formula": "y ~ p + offset(p)"}, "offset"),
        ({"formula": "y ~ p", "family": "poisson"}, "family must be"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(StudyError, match=words):
        EchoOptions.checked(options, "study")


def test_calibration_groups_hold_no_small_count():
    rng = np.random.default_rng(0)
    chances = np.linspace(0, 1, 60) ** 3
    bins = np.array([np.full(60, 20), rng.binomial(20, chances), 20 * chances])
    groups = calibration(bins, 10)
    events = np.rint(np.multiply(groups.rows, groups.observed))
    assert sum(groups.rows) == 1_200
    assert all(count == 0 or count >= 10 for count in [*events, *(groups.rows - events)])


def test_early_stopping_keeps_the_best_step():
    options = EchoOptions(formula="y ~ p", patience=2)
    learning = Learning(options, Outcome(1, 1, np.zeros(1), 1.0, 10))
    never = replace(learning, options=options.model_copy(update={"early_stopping": False}))
    never.steps, never.losses = [], []
    stops = []
    for step, loss in enumerate([5.0, 3.0, 4.0, 3.0]):
        for record in (learning, never):
            record.record(step, np.array([0.0, loss]))
        stops.append(learning.should_stop)
    assert (learning.best, stops) == (1, [False, False, False, True])
    assert (never.best, never.should_stop) == (3, False)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(MissingExtraError, match=r"pip install 'trefed\[trees\]'"):
        require("xgboost")
