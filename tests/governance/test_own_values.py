"""People's own values among knots, quartiles, person-time and the last digits of sums."""

import numpy as np
import polars as pl
import pytest
from probing import RULES_OFF, deal, people

import trefed
from trefed.privacy.policy import Policy

PEOPLE = people(900).with_columns(time=np.random.default_rng(1).exponential(5, 900))
SITES = deal(PEOPLE)


@pytest.mark.parametrize("order", [1, -1])
def test_a_knot_beside_a_quantile(order):
    federation = trefed.simulate(SITES)
    calls = [
        lambda: federation.glm("income ~ ns(age, df = 2)"),
        lambda: federation.quantiles(["age"], probabilities=[0.503]),
    ]
    assert [call().blurred for call in calls[::order]] == [False, True]


def test_knots_of_two_splines_are_compared_and_the_usual_ones_pass():
    federation = trefed.simulate(SITES)
    assert not federation.describe(["age"]).blurred
    fits = [federation.glm(f"income ~ ns(age, df = {df})") for df in (3, 4, 4, 19)]
    assert [fit.blurred for fit in fits] == [False, False, False, True]


@pytest.mark.parametrize("order", [1, -1])
def test_a_groups_quartile_beside_a_quantile(order):
    federation = trefed.simulate(SITES)
    calls = [
        lambda: federation.describe(["age"], by="sex"),
        lambda: federation.quantiles(["age"], by="sex", probabilities=[0.506]),
    ]
    assert [call().blurred for call in calls[::order]] == [False, True]


@pytest.mark.parametrize("weights", [{}, {"weights": "bmi", "weight_type": "sampling"}])
def test_person_time_does_not_give_the_longest_follow_up(weights):
    """It is at most `end` for all but one, so the exact figure would give that one's time."""
    *_, second, longest = PEOPLE["time"].sort()
    end, totals = second + 0.01, []
    for last in np.linspace(longest, longest + 1, 2):
        time = pl.when(pl.col("time") == longest).then(last).otherwise("time")
        frame = PEOPLE.with_columns(time=time, ill=pl.col("ill") * (pl.col("time") < second))
        federation = trefed.simulate(deal(frame))
        for stop in (end, 100):
            fit = federation.survival_curves("Surv(time, ill) ~ 1", times=[2, stop], **weights)
            assert not fit.blurred
            (curve,) = fit.curves
            exact = frame["time"].clip(0, stop)
            assert curve.intervals[0].person_time == pytest.approx(exact.clip(0, 2).sum())
            assert curve.person_time == pytest.approx(exact.sum(), abs=16)
            totals.append((curve.person_time, curve.weighted_person_time, curve.rate.estimate))
    assert len(set(totals)) == 1
    assert all(total % 8 == 0 for total, *_ in totals)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("chosen", [{"where": "sex == 'F'"}, {"by": "kind"}])
def test_the_same_people_are_compared_however_they_are_chosen(chosen, order):
    kind = pl.when(pl.col("sex") == "F").then(pl.lit("F")).otherwise((pl.col("id") % 2).cast(str))
    federation = trefed.simulate(deal(PEOPLE.with_columns(kind=kind)))
    calls = [
        lambda: federation.quantiles(["age"], by="sex", probabilities=[0.5]),
        lambda: federation.quantiles(["age"], probabilities=[0.506], **chosen),
    ]
    assert [call().blurred for call in calls[::order]] == [False, True]


def age_at(federation, rank, low=0, high=900, **chosen):
    """Ask for the age of some rank among everyone, in a cohort of those from `low` to `high`."""
    ages = np.concatenate([np.sort(PEOPLE["age"]), [100]])
    where = f"age >= {ages[low]} & age < {ages[high]}"
    p = (rank - low) / (high - low - 1)
    result = federation.quantiles(["age"], probabilities=[p], where=where, **chosen)
    (value,) = result.quantiles["age"].values()
    assert (value == pytest.approx(ages[rank])) != result.blurred
    return result.blurred


@pytest.mark.parametrize("limits", [(100, 900), (0, 700), (430, 480)])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("gap", "blurred"), [(0, False), (-1, True), (9, True), (10, False)])
def test_cohorts_that_differ_by_an_age_limit_are_compared(limits, order, gap, blurred):
    federation, asked = trefed.simulate(SITES), [(450,), (450 + gap, *limits)]
    assert [age_at(federation, *one) for one in asked[::order]] == [False, blurred]


def test_a_rank_that_is_yet_to_be_blurred_clears_no_repeat_in_another_form():
    asked = [("age", 0.5), ("age", 0.504), ("age", 0.504), ("months", 0.504), ("age", 0.5)]
    analyses = {
        str(k): {"method": "quantiles", "columns": [name], "probabilities": [p]}
        for k, (name, p) in enumerate(asked)
    }
    results = trefed.simulate(SITES).run({"derive": {"months": "12 * age"}, "analyses": analyses})
    assert [one.blurred for one in results.analyses.values()] == [False, True, True, True, False]


