"""What factors cost Cox models and estimating equations, beside as many numbers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from benchmarks import harness
from benchmarks.workloads import Shape, analyses, cohort


def run(rows: int) -> Iterator[harness.Comparison]:
    """The factors are text, and make 190 columns. The peer is trefed itself."""
    factors, numbers = map(_cases, (Shape(rows, numbers=0, factors=10), Shape(rows, numbers=10)))
    for task, case in factors.items():
        peer = {"trefed on ten numbers": partial(harness.simulate, *numbers[task])}
        ours, _, exchanges, times = harness.race(*case, peer, 2)
        cost = f"factors cost {ours / min(times.values()):.1f} times as much"
        yield harness.Comparison(f"{task}, {rows:,} × 10 factors", ours, times, exchanges, [cost])


def _cases(shape: Shape) -> dict[str, tuple[dict[str, pl.DataFrame], dict[str, Any]]]:
    frame = cohort(shape).with_columns(visit=pl.int_range(pl.len()).over("clinic"))
    untied = frame.with_columns(pl.col("time") - np.random.default_rng(0).random(shape.rows))
    sites, usual = harness.split(frame), analyses(shape)
    return {
        "Cox, times in days": (sites, usual["cox"]),
        "Cox, distinct times": (harness.split(untied), usual["cox"]),
        "logistic GEE, exchangeable": (sites, usual["gee"]),
        "logistic GEE, ar1": (sites, {**usual["gee"], "correlation": "ar1", "time": "visit"}),
    }
