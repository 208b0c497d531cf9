"""Clusters that are kept up from step to step, against distances taken afresh."""

import math

import numpy as np
import pytest

from trefed.clients.learning.memberships import Cloud, Memberships
from trefed.stats.kernels.in_place import InPlace

ROWS = 3_000
SHAPES = {
    "unclustered": lambda rng: rng.normal(size=(ROWS, 7)),
    "one column": lambda rng: rng.normal(size=(ROWS, 1)),
    "wide": lambda rng: rng.normal(size=(ROWS, 70)),
    "tied": lambda rng: rng.integers(3, size=(ROWS, 4)).astype(float),
    "long tails": lambda rng: rng.standard_cauchy(size=(ROWS, 3)) ** 3,
    "far from zero": lambda rng: 1e9 + rng.normal(size=(ROWS, 2)),
    "unlike scales": lambda rng: rng.normal(size=(ROWS, 3)) * [1e-12, 1, 1e12],
    "tight": lambda rng: rng.integers(2, size=(ROWS, 2)) + rng.normal(0, 1e-9, (ROWS, 2)),
}


def cloud_of(x):
    columns = x.shape[1]
    return Cloud(InPlace(x.T, len(x), np.zeros(columns), np.ones(columns)), copies=True)


def squared_distances(x, centres):
    """Add the columns in order, as R does."""
    return sum((x[:, j, None] - centres[:, j]) ** 2 for j in range(x.shape[1]))


@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_step_is_that_of_plain_lloyd(shape, k):
    x = SHAPES[shape](np.random.default_rng(0))
    cloud, centres = cloud_of(x), x[:k]
    kept = Memberships(cloud, k)
    for _ in range(6):
        kept.follow(centres)
        distances = squared_distances(x, centres)
        labels = distances.argmin(axis=1)
        np.testing.assert_array_equal(kept.labels, labels)
        sizes, sums, inertia = kept.sums()
        exact = np.array([list(map(math.fsum, x[labels == c].T)) for c in range(k)])
        np.testing.assert_array_equal(sizes, np.bincount(labels, minlength=k))
        assert (np.abs(sums - exact) <= 1e-15 * np.abs(exact) + 1e-20 * np.abs(x).max(0)).all()
        np.testing.assert_allclose(inertia, np.bincount(labels, distances.min(axis=1), k), 1e-10)
        afresh = Memberships(cloud, k)
        afresh.follow(centres)
        np.testing.assert_equal(afresh.sums(), kept.sums())
        centres = np.where(sizes[:, None] > 0, exact / np.maximum(sizes, 1)[:, None], centres)


def test_a_row_moves_when_a_boundary_passes_it_by_less_than_the_coarse_copy_can_tell():
    x = np.append(np.linspace(-1e-6, 1e-6, 250), [-1.0, 1.0])[:, None]
    kept = Memberships(cloud_of(x), 2)
    for boundary in (-5e-7, 3e-7, 0.0):
        kept.follow(boundary + np.array([[-1.0], [1.0]]))
        np.testing.assert_array_equal(kept.labels, x[:, 0] > boundary)
