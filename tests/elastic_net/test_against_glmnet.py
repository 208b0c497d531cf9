"""The figures are glmnet 4.1-6's, with thresh = 1e-18 or less, on survival::rotterdam.

There d$w is 1 + (row - 1) %% 4, and `foldid` is one more than `folds.deal` gives each site's rows.
"""

import numpy as np
import polars as pl
import pytest
from statsmodels.duration.hazard_regression import PHReg
from support import close, estimates, fit, rdata, run

from trefed.analyses import parse_results

X = "age + meno + grade + nodes + pgr + hormon + chemo"
Z = "age + meno + grade + pgr + er + hormon + chemo"
WEIGHTED = {"weights": "w", "weight_type": "precision"}
# alpha = 0.3, penalty.factor = c(0, 1, 1, 2, 1, 1, 1), weights = d$w
UNEVEN = {"l1_ratio": 0.3, "unpenalised": ["age"], "penalty_factors": {"nodes": 2}, **WEIGHTED}


@pytest.fixture(scope="module")
def whole():
    row = pl.int_range(pl.len())
    return rdata("survival", "rotterdam").with_columns(
        w=1 + row % 4, home=row % 3, entry=row % 5 * 5
    )


@pytest.fixture(scope="module")
def sites(whole):
    return {f"s{k}": whole.filter(home=k) for k in range(3)}


# Each case: options; length(fit$lambda), fit$lambda[1], a place on the path (from 0) and
# fit$dev.ratio there; coef(fit) there.
# fmt: off
PATHS = {
    "lasso": (
        {"formula": f"dtime ~ {X}"},
        (68, 394.1357344, 19, 0.1150265159),
        [3455.891871, -4.314559723, 0, -162.2044755, -68.32257839, 0.1952595648, -139.5532209, 0],
    ),
    "gaussian, uneven": (
        {"formula": f"dtime ~ {X} + offset(er)", **UNEVEN},
        (59, 640.0055534, 19, 0.1304113975),
        [4246.943211, -16.97101415, 0, -247.2596994, -61.85137386, 0, -152.0132784, 0],
    ),
    "ridge, not standardised": (
        {"formula": f"dtime ~ {X}", "l1_ratio": 0, "standardise": False},
        (100, 46336259.57, 70, 0.0677885838),
        [3086.13475, -9.121413845, -0.3658711522, -1.207043358, -22.55357184, 0.5329032392,
         -0.8772559611, -0.2536052886],
    ),
    "gaussian, no intercept": (
        {"formula": f"dtime ~ {X} - 1", "l1_ratio": 0.5},
        (85, 31861.67462, 19, 0.7355970742),
        [0, 0, 743.7374691, 0, 0, 0, 0],
    ),
    "logistic lasso": (
        {"formula": f"death ~ {X}", "family": "binomial"},
        (53, 0.158142283, 19, 0.08865740913),
        [-1.628774333, 0.009443858082, 0, 0.1662156218, 0.1342095948, 0, 0, 0],
    ),
    "logistic, uneven": (
        {"formula": f"death ~ {X} + offset(er / 1000)", "family": "binomial", **UNEVEN},
        (58, 0.2641479712, 19, 0.08895112396),
        [-2.178295159, 0.01506275288, 0, 0.2395699687, 0.1048148543, -0.0003782553559,
         -0.1340154757, 0.01564599575],
    ),
    "logistic ridge, no intercept": (
        {"formula": f"death ~ {X} - 1", "family": "binomial", "l1_ratio": 0},
        (100, 396.0377577, 70, 0.05015449238),
        [-0.0009798931137, 0.1045475565, -0.1169977772, 0.04059267774, -0.0001697138,
         -0.01224419906, -0.004873511535],
    ),
    "rates": (
        {"formula": f"nodes ~ {Z} + offset(log(dtime))", "family": "poisson", "l1_ratio": 0.5},
        (62, 2.582816767, 19, 0.1215534473),
        [-8.270465833, 0.008168135989, 0.1630078428, 0.2305702701, -0.0002523941547, 0,
         0.9017641662, 0.6378899724],
    ),
    "poisson, no intercept, not standardised": (
        {"formula": f"nodes ~ {Z} - 1", "family": "poisson", "standardise": False},
        (63, 259.4141516, 19, 0.2283837693),
        [0.01097859115, 0, 0, 0, 0.0002170010044, 0, 0],
    ),
}
# fmt: on


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("case", PATHS)
def test_the_default_path_is_glmnets(sites, case):
    options, (length, first, place, explained), expected = PATHS[case]
    results = run(sites, method="elastic_net", **options)
    result, path = results["main"], results["main"].path
    assert (len(path.penalties), path.penalties[0]) == (length, close(first, 1e-9))
    assert path.deviance_explained[place] == close(explained, 1e-8)
    assert estimates(result.at(path.penalties[place])) == close(expected, 1e-7)
    assert path.nonzero[0] == len(options.get("unpenalised", []))
    assert results.exchanges <= (30 if "family" in options else 2)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            {"formula": f"dtime ~ {X}", "l1_ratio": 0.5, **WEIGHTED},
            [1500188.063, 31731.01033, 18.11169177, 140.2322517],
        ),
        (
            {"formula": f"death ~ {X}", "family": "binomial"},
            [1.245337909, 0.005768504319, 0.002637972272, 0.01695707864],
        ),
        (
            {"formula": f"nodes ~ {Z}", "family": "poisson", **WEIGHTED},
            [4.797201955, 0.1097296081, 0.006075473974, 0.189902053],
        ),
    ],
)
def test_cross_validation_is_cv_glmnets(sites, options, expected):
    # cv <- cv.glmnet(..., lambda = fit$lambda, foldid = foldid)
    # with(cv, c(cvm[20], cvsd[20], lambda.min, lambda.1se))
    results = run(sites, method="elastic_net", folds=5, **options)
    assert summary(results["main"]) == close(expected, 1e-8)
    assert results["main"].penalty == close(expected[3])
    assert results.exchanges <= (30 if "family" in options else 2)
    assert parse_results(results.model_dump_json())["main"] == results["main"]


