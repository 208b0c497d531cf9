"""The lasso's whole path for logistic regression."""

from collections.abc import Iterator

import numpy as np
from glum import GeneralizedLinearRegressor

from benchmarks import harness


def run(rows: int) -> Iterator[harness.Comparison]:
    """All fit the same 100 penalties. The peers keep their default, looser, tolerances."""
    x, rng = harness.covariates(rows, 20)
    beta = rng.normal(0, 0.3, 20) * (np.arange(20) % 2)
    y = (rng.logistic(size=rows) < x @ beta - 1).astype(float)
    frame, terms = harness.frame_of(x, y=y)
    # Left to itself a path stops once it gains little, so the whole grid is given.
    sd = x.std(axis=0)
    penalties = np.abs((y - y.mean()) @ x / sd).max() / rows * np.logspace(0, -4, 100)
    options = {
        "method": "elastic_net",
        "formula": f"y ~ {terms}",
        "family": "binomial",
        "penalty": penalties.tolist(),
    }
    ours, result, exchanges = harness.time_trefed(harness.split(frame), options)

    grid = ", ".join(map(str, penalties))
    setup = f"library(glmnet); x <- as.matrix(d[1:20]); grid <- c({grid})"
    call = "glmnet(x, d$y, 'binomial', lambda = grid)"
    glmnet, theirs = harness.time_in_r(frame, setup, call, "as.matrix(fit$beta)")
    glum = GeneralizedLinearRegressor(
        family="binomial", l1_ratio=1, alpha=penalties.tolist(), alpha_search=True, P1=sd
    )
    peers = {"glmnet": glmnet, "glum": harness.best_time(lambda: glum.fit(x, y))[0]}
    remark = harness.agreement(list(result.path.coefficients.values())[1:], theirs)
    task = f"logistic lasso, 100 penalties, {rows:,} × 20"
    yield harness.Comparison(task, ours, peers, exchanges, [remark])
