"""Quantiles, knots and thresholds must not export people's rows."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fit, split

import trefed
from trefed.formula.syntax import column
from trefed.options.computed import ranked_column
from trefed.options.study import Setting
from trefed.results.noise import Noise
from trefed.results.ranks import blur_quantiles
from trefed.stats.summaries.digits import roundest_between, roundings
from trefed.stats.summaries.ranks import crowded
from trefed.strategies.quantile_search import Searcher

PERCENTILES = [k / 100 for k in range(4, 97)]
PACKED = {"derive": {"z": "age * 1e8 + (sex == 'M') * 1e7 + income"}}


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "age": rng.integers(40, 60, 401),
            "sex": rng.choice(["F", "M"], 401),
            "income": rng.integers(10_001, 99_999, 401) | 1,
            "x": rng.normal(27, 4, 401),
        }
    )


def quantiles(frame, name, probabilities, study=None, by=None):
    options = {"method": "quantiles", "columns": [name], "probabilities": probabilities}
    result = fit(split(frame, by=by), study=study, **options)
    return np.array(list(result.quantiles[name].values()), float), result


def test_crowded_quantiles_tell_no_more_than_ranks_min_count_apart(people):
    x = np.sort(people["x"])
    values, result = quantiles(people, "x", PERCENTILES)
    ranks = np.array(PERCENTILES) * 400
    exact = np.isclose(values, np.interp(ranks, range(401), x), rtol=1e-13)
    assert exact.sum() >= 25
    assert np.diff(ranks[exact]).min() >= 10
    assert values == pytest.approx(np.interp(ranks, ranks[exact], values[exact]))
    assert result.approximate["x"] == [f"{p:g}" for p in np.array(PERCENTILES)[~exact]]
    assert "Some quantiles of x are approximate" in result.summary()


def test_values_that_many_share_are_never_crowded(people):
    values, result = quantiles(people, "age", PERCENTILES)
    assert values.tolist() == pytest.approx(np.quantile(people["age"], PERCENTILES))
    assert not result.approximate


def test_one_person_with_many_rows_is_not_a_crowd(people):
    visits = pl.concat([people[:101].with_row_index("id")] * 12)
    study = {"cohort": {"person": "id"}}
    values, _ = quantiles(visits, "x", PERCENTILES, study, by="id")
    ranks = np.flatnonzero(np.isin(np.sort(people["x"][:101]), values))
    assert len(ranks) >= 5
    assert np.diff(ranks).min() >= 9


def test_a_packed_row_gives_only_shared_digits(people):
    z = (people["age"] * 1e8 + (people["sex"] == "M") * 1e7 + people["income"]).to_numpy()
    values, _ = quantiles(people, "z", PERCENTILES, PACKED)
    spread = fit(split(people), study=PACKED, method="describe", columns=["z"]).columns["z"].overall
    model = fit(split(people), study=PACKED, method="glm", formula="x ~ ns(z, 3)")
    (knots,) = model.learned.values()
    assert not np.isin([*values, spread.q1, spread.median, spread.q3, *knots], z).any()
    assert values == pytest.approx(np.quantile(z, PERCENTILES), abs=2e8)


def test_a_folded_column_does_not_give_its_maximum(people):
    x = np.sort(people["x"])
    study = {"derive": {"z": f"ifelse(x >= {x[200]}, x, x + 1000)"}}
    (median,), _ = quantiles(people, "z", [0.5], study)
    assert median == round(median)


def test_an_ordinary_computed_variable_is_near_and_a_rescaled_one_exact(people):
    study = {"derive": {"ratio": "x / age", "sum": "age + (sex == 'M')", "logged": "log(x / 2)"}}
    options = {"method": "quantiles", "columns": [*study["derive"]]}
    found = fit(split(people), study=study, **options).quantiles
    ratio, quartiles = np.sort(people["x"] / people["age"]), [0.25, 0.5, 0.75]
    assert ratio.searchsorted([*found["ratio"].values()]) == pytest.approx([100, 200, 300], abs=12)
    total = people["age"] + (people["sex"] == "M")
    assert [*found["sum"].values()] == np.quantile(total, quartiles).tolist()
    logged = np.quantile(np.log(people["x"] / 2), quartiles)
    assert [*found["logged"].values()] == pytest.approx(logged, rel=1e-14)


@pytest.mark.parametrize("name", ["x", "doubled"])
def test_a_rank_near_one_of_an_earlier_run_is_blurred(people, name):
    x = np.sort(people["x"])
    with trefed.simulate(split(people)) as federation:

        def at(rank, name="x"):
            options = {"method": "quantiles", "columns": [name], "probabilities": [rank / 400]}
            result = federation.run({"derive": {"doubled": "2 * x"}, "analyses": {"q": options}})[
                "q"
            ]
            return *result.quantiles[name].values(), result.blurred

        assert at(200) == (x[200], False)
        value, blurred = at(204, name)
        assert blurred
        assert not np.isclose([x, 2 * x], value, rtol=1e-9).any()
        assert at(204, name) == (value, True)
        assert at(200) == (x[200], False)
        assert at(100) == (x[100], False)
        quartiles = federation.describe(["x"])
        assert (quartiles.columns["x"].overall.q3, quartiles.blurred) == (x[300], False)
        assert at(297)[1]


def test_groups_whose_quartiles_are_near_the_overall_ones_stay_exact(people):
    with trefed.simulate(split(people.with_columns(old=pl.col("age") > 50))) as federation:
        for by in ("sex", "old"):
            assert not federation.describe(["x", "income"], by=by).blurred


def test_describe_says_which_quartiles_are_approximate(people):
    result = fit(split(people), study=PACKED, method="describe", columns=["x", "z"])
    assert result.approximate == ["z"]
    assert "Some quartiles of z are approximate" in result.summary()


def blurred_many_times(monkeypatch, x, probability, study=None):
    seen, scales = {}, Searcher.scales
    monkeypatch.setattr(Searcher, "scales", lambda self: seen.update(scales(self)) or seen)
    exact, _ = quantiles(pl.DataFrame({"x": x}), "x", [probability], study)
    noises = [Noise(bytes([k]), bytes([k, 0]), len(x), 10, scales=seen) for k in range(200)]
    return np.concatenate([blur_quantiles(exact, "x", noise) for noise in noises])


@pytest.mark.parametrize("size", [21, 60, 401])
def test_noise_is_about_the_width_of_min_count_people(people, monkeypatch, size):
    x, middle = np.sort(people["x"][:size]), size // 2
    moved = blurred_many_times(monkeypatch, x, 0.5)
    spans = x[middle : middle + 10] - x[middle - 9 : middle + 1]
    assert spans.min() / 3 <= np.sqrt(np.mean((moved - x[middle]) ** 2)) <= 2 * spans.max()
    assert not np.isin(moved, x).any()


@pytest.mark.parametrize("study", [None, {"variables": {"x": {"bounds": [0, 1]}}}])
def test_noise_hides_the_edge_of_a_tie_and_leaves_its_middle(monkeypatch, study):
    x = np.repeat([0.0, 1.0], [100, 101])
    assert set(blurred_many_times(monkeypatch, x, 0.25, study)) == {0}
    monkeypatch.undo()
    assert set(blurred_many_times(monkeypatch, x, 0.75, study)) == {1}
    for last_zero_or_first_one in (0.495, 0.5):
        monkeypatch.undo()
        moved = blurred_many_times(monkeypatch, x, last_zero_or_first_one, study)
        assert np.isin(moved, [0, 1]).mean() < 0.02
        assert 0.2 < np.mean(moved > 0.5) < 0.8


@pytest.mark.parametrize("is_wide", [False, True])
def test_noise_hides_the_edge_of_a_tie_at_no_round_number(monkeypatch, is_wide):
    values, study = np.float32([5.1, 5.2, 5.3, 5.4]).astype(float), {"few_exchanges": is_wide}
    x = np.repeat(values, [50, 50, 51, 50])
    assert set(blurred_many_times(monkeypatch, x, 0.375, study)) == {values[1]}
    monkeypatch.undo()
    moved = blurred_many_times(monkeypatch, x, 0.5, study)
    # With an SD of one gap, 4% would be so near a value.
    assert np.mean(np.abs(moved[:, None] - values).min(axis=1) < 0.002) < 0.1


@pytest.mark.parametrize(
    ("definition", "computed"),
    [
        ("-log(a + 1) / 3", False),
        ("ifelse(b > 0, pmin(a, 90), NA)", False),
        ("2 * logged", False),
        ("a + b", True),
        ("a + logged", True),
        ("a + 1000 * (a > 50)", True),
        ("1 / (a - 50)", True),
        ("abs(a - 50)", True),
        ("a %% 7", True),
        ("ifelse(b > 0, a, 0)", True),
        ("coalesce(a, b)", True),
    ],
)
def test_which_variables_are_computed(definition, computed):
    setting = Setting(derive={"z": definition, "logged": "log(a)"})
    assert ranked_column(setting, column("z")) == (None if computed else column("a"))


@given(st.lists(st.floats(1, 300), max_size=30))
def test_kept_ranks_are_apart_and_each_other_is_near_one(places):
    places = np.array(places)
    flags = crowded(places, 10)
    assert (np.diff(np.sort(places[~flags])) > 9.999).all()
    assert all(np.abs(places[~flags] - place).min() < 10 for place in places[flags])


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_roundings_run_from_the_value_to_zero(value):
    (rounded,), _ = roundings(np.array([value]))
    assert (rounded[0], rounded[-1]) == (value, 0)
    assert np.isfinite(rounded).all()


def test_round_numbers():
    assert {26.37, 26.4, 26.5, 26, 25, 30, 20, 50} <= set(roundings(np.array([26.37]))[0][0])
    low, high = np.array([[3, 0, 0.8123, -1], [4, 8317.7, 0.8377, 1]])
    assert roundest_between(low, high).tolist() == [3.5, 5000, 0.82, 0]


def test_a_threshold_next_to_a_tie_is_not_one_persons_value():
    # Each site's second run of ten is nine zeros and its lowest other value.
    rng = np.random.default_rng(1)
    x = np.append(np.zeros(59), rng.uniform(7e5, 8e5, 141))
    frame = pl.DataFrame({"x": x, "y": (x > 0) + rng.normal(0, 0.1, 200)})
    options = {"method": "boosted_trees", "formula": "y ~ x", "n_estimators": 1, "max_depth": 1}
    model = fit(dict.fromkeys("abc", frame), holdout=0, **options)
    (tree,) = model.trees
    assert tree.threshold[0] % 1e4 == 0