def summary(result):
    found = result.cross_validation
    return [found.mean[19], found.std_error[19], found.best_penalty, found.one_se_penalty]


def test_cox_at_one_site_is_glmnets(whole):
    # glmnet(x, Surv(dtime / 1e4, death), "cox", alpha = 0.5, weights = d$w,
    #        penalty.factor = c(0, 1, 1, 1, 1, 1, 1)). It parts censoring from a tied event by
    # adding 2e-14, which would be lost on times in days.
    options = {"method": "elastic_net", "formula": f"Surv(dtime, death) ~ {X}", "family": "cox"}
    result = fit({"only": whole}, **options, **WEIGHTED, l1_ratio=0.5, unpenalised=["age"])
    path = result.path
    assert (len(path.penalties), path.penalties[0]) == (50, close(0.3906238905, 1e-8))
    assert (result.null_deviance, path.deviance_explained[19]) == close(
        (45330.41833, 0.02340330123)
    )
    expected = [0.01757999695, 0, 0.162591665, 0.0799279723, -3.444310385e-05, 0, 0]
    assert estimates(result.at(path.penalties[19])) == close(expected)

    result = fit({"only": whole}, **options, folds=5, choose="best")
    assert summary(result) == close([15.67708871, 0.02068777636, 0.01403226236, 0.03557689973])
    assert result.penalty == result.cross_validation.best_penalty


def test_stratified_cox_meets_the_conditions_for_a_minimum(whole, sites):
    # glmnet's solver for strata does not converge on these data, so statsmodels gives the score.
    formula = f"Surv(entry + 0.5, dtime, death) ~ {X} + strata(recur) + offset(er / 1000)"
    options = {"formula": formula, "family": "cox", "penalty": 0.02, "l1_ratio": 0.6}
    beta = np.array(estimates(fit(sites, method="elastic_net", **options)))
    x = whole[X.split(" + ")].to_numpy()
    columns = {name: whole[name].to_numpy() for name in whole.columns}
    model = PHReg(
        columns["dtime"],
        x,
        columns["death"],
        entry=columns["entry"] + 0.5,
        strata=2 * columns["home"] + columns["recur"],
        offset=columns["er"] / 1000,
    )
    pull = model.score(beta) / len(x) / x.std(axis=0) - 0.02 * 0.4 * beta * x.std(axis=0)
    assert 0 < np.count_nonzero(beta) < len(beta)
    assert pull[beta != 0] == close(0.02 * 0.6 * np.sign(beta[beta != 0]))
    assert (np.abs(pull[beta == 0]) < 0.02 * 0.6).all()
