"""Small counts that an adjusted model's own figures would give."""

import numpy as np
import polars as pl
import pytest
from probing import RULES_OFF, deal, people
from scipy.special import expit
from support import close, estimates

import trefed
from trefed.privacy.policy import Policy

ID = pl.col("id")
PEOPLE = people().with_columns(
    a=(ID < 150).cast(int),
    # Three in a have b, and three fall ill.
    b=ID.is_between(147, 299).cast(int),
    ill=pl.when(ID >= 150).then("ill").otherwise((ID < 3).cast(int)),
    old=(pl.col("ill") == 1).cast(int),
    time=np.random.default_rng(2).exponential(5, 600),
)
PEOPLE = PEOPLE.with_columns(
    well=1 - pl.col("ill"),
    word=pl.col("ill").replace_strict({0: "no", 1: "yes"}),
    kind=pl.when(pl.col("ill") == 1).then(pl.lit("ill")).otherwise((ID % 2).cast(str)),
    ward=pl.when(ID < 150).then(pl.lit("a")).otherwise(pl.lit("b") + (ID % 2).cast(str)),
)
SITES, IN_A = deal(PEOPLE), PEOPLE[:150]


def with_new_secrets(monkeypatch, count=8):
    for seed in range(count):
        monkeypatch.setattr("trefed.site.history.token_bytes", lambda n, k=seed: bytes([k] * n))
        yield trefed.simulate(SITES)


def exponential(federation):
    fit = federation.aft("Surv(time, ill) ~ a + age", distribution="exponential")
    return np.linalg.inv(fit.covariance)[0, 1]


def linear(federation):
    fit = federation.glm("ill ~ a + age")
    return 150 * np.dot(estimates(fit), [1, 1, IN_A["age"].mean()])


def logistic(federation):
    base, a, male = estimates(federation.glm("ill ~ a + sex", family="binomial"))
    return expit(base + a + male * (IN_A["sex"] == "M").to_numpy()).sum()


def two_terms(federation):
    """The residuals of those in a add up to nothing, and Table 1 gives their means."""
    base, a, b, age = estimates(federation.glm("bmi ~ a + b + age"))
    return 150 * (IN_A["bmi"].mean() - base - a - age * IN_A["age"].mean()) / b


def two_terms_logistic(federation):
    base, a, b = estimates(federation.glm("old ~ a + b", family="binomial"))
    return (IN_A["old"].sum() - 150 * expit(base + a)) / (expit(base + a + b) - expit(base + a))


@pytest.mark.parametrize("attempt", [exponential, linear, logistic, two_terms, two_terms_logistic])
def test_the_count_that_exact_figures_give_is_lost(attempt, monkeypatch):
    assert attempt(trefed.simulate(SITES, Policy(**RULES_OFF))) == close(3, 1e-5)
    guesses = np.array(list(map(attempt, with_new_secrets(monkeypatch))))
    assert np.sqrt(np.mean((guesses - 3) ** 2)) > 0.5


@pytest.mark.parametrize(
    ("method", "formula", "options"),
    [
        ("cox", "Surv(time, ill) ~ a + age", {}),
        ("cox", "Surv(time, ill) ~ ward + age", {}),
        ("aft", "Surv(time, well) ~ a + age", {}),
        ("glm", "well ~ a + age", {"family": "binomial"}),
        ("glm", "word ~ a + age", {"family": "binomial"}),
        ("glm", "ill ~ a + age", {"family": "poisson"}),
        ("multinomial", "kind ~ a + age", {}),
        ("elastic_net", "ill ~ a + age", {"family": "binomial", "penalty": 1e-6}),
    ],
)
def test_every_model_with_few_events_in_a_level_is_blurred(method, formula, options):
    assert getattr(trefed.simulate(SITES), method)(formula, **options).blurred


@pytest.mark.parametrize(
    ("method", "formula", "options"),
    [
        ("cox", "Surv(time, well) ~ a + age", {}),
        ("cox", "Surv(time, old) ~ a + b", {}),
        ("aft", "Surv(time) ~ a + age", {}),
        ("glm", "old ~ a + b + age", {"family": "binomial"}),
    ],
    ids=["few censored", "two terms in time", "none censored", "a strong continuous term"],
)
def test_what_cannot_be_solved_for_stays_exact(method, formula, options):
    assert not getattr(trefed.simulate(SITES), method)(formula, **options).blurred


def test_only_the_level_with_few_events_pays_for_it(monkeypatch):
    formula = "Surv(time, ill) ~ a + age"
    whole = trefed.simulate(SITES, Policy(**RULES_OFF)).cox(formula)
    fits = [federation.cox(formula) for federation in with_new_secrets(monkeypatch)]
    shifts = np.array([(fit.params - whole.params) / whole.bse for fit in fits])
    level, age = np.sqrt(np.mean(shifts**2, axis=0))
    assert age < 0.25
    assert level > 0.2


def test_a_fit_that_is_blurred_for_a_cell_still_guards_against_subtraction():
    """Its other estimates have little noise, so a near cohort's must have it all."""
    federation = trefed.simulate(SITES)
    assert "Subtracted" not in federation.glm("bmi ~ a + b + age").blur_reason
    assert "Subtracted" in federation.glm("bmi ~ age", where="id > 0").blur_reason
