"""No bin and no node holds only a few people, and a site refuses a coordinator that tries."""

import numpy as np
import polars as pl
import pytest
import support
from hypothesis import given, settings
from hypothesis import strategies as st
from probing import Rounds, grid_of

from trefed.clients.learning.trees import TreeClient
from trefed.site.audit import Audit
from trefed.strategies.learning.growth import Splits
from trefed.strategies.learning.trees import TreeStrategy
from trefed.strategies.rounds import ask

BOOSTING = {"method": "boosted_trees", "holdout": 0, "n_estimators": 2, "learning_rate": 1.0}


def slope(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, rows))
    return pl.DataFrame({"x": x, "z": z, "y": 3 * x + z + rng.normal(size=rows)})


def smallest_leaf(fit, frame, person=None):
    x = frame.select("x", "z").to_numpy().astype(np.float32)
    ids = frame[person] if person else np.arange(frame.height)
    return min(
        pl.DataFrame({"leaf": tree.leaves(x), "id": ids})
        .unique()["leaf"]
        .value_counts()["count"]
        .min()
        for tree in fit.trees
    )


def edges_of(sites, **options):
    """Fit one stump, and return the bins that were agreed."""
    seen, prepare = [], TreeStrategy.prepare

    def watched(strategy):
        yield from prepare(strategy)
        seen.append(strategy.bins)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TreeStrategy, "prepare", watched)
        support.fit(sites, **BOOSTING | {"n_estimators": 1, "max_depth": 1, **options})
    return seen[0].edges[0, : seen[0].sizes[0] - 1]


@pytest.mark.parametrize("min_count", [10, 25])
def test_leaves_are_as_small_as_min_count_allows(min_count):
    frame = slope()
    policy = {"min_count": min_count}
    options = {"formula": "y ~ x + z", "max_depth": 9, **BOOSTING}
    fits = [support.fit(support.split(frame), policy, seed=seed, **options) for seed in range(3)]
    assert min_count <= min(smallest_leaf(fit, frame) for fit in fits) < 1.5 * min_count


@pytest.mark.parametrize("method", ["boosted_trees", "random_forest"])
def test_leaves_count_people_and_not_rows(method):
    frame = pl.concat([slope(300).with_row_index("id")] * 6)
    frame = frame.with_columns(z=np.random.default_rng(1).normal(size=1_800))
    options = {"method": method, "formula": "y ~ x + z", "holdout": 0, "n_estimators": 2}
    fit = support.fit(support.split(frame, by="id"), study={"cohort": {"person": "id"}}, **options)
    assert min(len(tree.left) for tree in fit.trees) > 7
    assert smallest_leaf(fit, frame, "id") >= 10


@pytest.mark.parametrize("by", [None, "y"])
def test_with_two_sites_each_passes_alone(by, monkeypatch):
    # The cells are of the people sampled, who are then all of them.
    monkeypatch.setattr(TreeClient, "tree_weights", lambda *_: np.ones(600, np.uint8))
    frame = slope(1_200)
    sites = dict(zip("ab", (frame.sort(by) if by else frame).iter_slices(600), strict=True))
    fit = support.fit(sites, formula="y ~ x + z", **BOOSTING)
    assert min(smallest_leaf(fit, rows) for rows in sites.values()) >= 10
    # The noise alone has an SD of 1, and the outcome one of 3.3.
    assert (fit.predict(frame) - frame["y"].to_numpy()).std() < 1.2


def test_a_few_missing_values_join_a_bin():
    frame = slope().with_columns(pl.when(pl.int_range(600) > 2).then("x"))
    frame = frame.with_columns(y=pl.when(pl.col("x").is_null()).then(25).otherwise("y"))
    fit = support.fit(support.split(frame), formula="y ~ x + z", **BOOSTING)
    assert fit.n == 600
    assert smallest_leaf(fit, frame) >= 10
    errors = fit.predict(frame) - frame["y"].to_numpy()
    assert fit.curve.training[-1] == float(f"{np.mean(errors**2):.3g}")


