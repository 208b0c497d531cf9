"""The elastic net against glmnet's, on survival::rotterdam."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from statsmodels.duration.hazard_regression import PHReg
from support import close, estimates, fit, r_figures, rdata, run

from trefed.analyses import parse_results
from trefed.clients.penalised.folds import deal

R = r_figures("elastic_net")
X = "age + meno + grade + nodes + pgr + hormon + chemo"
Z = "age + meno + grade + pgr + er + hormon + chemo"
WEIGHTED = {"weights": "w", "weight_type": "precision"}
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


PATHS = {
    "lasso": {"formula": f"dtime ~ {X}"},
    "gaussian, uneven": {"formula": f"dtime ~ {X} + offset(er)", **UNEVEN},
    "ridge, not standardised": {"formula": f"dtime ~ {X}", "l1_ratio": 0, "standardise": False},
    "gaussian, no intercept": {"formula": f"dtime ~ {X} - 1", "l1_ratio": 0.5},
    "logistic lasso": {"formula": f"death ~ {X}", "family": "binomial"},
    "logistic, uneven": {
        "formula": f"death ~ {X} + offset(er / 1000)",
        "family": "binomial",
        **UNEVEN,
    },
    "logistic ridge, no intercept": {
        "formula": f"death ~ {X} - 1",
        "family": "binomial",
        "l1_ratio": 0,
    },
    "rates": {"formula": f"nodes ~ {Z} + offset(log(dtime))", "family": "poisson", "l1_ratio": 0.5},
    "poisson, no intercept, not standardised": {
        "formula": f"nodes ~ {Z} - 1",
        "family": "poisson",
        "standardise": False,
    },
}


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("case", PATHS)
def test_the_default_path_is_glmnets(sites, case):
    options = PATHS[case]
    (length, first, place, explained), expected = R["paths"][case]
    results = run(sites, method="elastic_net", **options)
    result, path = results["main"], results["main"].path
    assert (len(path.penalties), path.penalties[0]) == (length, close(first, 1e-9))
    assert path.deviance_explained[place] == close(explained, 1e-8)
    assert estimates(result.at(path.penalties[place])) == close(expected, 1e-7)
    assert path.nonzero[0] == len(options.get("unpenalised", []))
    # The offset is often zero, so one exchange counts the cells that it makes with the terms.
    linear = 3 if "offset(er)" in options["formula"] else 2
    assert results.exchanges <= (30 if "family" in options else linear)


@pytest.mark.parametrize(
    "options",
    [
        {"formula": f"dtime ~ {X}", "l1_ratio": 0.5, **WEIGHTED},
        {"formula": f"death ~ {X}", "family": "binomial"},
        {"formula": f"nodes ~ {Z}", "family": "poisson", **WEIGHTED},
    ],
)
def test_cross_validation_is_cv_glmnets(sites, options):
    expected = R["validated"][options.get("family", "gaussian")]
    results = run(sites, method="elastic_net", folds=5, **options)
    assert summary(results["main"]) == close(expected, 1e-8)
    assert results["main"].penalty == close(expected[3])
    # One of these numbers has few values, and measuring its square is a third exchange.
    assert results.exchanges <= (30 if "family" in options else 3)
    assert parse_results(results.model_dump_json())["main"] == results["main"]


def summary(result):
    found = result.cross_validation
    return [found.mean[19], found.std_error[19], found.best_penalty, found.one_se_penalty]


def test_cox_at_one_site_is_glmnets(whole):
    (length, first, place, explained), expected = R["paths"]["cox"]
    options = {"method": "elastic_net", "formula": f"Surv(dtime, death) ~ {X}", "family": "cox"}
    result = fit({"only": whole}, **options, **WEIGHTED, l1_ratio=0.5, unpenalised=["age"])
    path = result.path
    assert (len(path.penalties), path.penalties[0]) == (length, close(first, 1e-8))
    assert (result.null_deviance, path.deviance_explained[place]) == close(
        (R["cox_null_deviance"], explained)
    )
    assert estimates(result.at(path.penalties[place])) == close(expected)

    result = fit({"only": whole}, **options, folds=5, choose="best")
    assert summary(result) == close(R["validated"]["cox"])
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


def dealt_folds(rows, sites):
    """Return the fold of each row, for R, when the sites take the rows in turn."""
    folds = np.zeros(rows, int)
    for site in range(sites):
        own = SimpleNamespace(people=np.arange(len(folds[site::sites])))
        folds[site::sites] = deal(own, 5, seed=0)
    return folds
