import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import close, failure, fit, forget_between_rounds, r_figures, rdata, run, split

import trefed
from trefed.analyses import parse_options, parse_results
from trefed.errors import StudyError
from trefed.stats.summaries.means import difference_of_means, difference_of_shares
from trefed.strategies.rounds import ask, together
from trefed.strategies.summaries.describe import DescribeStrategy

GROUPS = {"g": {"levels": ["a", "b"]}}


def describe(a, b, **options):
    """Describe a column x that has the values `a` in one group and `b` in the other."""
    frame = pl.DataFrame({"x": [*a, *b], "g": ["a"] * len(a) + ["b"] * len(b)}, strict=False)
    options = {"study": {"variables": GROUPS}, **options}
    return fit(split(frame), method="describe", columns=["x"], by="g", **options)


def figures(spread):
    return [spread.mean, spread.sd, spread.q1, spread.median, spread.q3, spread.missing]


def test_table_1_matches_r(monkeypatch):
    forget_between_rounds(monkeypatch)
    columns = ["age", "creatinine", "death"]
    sites = split(rdata("survival", "flchain"))
    results = run(sites, method="describe", columns=columns, factors=["death"], by="sex")
    result = parse_results(results.model_dump_json())["main"]
    age, creatinine, death = result.columns.values()
    known = r_figures("examples")["spreads"]
    assert figures(age.groups["F"]) == close(known["age"]["F"])
    assert figures(age.overall) == close(known["age"]["all"])
    assert figures(creatinine.groups["M"]) == close(known["creatinine"]["M"])
    assert (creatinine.overall.n, creatinine.overall.missing) == (6524, 1350)
    assert result.groups == {"F": 4350, "M": 3524}
    assert death.groups["F"].levels == {"0": 3185, "1": 1165}
    assert death.overall.levels == {"0": 5705, "1": 2169}
    women, men = known["age"]["F"], known["age"]["M"]
    assert age.smd == close((women[0] - men[0]) / np.hypot(women[1], men[1]) * 2**0.5)
    p, q = 1165 / 4350, 1004 / 3524
    assert death.smd == close((q - p) / np.sqrt((p * (1 - p) + q * (1 - q)) / 2))

    (table,) = result.tables()
    assert table.columns == ["column", "figure", "overall", "sex = F", "sex = M", "SMD"]
    assert table.rows[:3] == [
        ["n", "", "7,874", "4,350", "3,524", ""],
        ["age", "mean (SD)", "64.3 (10.5)", "65.2 (11.0)", "63.13 (9.62)", "0.203"],
        ["", "median [IQR]", "63 [55, 72]", "64 [56, 73]", "62 [55, 70]", ""],
    ]
    assert table.rows[5][1:5] == ["missing", "1,350 (17.1%)", "758 (17.4%)", "592 (16.8%)"]


def test_without_groups_and_factors_alone_in_one_round():
    sites = split(rdata("survival", "flchain"))
    results = run(sites, method="describe", columns=["sex"])
    assert results["main"].columns["sex"].overall.levels == {"F": 4350, "M": 3524}
    assert results.exchanges == 2
    result = fit(sites, method="describe", columns=["age"])
    assert figures(result.columns["age"].overall) == close(
        r_figures("examples")["spreads"]["age"]["all"]
    )
    assert result.tables()[0].columns == ["column", "figure", "overall"]


def test_standardised_differences_by_hand():
    assert difference_of_means(np.array([0.0, 1, 3]), np.full(3, 2.0)) == close((1 + 3 + 2) / 6)
    assert np.isnan(difference_of_means(np.array([0.0, 1]), np.zeros(2)))
    # Shares (.25, .25) and (.5, .25) differ by (.25, 0). Their mean covariance is
    # [[7, -3], [-3, 6]] / 32, whose inverse begins with 64 / 11. An empty level changes nothing.
    counts = np.array([[0.0, 50, 25, 25], [0, 25, 50, 25]])
    assert difference_of_shares(counts) == close(0.25 * np.sqrt(64 / 11))
    assert difference_of_shares(counts[:, 1:]) == close(0.25 * np.sqrt(64 / 11))


def near(count):
    """Noise is cut off at 6, and rounding adds up to 2.5. A count that is nearly all is lowered."""
    return pytest.approx(count, abs=8.5)


def test_a_small_cell_is_blank_and_the_rest_of_its_column_is_blurred():
    a = ["p"] * 41 + ["q"] * 3 + ["r"] * 52
    result = describe(a, ["p"] * 41 + ["q"] * 42 + ["r"] * 43)
    x = result.columns["x"]
    assert x.groups["a"].levels == {"p": near(41), "q": None, "r": near(52)}
    assert x.overall.levels == {"p": near(82), "q": near(45), "r": near(95)}
    assert x.groups["b"].levels == {"p": near(41), "q": None, "r": near(43)}
    assert all(count % 5 == 0 for count in x.overall.levels.values())
    assert result.blurred
    assert result.groups == {"a": 96, "b": 126}