@pytest.mark.parametrize("sites", [2, 3])
def test_a_few_missing_values_do_not_make_a_small_bin(sites):
    """They must join neither the gap between two values, nor a bin that their site lacks."""
    frame = slope(606).sort("z").with_columns(x=(pl.col("x") > 0).cast(float))
    frame = frame.with_columns(pl.when(pl.int_range(606) > 2).then(name) for name in "xz")
    parts = dict(zip("abc", frame.iter_slices(606 // sites), strict=False))
    fit = support.fit(parts, formula="y ~ x + z", **BOOSTING)
    assert smallest_leaf(fit, frame) >= 10
    assert {0, 1} <= set(fit.trees[0].feature)


SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "times": lambda rng, n: 1.7e9 + rng.uniform(0, 1e6, n),
    "tiny": lambda rng, n: 1e-20 * rng.lognormal(0, 3, n),
    "coded": lambda rng, n: np.where(rng.random(n) < 0.1, 9_999_999, rng.normal(25, 3, n)),
    "mostly zero": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.4),
}


@settings(max_examples=12)
@given(st.sampled_from(list(SHAPES)), st.integers(0, 99), st.sampled_from([8, 32]), st.booleans())
def test_bins_hold_enough_people_and_follow_the_data(shape, seed, most, is_sorted):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame({"x": SHAPES[shape](rng, 2_400), "y": rng.normal(size=2_400)})
    parts = (frame.sort("x") if is_sorted else frame).iter_slices(800)
    edges = edges_of(dict(zip("abc", parts, strict=True)), formula="y ~ x", max_bin=most)
    values = frame["x"].to_numpy().astype(np.float32)
    counts = np.bincount(np.searchsorted(edges, values, "right"))
    assert 0.7 * most <= len(counts) <= most
    assert counts[counts > 0].min() >= 10
    commonest = np.unique(values, return_counts=True)[1].max()
    assert counts.max() < commonest + 2 * 2_400 / most


def test_a_rare_flag_in_many_rows_gets_its_own_bin():
    frame = slope(30_000).with_columns(x=(pl.int_range(30_000) < 12).cast(int))
    edges = edges_of(support.split(frame), formula="y ~ x")
    assert ((edges > 0) & (edges <= 1)).any()


def test_sites_refuse_a_small_node(monkeypatch):
    monkeypatch.setattr(TreeStrategy, "min_people", 1.0)
    message = support.failure(support.split(slope()), formula="y ~ x + z", **BOOSTING)
    assert "small cell" in message
    assert "a tree node" in message


@pytest.mark.parametrize(
    "spoil",
    [
        lambda splits, sides: (splits + np.array([99, 0]), sides),
        lambda splits, sides: (splits - np.array([0, 9]), sides),
        lambda splits, sides: (splits * 1.0, sides),
        lambda splits, sides: (splits, np.tile(sides, 40)),
        lambda splits, sides: (splits.repeat(2, axis=0), sides.repeat(2, axis=0)),
    ],
)
def test_sites_refuse_malformed_splits(monkeypatch, spoil):
    honest = Splits.request.fget

    def request(splits):
        return dict(zip(("splits", "sides"), spoil(**honest(splits)), strict=True))

    monkeypatch.setattr(Splits, "request", property(request))
    message = support.failure(support.split(slope()), formula="y ~ x + z", **BOOSTING)
    assert "not one that the analysis declares" in message


def test_sites_refuse_histograms_of_more_predictors_than_there_are(monkeypatch):
    def ask_with_repeats(step, **given):
        if step == "histograms":
            given |= {name: np.tile(given[name], 3) for name in ("features", "room")}
        return ask(step, **given)

    monkeypatch.setattr("trefed.strategies.learning.growth.ask", ask_with_repeats)
    message = support.failure(support.split(slope()), formula="y ~ x + z", **BOOSTING)
    assert "not one that the analysis declares (features)" in message


def unequal_sites():
    frame = slope(1_500)
    return {"a": frame[:14], "b": frame[14:150], "c": frame[150:]}


@pytest.mark.parametrize("forgets", [False, True])
def test_a_site_with_a_few_of_a_nodes_people_costs_no_exchange(forgets, monkeypatch):
    if forgets:
        support.forget_between_rounds(monkeypatch)
    options = BOOSTING | {"formula": "y ~ x + z", "max_depth": 3, "learning_rate": 0.1}
    one, four = (support.run(unequal_sites(), **options | {"n_estimators": n}) for n in (1, 4))
    assert four.exchanges - one.exchanges == 3 * 3


def test_a_small_node_is_refused_with_the_next_request_and_no_site_is_named(monkeypatch):
    monkeypatch.setattr(TreeStrategy, "min_people", 1.0)
    message = support.failure(unequal_sites(), formula="y ~ x + z", **BOOSTING)
    assert message.startswith("a small cell")


def test_the_audit_log_says_that_sums_left_before_their_check_and_what_it_found(monkeypatch):
    monkeypatch.setattr(TreeStrategy, "min_people", 1.0)
    with grid_of(unequal_sites()) as grid:
        Rounds(grid, main=BOOSTING | {"formula": "y ~ x + z"}).until_held()
        logs = [list(Audit(site.store).entries()) for site in grid.sites.values()]
    said = []
    for log in logs:
        summaries = [entry.fields["summary"] for entry in log]
        early = sum("before their pooled counts are checked" in line for line in summaries)
        passed = sum("the pooled counts have passed" in line for line in summaries)
        said.append(sum("have already left, rested on a small cell" in line for line in summaries))
        assert early == passed + said[-1]
    assert max(said) == 1


def test_a_site_that_is_owed_the_pooled_counts_gives_nothing_more_without_them():
    with grid_of(unequal_sites()) as grid:
        rounds = Rounds(grid, main=BOOSTING | {"formula": "y ~ x + z"}).step()
        while not rounds.replies["a"].parts["main"].is_owed:
            assert rounds.outcome() is None
            rounds.step()
        request = rounds.request()
        request.tasks["main"].relay = []
        rounds.send(request)
        assert rounds.replies["a"].parts["main"].refused.code == "bad_relay"


def test_a_small_leaf_in_the_last_level_never_reaches_sign_off(monkeypatch):
    monkeypatch.setattr(TreeStrategy, "min_people", 1.0)
    monkeypatch.setattr("trefed.site.analysis.SiteAnalysis.needs_sign_off", True)
    monkeypatch.setattr(TreeClient, "tree_weights", lambda *_: np.ones(200, np.uint8))
    # Each value has a bin, and only the five people with both flags have a high outcome.
    frame = slope().with_columns(x=pl.int_range(600) < 20, z=pl.int_range(600).is_between(15, 59))
    frame = frame.cast(pl.Float64).with_columns(
        y=pl.col("y") / 99 + pl.col("x") * (1 + pl.col("z"))
    )
    options = BOOSTING | {"formula": "y ~ x + z", "n_estimators": 1, "max_depth": 2}
    with grid_of(dict(zip("abc", frame.iter_slices(200), strict=True))) as grid:
        rounds = Rounds(grid, main=options).step()
        while not rounds.strategy.running["main"].task.finished:
            rounds.step()
        assert "a tree node" in rounds.until_held().outcome().error
