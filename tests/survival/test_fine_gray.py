"""Figures are from survival's finegray in each stratum, and then coxph."""

import polars as pl
import pytest
from competing_data import mgus, mgus_sites
from support import close, errors, estimates, failure, fit, forget_between_rounds, r_figures
from survival_data import by_id

import trefed
from trefed.errors import StudyError

FORMULA = "Surv(months, outcome) ~ age + sex + mspike"
MODEL = {"method": "fine_gray", "formula": FORMULA, "cause": 1}
CASES = {
    "progression": {},
    "death": {"cause": 2},
    "breslow": {"ties": "breslow"},
    "strata": {"formula": f"{FORMULA} + strata(old)"},
    "sampling": {"weights": "v", "weight_type": "sampling"},
    "frequency": {"weights": "w", "weight_type": "frequency"},
    "cluster": {"cluster": "family"},
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_r(name):
    result, known = (
        fit(mgus_sites(), **MODEL | CASES[name]),
        r_figures("competing")["fine_gray"][name],
    )
    assert estimates(result) == close(known["estimates"])
    assert errors(result) == close(known["errors"])
    assert [result.null_log_likelihood, result.log_likelihood] == close(known["likelihoods"])
    assert list(result.tests) == ["wald", "robust_score"]
    assert [test.statistic for test in result.tests.values()] == close(known["tests"])
    trends = [test.statistic for test in result.proportional_hazards.values()]
    assert trends == close(known["trends"], 1e-5)


def test_causes_may_be_words(monkeypatch):
    forget_between_rounds(monkeypatch)
    names = {0: "alive", 1: "myeloma", 2: "died"}
    frame = mgus().with_columns(pl.col("outcome").replace_strict(names))
    result = fit(by_id(frame, "id"), **MODEL | {"cause": "myeloma", "censored": "alive"})
    assert estimates(result) == close(
        r_figures("competing")["fine_gray"]["progression"]["estimates"]
    )
    assert (result.events, result.competing_events, result.aic) == (115, 854, None)


def test_with_no_competing_event_it_is_a_robust_cox_model():
    formula = "Surv(futime, death) ~ age + sex"
    cox = fit(mgus_sites(), method="cox", formula=formula, robust=True)
    result = fit(mgus_sites(), {"min_count": 1}, **MODEL | {"formula": formula})
    assert estimates(result) + errors(result) == close(estimates(cox) + errors(cox))
    assert result.competing_events is None


@pytest.mark.parametrize("rare", [0, 2])
def test_a_few_competing_or_censored_people_are_hidden_and_not_refused(rare):
    outcome = pl.col("outcome")
    sites = by_id(mgus().filter((outcome != rare) | (outcome.cum_count().over(outcome) <= 4)), "id")
    result = fit(sites, **MODEL)
    assert result.competing_events is None
    assert result.blurred


def test_a_term_that_is_constant_in_each_stratum_is_aliased():
    result = fit(mgus_sites(), **MODEL | {"formula": f"{FORMULA} + I(old / 3) + strata(old)"})
    assert estimates(result)[:3] == close(
        r_figures("competing")["fine_gray"]["strata"]["estimates"]
    )
    assert estimates(result)[3] is None


def test_a_cause_that_no_one_has_is_an_error():
    assert "outcome == 7 has no events" in failure(mgus_sites(), **MODEL | {"cause": 7})


def test_the_message_for_three_codes_tells_competing_risks_from_status():
    message = failure(mgus_sites(), method="cox", formula=FORMULA)
    assert all(words in message for words in ("causes = [1, 2]", "fine_gray", "1 for censored"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"cause": 0}, "must differ"),
        ({"cause": "myeloma"}, "say which marks censoring"),
        ({"formula": "Surv(months) ~ age"}, r"Surv\(time, cause\)"),
        ({"formula": "Surv(age, months, outcome) ~ sex"}, "the outcome must be"),
        ({"robust": False}, "robust"),
    ],
)
def test_unsound_options_are_refused(changes, words):
    with pytest.raises(StudyError, match=words):
        fit(mgus_sites(), **MODEL | changes)


def test_it_runs_on_imputed_tables():
    imputation = {"method": "impute", "columns": ["mspike"], "m": 2, "iterations": 1}
    with trefed.simulate(mgus_sites()) as federation:
        analyses = {"filled": imputation, "main": MODEL | {"imputed": "filled"}}
        result = federation.run({"analyses": analyses})["main"]
    known = r_figures("competing")["fine_gray"]["progression"]
    # Only 11 values are missing.
    assert abs(result.n - 1384) < 10
    assert abs(estimates(result)[2] - known["estimates"][2]) < known["errors"][2] / 2
