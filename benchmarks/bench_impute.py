"""Multiple imputation, and a logistic regression on its tables."""

import shutil
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

import trefed
from benchmarks import harness

TABLES, ITERATIONS = 20, 5
INCOMPLETE = {"x0": "norm", "x1": "norm", "x2": "norm", "x3": "logreg", "x4": "polyreg"}


def cohort(rows: int) -> tuple[pl.DataFrame, str]:
    """Return an outcome and 14 terms, of which five each lack about a fifth, at random."""
    x, rng = harness.covariates(rows, 14)
    x[:, 3], x[:, 4] = x[:, 3] > 0, np.digitize(x[:, 4], [-0.5, 0.5])
    y = (rng.logistic(size=rows) < x @ rng.normal(0, 0.3, 14) - 1).astype(float)
    for k in range(len(INCOMPLETE)):
        x[rng.logistic(size=rows) < 0.5 * x[:, 5 + k] + 0.5 * y - 1.6, k] = np.nan
    frame, terms = harness.frame_of(x, y=y)
    levels = pl.col("x4").replace_strict({0.0: "a", 1.0: "b", 2.0: "c"}, default=None)
    return frame.fill_nan(None).with_columns(levels), terms


def study(sites: Mapping[str, pl.DataFrame], formula: str, m: int) -> Any:
    """Impute and fit under the default policy, with nothing cached."""
    tables = {"method": "impute", "columns": list(INCOMPLETE), "m": m, "iterations": ITERATIONS}
    main = {"method": "glm", "formula": formula, "family": "binomial", "imputed": "tables"}
    with trefed.simulate(sites) as federation:
        return federation.run({"analyses": {"tables": tables, "main": main}})


def run(rows: int) -> Iterator[harness.Comparison]:
    """Both have the same models and five iterations, on a hundredth of the rows."""
    frame, terms = cohort(max(rows // 100, 1_000))
    sites, formula = harness.split(frame), f"y ~ {terms}"
    of_two = study(sites, formula, 2).exchanges
    ours, results = harness.best_time(lambda: study(sites, formula, TABLES), 3)
    peers, remarks = {}, [f"{of_two} exchanges for 2 tables"]
    if shutil.which("Rscript"):
        methods = ", ".join(f"'{INCOMPLETE.get(name, '')}'" for name in frame.columns)
        imputed = f"mice(d, {TABLES}, c({methods}), maxit = {ITERATIONS}, printFlag = FALSE)"
        peers["R mice"], theirs = harness.time_in_r(
            frame,
            "library(mice); d$x3 <- factor(d$x3); d$x4 <- factor(d$x4, c('a', 'b', 'c'))",
            f"pool(with({imputed}, glm({formula}, binomial)))",
            "fit$pooled$estimate",
        )
        apart = (results["main"].params - theirs).abs() / results["main"].bse
        remarks.append(f"estimates differ by up to {apart.max():.2f} standard errors")
    task = f"{TABLES} imputations and a logistic fit, {frame.height:,} × {frame.width}"
    yield harness.Comparison(task, ours, peers, results.exchanges, remarks)
