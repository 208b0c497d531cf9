"""Rows whose means round to the edge of their range, and the causes that failures are given."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, log_expit
from support import close, estimates, failure, fit, rdata, split

from trefed.stats.regression.families import FAMILIES, NegativeBinomial
from trefed.stats.regression.glm import Contributions
from trefed.stats.survival.aft import ERRORS

NO_DOMINANCE = {"max_dominance": 1, "differencing": False}
LAWS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
LAWS["cauchit"] = stats.cauchy
FAR = np.array([-300.0, -45, -9, -0.7, 0.4, 9, 45, 300])
CASES = [
    *(("binomial", link, y, FAR) for link in LAWS for y in (0, 0.3, 1)),
    ("binomial", "log", 0.3, FAR[:4]),
    *((family, "log", 3, FAR) for family in ("poisson", "gamma", "inverse_gaussian")),
    *(("negative_binomial", "log", y, 3 * FAR) for y in (0, 3)),
]


def at(family, link, y, eta):
    return Contributions(FAMILIES[family], link, np.full(len(eta), float(y)), eta, 1.0)


@pytest.mark.parametrize("link", LAWS)
def test_a_binary_deviance_is_twice_the_log_of_the_chance(link):
    assert at("binomial", link, 1, FAR).deviance == close(-2 * LAWS[link].logcdf(FAR), 1e-9)
    assert at("binomial", link, 0, FAR).deviance == close(-2 * LAWS[link].logsf(FAR), 1e-9)


@pytest.mark.parametrize("y", [0, 1])
def test_the_compiled_logit_keeps_every_digit_in_both_tails(y):
    eta = np.concatenate([FAR, np.linspace(-3, 3, 61)])
    part = Contributions(FAMILIES["binomial"], "logit", y + 0 * eta, eta, 1.0, compiled=True)
    way = 2 * y - 1
    np.testing.assert_allclose(part.deviance, -2 * log_expit(way * eta), rtol=1e-14)
    np.testing.assert_allclose(part.score, way * expit(-way * eta), rtol=1e-14)
    np.testing.assert_allclose(part.expected, expit(eta) * expit(-eta), rtol=1e-14)


@pytest.mark.parametrize(("family", "link", "y", "eta"), CASES)
def test_the_score_and_information_are_the_deviances_slopes_however_far_out(family, link, y, eta):
    here, up, down = (at(family, link, y, eta + change) for change in (0, 1e-5, -1e-5))
    assert np.isfinite([here.deviance, here.expected]).all()
    slope = (down.deviance - up.deviance) / 4e-5
    assert here.score == pytest.approx(slope, rel=1e-5, abs=1e-8)
    assert here.observed == pytest.approx((down.score - up.score) / 2e-5, rel=1e-5, abs=1e-8)


def test_other_likelihoods_hold_far_out():
    assert ERRORS["weibull"].log_cdf(np.array([-900.0, -2])) == close(
        [-900, stats.gumbel_l.logcdf(-2)]
    )
    # At y = 0 the log-likelihood is -θ·log(1 + μ/θ), whose slope in θ nears 1 - log(μ/θ).
    slope, _, _ = NegativeBinomial(2.0).theta_derivatives(np.zeros(1), np.array([900.0]))
    assert slope == close([1 - 900 + np.log(2)])


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("seed", range(3))
def test_one_row_far_on_the_wrong_side_pulls_as_much_as_it_should(link, seed):
    law, x = LAWS[link], np.append(np.random.default_rng(0).normal(size=20_000), 50)
    y = np.append(x[:-1] > law.rvs(size=20_000, random_state=1), False)
    side = np.where(y, x, -x)
    root = brentq(lambda b: side @ np.exp(law.logpdf(b * side) - law.logcdf(b * side)), 0.1, 3)
    sites = split(pl.DataFrame({"x": x, "y": y}), seed=seed)
    result = fit(sites, method="glm", formula="y ~ 0 + x", family="binomial", link=link)
    assert estimates(result) == close([root], 1e-8)
    assert result.deviance == close(-2 * law.logcdf(root * side).sum(), 1e-10)


@pytest.mark.parametrize("far", [1e4, 1e8])
def test_one_row_far_on_the_right_side_is_not_separation(far):
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    frame = pl.DataFrame({"x": x, "y": x > rng.logistic(size=500)})
    options = {"method": "glm", "formula": "y ~ x", "family": "binomial"}
    more = pl.concat([frame, pl.DataFrame({"x": [far], "y": [True]})])
    assert estimates(fit(split(more), NO_DOMINANCE, **options)) == close(
        estimates(fit(split(frame), **options))
    )


def test_one_row_of_vanishing_risk_is_not_a_monotone_likelihood():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    frame = pl.DataFrame({"x": x, "t": rng.exponential(np.exp(-x)), "e": True})
    sites, options = split(frame), {"method": "cox", "formula": "Surv(t, e) ~ x"}
    expected = estimates(fit(sites, NO_DOMINANCE | {"min_count": 1}, **options))
    sites["s0"] = pl.concat([sites["s0"], pl.DataFrame({"x": [-5e3], "t": [1e3], "e": [False]})])
    assert estimates(fit(sites, NO_DOMINANCE | {"min_count": 1}, **options)) == close(expected)


@pytest.mark.parametrize("seed", range(3))
def test_a_finite_fit_that_a_few_people_dominate_is_not_called_separation(seed):
    sites = split(rdata("wooldridge", "wage1"), seed=seed)
    options = {"method": "glm", "formula": "wage ~ educ + exper + tenure + female"}
    options["family"] = "inverse_gaussian"
    assert np.isfinite(estimates(fit(sites, NO_DOMINANCE, **options))).all()
    message = failure(sites, **options)
    assert "max_dominance" in message
    assert "separation" not in message
