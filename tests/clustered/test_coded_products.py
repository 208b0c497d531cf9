"""A GEE's sums from factors held as codes, against whole matrices."""

import numpy as np
import pytest

from trefed.stats.clustered.correlations import Autoregressive, Exchangeable
from trefed.stats.regression.compact import Compact

ROWS = 60


def design(rng, numbers, factors):
    """Return a block with centred and scaled factors of 16 levels, and the matrix it stands for."""
    levels, size = rng.integers(16, size=(factors, ROWS)), numbers + 15 * factors
    slots = np.where(levels > 0, numbers - 1 + levels + 15 * np.arange(factors)[:, None], -1)
    centre, scale = rng.random((2, size)) + 0.2
    centre[:numbers], scale[:numbers] = 0.0, 1.0
    plain = (slots == np.arange(size)[:, None, None]).any(axis=1).astype(float)
    plain[:numbers] = rng.normal(size=(numbers, ROWS))
    block = Compact(plain[:numbers], np.arange(numbers), slots.astype(np.int16), centre, scale)
    return block, (plain - centre[:, None]) / scale[:, None]


@pytest.mark.parametrize(("numbers", "factors"), [(0, 1), (1, 3), (5, 4)])
@pytest.mark.parametrize("alpha", [-0.04, 0.0, 0.6])
@pytest.mark.parametrize("is_ar1", [False, True])
def test_products_are_those_of_the_whole_correlation_matrix(is_ar1, alpha, numbers, factors):
    rng = np.random.default_rng(0)
    block, x = design(rng, numbers, factors)
    starts, gaps = np.array([0, 1, 9, 11, 30, 31, 45]), rng.integers(1, 3, ROWS)
    gaps[starts] = 0
    cluster, time = np.cumsum(gaps == 0), np.cumsum(gaps)
    lags = np.abs(time[:, None] - time) if is_ar1 else 1 - np.eye(ROWS, dtype=int)
    matrix = alpha**lags * (cluster[:, None] == cluster)
    slope = lags * alpha ** np.maximum(lags - 1, 0) * (cluster[:, None] == cluster)
    correlation = Exchangeable(np.array([alpha]), starts, ROWS)
    if is_ar1:
        correlation = Autoregressive(np.array([alpha]), starts, np.arange(3.0), gaps)

    a, v, b, c = rng.normal(size=(4, ROWS))
    solved = np.linalg.solve(matrix, (x * a).T).T
    information, slopes, bend = correlation.products(block, a, v, (b, c))
    np.testing.assert_allclose(information, solved @ (x * a).T, atol=1e-9)
    np.testing.assert_allclose(slopes[0], solved @ slope @ v, atol=1e-9)
    # The bend only steers the search, so part of it may be in single precision.
    expected = (solved * b + x * c) @ x.T
    np.testing.assert_allclose(bend, expected, atol=1e-5 * np.abs(expected).max())
