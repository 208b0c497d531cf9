"""Sites with enough rows for the compiled kernels, against numpy on the pooled rows."""

import numpy as np
import polars as pl
import pytest

import trefed
from trefed.stats.kernels import ROWS_FOR_A_KERNEL

ROWS = ROWS_FOR_A_KERNEL + 30_000


def test_a_table_of_skewed_rounded_and_missing_values_is_the_pooled_one():
    rng = np.random.default_rng(0)
    columns = {
        "cost": np.where(rng.random(ROWS) < 0.1, np.nan, rng.lognormal(size=ROWS)),
        "age": rng.normal(60, 9, ROWS).round(1),
        "smokes": (rng.random(ROWS) < 0.3) * 1.0,
    }
    arm = rng.choice(3, ROWS, p=[0.7, 0.25, 0.05])
    frame = pl.DataFrame({**columns, "arm": arm})
    sites = {"A": frame[:-21_000], "B": frame[-21_000:-1000], "C": frame[-1000:]}
    with trefed.simulate(sites) as federation:
        result = federation.describe(list(columns), by="arm")
    for name, x in columns.items():
        parts = [(result.columns[name].groups[str(k)], x[arm == k]) for k in range(3)]
        for found, own in [*parts, (result.columns[name].overall, x)]:
            values = own[~np.isnan(own)]
            assert (found.n, found.missing) == (len(values), len(own) - len(values))
            expected = [values.mean(), values.std(ddof=1), *np.quantile(values, [0.25, 0.5, 0.75])]
            figures = [found.mean, found.sd, found.q1, found.median, found.q3]
            assert figures == pytest.approx(expected, rel=1e-12)
