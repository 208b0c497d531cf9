"""Large designs, which are read in place and whose factors stay as codes."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
import support
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.workloads import Shape, analyses, cohort
from trefed.data.design import Design
from trefed.data.large_design import LargeDesign
from trefed.data.rows import Rows
from trefed.formula.terms import parse_formula
from trefed.stats import compact
from trefed.stats.in_place import InPlace


@given(
    terms=st.sampled_from(["x*g + h", "g*h + x + z", "0 + g + x:z", "poly(x, 2, raw=TRUE) + h"]),
    seed=st.integers(0, 999),
    run=st.sampled_from([slice(0, 700), slice(3, 4), slice(650, 700), np.array([5, 2, 2, 699])]),
    extra=st.integers(0, 2),
)
def test_a_compact_block_multiplies_as_its_matrix_does(terms, seed, run, extra):
    rng, levels = np.random.default_rng(seed), {"g": list("abcdef"), "h": list("pqrstuv")}
    factors = {name: rng.choice(names, 700) for name, names in levels.items()}
    frame = pl.DataFrame({"x": rng.normal(size=700), "z": rng.integers(9, size=700), **factors})
    design = Design(
        Rows(frame, np.arange(700), levels=levels), parse_formula(f"y~{terms}").predictors
    )
    kept = np.flatnonzero(rng.random(len(design.layout)) < 0.9)
    centre, scale = rng.normal(size=len(kept)), rng.uniform(0.5, 2, len(kept))
    large = LargeDesign(design, [design.layout.columns[k] for k in kept], centre, scale)

    block, x = large.block(run, extra), (design.block(run)[kept] - centre[:, None]) / scale[:, None]
    x = np.vstack([x, rng.normal(size=(extra, x.shape[1]))])
    compact.last_lines(block, extra)[:] = x[len(kept) :]
    beta, weights = rng.normal(size=len(x)), rng.normal(size=x.shape[1])
    np.testing.assert_allclose(compact.dense(block), x, atol=1e-12)
    np.testing.assert_allclose(beta @ block, beta @ x, atol=1e-10)
    np.testing.assert_allclose(block @ weights, x @ weights, atol=1e-10)
    np.testing.assert_allclose(compact.gram(block, weights), (x * weights) @ x.T, atol=1e-9)


@pytest.mark.parametrize(("rows", "centres"), [(4, 2), (3, 1)])
def test_a_kernel_is_never_given_more_rows_or_columns_than_there_are(rows, centres):
    with pytest.raises(ValueError, match="do not match"):
        InPlace(np.ones((2, 3)), rows, np.zeros(centres), np.ones(centres))


@pytest.mark.parametrize(
    ("method", "shape", "columns"),
    [
        ("glm", Shape(400_000, sites=1), 20),
        ("kmeans", Shape(400_000, sites=1), 20),
        ("glm", Shape(300_000, numbers=3, factors=10, sites=1), 200),
    ],
)
def test_a_site_makes_no_dense_copy_of_its_design(method, shape, columns):
    sites, options = {"a": cohort(shape)}, analyses(shape)[method]
    support.fit(sites, **options)  # Loading the kernels is not part of it.
    tracemalloc.start()
    try:
        support.fit(sites, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * shape.rows * columns / 2
