"""The compiled sweeps against the definitions, and derivatives against numerical ones."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import close, errors, estimates, fit
from survival_data import NO_RULES, simulated

from trefed.stats.survival import aft, risk_sets
from trefed.stats.survival.concordance import pair_totals
from trefed.stats.survival.risk_sets import PartialLikelihood, RiskSets


def slopes(function, at, step=1e-5):
    moves = step * np.eye(len(at))
    return np.array([(function(at + h) - function(at - h)) / (2 * step) for h in moves])


def near(expected):
    return pytest.approx(np.asarray(expected), rel=1e-6, abs=1e-6)


class Cohort:
    """A few rows with heavy ties, empty risk sets, strata and some weights of zero."""

    def __init__(self, seed, late_entry):
        rng = np.random.default_rng(seed)
        rows, span = rng.integers(1, 40), rng.integers(2, 30)
        self.start = rng.integers(0, span, rows) * float(late_entry)
        self.stop = self.start + rng.integers(1, 2 + span // 2, rows)
        self.event = rng.random(rows) < rng.random()
        self.strata = rng.integers(0, rng.integers(1, 5), rows)
        self.weights = rng.choice([0.0, 0.5, 1.0, 2.3], rows)
        self.x = rng.integers(-2, 3, (rows, 2)).astype(float)
        self.sets = RiskSets(self.stop, self.event, self.start if late_entry else None, self.strata)

    def event_times(self):
        counted = self.event & (self.weights > 0)
        for stratum, time in set(zip(self.strata[counted], self.stop[counted], strict=True)):
            at_risk = (self.strata == stratum) & (self.start < time) & (time <= self.stop)
            yield at_risk, at_risk & counted & (self.stop == time)

    def by_definition(self, beta, ties):
        """Return the log partial likelihood and the rows' score residuals."""
        eta = self.x @ beta
        value, residuals = 0.0, np.zeros(self.x.shape)
        for at_risk, ending in self.event_times():
            count, weights = ending.sum(), self.weights * ending
            value += weights @ eta
            for j in range(count):
                risk = (
                    self.weights * np.exp(eta) * (at_risk - ending * j / count * (ties == "efron"))
                )
                value -= weights.sum() / count * np.log(risk.sum())
                surprise = (weights - weights.sum() * risk / risk.sum()) / count
                residuals += surprise[:, None] * (self.x - risk @ self.x / risk.sum())
        return value, residuals

    def swept(self, beta, ties):
        order = self.sets.order
        return PartialLikelihood(self.sets, self.x[order] @ beta, self.weights[order], ties)


cohorts = st.builds(Cohort, st.integers(0, 10_000), st.booleans())


@settings(max_examples=150)
@given(cohorts, st.sampled_from(["efron", "breslow"]))
def test_partial_likelihood_and_its_derivatives(cohort, ties):
    beta, order = np.array([0.4, -0.7]), cohort.sets.order
    x, swept = cohort.x[order], cohort.swept(beta, ties)
    value, residuals = cohort.by_definition(beta, ties)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(risk_sets, "_BLOCK_ROWS", 7)
        score, information = swept.derivatives(x)
    assert swept.value == near(value)
    assert score == near(slopes(lambda b: cohort.by_definition(b, ties)[0], beta))
    assert information == near(-slopes(lambda b: cohort.swept(b, ties).derivatives(x)[0], beta))
    assert near(residuals[order]) == swept.unit_scores(x, np.arange(len(x))).T


@settings(max_examples=100)
@given(cohorts)
def test_concordance_counts_every_pair(cohort):
    eta, order = cohort.x @ [1.0, 0.5], cohort.sets.order
    expected = np.zeros((2, len(eta)))
    for at_risk, ending in cohort.event_times():
        pairs = np.outer(cohort.weights * ending, cohort.weights * (at_risk & ~ending))
        for line, counted in enumerate([pairs * np.sign(eta[:, None] - eta), pairs]):
            expected[line] += counted.sum(axis=0) + counted.sum(axis=1)
    found = np.zeros(expected.shape)
    found[:, order] = pair_totals(cohort.sets, eta[order], cohort.weights[order])
    assert found == near(expected)


