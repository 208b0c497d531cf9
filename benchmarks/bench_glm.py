"""Logistic regression."""

from collections.abc import Iterator

import numpy as np
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LogisticRegression

from benchmarks import harness


def run(rows: int) -> Iterator[harness.Comparison]:
    """Only trefed and statsmodels also give standard errors."""
    x, rng = harness.covariates(rows, 20)
    y = (rng.logistic(size=rows) < x @ rng.normal(0, 0.3, 20) - 1).astype(float)
    frame, terms = harness.frame_of(x, y=y)
    options = {"method": "glm", "formula": f"y ~ {terms}", "family": "binomial"}

    learner = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)
    glum = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8)
    with_constant = sm.add_constant(x)
    others = {"scikit-learn": lambda: learner.fit(x, y), "glum": lambda: glum.fit(x, y)}
    ours, result, exchanges, peers = harness.race(harness.split(frame), options, others, 5)
    peers["statsmodels"] = harness.best_time(
        lambda: sm.GLM(y, with_constant, sm.families.Binomial()).fit()
    )[0]
    estimates = [c.estimate for c in result.coefficients.values()]
    remark = harness.agreement(estimates[1:], learner.coef_[0])
    yield harness.Comparison(f"logistic, {rows:,} × 20", ours, peers, exchanges, [remark])
