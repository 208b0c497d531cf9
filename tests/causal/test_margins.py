"""Standardised means, against the delta method by hand in R, and emmeans."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from support import close, forget_between_rounds, r_figures, split
from weighted_data import smokers, treated

import trefed
from trefed.errors import AnalysisError, StudyError
from trefed.privacy.policy import Policy

BINOMIAL = {"method": "glm", "family": "binomial"}
LOGISTIC = BINOMIAL | {"formula": "death ~ qsmk * age + sex + wt71 + exercise"}
COUNTS = {
    "method": "glm",
    "formula": "death ~ hormon * meno + nodes + offset(log(years))",
    "family": "poisson",
}
EXACT = {"differencing": False}
SMALL = BINOMIAL | {"formula": "death ~ rare * born + exercise + race + sex"}


def study(model, frame=None, setting=None, policy=None, **options):
    frame = smokers() if frame is None else frame
    sites = split(frame, by="household" if "household" in frame else None)
    analyses = {"fit": model, "main": {"method": "margins", "of": "fit", **options}}
    with trefed.simulate(sites, Policy(**policy or {}), **setting or {}) as federation:
        return federation.run({"analyses": analyses})


def margins(*args, **options):
    return study(*args, **options)["main"]


def figures(margin, field):
    parts = (margin.means, margin.differences, margin.ratios)
    return [getattr(found, field) for part in parts for found in part.values()]


def assert_agrees(result, expected, rel=1e-5):
    assert not result.blurred
    for margin, r in zip(result.margins, expected, strict=True):
        assert figures(margin, "estimate") == close(r["estimate"], rel)
        assert figures(margin, "std_error") == close(r["std_error"], rel)


def test_risks_overall_and_in_subgroups(monkeypatch):
    forget_between_rounds(monkeypatch)
    result = margins(LOGISTIC, variable="qsmk", by="sex")
    assert_agrees(result, r_figures("margins")["by_sex"])
    assert [(m.group, m.n) for m in result.margins] == [(None, 1566), ("0", 762), ("1", 804)]
    risk, ratio, sides = result.means["1"], result.ratios["1"], np.array([-1.959964, 1.959964])
    spread = risk.std_error / (risk.estimate * (1 - risk.estimate))
    assert [risk.lower, risk.upper] == close(expit(logit(risk.estimate) + sides * spread))
    limits = ratio.estimate * np.exp(sides * ratio.std_error / ratio.estimate)
    assert [ratio.lower, ratio.upper] == close(limits)


def test_a_site_with_no_rows_changes_nothing():
    sites = split(smokers()) | {"empty": smokers().clear()}
    main = {"method": "margins", "of": "fit", "variable": "qsmk", "by": "sex"}
    with trefed.simulate(sites) as federation:
        result = federation.run({"analyses": {"fit": LOGISTIC, "main": main}})["main"]
    assert_agrees(result, r_figures("margins")["by_sex"])


def test_the_effect_in_the_treated():
    result = margins(LOGISTIC, variable="qsmk", where="qsmk == 1")
    assert_agrees(result, r_figures("margins")["treated"])


def test_a_number_moves_its_spline_and_what_is_derived_from_it():
    spline = "ns(age, knots=[35, 50])"
    setting = {
        "derive": {"heavy": "smokeintensity * (age > 40)"},
        "variables": {"age": {"bounds": [20, 80]}},
    }
    model = BINOMIAL | {"formula": f"death ~ {spline} + heavy + sex", "link": "probit"}
    result = margins(model, setting=setting, variable="age", at=np.array([30, 45, 60, 70]))
    assert_agrees(result, r_figures("margins")["curved"])
    assert result.figures()[0].series[0].x == (30, 45, 60, 70)


def test_a_factor_with_sampling_weights():
    model = BINOMIAL | {
        "formula": "death ~ exercise + age",
        "weights": "w",
        "weight_type": "sampling",
    }
    assert_agrees(margins(model, variable="exercise"), r_figures("margins")["weighted"])


def test_grouped_outcomes_count_their_trials():
    people = smokers().with_columns(decade=pl.col("age") // 10, home=pl.col("household") % 30)
    cells = people.group_by("home", "qsmk", "decade", maintain_order=True).agg(
        died=pl.sum("death"), lived=(1 - pl.col("death")).sum()
    )
    one, many = (
        margins(BINOMIAL | {"formula": f"{outcome} ~ qsmk + decade"}, rows, variable="qsmk")
        for outcome, rows in [("death", people), ("cbind(died, lived)", cells)]
    )
    for field in ("estimate", "std_error"):
        assert figures(many.margins[0], field) == close(figures(one.margins[0], field))


@pytest.mark.parametrize(("name", "offset"), [("counts", True), ("rates", False)])
def test_an_offset_is_kept_or_left_out(name, offset):
    result = margins(COUNTS, treated(), policy=EXACT, variable="hormon", offset=offset)
    assert_agrees(result, r_figures("margins")[name])


def test_clustered_models():
    gee = {"formula": "death ~ qsmk + age", "cluster": "household", "correlation": "exchangeable"}
    result = margins(BINOMIAL | gee | {"method": "gee"}, variable="qsmk")
    assert_agrees(result, r_figures("margins")["gee"])
    mixed = {"method": "lmm", "formula": "wt82_71 ~ qsmk * sex + age + (1 | household)"}
    means = margins(mixed, variable="qsmk").means.values()
    for field, expected in r_figures("margins")["lmm"].items():
        assert [getattr(mean, field) for mean in means] == close(expected, 1e-4)


@pytest.mark.parametrize("method", ["multinomial", "ordinal"])
def test_each_level_of_a_factor_has_its_chance(method):
    model = {"method": method, "formula": "exercise ~ qsmk + age + sex"}
    setting = {"variables": {"exercise": {"levels": ["e0", "e1", "e2"]}}}
    result = margins(model, setting=setting, variable="qsmk")
    assert_agrees(result, r_figures("margins")[method])
    assert ([m.level for m in result.margins], result.means) == (["e0", "e1", "e2"], {})


@pytest.mark.parametrize("law", ["weibull", "lognormal", "loglogistic"])
def test_an_aft_model_gives_risks_by_each_time(law):
    model = {
        "method": "aft",
        "formula": "Surv(years, death) ~ hormon + age + nodes",
        "distribution": law,
    }
    result = margins(model, treated(), policy=EXACT, variable="hormon", times=[2, 5])
    assert_agrees(result, r_figures("margins")["aft"][law])


def test_left_out_covariances_leave_exact_means_and_close_errors(monkeypatch):
    # This fit would be blurred for its few events. Keep it exact, to see what margins add.
    monkeypatch.setattr("trefed.strategies.regression.base.FEWEST", "not blurred")
    results, (expected,) = study(SMALL, variable="rare"), r_figures("margins")["small"]
    assert np.isnan(results["fit"].covariance).any()
    result = results["main"]
    assert "standard errors" in result.blur_reason
    assert figures(result.margins[0], "estimate") == close(expected["estimate"], 1e-5)
    errors = figures(result.margins[0], "std_error")
    assert errors == close(expected["std_error"], 0.35)
    assert errors != close(expected["std_error"], 1e-4)


def test_cohorts_that_differ_by_one_person_give_nothing_of_them():
    model = {"method": "glm", "formula": "wt82_71 ~ qsmk + wt71"}
    frame = smokers().with_columns(pl.col("seqn").rank("ordinal"))
    with trefed.simulate(split(frame)) as federation:
        fit = federation.glm(model["formula"])
        fed = federation.using(fits={"fit": fit})
        everyone = fed.margins(of="fit", variable="qsmk")
        others, again = (fed.margins(of="fit", variable="qsmk", where="seqn > 1") for _ in "12")
    assert (everyone.blurred, others.blurred, others) == (False, True, again)
    exact = fit.predict(frame.filter(pl.col("seqn") > 1).with_columns(qsmk=0)).mean()
    mean = others.means["0"]
    assert mean.estimate != close(exact, 1e-8)
    assert abs(mean.estimate - exact) < 0.5 * mean.std_error
    assert mean.std_error != close(everyone.means["0"].std_error, 1e-6)
    # In this model the difference is a coefficient, which no one's leaving moves.
    assert others.differences["1"].estimate == close(fit.params["qsmk"])


def test_a_subgroup_with_a_small_cell_of_a_term_is_blurred():
    model = {"method": "glm", "formula": "wt82_71 ~ qsmk + race + age"}
    first = pl.col("seqn").rank("ordinal").over("race")
    frame = smokers().with_columns(part=1 * (first <= pl.when(race=1).then(5).otherwise(300)))
    assert margins(model, frame, variable="qsmk", by="part").blurred


def test_a_value_that_leaves_one_persons_prediction_is_refused():
    model = COUNTS | {"formula": "nodes ~ age + hormon:I(pid / 1000)"}
    frame = treated().with_columns(pl.when(pid=1).then(6000).otherwise("pid").alias("pid"))
    slope = trefed.simulate(split(frame)).glm(model["formula"], family="poisson").params.iloc[-1]
    with pytest.raises(AnalysisError, match="max_dominance"):
        margins(model, frame, variable="hormon", at=[0, 5 / slope])


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (LOGISTIC, {"variable": "age"}, "give the values to compare with `at`"),
        (LOGISTIC, {"variable": "wt7"}, "'wt7'.*did you mean 'wt71'"),
        (LOGISTIC, {"variable": "death"}, "do not use 'death'"),
        (LOGISTIC, {"variable": "exercise", "at": ["e0", "e3"]}, "no level 'e3'"),
        (LOGISTIC, {"variable": "age", "at": ["old"]}, "no prediction"),
        (BINOMIAL | {"formula": "death ~ log(age)"}, {"variable": "age", "at": [0, 1]}, "'age'"),
        (BINOMIAL | {"formula": "death ~ age + born"}, {"variable": "born", "at": [1]}, "aliased"),
    ],
)
def test_what_cannot_be_standardised_fails_clearly(model, options, words):
    with pytest.raises(AnalysisError, match=words):
        margins(model, **options)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (LOGISTIC, {"times": [1]}, "leave out `times`"),
        (LOGISTIC, {"offset": False}, "no offset"),
        (LOGISTIC, {"at": [1, 1.0]}, "listed twice"),
        ({"method": "aft", "formula": "Surv(age, death) ~ qsmk"}, {}, "give the `times`"),
        ({"method": "quantiles", "columns": ["age"]}, {}, "one of glm"),
    ],
)
def test_options_that_do_not_suit_the_model_are_refused(model, options, words):
    with pytest.raises(StudyError, match=words):
        margins(model, variable="qsmk", **options)
