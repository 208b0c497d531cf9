"""Logistic regression."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from benchmarks import harness
from benchmarks.workloads import Shape, cohort

# A peer that stops further than this from the optimum, in standard errors, has another answer.
_SAME_ANSWER = 0.25


def run(rows: int) -> Iterator[harness.Comparison]:
    """Peers are unpenalised, at their default tolerances. Only statsmodels also gives errors."""
    yield _logistic(f"logistic, {rows:,} × 20", _normal(rows, 20))
    wide = Shape(rows // 10, numbers=200)
    yield _logistic(f"logistic, {wide}", _normal(wide.rows, wide.numbers))
    yield _logistic(f"logistic, {wide}, skewed and unscaled", cohort(wide)[[*wide.measures, "y"]])


def _normal(rows: int, columns: int) -> pl.DataFrame:
    x, rng = harness.covariates(rows, columns)
    eta = x @ rng.normal(0, 0.3 * np.sqrt(20 / columns), columns) - 1
    return harness.frame_of(x, y=(rng.logistic(size=rows) < eta).astype(float))[0]


def _logistic(task: str, frame: pl.DataFrame) -> harness.Comparison:
    x, y = frame.drop("y").to_numpy(order="c"), frame["y"].to_numpy()
    formula = f"y ~ {' + '.join(frame.drop('y').columns)}"
    sites = harness.split(frame)
    options = {"method": "glm", "formula": formula, "family": "binomial"}
    slopes = list(harness.simulate(sites, options)["main"].coefficients.values())[1:]
    estimates, errors = np.array([[c.estimate, c.std_error] for c in slopes]).T

    models: dict[str, Any] = {
        f"scikit-learn {solver}": LogisticRegression(C=np.inf, solver=solver)
        for solver in ("lbfgs", "newton-cholesky", "newton-cg")
    } | {"glum": GeneralizedLinearRegressor(family="binomial", alpha=0)}
    times, gaps = {}, {}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for name, model in models.items():
            times[name], _ = harness.best_time(partial(model.fit, x, y), 1)
            gaps[name] = np.abs((model.coef_.ravel() - estimates) / errors).max()
        peers = {name: times[name] for name in models if gaps[name] <= _SAME_ANSWER}
        close = [name for name in peers if peers[name] < 3 * min(peers.values())]
        rivals = {name: partial(models[name].fit, x, y) for name in close}
        ours, _, exchanges, again = harness.race(sites, options, rivals, 3)
    peers |= again
    remarks = [
        f"{name} stops {gaps[name]:.1g} standard errors away"
        + ("" if name in peers else f" after {times[name]:.3g} s, and is left out")
        for name in models
        if name not in peers or peers[name] == min(peers.values())
    ]
    if len(frame) <= harness.SLOW_PEER_ROWS and x.shape[1] <= 20:
        model = sm.GLM(y, sm.add_constant(x), sm.families.Binomial())
        peers["statsmodels"], _ = harness.best_time(model.fit)
    return harness.Comparison(task, ours, peers, exchanges, remarks)