def test_overlapping_cohorts_do_not_list_a_column():
    federation, grid = trefed.simulate(deal(PEOPLE[:300])), np.linspace(0.1, 0.9, 11).tolist()
    halves = [f"floor(id / {2**bit}) %% 2 == 0" for bit in range(4)]
    results = [federation.quantiles(["age"], probabilities=grid, where=half) for half in halves]
    shown = set()
    for bit, result in enumerate(results):
        ages = PEOPLE[:300].filter(pl.col("id") // 2**bit % 2 == 0)["age"].to_numpy()
        shown |= set(np.quantile(ages, grid, method="lower"))
        assert result.blurred == (len(shown) > 2 * 156 / 10)
    assert [results[0].blurred, results[-1].blurred] == [False, True]


def test_the_medians_of_many_groups_are_within_the_ration():
    frame = PEOPLE.with_columns(region=(pl.col("id") // 45).cast(str) + "r")
    assert not trefed.simulate(deal(frame)).quantiles(["age"], by="region").blurred


def test_a_table_by_a_rare_exposure_stays_exact_when_it_is_repeated():
    federation = trefed.simulate(deal(PEOPLE.with_columns(rare=pl.col("id") < 21)))
    assert not any(federation.describe(["age", "bmi"], by="rare").blurred for _ in range(2))


def test_groups_medians_are_not_added_up_against_the_overall_one():
    federation = trefed.simulate(SITES)
    chosen = [{}, {"by": "sex"}, {"where": "sex == 'F'"}, {"where": "sex == 'M'"}]
    assert not any(federation.quantiles(["age"], probabilities=[0.5], **k).blurred for k in chosen)


def with_fractions(ids, unit=1):
    """Return sites whose incomes are multiples of the unit, but for some people's."""
    return deal(PEOPLE.with_columns(x=(pl.col("income") + 0.37 * pl.col("id").is_in(ids)) * unit))


@pytest.mark.parametrize("unit", [1, 0.01])
@pytest.mark.parametrize(
    "mean",
    [
        lambda fed: fed.describe(["x"]).columns["x"].overall.mean,
        lambda fed: 3 * fed.standardise(["third"]).columns["third"].mean,
        lambda fed: fed.glm("x ~ 1").params.iloc[0],
        lambda fed: fed.glm("ill ~ scale(x)", family="binomial").learned["scale(x)"][0],
    ],
    ids=["describe", "rescaled", "outcome", "scaled term"],
)
def test_a_sum_does_not_show_the_one_fraction_among_round_values(mean, unit):
    sites, derive = with_fractions([7], unit), {"third": "x / 3"}
    exact, shown = (
        900 * mean(trefed.simulate(sites, Policy(**rules), derive=derive)) / unit
        for rules in (RULES_OFF, {})
    )
    assert exact % 1 == pytest.approx(0.37)
    assert shown != pytest.approx(exact, abs=1e-4)


def two_arms(ids):
    odd = pl.col("id").is_in(list(ids)) * (0.01 + pl.col("id") % 97 / 100)
    half = pl.col("id") % 2
    x = 1 + pl.col("id") % 50 + odd
    return deal(PEOPLE.with_columns(x=x, arm=half.cast(str) + "a", z=half))


@pytest.mark.parametrize(
    "call",
    [
        lambda fed: fed.glm("x ~ arm"),
        lambda fed: fed.glm("bmi ~ x + z"),
        lambda fed: fed.glm("ill ~ arm + offset(log(x))", family="poisson"),
        lambda fed: fed.rates("Surv(x, ill) ~ arm"),
    ],
    ids=["outcome", "term", "offset", "rates"],
)
def test_a_level_does_not_show_its_one_fraction_among_many(call):
    assert call(trefed.simulate(two_arms([7, *range(0, 100, 2)]))).blurred
    assert not call(trefed.simulate(two_arms(range(100)))).blurred


@pytest.mark.parametrize(("left_out", "is_blurred"), [(0, False), (1, True), (45, False)])
def test_two_cohorts_do_not_differ_by_one_fraction(left_out, is_blurred):
    federation = trefed.simulate(two_arms([*range(50), *range(700, 700 + left_out)]))
    fits = [federation.glm("x ~ 1", where=where) for where in (None, "id < 600")]
    assert [one.blurred for one in fits] == [False, is_blurred]


def test_fractions_are_counted_in_each_group_and_blur_their_column_alone():
    women, men = (PEOPLE.filter(sex=sex)["id"].to_list() for sex in "FM")
    sites = with_fractions(women[:20] + men[:1])
    assert not trefed.simulate(sites).describe(["x", "bmi"]).blurred
    table = trefed.simulate(sites).describe(["x", "bmi"], by="sex")
    assert "in 'x'," in table.blur_reason


@pytest.mark.parametrize(
    "total",
    [
        lambda fed: fed.rates("Surv(x, ill) ~ sex").overall.person_time,
        lambda fed: fed.survival_curves("Surv(x, ill) ~ 1", times=[40]).curves[0].person_time,
        lambda fed: (
            PEOPLE["ill"].sum()
            * np.exp(fed.aft("Surv(x, ill) ~ 1", distribution="exponential").params.iloc[0])
        ),
        lambda fed: (
            PEOPLE["ill"].sum()
            * np.exp(-fed.glm("ill ~ offset(log(x))", family="poisson").params.iloc[0])
        ),
    ],
    ids=["rates", "curve", "exponential", "offset"],
)
def test_person_time_does_not_show_the_one_fraction_among_whole_times(total):
    sites = deal(PEOPLE.with_columns(x=1 + pl.col("id") % 50 + 0.37 * (pl.col("id") == 7)))
    assert total(trefed.simulate(sites, Policy(**RULES_OFF))) % 1 == pytest.approx(0.37, abs=1e-3)
    assert total(trefed.simulate(sites)) % 1 != pytest.approx(0.37, abs=1e-6)


@pytest.mark.parametrize(("rank", "blurred"), [(451, True), (470, False)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_column_in_reverse_gives_no_neighbour_of_a_quantile(rank, blurred, order):
    federation = trefed.simulate(SITES, derive={"born": "2020 - age"})
    asked = [("age", 450 / 899), ("born", 1 - rank / 899)][::order]
    results = [federation.quantiles([name], probabilities=[p]) for name, p in asked]
    assert [result.blurred for result in results] == [False, blurred]
