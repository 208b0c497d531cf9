"""The rules' arithmetic, against the definitions worked by brute force."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trefed.data.rows import Rows
from trefed.privacy.checks import DominanceCheck
from trefed.privacy.rules.dominance import Groups

SEEDS = st.integers(0, 2**32 - 1)


def rows_of(count, people=None):
    return Rows(pl.DataFrame(height=count), np.arange(count), people)


@given(SEEDS, st.booleans())
def test_a_spread_is_each_groups_total_and_two_largest_people(seed, repeated):
    rng = np.random.default_rng(seed)
    weights, codes = rng.integers(0, 5, 30).astype(float), rng.integers(-1, 4, 30)
    people = rng.integers(0, 9, 30) if repeated else np.arange(30)
    spread = Groups(rows_of(30, people if repeated else None), codes, 4).of_weights(
        weights, weights.max()
    )
    for group in range(4):
        shares = sorted(weights[(codes == group) & (people == p)].sum() for p in range(30))
        assert spread[:, group].tolist() == [sum(shares), shares[-1], shares[-2]]


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("digits", [0, 9])
def test_a_long_columns_spread_has_each_groups_two_largest_wherever_they_lie(in_order, digits):
    rng = np.random.default_rng(0)
    x, codes = rng.lognormal(size=30_000).round(digits), rng.integers(-1, 3, 30_000)
    x[::7], codes = np.nan, np.sort(codes) if in_order else codes
    spread = Groups(rows_of(len(x)), codes, 3).of_squares(x, 1.0)
    for group in range(3):
        squares = np.sort(np.nan_to_num(x[codes == group] - 1) ** 2)
        assert spread[:, group] == pytest.approx([squares.sum(), squares[-1], squares[-2]])


@given(SEEDS)
def test_whatever_the_split_two_people_with_nine_tenths_are_found(seed):
    rng = np.random.default_rng(seed)
    sites = int(rng.integers(1, 40))
    weights = rng.exponential(size=40 * sites)
    few = rng.choice(len(weights), 2, replace=False)
    weights[few] = 0
    weights[few] = rng.dirichlet([1, 1]) * 9.01 * weights.sum()
    checks = [
        DominanceCheck(
            subjects=["w"],
            spread=Groups(rows_of(40)).of_weights(part, part.max()),
            watched=np.ones(1, bool),
            share=0.9,
            min_count=10,
        )
        for part in np.split(weights * 10.0 ** rng.integers(-45, 45), sites)
    ]
    pooled = sum(check.shared() for check in checks)
    assert any(not c.passes_alone() and c.judge(pooled).findings for c in checks)
