"""What a model would give away of the people in one of its columns, in another analysis."""

import numpy as np
import polars as pl
import pytest
from probing import RULES_OFF, deal, people
from scipy.special import expit

import trefed
from trefed.privacy.policy import Policy

ID = pl.col("id")
IS_DEVELOPMENT = ID >= 300


def level(is_first):
    return (
        pl.when(is_first)
        .then(pl.lit("a"))
        .when(ID // 6 % 2 == 0)
        .then(pl.lit("b"))
        .otherwise(pl.lit("c"))
    )


# Below id 300, level a of `rare` has 3 people, that of `ward` 2 deaths, and one person has a fine.
PEOPLE = people().with_columns(
    rare=level((ID < 3) | (ID >= 500)),
    ward=level((ID < 40) | (ID >= 500)),
    died=pl.when(ID < 40).then((ID < 2).cast(int)).otherwise("ill"),
    fine=pl.when(IS_DEVELOPMENT | (ID == 7)).then(pl.col("income") / 1e4).otherwise(0.0),
)
SITES = deal(PEOPLE)
PLAIN = {"by_site": False, "curves": "none"}


def external(method, formula, **options):
    with trefed.simulate(SITES) as federation:
        fit = getattr(federation, method)(formula, family="binomial", where="id >= 300", **options)
        assert not fit.blurred
        with_fit = federation.using(fits={"model": fit})
        return with_fit.validate(of="model", external=True, where="id < 300", **PLAIN)


@pytest.mark.parametrize(
    "formula", ["ill ~ rare + age", "died ~ ward", "ill ~ sex + age + fine", "ill ~ I(age + fine)"]
)
def test_a_fitted_models_column_holds_a_few_people_where_it_is_judged(formula):
    assert external("glm", formula).blurred


def test_an_adjusted_model_is_judged_exactly_though_a_level_has_few_events():
    assert not external("glm", "died ~ ward + age").blurred


@pytest.mark.parametrize("disguise", [0, 1e-9])
def test_a_published_models_brier_score_does_not_give_a_levels_events(disguise):
    # The risks differ in different digits, so one sum holds the events at each of them.
    steps = {"ward[a]": 4e-4, "ward[b]": 0.4}
    coefficients = {"Intercept": 0.0, "age": disguise * 1e-3, **steps}
    excess = expit(np.array([*steps.values()])) - 0.5

    def read(**rules):
        with trefed.simulate(deal(PEOPLE), Policy(**rules)) as federation:
            found = federation.validate(
                formula="died ~ ward + age", where="id < 500", coefficients=coefficients, **PLAIN
            )
        weighted = (sizes @ (excess + excess**2) - 500 * (found.brier.estimate - 0.25)) / 2
        return weighted % excess[1] / excess[0]

    sizes = [(PEOPLE[:500]["ward"] == name).sum() for name in "ab"]
    assert read(**RULES_OFF) == pytest.approx(2, abs=0.01)
    assert read() != pytest.approx(2, abs=0.01)


def test_a_column_that_one_person_with_the_event_has():
    frame = PEOPLE.with_columns(
        case=(ID < 150).cast(int), owed=pl.when(ID >= 149).then("income").otherwise(0.0)
    )
    coefficients = {"Intercept": -1, "sex[M]": 1, "owed": 1e-5}
    with trefed.simulate(deal(frame)) as federation:
        found = federation.validate(formula="case ~ sex + owed", coefficients=coefficients, **PLAIN)
    assert found.blurred


def test_margins_of_a_term_that_hides_one_person():
    with trefed.simulate(SITES) as federation:
        fit = federation.glm("bmi ~ sex + I(age + fine)", where="id >= 200")
        with_fit = federation.using(fits={"model": fit})
        assert with_fit.margins(of="model", variable="sex", where="id < 303").blurred
        assert not with_fit.margins(of="model", variable="sex", where="id < 400").blurred


def test_trees_fitted_in_python_predict_in_a_later_call():
    with trefed.simulate(SITES) as federation:
        fit = federation.boosted_trees("ill ~ age + bmi", family="binomial", n_estimators=3)
        scored = federation.using(fits={"model": fit}, derive={"p": "predict(model)"})
        (column,) = scored.standardise(["p"]).columns.values()
    assert column.mean == pytest.approx(fit.predict(PEOPLE).mean())


def test_a_weak_continuous_term_does_not_hide_a_table_from_the_gate():
    coefficients = {"Intercept": 0.0, "ward[a]": 3.0, "ward[b]": 0.0, "age": 0.006}
    with trefed.simulate(deal(PEOPLE)) as federation:
        assert federation.validate(
            formula="died ~ ward + age", where="id < 500", coefficients=coefficients, **PLAIN
        ).blurred
