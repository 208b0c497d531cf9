"""Quantiles, standardisation, Table 1 and a spline's fit."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks import harness

COLUMNS = 20
PROBABILITIES = [0.05, 0.25, 0.5, 0.75, 0.95]


def run(rows: int) -> Iterator[harness.Comparison]:
    """Values at full precision make the longest search, and rounded ones a usual one."""
    x, rng = harness.covariates(rows, COLUMNS)
    yield _quantiles(x, "full precision")
    yield _quantiles(x.round(2), "two decimals")
    yield _standardise(x)
    yield _describe(x.round(2), rng)
    yield _spline(x[:, 0], rng)


def _quantiles(x: np.ndarray, kind: str) -> harness.Comparison:
    frame, _ = harness.frame_of(x)
    options = {"method": "quantiles", "columns": frame.columns, "probabilities": PROBABILITIES}
    ours, result, exchanges = harness.time_trefed(harness.split(frame), options)
    by_column = np.ascontiguousarray(x.T)
    seconds, expected = harness.best_time(lambda: np.quantile(by_column, PROBABILITIES, axis=1))
    query = pl.all().quantile(PROBABILITIES, "linear")
    peers = {"numpy": seconds, "polars": harness.best_time(lambda: frame.select(query))[0]}
    found = [list(column.values()) for column in result.quantiles.values()]
    task = f"5 quantiles, {kind}, {len(x):,} × {COLUMNS}"
    return harness.Comparison(task, ours, peers, exchanges, [harness.agreement(found, expected.T)])


def _standardise(x: np.ndarray) -> harness.Comparison:
    frame, _ = harness.frame_of(x)
    options = {"method": "standardise", "columns": frame.columns}
    ours, result, exchanges = harness.time_trefed(harness.split(frame), options)
    query = (pl.all() - pl.all().mean()) / pl.all().std()
    peers = {
        "numpy": harness.best_time(lambda: (x - x.mean(axis=0)) / x.std(axis=0, ddof=1))[0],
        "polars": harness.best_time(lambda: frame.select(query))[0],
    }
    remark = harness.agreement([c.sd for c in result.columns.values()], x.std(axis=0, ddof=1))
    task = f"standardise, {len(x):,} × {COLUMNS}"
    return harness.Comparison(task, ours, peers, exchanges, [remark])


def _describe(x: np.ndarray, rng: np.random.Generator) -> harness.Comparison:
    frame, _ = harness.frame_of(x, arm=rng.integers(2, size=len(x)))
    names = frame.columns[:-1]
    options = {"method": "describe", "columns": names, "by": "arm"}
    ours, result, exchanges = harness.time_trefed(harness.split(frame), options)
    numbers = pl.col(names)
    figures = [
        numbers.mean().name.suffix(" mean"),
        numbers.std().name.suffix(" sd"),
        numbers.null_count().name.suffix(" missing"),
        *(numbers.quantile(p, "linear").name.suffix(f" {p}") for p in (0.25, 0.5, 0.75)),
    ]
    seconds, (_, by_arm) = harness.best_time(
        lambda: (frame.select(figures), frame.group_by("arm").agg(figures).sort("arm"))
    )
    found = [[c.groups["1"].sd, c.groups["1"].q3] for c in result.columns.values()]
    expected = [[by_arm[f"{name} sd"][1], by_arm[f"{name} 0.75"][1]] for name in names]
    task = f"Table 1 by two groups, {len(x):,} × {COLUMNS}"
    remark = harness.agreement(found, expected)
    return harness.Comparison(task, ours, {"polars": seconds}, exchanges, [remark])


def _spline(x: np.ndarray, rng: np.random.Generator) -> harness.Comparison:
    frame = pl.DataFrame({"x": x, "y": np.sin(x) + rng.normal(size=len(x))})
    options = {"method": "glm", "formula": "y ~ ns(x, df=5)"}
    ours, result, exchanges = harness.time_trefed(harness.split(frame), options)
    call = "lm(y ~ ns(x, df = 5, Boundary.knots = quantile(x, c(0.05, 0.95))), d)"
    seconds, expected = harness.time_in_r(frame, "library(splines)", call, "unname(coef(fit))")
    remark = harness.agreement([c.estimate for c in result.coefficients.values()], expected)
    task = f"linear model on ns(x, df=5), {len(x):,} rows"
    return harness.Comparison(task, ours, {"R lm": seconds}, exchanges, [remark])
