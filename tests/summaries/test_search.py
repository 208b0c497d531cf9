"""What a site refuses of a search, and the pieces that it is made of."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import failure, forget_between_rounds, run, split

from trefed.clients.summaries.ordered_values import Dealt, Ranked
from trefed.errors import AnalysisError
from trefed.stats.summaries import brackets
from trefed.strategies.rounds import ask, together
from trefed.strategies.summaries.quantiles import QuantilesStrategy

NOTHING_CLEARED = [[1.0, -1.0]]


@pytest.fixture
def play(monkeypatch):
    """Run a script in place of the Strategy, and return how the analysis ended."""

    def run(script, **study):
        def solve(strategy):
            yield from script(strategy)
            raise AnalysisError("all answered")

        monkeypatch.setattr(QuantilesStrategy, "solve", solve)
        frame = pl.DataFrame({"x": np.arange(300.0)})
        options = {"columns": frame.columns, "probabilities": [0.5]}
        return failure(split(frame), study=study, method="quantiles", **options)

    return run


def begin():
    return ask("search_sizes", search=0, series=[0])


def count(low, high, copies=1, cleared=NOTHING_CLEARED, size=brackets.CANDIDATES):
    candidates = np.tile(np.linspace(low, high, size), (copies, 1))
    parents = [0] * copies
    return ask("search_counts", search=0, parents=parents, candidates=candidates, cleared=cleared)


def values(low, high, size=80):
    return ask("search_values", search=0, parents=[0], candidates=[np.linspace(low, high, size)])


def tails(*values):
    return ask("search_tails", search=0, owners=[0] * len(values), values=values)


def nested(rounds):
    return [count(200.0 - k, 200.0 - k) for k in range(rounds)]


@pytest.mark.parametrize(
    ("asks", "message"),
    [
        (lambda: [begin(), count(0, 390), count(101, 109), tails(150.0)], "all answered"),
        (lambda: [begin(), count(0, 390), count(101, 119)], "do not nest"),
        (lambda: [begin(), count(0, 390), count(101, 109), count(111, 119)], "do not nest"),
        (lambda: [begin(), count(0, 390, copies=3)], "too many brackets"),
        (lambda: [begin(), count(0, 390, size=41)], "(candidates)"),
        (lambda: [begin(), *nested(brackets.MAX_ROUNDS)], "all answered"),
        (lambda: [begin(), *nested(brackets.MAX_ROUNDS + 1)], "too many rounds"),
        (lambda: [begin(), count(0, 390), begin()], "a second beginning"),
        (lambda: [begin(), tails(1.0), tails(2.0)], "too many counts of the tails"),
        (lambda: [begin(), tails(1.0, 2.0, 3.0)], "too many counts of the tails"),
        (lambda: [begin(), count(0, 390, cleared=[[3.0, 200.0]])], "min_count"),
        (lambda: [begin(), count(0, 390, cleared=[[100.0, 1e6]])], "min_count"),
        (lambda: [begin(), count(0, 390), count(101, 109, cleared=[[10, 280]])], "all answered"),
        (lambda: [begin(), count(0, 390), count(101, 109, cleared=[[0, 280]])], "min_count"),
        (lambda: [begin(), count(0, 390), count(101, 109, cleared=[[10, 290]])], "min_count"),
        (lambda: [begin(), together(count(0, 390), count(1, 9, cleared=[[0, 10]]))], "min_count"),
        (lambda: [begin(), count(0, 390), values(101, 109, 40)], "without few_exchanges"),
        (lambda: [count(0, 390)], "(search)"),
        (lambda: [ask("search_sizes", search=1, series=[0])], "(search)"),
        (lambda: [ask("search_sizes", search=0, series=[-1])], "(series)"),
        (lambda: [ask("search_sizes", search=0, series=[0, 0])], "(series)"),
    ],
)
def test_a_site_answers_only_a_search(play, asks, message):
    def script(strategy):
        for one in asks():
            yield from one

    assert message in play(script)


@pytest.mark.parametrize(
    ("asks", "message"),
    [
        (lambda: [count(0, 390), values(101, 109)], "all answered"),
        (lambda: [count(0, 390, size=brackets.MOST_CANDIDATES)], "all answered"),
        (lambda: [count(0, 390, size=brackets.MOST_CANDIDATES + 1)], "(candidates)"),
        (lambda: [values(101, 109)], "min_count"),
        (lambda: [count(0, 390), values(1, 9)], "min_count"),
        (lambda: [count(0, 390), values(291, 299)], "min_count"),
        (lambda: [together(count(0, 390), values(101, 109))], "min_count"),
        (lambda: [count(0, 390), values(109, 101)], "(candidates)"),
        (lambda: [count(0, 390), values(101, 119)], "do not nest"),
    ],
)
def test_a_wide_search_gives_values_only_between_the_cleared_tails(play, asks, message):
    def script(strategy):
        for one in [begin(), *asks()]:
            yield from one

    assert message in play(script, few_exchanges=True)


def test_a_wide_search_finds_the_same_quantiles_in_six_exchanges(monkeypatch):
    forget_between_rounds(monkeypatch)
    rng, n = np.random.default_rng(0), 20_001
    frame = pl.DataFrame(
        {
            "unrounded": rng.normal(27, 4, n),
            "about zero": rng.normal(0, 1, n),
            "thirds": rng.integers(0, 40, n) / 3,
            "mostly none": rng.poisson(0.4, n) * 1.0,
            "score": rng.integers(1, 4, n) * 1.0,
            "two decimals": rng.lognormal(0, 1, n).round(2),
        }
    )
    options = {"columns": frame.columns, "probabilities": [0.25, 0.5, 0.75]}
    results = run(split(frame), study={"few_exchanges": True}, method="quantiles", **options)
    for name, found in results["main"].quantiles.items():
        assert list(found.values()) == np.sort(frame[name])[[5000, 10_000, 15_000]].tolist()
    assert results.exchanges <= 6


@settings(max_examples=200)
@given(st.floats(-1e300, 1e300), st.lists(st.integers(0, 2**48), min_size=1, max_size=4))
def test_the_sums_of_a_part_give_its_true_values_or_none(top, distances):
    distances.sort(reverse=True)
    sums = len(distances), sum(distances), sum(d * d for d in distances)
    for rank, distance in enumerate(distances, 1):
        found = brackets.value_in_part(top, *sums, rank)
        assert (found is not None) == (len(distances) == 2 or len(set(distances)) == 1)
        if found:
            value, below, up_to = found
            assert brackets.distances(np.array([value]), np.array([top])) == [distance]
            assert below == sum(d > distance for d in distances)
            assert up_to == sum(d >= distance for d in distances)


def test_none_beyond_a_candidate_looks_like_a_few(play):
    seen = {}

    def script(strategy):
        yield from begin()
        seen.update((yield from count(-44, 346)))

    play(script)
    rows = np.arange(-44, 347, 10) + 1.0
    expected = np.where((rows < 10) | (rows > 290), np.nan, rows)
    np.testing.assert_array_equal(seen["rows"][0], expected)
    np.testing.assert_array_equal(np.isnan(seen["low"][0]), rows < 10)


@settings(max_examples=300)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_double_is_reached_in_the_rounds_that_a_site_allows(value):
    ends, choose = np.array([[-np.inf], [np.inf]]), brackets.first_candidates
    for _ in range(brackets.MAX_ROUNDS):
        if not brackets.is_closed(*ends)[0]:
            edges = np.concatenate([ends[0], choose(*ends)[0], ends[1]])
            gap = edges.searchsorted(value)
            ends, choose = edges[gap - 1 : gap + 1, None], brackets.next_candidates
    assert brackets.is_closed(*ends)[0]
    assert ends[1, 0] == value


def test_a_cut_in_single_precision_hides_no_one_above_it():
    for seed in range(40):
        x = np.random.default_rng(seed).normal(27, 4, 2000)
        cuts = np.float32([*x[:50], 1e6])
        assert Dealt(x).up_to(cuts).tolist() == (x <= cuts[:, None]).sum(axis=1).tolist()


@pytest.mark.parametrize("spread", [0.0, 1e-310, 1.0, 1e3])
@pytest.mark.parametrize("kind", [Ranked, Dealt])
def test_counts_from_a_partial_sort_are_those_of_a_full_one(kind, spread):
    rng = np.random.default_rng(0)
    x = np.concatenate([spread * rng.standard_cauchy(100_000).round(2), [-1.7e308, 1.7e308]])
    some = rng.choice(x, 50)
    rounds = (some, some[:9], np.nextafter(rng.choice(x, 50), -np.inf), x[-2:].copy())
    x[:-2:13] = np.nan
    for among in (None, np.arange(0, len(x), 3), np.arange(9, len(x)), np.arange(0, 999, 13)):
        ranked, own = kind(x, among), x if among is None else x[among]
        assert len(ranked) == np.count_nonzero(~np.isnan(own))
        for cuts in rounds:
            assert ranked.up_to(cuts).tolist() == [np.count_nonzero(own <= cut) for cut in cuts]
        ordered = np.sort(own[~np.isnan(own)])
        assert np.array_equal(x[ranked.in_order()], ordered)
        assert np.array_equal(ranked.distinct(), np.unique(ordered))
