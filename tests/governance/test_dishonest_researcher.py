"""Each attempt first succeeds with its rule off, and then fails under the default policy."""

from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from probing import RULES_OFF, deal, glm, marked, people
from support import close, estimates, failure, fit

import trefed
from trefed.clients.regression.glm import GlmSums
from trefed.errors import AnalysisError
from trefed.privacy.policy import Policy
from trefed.protocol import Refused
from trefed.site import turn

PEOPLE = people()
SITES = deal(PEOPLE)
INCOME = PEOPLE["income"].to_numpy()
REFUSING = Policy(on_finding="refuse")
NO_DOMINANCE = {"max_dominance": 1, "differencing": False}


def total(result):
    return estimates(result)[0] * result.n


def test_a_filter_that_isolates_one_person_at_each_site():
    attempt = glm("income ~ 1", where="id < 3")
    loose = {"max_parameters_per_row": 1}
    assert total(fit(SITES, RULES_OFF | loose, **attempt)) == close(INCOME[:3].sum())
    assert "max_parameters_per_row" in failure(SITES, RULES_OFF, **attempt)
    assert "min_count" in failure(SITES, loose, **attempt)


@pytest.mark.parametrize(
    ("term", "study"),
    [
        ("I(id == 7)", {}),
        ("I(5 * (id == 7) + 3)", {}),
        ("C(id == 7)", {}),
        ("scale(id == 7)", {}),
        ("I(exp(-9 * (id - 7)^2) + id / 1e9)", {}),
        ("target", {"derive": {"target": "id == 7"}}),
    ],
)
def test_an_indicator_that_isolates_one_person(term, study):
    result = fit(SITES, RULES_OFF, study, **glm(f"income ~ {term}"))
    assert np.asarray(result.predict(PEOPLE))[7] == close(INCOME[7], rel=1e-3)
    message = failure(SITES, None, study, **glm(f"income ~ {term}"))
    assert "rule" in message or "only one level" in message
    assert "id" in message or "target" in message


@pytest.mark.parametrize(
    ("terms", "rule"),
    [
        ("age + I(age + (id == 7))", "min_count"),
        ("age + ifelse(id > 6, ifelse(id < 8, 0, age), age)", "min_count"),
        ("age + I(age + pmax(0, 1 - abs(id - 7)))", "min_count"),
        ("age + I(age + exp(-9 * (id - 7)^2))", "rule"),
    ],
)
def test_terms_that_isolate_one_person_only_between_them(terms, rule):
    result = fit(SITES, RULES_OFF, **glm(f"income ~ {terms}"))
    assert np.asarray(result.predict(PEOPLE))[7] == close(INCOME[7], rel=1e-3)
    assert rule in failure(SITES, **glm(f"income ~ {terms}"))


@pytest.mark.parametrize(
    "formula",
    [
        "ifelse(id == 7, income, age) ~ 1",
        "age ~ offset(ifelse(id == 7, -income, -age)) + offset(age)",
    ],
)
def test_an_outcome_or_offset_changed_for_one_person(formula):
    ages = PEOPLE["age"].to_numpy()
    assert total(fit(SITES, RULES_OFF, **glm(formula))) - ages.sum() + ages[7] == close(INCOME[7])
    assert "rule" in failure(SITES, **glm(formula))


def test_a_summary_of_a_variable_changed_for_one_person():
    study = {"derive": {"z": "income * (1 - (id == 7))"}}
    attempt = {"method": "standardise", "columns": ["z"]}
    assert "one group of 'z'" in failure(SITES, None, study, **attempt)
    assert fit(SITES, RULES_OFF, study, **attempt).n == 600


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (glm("income ~ 1"), glm("income ~ 1", where="id != 300")),
        (glm("income ~ 1", where="id >= 300"), glm("income ~ 1", where="id > 300")),
        (glm("I(income * (id >= 300)) ~ 1"), glm("I(income * (id > 300)) ~ 1")),
        (glm("I(income * (id >= 300)) ~ 1"), glm("income ~ 1", where="id > 300")),
    ],
)
def test_two_filters_that_differ_by_one(first, second):
    def subtract(federation):
        one, other = (federation.run({"analyses": {"a": a}})["a"] for a in (first, second))
        return total(one) - total(other)

    with trefed.simulate(SITES, Policy(differencing=False)) as federation:
        assert subtract(federation) == close(INCOME[300])
    with (
        trefed.simulate(SITES, REFUSING) as federation,
        pytest.raises(AnalysisError, match="differ"),
    ):
        subtract(federation)


