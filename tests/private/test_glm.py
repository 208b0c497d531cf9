import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from neighbours import check_sensitivity
from support import errors, estimates, failure, fit, forget_between_rounds, split

VARIABLES = {
    "age": {"bounds": [0, 120]},
    "dose": {"bounds": [0, 50]},
    "arm": {"levels": ["a", "b", "c"]},
    "w": {"bounds": [0, 4]},
    "event": {"levels": [0, 1]},
    "count": {"bounds": [0, 100]},
    "level": {"bounds": [-500, 500]},
    "cost": {"bounds": [0, 1e4]},
}
STUDY = {"variables": VARIABLES}
OUTCOMES = {"binomial": "event", "poisson": "count", "gaussian": "level", "gamma": "cost"}
PEERS = {
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gaussian": sm.families.Gaussian(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}


def people(rows, seed=0):
    rng = np.random.default_rng(seed)
    age, dose, arm = rng.normal(60, 10, rows), rng.uniform(1, 9, rows), rng.integers(3, size=rows)
    eta = 0.04 * (age - 60) - 0.3 * np.log(dose) + 0.5 * (arm == 1)
    return pl.DataFrame(
        {
            "age": age,
            "dose": dose,
            "arm": np.array(list("abc"))[arm],
            "w": rng.uniform(1, 3, rows),
            "event": (rng.logistic(size=rows) < eta) * 1,
            "count": rng.poisson(np.exp(eta)),
            "level": 100 + 10 * eta + rng.normal(0, 10, rows),
            "cost": rng.gamma(4, 50 * np.exp(eta)),
            "id": np.arange(rows) // 3,
            "ward": np.arange(rows) // 12,
        }
    )


def options(family="binomial", epsilon=1.0, **more):
    return {
        "method": "glm",
        "formula": f"{OUTCOMES[family]} ~ age + log(dose) + arm",
        "family": family,
        "link": "log" if family == "gamma" else None,
        "privacy": {"epsilon": epsilon},
    } | more


def pooled(frame, family):
    x = np.column_stack(
        [frame["age"], frame["dose"].log(), frame["arm"] == "b", frame["arm"] == "c"]
    )
    return sm.GLM(frame[OUTCOMES[family]].to_numpy(), sm.add_constant(x), PEERS[family]).fit()


@pytest.mark.parametrize("family", OUTCOMES)
def test_the_fit_is_near_the_pooled_one(family):
    frame = people(30_000)
    result, expected = fit(split(frame), None, STUDY, **options(family, 4)), pooled(frame, family)
    assert (np.abs(estimates(result) - expected.params) < 5 * expected.bse).all()
    assert errors(result) == pytest.approx(expected.bse, rel=0.6)
    assert result.n == pytest.approx(30_000, rel=0.03)
    assert "epsilon 4" in result.summary()


def test_people_with_several_rows_and_cold_sites(monkeypatch):
    forget_between_rounds(monkeypatch)
    frame = people(15_000)
    study = STUDY | {"cohort": {"person": "id"}}
    result = fit(split(frame, by="ward"), None, study, **options(epsilon=8, cluster="ward"))
    gaps = np.abs(estimates(result) - pooled(frame, "binomial").params)
    assert (gaps < 5 * np.array(errors(result))).all()
    assert result.n == pytest.approx(15_000, rel=0.1)


def test_intervals_include_the_noise():
    frame = people(30_000)
    result = fit(split(frame), None, STUDY, **options(epsilon=0.7))
    assert np.mean(errors(result) / pooled(frame, "binomial").bse) > 1.05


def test_no_interval_is_given_when_noise_swamps_the_information():
    terms = "event ~ (age + dose + w + level + arm)^2"
    result = fit(split(people(3000)), None, STUDY, **options(formula=terms))
    assert result.covariance is None
    assert set(errors(result)) == {None}
    assert "No standard errors" in result.summary()


def test_too_few_people_for_the_noise():
    assert "too few people" in failure(split(people(60)), None, STUDY, **options(epsilon=0.1))


@pytest.mark.parametrize(
    "more",
    [
        options(where="age > 40 & event"),
        options("poisson", formula="count ~ age * arm + site + offset(log(dose))"),
        options("gaussian", weights="w", weight_type="sampling", cluster="ward"),
        options("gamma", formula="cost ~ 0 + arm + I(1 / dose)"),
        options(formula="cbind(event, count) ~ age", link="cloglog"),
    ],
    ids=["filter", "offset", "clusters", "no intercept", "trials"],
)
@pytest.mark.parametrize("cohort", [{}, {"person": "id"}], ids=["rows", "people"])
def test_no_one_moves_a_sum_by_more_than_its_sensitivity(more, cohort):
    more = more | {"privacy": {"epsilon": 30}}
    check_sensitivity(people(2400), STUDY | {"cohort": cohort}, more, neighbours=6)
