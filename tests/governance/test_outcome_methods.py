"""Small counts that matched sets, mixed models, curves, rates and baselines could give back.

Where the gate's test of differences is the guard, each route is shown to work without it.
"""

import math
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from probing import RULES_OFF, deal
from support import close, fit, split

import trefed
from trefed.privacy.policy import Policy

EXACT = {"differencing": False}
MATCHED = "case ~ x + strata(set)"
ID = pl.col("id")


def followed(count=900):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "id": np.arange(count),
            "t": rng.exponential(5, count) + 0.05,
            "end": rng.choice([0, 1, 2], count),
            "g": rng.choice(["a", "b"], count),
            "x": rng.integers(0, 2, count),
            "z": rng.normal(size=count),
        }
    )


def pairs(case_only=20, control_only=15, both=30, neither=30):
    x = np.repeat([[1, 0], [0, 1], [1, 1], [0, 0]], [case_only, control_only, both, neither], 0)
    return pl.DataFrame({"x": x.ravel(), "case": [1, 0] * len(x), "set": np.arange(x.size) // 2})


def sets_with(controls):
    """Return sets of one case, given how many controls each has."""
    sizes = np.array(controls) + 1
    ids = np.repeat(np.arange(len(sizes)), sizes)
    x = np.random.default_rng(0).normal(size=len(ids))
    return pl.DataFrame({"set": ids, "case": np.diff(ids, prepend=-1), "x": x})


@pytest.mark.parametrize(
    ("frame", "read"),
    [
        (sets_with([1] * 90 + [0] * 3), lambda r: r.events - r.sets),
        (sets_with([1] * 93)[:-6].vstack(sets_with([1] * 93)[-5::2]), lambda r: r.n - 2 * r.sets),
        (sets_with([2] * 90 + [1] * 3), lambda r: 3 * r.sets - r.n),
        (
            sets_with([1] * 40 + [3] * 40 + [2] * 3),
            lambda r: next(
                k
                for k in range(83)
                if abs(math.remainder(r.null_log_likelihood + k * math.log(3), math.log(2))) < 1e-9
            ),
        ),
    ],
    ids=["cases alone", "controls alone", "a control short", "a rare size"],
)
def test_matched_sets_do_not_count_the_few_who_are_matched_otherwise(frame, read):
    sites = split(frame, by="set")
    assert read(fit(sites, EXACT, method="clogit", formula=MATCHED)) == 3
    assert fit(sites, method="clogit", formula=MATCHED).blurred


def test_matched_sets_of_sizes_that_are_all_common_stay_exact():
    sites = split(sets_with([0, 1, 2, 3] * 20), by="set")
    assert not fit(sites, method="clogit", formula=MATCHED).blurred


@pytest.mark.parametrize("both", [3, 30])
def test_a_table_of_the_exposed_does_not_give_the_few_concordant_pairs(both):
    with trefed.simulate(split(pairs(both=both), by="set")) as fed:
        assert not fed.describe(columns=["x"], by="case").blurred
        assert fed.clogit(MATCHED).blurred == (both == 3)


def test_one_pair_cannot_hide_among_rows_that_are_matched_to_no_one():
    alone = pl.DataFrame({"x": [0, 0, 1, 1] * 20, "case": [0, 1] * 40, "set": np.arange(100, 180)})
    sites = split(pairs().vstack(alone), by="set")
    for policy, is_blurred in ((Policy(**EXACT), False), (Policy(), True)):
        with trefed.simulate(sites, policy) as fed:
            first, second = fed.clogit(MATCHED), fed.clogit(MATCHED, where="set > 0 & set < 140")
        assert (first.blurred, second.blurred) == (False, is_blurred)
        assert is_blurred or first.sets - second.sets == 1


def test_a_blurred_odds_ratio_has_the_noise_of_its_discordant_pairs():
    with trefed.simulate(split(pairs(12, 15, 300, 300).reverse()[1:], by="set")) as fed:
        fits = [fed.clogit(MATCHED, where=f"set < {627 - 2 * k} | set == 626") for k in range(10)]
    shifts = [one.params["x"] - math.log(12 / 15) for one in fits]
    # One pair moves it by 1/12, and noise for the 600 who are exposed would be half of that.
    assert np.sqrt(np.mean(np.square(shifts))) > 0.055


def test_no_competing_event_looks_like_a_few():
    sites = deal(followed().with_columns(pl.col("end").replace(2, 0)))
    result = fit(sites, method="fine_gray", formula="Surv(t, end) ~ z", cause=1)
    assert (result.blurred, result.competing_events) == (True, None)


def test_a_rate_does_not_show_that_everyone_in_a_group_has_the_event():
    sites = deal(followed().with_columns(e=(pl.col("g") == "a") | (pl.col("x") == 1)))
    assert fit(sites, method="rates", formula="Surv(t, e) ~ g").blurred
    assert not fit(sites, method="rates", formula="Surv(t) ~ g").blurred


def test_nearly_complete_follow_up_is_not_refused():
    frame = followed().with_columns(
        end=pl.when(ID < 3).then(0).otherwise(pl.col("end").replace(0, 2))
    )
    with trefed.simulate(deal(frame)) as fed:
        causes = fed.survival_curves("Surv(t, end) ~ 1", causes=[1, 2], times=[5, 100])
        (curve,) = fed.survival_curves("Surv(t, end > 0) ~ 1", times=[5, 100]).curves
        rates = fed.rates("Surv(t, end > 0) ~ g")
    assert causes.curves[0].intervals[0].events == frame.filter(pl.col("t") <= 5, end=1).height
    assert curve.intervals[0].survival
    # The rows less all the events would be the three who are censored.
    assert [one.events for one in (*causes.curves, curve)] == [None] * 3
    assert rates.blurred


@pytest.mark.parametrize("lost", [3, 30])
def test_person_time_in_whole_years_does_not_count_the_few_who_are_censored(lost):
    counts = [30, lost, 30, 30, 200]
    years, died = np.repeat([1, 1, 2, 2, 3], counts), np.repeat([1, 0, 1, 0, 0], counts)
    sites = deal(pl.DataFrame({"t": years, "e": died}))
    options = {"method": "survival_curves", "formula": "Surv(t, e) ~ 1", "times": [1, 2]}
    (exact,), (curve,) = (fit(sites, policy, **options).curves for policy in (EXACT, {}))
    assert exact.rows - exact.intervals[0].events - exact.intervals[1].person_time == lost
    assert (curve.intervals[1].person_time == 260) == (lost == 30)
    assert curve.intervals[1].rate.estimate == close(30 / curve.intervals[1].person_time)
    assert [i.survival for i in curve.intervals] == [i.survival for i in exact.intervals]


def test_person_time_does_not_give_the_first_to_leave():
    frame = followed()
    first, second = frame["t"].sort()[:2]
    for policy, is_read in ((Policy(**EXACT), True), (Policy(), False)):
        with trefed.simulate(deal(frame), policy) as fed:
            one, other = (
                fed.survival_curves(f"Surv({time}, end == 1) ~ 1", times=[5]).curves[0].person_time
                for time in ("t", f"pmax(t, {second})")
            )
        assert (second - (other - one) == close(first)) == is_read


def test_a_blurred_log_rank_test_has_the_noise_of_its_events():
    has_event = (ID < 24) | ID.is_in(range(25, 75, 2))
    frame = followed(600).with_columns(e=has_event, g=ID % 2, t=pl.col("t").clip(1, 4))
    options = {"formula": "Surv(t, e) ~ g", "times": [5], "log_rank": True}
    with trefed.simulate(deal(frame)) as fed:
        # Each leaves out one more who has no event, which hardly moves the test.
        first, *others = (
            fed.survival_curves(**options, where=f"id < {600 - k}").log_rank.statistic ** 0.5
            for k in range(10)
        )
    # One event moves it by 0.14, and noise for the 600 people would be 0.1.
    assert np.sqrt(np.mean(np.square(np.subtract(others, first)))) > 0.13


def test_a_correlation_of_two_conditions_is_remembered_as_their_table():
    frame = followed().with_columns(y=1 * (pl.col("z") > 0))
    third = frame.filter(x=1, y=1)["id"][2]
    with trefed.simulate(deal(frame)) as fed:
        assert not fed.correlations(columns=["x", "y"]).blurred
        assert fed.describe(columns=["z"], where=f"x == 1 & y == 1 & id > {third}").blurred


def test_too_many_conditions_to_remember_are_blurred():
    frame = pl.DataFrame(np.random.default_rng(0).integers(0, 2, (600, 21)))
    assert fit(deal(frame), method="correlations", columns=frame.columns).blurred


@pytest.mark.parametrize(("method", "options"), [("glmm", {"family": "poisson"}), ("lmm", {})])
@pytest.mark.parametrize("singles", [3, 30])
def test_rows_and_groups_do_not_count_a_few_singles_among_pairs(method, options, singles):
    frame = followed(400).with_columns(pair=ID // 2).filter((ID % 2 == 0) | (2 * singles < ID))
    frame = frame.with_columns(y=pl.col("end") + pl.col("pair") % 4)
    result = fit(split(frame, by="pair"), method=method, formula="y ~ z + (1 | pair)", **options)
    assert result.blurred == (singles == 3)
    assert result.blurred or 2 * result.random_effects["pair"].groups - result.n == singles


@pytest.mark.parametrize("size", [1, 10])
def test_one_of_three_groups_is_a_cell(size):
    counts = {"a": [1, 2] * 50, "b": [4, 5, 6, 7] * 25, "c": np.arange(3, 3 + size)}
    sites = {name: pl.DataFrame({"y": y, "clinic": name}) for name, y in counts.items()}
    result = fit(sites, method="glmm", formula="y ~ 1 + (1 | clinic)", family="poisson")
    assert result.blurred == (size == 1)


def test_a_blurred_bic_does_not_give_the_rows_and_their_frequencies():
    frame = followed().with_columns(clinic=ID % 30, w=1 + ID % 4)
    options = {"family": "binomial", "weights": "w", "weight_type": "frequency"}
    with trefed.simulate(split(frame, by="clinic")) as fed:
        _, result = (
            fed.glmm("x ~ z + (1 | clinic)", where=f"id >= {k}", **options) for k in (0, 1)
        )
    total = math.exp((result.bic - result.aic) / 3 + 2)
    assert total == close(5 * round(total / 5), 1e-9)
    assert total == pytest.approx(frame["w"].sum(), abs=10)


def at_one_site(frame, policy, **analyses):
    analyses = {name: {"sites": ["a"], **options} for name, options in analyses.items()}
    with trefed.simulate(dict.fromkeys("abc", frame), Policy(**policy)) as fed:
        return fed.run({"analyses": analyses})


def test_a_baseline_has_too_few_digits_to_say_who_was_censored():
    frame = pl.DataFrame({"t": np.arange(1, 121), "e": ~np.isin(np.arange(120), [5, 10])})
    frame = frame.with_columns(e=pl.col("e") & (pl.col("t") < 60))
    model = {"method": "cox", "formula": "Surv(t, e) ~ 1", "times": [20]}
    hazards = {
        lost: sum(1 / (120 - k) for k in range(20) if k not in lost)
        for lost in combinations(range(20), 2)
    }
    for policy, found in ((RULES_OFF, [(5, 10)]), ({}, [])):
        hazard = -math.log(
            at_one_site(frame, policy, fit=model)["fit"].baseline.curves[0].survival[0]
        )
        assert [lost for lost, value in hazards.items() if value == close(hazard, 1e-12)] == found
        assert hazard == close(hazards[5, 10], 0.1 / math.sqrt(18))


TIED = pl.DataFrame(
    np.repeat(
        [[1, 1, 0], [1, 1, 1], [1, 0, 0], [1, 0, 1], [2, 1, 0], [2, 1, 1], [2, 0, 0], [2, 0, 1]],
        [15, 15, 27, 3, 20, 40, 90, 90],
        axis=0,
    ),
    ["t", "e", "x"],
)


@pytest.mark.parametrize("name", ["fit", "curves"])
def test_tied_events_do_not_give_how_many_of_a_level_are_at_risk(name):
    model = {"method": "cox", "formula": "Surv(t, e) ~ x", "ties": "breslow"}
    asked = {"fit": model | {"times": [1, 2]}}
    if name == "curves":
        asked = {
            "fit": model,
            name: {"method": "margins", "of": "fit", "variable": "x", "times": [1, 2]},
        }

    def hazards(policy):
        results = at_one_site(TIED, policy, **asked)
        ratio, found = math.exp(results["fit"].params["x"]), results[name]
        if name == "curves":
            return ratio, -np.log1p([-margin.means["0"].estimate for margin in found.margins])
        return ratio, -np.log(
            found.baseline.curves[0].survival
        ) / ratio ** found.baseline.reference["x"]

    (ratio, exact), (_, shown) = hazards(RULES_OFF), hazards(EXACT)
    assert 60 / np.diff(exact) == close([110 + 130 * ratio])
    assert 60 / np.diff(shown) != close([110 + 130 * ratio], 1e-4)
    assert shown == close(exact, 0.1 / math.sqrt(30))


@pytest.mark.parametrize("lost", [2, 60])
def test_adjusted_curves_with_tied_events_do_not_give_the_few_censored_before_them(lost):
    frame = followed().with_columns(t=pl.when(lost > ID).then(0.5).otherwise(1 + ID % 2))
    frame = frame.with_columns(e=(lost <= ID) & (pl.col("end") == 1))
    model = {"method": "cox", "formula": "Surv(t, e) ~ x + z"}
    curves = {"method": "margins", "of": "fit", "variable": "x", "times": [1]}
    with trefed.simulate(deal(frame)) as fed:
        assert fed.run({"analyses": {"fit": model, "curves": curves}})["curves"].blurred == (
            lost == 2
        )