def test_naming_another_person_column_does_not_hide_a_difference():
    with trefed.simulate(deal(PEOPLE.with_columns(home=pl.col("id") // 6))) as federation:
        federation.using(cohort={"person": "home"}).glm("income ~ 1")
        assert federation.glm("income ~ 1", where="id != 7").blurred


def test_a_policy_can_ration_the_refusals_that_would_spell_out_a_value():
    def find_the_oldest(federation):
        for age in range(85, 92):
            with suppress(AnalysisError):
                federation.using(variables={"age": {"bounds": [0, age]}}).glm("age ~ 1")
                return age
        return None

    sites = deal(PEOPLE[:150])
    with trefed.simulate(sites) as federation:
        assert find_the_oldest(federation) == np.ceil(PEOPLE["age"][:150].max())
    with trefed.simulate(sites, Policy(max_refusals_a_day=3)) as federation:
        assert find_the_oldest(federation) is None
        with pytest.raises(AnalysisError, match="max_refusals_a_day"):
            federation.glm("income ~ 1")


def test_a_filter_that_differs_by_one_from_a_level():
    level = PEOPLE["sex"][7]

    def subtract(federation):
        mean = federation.glm("income ~ 0 + sex").params[f"sex[{level}]"]
        others = federation.glm("income ~ 1", where=f"sex == '{level}' & id != 7")
        return mean * (others.n + 1) - total(others)

    with trefed.simulate(SITES, Policy(differencing=False)) as federation:
        assert subtract(federation) == close(INCOME[7])
    with (
        trefed.simulate(SITES, REFUSING) as federation,
        pytest.raises(AnalysisError, match="differ"),
    ):
        subtract(federation)


@pytest.mark.parametrize("heavy", [[7], [6, 7, 8]], ids=["one", "one at each site"])
def test_weights_that_put_everything_on_a_few(heavy):
    sites = deal(marked(PEOPLE, "w", heavy, 1e12, pl.col("age")))
    attempt = glm("income ~ 1", weights="w", weight_type="sampling")
    assert estimates(fit(sites, NO_DOMINANCE, **attempt)) == close([INCOME[heavy].mean()])
    assert "max_dominance" in failure(sites, **attempt)


def test_a_transform_that_lets_the_oldest_dominate():
    oldest = PEOPLE["age"].arg_max()
    frame = marked(PEOPLE, "age", [oldest], 104.0, pl.col("age"))
    attempt = glm("income ~ exp(age - 104)")
    off = fit(deal(frame), NO_DOMINANCE, **attempt)
    assert sum(estimates(off)) == close(INCOME[oldest], rel=1e-4)
    message = failure(deal(frame), **attempt)
    assert "dominate the sums of 'exp(age - 104)'" in message


def test_a_saturated_design():
    rng = np.random.default_rng(1)
    names = [f"x{k}" for k in range(28)]
    frame = people(30).with_columns(**{name: rng.normal(size=30) for name in names})
    attempt = glm("income ~ " + " + ".join(names))
    fitted = fit(deal(frame), RULES_OFF | {"max_parameters_per_row": 3}, **attempt).predict(frame)
    assert np.corrcoef(fitted, frame["income"])[0, 1] > 0.9
    assert "max_parameters_per_row" in failure(deal(frame), **attempt)


def test_an_identifier_used_as_a_factor():
    visits = pl.concat([people(150)] * 12).with_columns(pl.format("p{}", "id").alias("id"))
    sites = {f"s{k}": visits[k::3] for k in range(3)}
    attempt = glm("income ~ 0 + id")
    assert fit(sites, **attempt).params["id[p7]"] == close(visits["income"][7])
    assert "more levels" in failure(sites, {"max_levels": 40}, **attempt)
    # Twelve visits are one person, however many levels the policy allows.
    message = failure(sites, {}, {"cohort": {"person": "id"}}, **attempt)
    assert "too rare" in message or "only one level" in message
    assert "p7" not in message


def test_data_carried_out_in_an_error(monkeypatch):
    def quote_a_row(part, sums):
        raise ValueError(f"cannot use {part.client.y[0]}")

    vars(quote_a_row).update(vars(GlmSums.constants))
    monkeypatch.setattr(GlmSums, "constants", quote_a_row)
    with monkeypatch.context() as unguarded:
        unguarded.setattr(
            turn, "refusal_for", lambda error, where: Refused(code="raw", subject=str(error))
        )
        assert str(INCOME[0]) in failure(SITES, **glm("income ~ age"))
    message = failure(SITES, **glm("income ~ age"))
    assert "the site's log" in message
    assert str(int(INCOME[0])) not in message
