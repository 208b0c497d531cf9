"""Figures are from geepack 1.3.9: m <- geeglm(FORMULA, FAMILY, d, id, waves = TIME, corstr,
control = geese.control(epsilon = 1e-13)), then m$geese$alpha, m$geese$gamma and QIC(m).
"""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from support import close, errors, estimates, fit, rdata, split

ROW = pl.int_range(pl.len())
WHEEZE = {"formula": "resp ~ age + smoke", "family": "binomial", "cluster": "id", "time": "age"}
PIGS = {"formula": "Weight ~ Time + Start", "cluster": "Pig", "time": "Time"}
SEIZURES = {"formula": "y ~ trt + lbase + offset(log(age))", "cluster": "subject", "time": "period"}

# The data, its rows, the options; then estimates, errors, α and φ; then QIC, QICu and CIC.
CASES = {
    "independence": (
        ("geepack", "ohio", True, WHEEZE),
        [-1.88373473, -0.113412767, 0.272138565],
        [0.114240202, 0.0438776672, 0.177981845],
        [0.999145528],
        [1829.493, 1825.88931, 4.80184697],
    ),
    "ar1 with gaps": (
        ("geepack", "ohio", ROW % 7 != 3, {**WHEEZE, "correlation": "ar1", "link": "probit"}),
        [-1.11793516, -0.0612252346, 0.123712064],
        [0.0645423905, 0.0261970959, 0.102838861],
        [0.501029257, 1.01804355],
        [1575.52557, 1572.39048, 4.56754554],
    ),
    "unequal clusters": (
        (
            "geepack",
            "ohio",
            ROW % 7 != 3,
            {**WHEEZE, "correlation": "exchangeable", "link": "cloglog"},
        ),
        [-1.9399315, -0.103956877, 0.231720433],
        [0.110081428, 0.0429951502, 0.167555521],
        [0.363838568, 0.998847709],
        [1575.09372, 1572.25477, 4.41947412],
    ),
    "poisson with an offset": (
        ("MASS", "epil", True, {**SEIZURES, "family": "poisson", "correlation": "ar1"}),
        [-1.67449791, 0.0286032228, 1.28071117],
        [0.15302673, 0.19456274, 0.173954646],
        [0.548061267, 4.9582426],
        [-5848.61159, -5869.20812, 13.2982626],
    ),
    "gaussian": (
        ("geepack", "dietox", True, {**PIGS, "correlation": "ar1"}),
        [-18.1035326, 6.76121231, 1.39609509],
        [2.56271158, 0.0760534899, 0.10274767],
        [0.838285335, 24.6008042],
        [21207.9191, 21187.2924, 13.3133261],
    ),
    # geepack's quasi-likelihood is wrong for this family and ignores weights, so only CIC is given.
    "gamma": (
        (
            "geepack",
            "dietox",
            True,
            {**PIGS, "correlation": "exchangeable", "family": "gamma", "link": "log"},
        ),
        [2.49335312, 0.125208427, 0.027693511],
        [0.0530475054, 0.00124392901, 0.00189444953],
        [0.312195407, 0.00945938052],
        [10.3562116],
    ),
    # weights = 1 + 0:860 %% 3
    "weights": (
        (
            "geepack",
            "dietox",
            True,
            {**PIGS, "correlation": "ar1", "weights": "w", "weight_type": "sampling"},
        ),
        [-23.9763763, 7.01901684, 1.50097281],
        [3.13957987, 0.0899817925, 0.125424927],
        [0.856770993, 24.7052371],
        [38.1841067],
    ),
}


def gee(package, data, chosen, options, policy=None):
    frame = rdata(package, data).with_columns(w=1 + ROW % 3).filter(chosen)
    shuffled = frame.sample(fraction=1, shuffle=True, seed=0)
    return fit(split(shuffled, by=options["cluster"]), policy, method="gee", **options)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("name", CASES)
def test_fit_is_geeglms(name):
    given, beta, std_errors, scale, criteria = CASES[name]
    result = gee(*given)
    assert estimates(result) == close(beta)
    assert errors(result) == close(std_errors)
    assert [result.correlation, result.dispersion][-len(scale) :] == close(scale)
    assert [result.qic, result.qicu, result.cic][-len(criteria) :] == close(criteria)


def test_unstructured_with_drop_out():
    stays = pl.col("age") <= 1 - pl.col("id") % 3
    result = gee("geepack", "ohio", stays, {**WHEEZE, "correlation": "unstructured"})
    assert estimates(result) == close([-1.77595889, -0.039683037, 0.256482499])
    assert errors(result) == close([0.127183066, 0.0572426547, 0.184838241])
    alpha = [0.353825491, 0.321077697, 0.338106397, 0.437939284, 0.341333937, 0.351680075]
    assert np.array(result.correlation)[np.triu_indices(4, 1)] == close(alpha)
    assert result.qic == close(1428.34021)
    assert list(result.to_frame("correlation")) == ["age", "-2", "-1", "0", "1"]
    expected = 1 / (1 + np.exp(1.77595889 - 0.256482499))
    assert result.predict({"age": [0], "smoke": [1]}) == close([expected])


def test_successes_out_of_trials():
    formula = "cbind(incidence, size - incidence) ~ period"
    options = {"formula": formula, "family": "binomial", "cluster": "herd"}
    result = gee("lme4", "cbpp", True, {**options, "correlation": "exchangeable"}, {"min_count": 1})
    assert estimates(result) == close([-0.725851722, -0.646237132])
    assert errors(result) == close([0.389273296, 0.163675911])
    assert result.correlation == close(0.0339481379)
    # geepack divides Pearson's statistic by the 842 trials, and not by the 56 rows.
    assert result.dispersion == close(0.145396025 * 842 / 56)
    assert any("only 15 clusters" in note for note in result.notes())


@pytest.mark.parametrize(
    ("options", "family"),
    [
        ({"family": "negative_binomial", "theta": 2.0}, sm.families.NegativeBinomial(alpha=0.5)),
        ({"family": "quasipoisson"}, sm.families.Poisson()),
        (
            {"family": "inverse_gaussian", "link": "log"},
            sm.families.InverseGaussian(sm.families.links.Log()),
        ),
    ],
)
def test_families_that_geepack_lacks_agree_with_statsmodels(options, family):
    frame = rdata("MASS", "epil")
    given = {"formula": "I(y + 1) ~ lbase + period", "cluster": "subject", **options}
    result = gee("MASS", "epil", True, {**given, "correlation": "exchangeable"})
    x = sm.add_constant(frame.select("lbase", "period").to_numpy())
    y, ids = frame["y"].to_numpy() + 1.0, frame["subject"].to_numpy()
    model = sm.GEE(y, x, ids, family=family, cov_struct=sm.cov_struct.Exchangeable())
    expected = model.fit(ddof_scale=0, ctol=1e-11, maxiter=200)
    assert estimates(result) == close(expected.params)
    assert errors(result) == close(expected.bse)
    assert result.correlation == close(model.cov_struct.dep_params)


def test_theta_comes_from_the_glm():
    options = {**SEIZURES, "family": "negative_binomial", "correlation": "ar1"}
    result = gee("MASS", "epil", True, options)
    glm = {"method": "glm", "formula": options["formula"], "family": "negative_binomial"}
    assert result.theta == close(fit(split(rdata("MASS", "epil")), **glm).theta)
    fixed = gee("MASS", "epil", True, {**options, "theta": result.theta})
    assert [*errors(result), result.qic] == close([*errors(fixed), fixed.qic])