def test_a_small_cell_in_one_raw_column_leaves_the_others_exact():
    frame = pl.DataFrame({"x": ["p"] * 97 + ["q"] * 3, "y": range(100), "z": ["u", "v"] * 50})
    study = {"variables": {"x": {"levels": ["p", "q"]}}}
    result = fit(split(frame), study=study, method="describe", columns=["x", "y", "z"])
    assert result.columns["x"].overall.levels == {"p": near(97), "q": None}
    assert result.columns["y"].overall.mean == 49.5
    assert result.columns["z"].overall.levels == {"u": 50, "v": 50}
    assert "in 'x'" in result.summary()


def test_rows_and_people_are_both_counted():
    frame = pl.DataFrame({"id": np.arange(240) // 3, "x": np.arange(240.0)})
    frame = frame.with_columns(g=pl.col("id") < 30)
    study = {"cohort": {"person": "id"}}
    result = fit(split(frame, by="id"), study=study, method="describe", columns=["x"], by="g")
    assert [row[:5] for row in result.tables()[0].rows[:2]] == [
        ["rows", "", "240", "150", "90"],
        ["people", "", "80", "50", "30"],
    ]
    assert "several rows" in result.summary()


def test_a_level_that_no_site_can_name_is_counted_and_not_named():
    rare = [f"secret{k % 6}" for k in range(12)]
    result = describe(["p"] * 60 + rare, ["p"] * 60 + ["secret0"])
    assert result.columns["x"].groups["a"].unnamed == near(12)
    assert result.columns["x"].groups["b"].unnamed is None
    assert "secret" not in result.model_dump_json() + result.summary()
    assert describe(rare * 2, rare).columns["x"].overall.unnamed == near(36)


def test_a_declared_level_stays_when_empty_and_an_empty_group_goes():
    variables = {"g": {"levels": ["a", "none", "b"]}, "x": {"levels": ["q", "p"]}}
    result = describe(["p"] * 40, ["p"] * 40, study={"variables": variables})
    assert result.groups == {"a": 40, "b": 40}
    assert result.columns["x"].overall.levels == {"q": None, "p": near(80)}
    assert "100.0%" not in result.summary()


@given(st.lists(st.sampled_from([0, 1, 2, 9, 10, 11, 40]), min_size=8, max_size=8))
def test_a_table_is_exact_or_else_shows_no_count_that_is_small_zero_or_everyone(counts):
    truth = np.reshape(counts, (2, 4))
    truth[:, 3] += 10 * (truth.sum(axis=1) < 10)
    values = [[v for v, n in zip([None, *"pqr"], t, strict=True) for _ in range(n)] for t in truth]
    variables = GROUPS | {"x": {"levels": [*"pqr"]}}
    result = describe(*values, study={"variables": variables})
    is_plain = (truth[:, 1:] >= 10).all() and not ((truth[:, 0] > 0) & (truth[:, 0] < 10)).any()
    assert result.blurred != is_plain
    is_blank = ((truth < 10) | (truth.sum(axis=1, keepdims=True) <= 10)).any(axis=0)
    for part, line in zip(result.columns["x"].groups.values(), truth, strict=True):
        for shown, count, blank in zip(part.levels.values(), line[1:], is_blank[1:], strict=True):
            if is_plain:
                assert shown == count
            elif shown is None:
                assert blank
            else:
                assert not blank
                assert shown == near(count)
                assert shown % 5 == 0
                assert 10 <= shown < line.sum()


@pytest.mark.parametrize(
    "a",
    [
        [0] * 97 + [1] * 3,
        [1] * 97 + [0] * 3,
        [7.5] * 95 + [1, 2, 3, 4, 9],
        [1] * 50 + [2] * 47 + [3] * 3,
        [None] * 95 + [1, 2, 3, 4, 9],
    ],
)
def test_a_mean_that_would_count_a_few_people_is_withheld_with_the_overall_one(a):
    x = describe(a, range(100), policy={"differencing": False}).columns["x"]
    assert figures(x.groups["a"])[:5] == figures(x.overall)[:5] == [None] * 5
    assert figures(x.groups["b"]) == close([49.5, np.sqrt(100 * 101 / 12), 24.75, 49.5, 74.25, 0])
    assert x.smd is None


def test_a_site_will_not_search_where_it_withheld_the_mean(monkeypatch):
    seen = []

    def count(low, high):
        candidates, nothing = np.tile(np.linspace(low, high, 40), (2, 1)), [[1.0, -1.0]] * 2
        return ask(
            "search_counts", search=0, parents=[0, 1], candidates=candidates, cleared=nothing
        )

    def solve(strategy):
        seen.extend(
            (yield from together(ask("search_sizes", search=0, series=[1, 2]), count(0, 39)))
        )
        yield from count(0.1, 0.9)

    monkeypatch.setattr(DescribeStrategy, "solve", solve)
    frame = pl.DataFrame({"x": [0] * 97 + [1] * 3 + [*range(100)], "g": ["a"] * 100 + ["b"] * 100})
    message = failure(split(frame), method="describe", columns=["x"], by="g")
    assert "a series that has not passed the min_count rule" in message
    sizes, counts = seen
    np.testing.assert_array_equal(sizes["rows"], [100, np.nan])
    np.testing.assert_array_equal(counts["rows"][0, 9:], np.arange(10, 41))
    assert np.isnan(counts["rows"][1]).all()


def test_binary_constant_and_empty_columns():
    x = describe([0] * 70 + [1] * 30, range(100)).columns["x"]
    assert figures(x.groups["a"]) == close([0.3, np.sqrt(21 / 99), 0, 0, 1, 0])
    x = describe([0] * 70 + [1] * 30, [2.1] * 100).columns["x"]
    assert figures(x.groups["b"]) == [None] * 5 + [0]
    result = describe([None] * 50, range(100))
    assert figures(result.columns["x"].groups["a"]) == [None] * 5 + [50]
    assert result.columns["x"].overall.mean == 49.5
    assert "–" in result.summary()


def test_a_dominated_mean_is_withheld_and_the_quartiles_stay():
    x = describe([*range(100), 10**6], range(100), policy={"differencing": False}).columns["x"]
    assert figures(x.groups["a"]) == [None, None, 25, 50, 75, 0]
    assert (x.overall.mean, x.overall.median, x.groups["b"].mean) == (None, 50, 49.5)


def test_dates_are_shown_as_dates():
    days = pl.date_range(pl.date(2021, 1, 1), pl.date(2021, 4, 11), eager=True)
    result = fit(split(pl.DataFrame({"x": days})), method="describe", columns=["x"])
    assert [row[2] for row in result.tables()[0].rows[1:]] == [
        "2021-02-20 (29.3 days)",
        "2021-02-20 [2021-01-26, 2021-03-17]",
    ]


def test_a_few_missing_values_are_not_shown_nor_given_back_by_the_mean():
    x = describe([*range(97), None, None, None], [*range(80), *[None] * 20]).columns["x"]
    assert [(part.n, part.missing) for part in (*x.groups.values(), x.overall)] == [
        (None, None),
        (near(80), near(20)),
        (None, None),
    ]
    assert 0 < abs(x.groups["a"].mean - 48) < 3


def test_a_small_group_keeps_what_has_enough_people():
    x = describe(range(25), range(15)).columns["x"]
    assert figures(x.groups["a"])[2:5] == [None, 12, None]
    assert figures(x.groups["b"])[:4] == [7, close(np.sqrt(20)), None, None]


def test_a_group_of_a_few_people_is_refused():
    frame = pl.DataFrame({"x": range(104), "g": ["a"] * 100 + ["b"] * 4})
    options = {"method": "describe", "columns": ["x"], "by": "g"}
    assert "one group of 'g'" in failure(split(frame), study={"variables": GROUPS}, **options)


def test_a_withheld_level_does_not_stop_a_model_on_the_same_rows():
    frame = pl.DataFrame({"x": [0] * 97 + [1] * 3, "y": range(100)})
    analyses = {
        "table": {"method": "describe", "columns": ["x", "y"], "factors": ["x"]},
        "model": {"method": "glm", "formula": "y ~ 1"},
    }
    with trefed.simulate(split(frame)) as federation:
        results = federation.run({"analyses": analyses})
    assert results.ok
    assert results["table"].columns["x"].overall.levels == {"0": near(97)}
    assert not results["model"].blurred


def test_cells_count_people():
    frame = pl.DataFrame({"x": ["p"] * 60 + ["q"] * 60, "id": [*range(60), *[60, 61, 62] * 20]})
    study = {"cohort": {"person": "id"}, "variables": {"x": {"levels": ["p", "q"]}}}
    result = fit(split(frame, by="id"), study=study, method="describe", columns=["x"])
    assert result.columns["x"].overall.levels == {"p": near(60), "q": None}


def test_factors_must_be_among_the_columns():
    with pytest.raises(StudyError, match="must also be listed in columns"):
        parse_options({"method": "describe", "columns": ["x"], "factors": ["y"]}, "main")
