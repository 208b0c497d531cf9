"""Multinomial and ordinal regressions."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel

from benchmarks import harness


def run(rows: int) -> Iterator[harness.Comparison]:
    """Each outcome has four levels. Every peer's time includes the standard errors."""
    yield _multinomial(rows)
    yield _ordinal(rows)


def _multinomial(rows: int) -> harness.Comparison:
    x, rng = harness.covariates(rows, 20)
    y = np.argmax(x @ rng.normal(0, 0.15, (20, 4)) + rng.gumbel(size=(rows, 4)), axis=1)
    frame, terms = harness.frame_of(x, y=y)
    options = {"method": "multinomial", "formula": f"y ~ {terms}"}
    ours, result, exchanges = harness.time_trefed(harness.split(frame), options)
    call = f"multinom(factor(y) ~ {terms}, d, Hess = TRUE, trace = FALSE)"
    design = np.column_stack([np.ones(rows), x])
    seconds, theirs = harness.best_time(lambda: MNLogit(y, design).fit(disp=False))
    times = {"statsmodels": seconds}
    if rows <= harness.SLOW_PEER_ROWS:
        times["R nnet"], _ = harness.time_in_r(frame, "library(nnet)", call, "fit$deviance")
    remark = harness.agreement(result.params, theirs.params.T.ravel())
    return harness.Comparison(f"Multinomial, {rows:,} × 20", ours, times, exchanges, [remark])


def _ordinal(rows: int) -> harness.Comparison:
    x, rng = harness.covariates(rows, 20)
    y = np.digitize(x @ rng.normal(0, 0.15, 20) + rng.logistic(size=rows), [-1, 0, 1.5])
    frame, terms = harness.frame_of(x, y=pl.Series(y))
    options = {"method": "ordinal", "formula": f"y ~ {terms}"}
    ours, result, exchanges = harness.time_trefed(harness.split(frame), options)
    call = f"clm(ordered(y) ~ {terms}, data = d)"
    seconds, theirs = harness.time_in_r(frame, "library(ordinal)", call, "fit$beta")
    times = {"R ordinal": seconds}
    if rows <= harness.SLOW_PEER_ROWS:
        model = OrderedModel(y, x, distr="logit")
        times["statsmodels"], _ = harness.best_time(lambda: model.fit(method="bfgs", disp=False))
    remark = harness.agreement(result.params[terms.split(" + ")], theirs)
    return harness.Comparison(f"Ordinal, {rows:,} × 20", ours, times, exchanges, [remark])
