import numpy as np
import pytest
from private_cohorts import (
    BY_PERSON,
    EFFECTS,
    SHAPE,
    STUDY,
    TERMS,
    check_with_hostile_requests,
    followed,
    saved,
)
from support import errors, estimates, failure, fit, forget_between_rounds, split
from survival_data import kaplan_meier

from trefed.analyses import parse_study
from trefed.errors import StudyError
from trefed.stats.survival.risk_sets import PartialLikelihood, RiskSets

RIGHT = f"Surv(time, event) ~ {TERMS}"
# The intercept and slopes of log T in `followed`.
AFT_TRUTH = np.append(np.log(6) + EFFECTS[:2] @ [60, 5] / SHAPE, -EFFECTS / SHAPE)


def options(method, formula=RIGHT, epsilon=20, **more):
    return {"method": method, "formula": formula, "privacy": {"epsilon": epsilon}} | more


def gaps(result, truth):
    return np.abs(estimates(result) - truth) / errors(result)


def test_cox_recovers_the_hazard_ratios_at_cold_sites_of_unequal_size(monkeypatch, tmp_path):
    forget_between_rounds(monkeypatch)
    frame = followed(8000)
    sites = {"large": frame[:6400], "middling": frame[6400:7600], "small": frame[7600:]}
    result = saved(sites, STUDY, options("cox", RIGHT + " + strata(region)"), tmp_path)
    assert gaps(result, EFFECTS).max() < 6
    # The information on a log hazard ratio is about the events times its covariate's variance.
    assert 0.7 < errors(result)[0] * 10 * frame["event"].sum() ** 0.5 < 2
    assert result.events == pytest.approx(frame["event"].sum(), rel=0.03)
    assert result.tests["wald"].p_value < 1e-9
    assert "random blocks" in result.summary()


def test_each_strata_factors_add_up_to_its_own_information():
    rng = np.random.default_rng(0)
    stop, event, strata = (
        rng.integers(2, 9, 5000) * 1.0,
        rng.random(5000) < 0.5,
        np.arange(5000) % 7,
    )
    start, x = rng.uniform(0, 1, 5000) * stop, rng.normal(size=(5000, 2))

    def likelihood(rows, strata):
        sets = RiskSets(stop[rows], event[rows], start[rows], strata)
        return PartialLikelihood(sets, x[rows][sets.order, 0]), x[rows][sets.order]

    whole, design = likelihood(slice(None), strata)
    d, c, stratum = whole.stratum_factors(design)
    for k in range(7):
        alone, design = likelihood(strata == k, None)
        assert d * c * (stratum == k) @ d.T == pytest.approx(alone.derivatives(design)[1])


@pytest.mark.parametrize(
    ("distribution", "draw", "formula"),
    [
        ("weibull", None, RIGHT),
        ("weibull", None, f"Surv(before, after, type = 'interval2') ~ {TERMS}"),
        ("loglogistic", lambda rng, size: rng.logistic(size=size), RIGHT),
    ],
    ids=["weibull", "intervals", "loglogistic"],
)
def test_aft_recovers_the_time_ratios_and_the_scale(distribution, draw, formula):
    sites = split(followed(6000, errors=draw))
    result = fit(sites, None, STUDY, **options("aft", formula, distribution=distribution))
    assert gaps(result, AFT_TRUTH).max() < 6
    assert abs(result.log_scale.estimate + np.log(SHAPE)) < 6 * result.log_scale.std_error < 0.2
    assert errors(result)[1] < 0.004


def test_aft_by_cluster_at_cold_sites(monkeypatch, tmp_path):
    forget_between_rounds(monkeypatch)
    sites = split(followed(6000), by="ward")
    result = saved(sites, BY_PERSON, options("aft", epsilon=80, cluster="ward"), tmp_path)
    assert gaps(result, AFT_TRUTH).max() < 6
    assert result.clusters == pytest.approx(1000, abs=30)
    assert result.hazard_ratios["arm[T.b]"].lower > 1


@pytest.mark.parametrize("method", ["cox", "aft"])
def test_no_interval_is_given_when_noise_swamps_the_information(method, tmp_path):
    formula = "Surv(time, event) ~ (age + dose + w + arm + region)^2"
    result = saved(split(followed(3000)), STUDY, options(method, formula, epsilon=1), tmp_path)
    assert result.covariance is None
    assert not result.tests
    assert "No standard errors" in result.summary()


