"""Absolute risk from a Cox model. Figures are from `survfit`, by tests/r/baseline.R."""

import numpy as np
import polars as pl
import pytest
from support import close, failure, fit, forget_between_rounds, r_figures
from validation_data import eras

import trefed
from trefed.errors import StudyError

FORMULA = "Surv(months, death) ~ age + size + nodes"
TIMES = [12, 60, 96]
NEW = pl.DataFrame({"age": [45, 70], "size": ["<=20", ">50"], "nodes": [0, 6], "meno": [0, 0]})
CASES = {
    "efron": {},
    "breslow": {"ties": "breslow"},
    "weighted": {"weights": "w", "weight_type": "sampling"},
    "stratified": {"formula": FORMULA + " + strata(meno)"},
}


def cox(sites=None, policy=None, **options):
    return fit(sites or eras(), policy, **{"method": "cox", "formula": FORMULA} | options)


def survival(result, site=None):
    return next(curve.survival for curve in result.baseline.curves if curve.site == site)


def ladder(events):
    """Return a site whose events come just before some times, which 40 others outlast."""
    rng = np.random.default_rng(len(events))
    time = np.append(events, np.full(40, 100.0)) - rng.uniform(0, 0.4, len(events) + 40)
    return pl.DataFrame({"time": time, "event": time < 99, "x": rng.normal(size=len(time))})


@pytest.mark.parametrize("case", CASES)
def test_risks_agree_with_r(case):
    times, expected = [*TIMES, 150], r_figures("baseline")[case]
    result = cox(policy={"min_count": 1}, times=times, by_site=True, **CASES[case])
    assert np.array([result.predict(NEW, time=t) for t in times]) == close(
        np.array(expected["mean"])
    )
    for site in ("early", "middle"):
        risks = np.array([result.predict(NEW, time=t, site=site) for t in times])
        assert risks == close(np.array(expected["sites"][site]))


def test_default_policy_with_rebuilt_sites_and_a_saved_result(monkeypatch, tmp_path):
    forget_between_rounds(monkeypatch)
    cox(times=TIMES, by_site=True).save(tmp_path / "cox.json")
    result, expected = trefed.load(tmp_path / "cox.json"), r_figures("baseline")["efron"]
    assert not result.blurred
    assert result.predict(NEW, time=60) == close(expected["mean"][1])
    assert result.predict(NEW, time=96, site="late") == close(expected["sites"]["late"][2])
    assert np.isnan(result.predict(NEW.with_columns(age=None), time=60)).all()
    with pytest.raises(StudyError, match="only at its `times`: 12, 60, 96"):
        result.predict(NEW, time=61)


def test_a_column_far_from_zero_loses_nothing():
    sites = {name: frame.with_columns(pl.col("age") + 1e5) for name, frame in eras().items()}
    risks = cox(sites, times=[60]).predict(NEW.with_columns(pl.col("age") + 1e5), time=60)
    assert risks == close(r_figures("baseline")["efron"]["mean"][1])


def test_times_with_a_few_events_between_them_are_not_both_shown():
    sites = {name: ladder([1.0] * 10 + [2.0] + [3.0] * 10) for name in "abc"}
    result = cox(sites, formula="Surv(time, event) ~ x", times=[0.5, 1, 2, 3, 101])
    assert [value is not None for value in survival(result)] == [False, True, False, True, False]


def test_a_sites_few_events_are_neither_shown_nor_left_to_subtraction():
    sites = {name: ladder([1.0] * 12 + [2.0] * 12) for name in "ab"}
    sites["c"] = ladder([1.0] * 2 + [2.0] * 12)
    options = {"formula": "Surv(time, event) ~ x", "times": [1, 2]}
    result = cox(sites, by_site=True, **options)
    assert survival(result, "c")[0] is None
    assert "the baseline at each site" in result.blur_reason
    assert survival(result) == close(survival(cox(sites, **options)))
    exact = cox(sites, {"min_count": 1}, by_site=True, **options)
    assert survival(result, "a") != close(survival(exact, "a"), 1e-4)


def test_a_second_run_one_event_later_has_its_baseline_blurred():
    sites = {name: ladder([1.0] * 12 + [3.0] * 12) for name in "ab"}
    sites["c"] = ladder([1.0] * 12 + [2.0] + [3.0] * 12)
    with trefed.simulate(sites) as fed:
        first, second = (fed.cox("Surv(time, event) ~ x", times=[time]) for time in (1, 2))
    assert not first.blurred
    assert "in 'the baseline'" in second.blur_reason
    assert second.params.tolist() == first.params.tolist()
    exact = cox(sites, formula="Surv(time, event) ~ x", times=[2])
    assert survival(second) != close(survival(exact), 1e-4)
    assert survival(second) == close(survival(exact), 0.1)


@pytest.mark.parametrize(("lost", "is_exact"), [(2, False), (12, True)])
def test_tied_events_do_not_give_the_few_who_were_censored_between_them(lost, is_exact):
    time = np.r_[[1.0] * 30, [1.5] * lost, [2.0] * 40, 3 + np.arange(130 - lost) / 9]
    frame = pl.DataFrame({"time": time, "event": np.isin(time, [1, 2]), "x": np.arange(200) % 2})
    options = {"formula": "Surv(time, event) ~ x", "ties": "breslow", "times": [1, 2]}
    sites = dict.fromkeys("abc", frame)
    hazard = -np.log(survival(cox(sites, {"min_count": 1}, **options)))
    assert 40 / (hazard[1] - hazard[0]) == close(200 - 30 - lost)
    assert cox(sites, **options).blurred != is_exact


def test_a_policy_must_list_each_sites_own_figures():
    policy = {"methods": ["cox"]}
    assert cox(policy=policy, times=TIMES).baseline
    options = {"method": "cox", "formula": FORMULA, "times": TIMES, "by_site": True}
    assert "by_site" in failure(eras(), policy, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by_site": True}, "give its `times`"),
        ({"times": [5, 1]}, "later than the one before"),
        ({"times": [5], "privacy": {"epsilon": 1, "delta": 1e-6}}, "leave out times"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(StudyError, match=message):
        cox(**options)
