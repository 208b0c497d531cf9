"""People's own values among knots, quartiles and person-time."""

import numpy as np
import polars as pl
import pytest
from probing import deal, people

import trefed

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


def test_groups_medians_are_not_added_up_against_the_overall_one():
    federation = trefed.simulate(SITES)
    chosen = [{}, {"by": "sex"}, {"where": "sex == 'F'"}, {"where": "sex == 'M'"}]
    assert not any(federation.quantiles(["age"], probabilities=[0.5], **k).blurred for k in chosen)