def test_concordance_counts_every_pair_among_hundreds_of_ranks():
    rng = np.random.default_rng(0)
    stop, event, eta = (
        rng.integers(99, size=900),
        rng.random(900) < 0.7,
        rng.integers(600, size=900),
    )
    sets = RiskSets(stop.astype(float), event)
    pairs = event[:, None] & ((stop[:, None] < stop) | ((stop[:, None] == stop) & ~event))
    both = np.stack([pairs * np.sign(eta[:, None] - eta), pairs])
    expected = (both.sum(axis=1) + both.sum(axis=2))[:, sets.order]
    assert pair_totals(sets, eta[sets.order].astype(float), None).tolist() == expected.tolist()


@settings(max_examples=5)
@given(st.integers(0, 99), st.lists(st.integers(0, 3), min_size=6, max_size=6))
def test_a_cox_fit_does_not_depend_on_which_site_holds_a_stratum(seed, homes):
    frame, terms = simulated(240, seed=seed)
    frame = frame.with_columns(pl.col("time").round(1), ward=np.arange(240) % 6)
    frame = frame.with_columns(home=np.array(homes)[frame["ward"]])
    options = {"method": "cox", "formula": f"Surv(time, event) ~ {terms} + strata(ward)"}
    dealt = frame.sample(fraction=1, shuffle=True, seed=seed).partition_by("home")
    one, other = (
        fit({f"s{k}": part for k, part in enumerate(parts)}, NO_RULES, robust=True, **options)
        for parts in (
            frame.partition_by("ward"),
            dealt if len(dealt) > 1 else frame.partition_by("ward")[::-1],
        )
    )
    assert estimates(one) + errors(one) == close(estimates(other) + errors(other))
    assert [one.log_likelihood, one.concordance] == close([other.log_likelihood, other.concordance])


@pytest.mark.parametrize(
    ("name", "law"),
    [("weibull", stats.gumbel_l), ("lognormal", stats.norm), ("loglogistic", stats.logistic)],
)
def test_aft_likelihood_and_its_derivatives(name, law):
    rng = np.random.default_rng(1)
    x, y, weights = rng.normal(size=(2, 40)), rng.normal(size=40), rng.random(40)
    kind = np.arange(40) % 4
    lower = np.where(kind == 1, -np.inf, y)
    upper = np.select([kind == 2, kind == 3], [np.inf, y + rng.random(40)], y)
    olsen, at = aft.Olsen(np.array([0.1, -0.3]), 1.4, free=True), np.array([0.2, 0.1, 0.9])

    def by_definition(parameters):
        beta, scale = olsen.model(parameters)
        errors = law(beta @ x, scale)
        chance = np.where(kind == 0, errors.pdf(y) / np.exp(y), errors.sf(lower) - errors.sf(upper))
        return -weights @ np.log(chance)

    def ours(parameters):
        beta, scale = olsen.model(parameters)
        with np.errstate(all="ignore"):
            part = aft.contributions(
                aft.ERRORS[name], aft.LogTimes(lower, upper), beta @ x, scale, weights
            )
        score = np.append(x @ part.shift, part.stretch.sum())
        information = aft.bordered((x * part.curvature) @ x.T, x @ part.cross, part.corner.sum())
        return olsen.point(parameters, part.value.sum(), score, information, None, 1.0)

    assert ours(at).value == near(by_definition(at))
    assert ours(at).gradient == near(slopes(by_definition, at))
    assert ours(at).hessian == near(slopes(lambda p: ours(p).gradient, at))


@pytest.mark.parametrize("ends", [(-41.0, -40.0), (40.0, 41.0)])
def test_an_interval_far_in_a_tail_keeps_its_digits(ends):
    times = aft.LogTimes(np.array(ends[:1]), np.array(ends[1:]))
    with np.errstate(all="ignore"):
        part = aft.contributions(aft.ERRORS["lognormal"], times, 0.0, 1.0, None)
    assert part.value == close([stats.norm.logsf(40)], 1e-12)
    assert part.shift == close([stats.truncnorm.mean(*ends)])