def test_too_few_events_for_the_noise():
    frame = followed(3000, typical=1e6)
    assert "too few" in failure(split(frame), None, STUDY, **options("cox", epsilon=1))


def curves(formula="Surv(time, event) ~ region", **more):
    return options("survival_curves", formula, **{"times": [0, 1, 2, 4, 8, 11, 12]} | more)


@pytest.mark.parametrize("response", ["time, event", "entry, time, event"])
def test_curves_become_kaplan_meier_as_epsilon_grows(response, monkeypatch, tmp_path):
    forget_between_rounds(monkeypatch)
    frame = followed(4000)
    frame = frame.with_columns(
        time=frame["time"].clip(None, 8.0), event=frame["event"] * (frame["time"] < 8)
    )
    frame = frame.filter(frame["entry"] < frame["time"])
    more = curves(f"Surv({response}) ~ 1", epsilon=900)
    (curve,) = saved(split(frame), STUDY, more, tmp_path).curves
    time, event = frame["time"].to_numpy(), frame["event"].to_numpy() == 1
    entry = frame["entry"].to_numpy() * ("entry" in response)
    for found in curve.intervals[:4]:
        a, b = found.start, found.stop
        deaths = np.sum(event & (time > a) & (time <= b))
        exposure = np.sum(time.clip(a, b) - entry.clip(a, b))
        survival, _ = kaplan_meier(entry, time, event, b)
        assert found.events == pytest.approx(deaths, abs=2.5)
        assert found.rate.estimate == pytest.approx(deaths / exposure, rel=0.01)
        assert found.survival.estimate == pytest.approx(survival, abs=0.003)
    assert curve.intervals[-1].survival is None


def test_noisy_curves_fall_and_their_intervals_include_the_noise():
    sites = split(followed(5000))
    result = fit(sites, None, STUDY, **curves(epsilon=1))
    exact = fit(sites, None, STUDY, **curves() | {"privacy": None})
    for noisy, curve in zip(result.curves, exact.curves, strict=True):
        shown = [i.survival for i in noisy.intervals if i.survival]
        assert [s.estimate for s in shown] == sorted((s.estimate for s in shown), reverse=True)
        assert (
            abs(shown[1].estimate - curve.intervals[1].survival.estimate) < 6 * shown[1].std_error
        )
    assert shown[1].std_error > curve.intervals[1].survival.std_error
    assert "Noise hides" in result.summary()


@pytest.mark.parametrize(
    "more",
    [
        options("cox", "Surv(time, event) ~ age + offset(dose / 9)", ties="breslow"),
        options(
            "cox",
            "Surv(entry, time, event) ~ age + dose + strata(region)",
            weights="w",
            weight_type="sampling",
        ),
        options("aft", "Surv(time, event) ~ age", distribution="exponential", cluster="ward"),
        options("aft", "Surv(before, after, type = 'interval2') ~ age", distribution="lognormal"),
        curves(),
        curves("Surv(entry, time, event) ~ region + site"),
    ],
    ids=["cox", "cox with strata", "clusters", "intervals", "curves", "late entry"],
)
@pytest.mark.parametrize("study", [STUDY, BY_PERSON], ids=["rows", "people"])
def test_no_one_moves_a_sum_by_more_than_its_sensitivity(more, study, monkeypatch):
    more = more | {"privacy": {"epsilon": 60}}
    check_with_hostile_requests(followed(900), study, more, monkeypatch, spared=("sites",))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (options("cox", cluster="ward"), "name the cohort's person"),
        (options("cox", time_transform="log"), "leave out time_transform"),
        (options("cox", "Surv(time, event) ~ 1"), "at least one term"),
        (options("cox", RIGHT + " + strata(ward)"), "'ward' must be a variable with levels"),
        (options("aft", "Surv(before, x, type = 'interval2') ~ 1"), "'x' needs bounds"),
    ],
)
def test_what_privacy_cannot_honour_is_refused(more, message):
    with pytest.raises(StudyError, match=message):
        parse_study(STUDY | {"analyses": {"main": more}})
