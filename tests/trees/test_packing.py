"""Histograms as words: each site's are added, and must unpack to the sum of their histograms."""

import numpy as np
import polars as pl
import pytest
import support
from probing import Rounds, grid_of

from trefed.privacy.fixed_point import fits
from trefed.privacy.masking import Totals, mask_all
from trefed.site.reviews import Reviews
from trefed.stats.kernels.packing import Packing, pack


def packed(bins, packing):
    words = np.zeros((len(bins), packing.words(bins.shape[1])), np.int64)
    planes = np.pad(bins, ((0, 0), (0, -bins.shape[1] % 4)))
    for first in range(0, planes.shape[1], 4):
        pack(words, planes[:, first : first + 4].copy(), first, packing)
    return words


@pytest.mark.parametrize("sums", [3, 4, 6])
@pytest.mark.parametrize(
    ("rows", "sites", "saved"),
    [(40, 1, 1), (5_000, 17, 1), (2**20 - 1, 3, 1), (2**20 - 1, 4, 1), (50_000_000, 3, 0)],
)
def test_words_add_up_as_their_sums_do(rows, sites, saved, sums):
    packing, rng = Packing.of(rows, sites, 8 * rows), np.random.default_rng(0)
    most = 8 * rows * 2**24
    bins = rng.integers(-most, most, (sites, 50, sums)) // 64 / 2**18
    bins[..., 0] = rng.integers(rows // sites + 1, size=(sites, 50))
    # Every carry at once, and then everyone at one site.
    bins[:, 0, 0] = min(2**packing.low_bits - 1, rows // sites)
    bins[:, 1, 0] = rows * (np.arange(sites) == 0)
    words = [packed(own, packing) for own in bins]
    assert words[0].shape[1] == sums - saved
    assert all(fits(own, 0, sites) for own in words)
    total = Totals.of([mask_all({"words": own}, "", {}, b"") for own in words]).whole("words")
    np.testing.assert_array_equal(packing.unpacked(total[None], sums)[0], bins.sum(axis=0))


@pytest.mark.parametrize("value", [1e30, -1e30, np.inf, np.nan])
@pytest.mark.parametrize("packing", [Packing(0, 0), Packing(10, 12)])
def test_a_sum_that_has_no_room_cannot_be_sent(value, packing):
    assert not fits(packed(np.array([[1, 1, value]]), packing), 0, 1)


def test_a_checker_sees_the_sums_and_not_the_words(monkeypatch):
    weigh = "trefed.clients.learning.trees.TreeClient.tree_weights"
    monkeypatch.setattr(weigh, lambda *_: np.ones(60, np.uint8))
    frame = pl.DataFrame({"x": ["u"] * 20 + ["v"] * 40, "y": [0, 1] * 10 + [0] * 10 + [1] * 30})
    options = {"method": "boosted_trees", "formula": "y ~ x", "family": "binomial", "holdout": 0}
    with grid_of({"a": frame}, review="manual") as grid:
        rounds, (site,) = Rounds(grid, main=options), grid.sites.values()
        reviews, seen = Reviews(site.store), []
        while not seen:
            assert rounds.outcome() is None
            rounds.step()
            for number, item in reviews.waiting().items():
                seen = [s for ask in item.shown for s in ask.sums if "histograms" in s.name]
                reviews.decide(number, approved=True, by="checker", why="it is fine")
    # Everyone starts at p = 2/3, so H is 2n/9 and G is 2n/3 less the events.
    expected = [[20, 40 / 9, 40 / 3 - 10], [40, 80 / 9, 80 / 3 - 30], [0, 0, 0]]
    assert seen[0].values[0] == support.close(np.array(expected), rel=1e-5)
