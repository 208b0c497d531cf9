"""Figures are from survival 3.5-3, or are worked out from the pooled rows."""

import json
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import close, failure, fit, forget_between_rounds, r_figures, rdata, run, split
from survival_data import NO_RULES, by_id, kaplan_meier, rotterdam, simulated

import trefed
from trefed.analyses import parse_results
from trefed.options.survival import TIME_AT_RISK


def curves(sites, formula, times, **options):
    return fit(sites, method="survival_curves", formula=formula, times=times, **options).curves


def follow_up(frame, stop, event, start=None):
    stop, event = frame[stop].to_numpy(), frame[event].to_numpy() == 1
    return frame[start].to_numpy() if start else np.full(len(stop), -1e-300), stop, event


def assert_pooled(curve, start, stop, event, *, exact_time=True):
    """Compare all that is shown with the pooled rows, and return how many estimates that was."""
    event = event & (stop > (curve.intervals[0].start or -1))
    carried = 0
    for interval in curve.intervals:
        a, b = interval.since, interval.stop
        if interval.events is not None:
            assert interval.events == (event & ((a or -1) < stop) & (stop <= b)).sum()
            time = (stop.clip(a, b) - start.clip(a, b)).sum()
            # Up to a time that few outlast, it is rounded by less than the time for each event.
            own = 0 if ((start <= b) & (b < stop)).sum() >= 10 else time / interval.events
            if exact_time:
                assert abs(interval.person_time - time) <= 1e-10 * time + (own + carried) * 1.2
            carried = own
        if interval.survival:
            survival, error = kaplan_meier(start, stop, event, b)
            assert abs(interval.survival.estimate - survival) < 0.2 * error
            assert interval.survival.std_error == close(error, 0.12)
    for time, shown in curve.at_risk.items():
        assert shown in (None, ((start <= time) & ((time or -1) < stop)).sum())
    return sum(interval.survival is not None for interval in curve.intervals)


def test_it_is_exact_when_no_count_is_too_small(monkeypatch):
    forget_between_rounds(monkeypatch)
    found = curves(by_id(rotterdam()), "Surv(years, death) ~ meno", [1, 2, 3, 4], policy=NO_RULES)
    assert [curve.label for curve in found] == ["meno=0", "meno=1"]
    # summary(survfit(Surv(years, death) ~ meno, conf.type = "log-log"), times = 1:4)
    intervals = [interval for curve in found for interval in curve.intervals]
    assert [i.at_risk for i in intervals] == [1312, 1298, 1236, 1140, 1670, 1616, 1507, 1366]
    assert [i.events for i in intervals] == [13, 56, 90, 59, 46, 103, 129, 111]
    assert [list(i.survival.model_dump().values()) for i in intervals[3::4]] == [
        close(known) for known in r_figures("examples")["survival_at_4"]
    ]


def test_a_curve_worked_by_hand():
    # One of 8 dies, two are censored, and then one each of 5, 4, 3 and 1 dies.
    frame = pl.DataFrame({"t": [0, 3, 5, 10, 12, 15, 20, 30], "e": [1, 0, 0, 1, 1, 1, 0, 1]})
    (curve,) = curves(split(frame), "Surv(t, e) ~ 1", [10, 20, 30], policy=NO_RULES)
    assert [i.survival.estimate for i in curve.intervals[:2]] == close([0.7, 0.35])
    assert curve.intervals[2].survival is None
    assert curve.at_risk == {0: 8, 10: 4, 20: 1, 30: 0}
    assert curve.median == close(15)


def test_rates_agree_with_r():
    (curve,) = curves(by_id(rotterdam()), "Surv(dtime, death) ~ 1", [1000, 2000, 4000], per=1000)
    # pyears(Surv(dtime, death) ~ tcut(0, c(0, 1000, 2000, 4000)), scale = 1), and poisson.test.
    assert [i.person_time for i in curve.intervals] == [2831848, 2282037, 2379074]
    assert [i.events for i in curve.intervals] == [391, 425, 401]
    rate = curve.intervals[0].rate
    assert [rate.estimate, rate.lower, rate.upper] == close(
        [391 / 2831.848, *r_figures("examples")["rate_limits"]]
    )
    assert curve.rate.estimate == close(1217 / 7492.959)


@pytest.mark.parametrize("sites", [2, 4])
@pytest.mark.parametrize(
    ("times", "shown"), [([1000, 6000], 2), ([3000, 1e7], 2), (list(range(250, 7001, 250)), 15)]
)
def test_the_grid_does_not_move_the_estimate(times, shown, sites):
    frame = rdata("survival", "nafld1")
    (curve,) = curves(split(frame, sites), "Surv(futime, status) ~ 1", times)
    assert [interval.stop for interval in curve.intervals] == times
    assert assert_pooled(curve, *follow_up(frame, "futime", "status")) >= shown


def test_a_tail_with_few_at_risk_agrees_with_r():
    frame = rdata("survival", "mgus2")
    women, _ = curves(by_id(frame, "id"), "Surv(ptime, pstat) ~ sex", list(range(12, 301, 12)))
    # summary(survfit(Surv(ptime, pstat) ~ sex), times = 300)
    assert women.intervals[-1].survival.estimate == pytest.approx(0.7620, abs=0.2 * 0.0556)
    assert women.intervals[-1].survival.std_error == close(0.0556, 0.1)


def test_the_median_does_not_depend_on_the_grid():
    found = curves(by_id(rdata("survival", "mgus2"), "id"), "Surv(futime, death) ~ sex", [400])
    # survfit(Surv(futime, death) ~ sex)
    assert [curve.median for curve in found] == pytest.approx([108, 88], abs=1)


@pytest.mark.parametrize("kind", ["unrounded", "days", "years", "visits", "closed"])
def test_a_large_cohort_shows_any_bias_from_the_order_of_rows(kind):
    rng = np.random.default_rng(0)
    death, loss = rng.exponential(5, 60_000), rng.exponential(2.5, 60_000)
    loss = loss.clip(None, 6.3) if kind == "closed" else loss
    time = np.minimum(death, loss)
    time = {
        "days": np.ceil(time * 365) / 365,
        "years": np.ceil(time),
        "visits": np.ceil(time) + rng.uniform(0.002, 0.01, len(time)),
    }.get(kind, time)
    frame = pl.DataFrame({"t": time, "e": death < loss})
    (curve,) = curves(split(frame), "Surv(t, e) ~ 1", [1.5, 4.5, 9.5])
    assert assert_pooled(curve, *follow_up(frame, "t", "e")) == 3


@settings(max_examples=12)
@given(st.integers(0, 99), st.integers(3, 6), st.integers(3, 60), st.sampled_from([0.1, 1, 3]))
def test_curves_depend_only_on_the_pooled_rows_and_hold_no_small_count(seed, sites, steps, losses):
    frame, _ = simulated(500, seed=seed, censoring=losses)
    grid, formula = np.linspace(0, 2, steps).tolist(), "Surv(time, event) ~ x0"
    result = fit(split(frame, sites, seed), method="survival_curves", formula=formula, times=grid)
    # The times of just ten people are a finding, which leaves all but the person-time exact.
    assert not result.blurred or TIME_AT_RISK in result.blur_reason
    for level, (curve, other) in enumerate(
        zip(result.curves, curves(split(frame), formula, grid), strict=True)
    ):
        assert [i.survival for i in curve.intervals] == [i.survival for i in other.intervals]
        assert [i.stop for i in curve.intervals] == grid[1:]
        start, stop, event = follow_up(frame.filter(x0=level), "time", "event")
        assert_pooled(curve, start, stop, event, exact_time=not result.blurred)
        shown = [i for i in curve.intervals if i.events is not None]
        assert all(i.events >= 10 for i in shown)
        assert curve.rows - sum(i.events for i in shown) >= 10
        assert all(0 < i.survival.estimate < 1 for i in shown if i.survival)
        for a, b in pairwise(time for time, count in curve.at_risk.items() if count is not None):
            assert (~event & (a < stop) & (stop <= b)).sum() >= 10


@pytest.mark.parametrize("events", [0, 3])
def test_no_events_look_like_a_few(events):
    frame = pl.DataFrame(
        {
            "g": ["a"] * 100 + ["b"] * 100,
            "t": np.tile(np.linspace(0.1, 4, 100), 2),
            "e": np.r_[np.arange(100) % 2, np.arange(100) < events],
        }
    )
    _, curve = curves(split(frame), "Surv(t, e) ~ g", [1, 2])
    assert (curve.rows, curve.events, curve.rate, curve.at_risk_at_end) == (100, None, None, None)
    assert [(i.events, i.survival, i.person_time) for i in curve.intervals] == [(None,) * 3] * 2


@pytest.mark.parametrize("few", [0, 1, 4])
def test_none_censored_or_surviving_look_like_a_few(few):
    times = np.linspace(0.01, 2.99, 300)
    times[len(times) - few :] = 5
    frame = pl.DataFrame({"t": times, "e": ~np.isin(np.arange(300), np.arange(few) + 150)})
    frame = pl.concat([frame, pl.DataFrame({"t": [0.5] * 20, "e": [False] * 20})])
    (curve,) = curves(split(frame), "Surv(t, e) ~ 1", [1, 2, 3])
    assert curve.at_risk == {0: 320, 1: None, 2: None, 3: None}
    assert [i.survival is None for i in curve.intervals] == [False, False, True]


def test_with_two_sites_each_has_enough_events_in_every_interval():
    sites = split(rotterdam(), 2)
    (curve,) = curves(sites, "Surv(dtime, death) ~ 1", list(range(0, 5001, 100)))
    assert assert_pooled(curve, *follow_up(rotterdam(), "dtime", "death")) > 20
    for rows in sites.values():
        deaths = rows.filter(death=1)["dtime"]
        spans = [(i.since, i.stop) for i in curve.intervals if i.events]
        assert min(deaths.is_between(*span, "right").sum() for span in spans) >= 10


def test_a_median_that_two_sites_cannot_place_is_withheld():
    frame, formula = rdata("survival", "cgd"), "Surv(tstart, tstop, status) ~ treat"
    two, three = (curves(split(frame, k, by="id"), formula, [0, 400])[0].median for k in (2, 3))
    # On placebo, survfit gives 264, with limits 236 and 306.
    assert (two, three) == (None, pytest.approx(264, abs=5))


def test_each_site_can_have_its_own_curve():
    sites = by_id(rotterdam())
    found = curves(sites, "Surv(dtime, death) ~ site", [1000, 3000])
    for curve, rows in zip(found, sites.values(), strict=True):
        assert assert_pooled(curve, *follow_up(rows, "dtime", "death")) == 2


def test_late_entry_gives_survival_from_the_first_time():
    frame = rotterdam().with_columns(out=pl.col("age") + pl.col("dtime") / 365)
    (curve,) = curves(by_id(frame), "Surv(age, out, death) ~ 1", [40, 50, 60, 80])
    assert assert_pooled(curve, *follow_up(frame, "out", "death", "age")) == 3


def test_one_persons_many_events_count_as_one_person():
    frame = rdata("survival", "cgd")
    study = {"cohort": {"person": "id"}}
    formula, grid = "Surv(tstart, tstop, status) ~ 1", list(range(0, 301, 10))
    (curve,) = curves(
        by_id(frame, "id"), formula, grid, study=study, policy={"differencing": False}
    )
    assert assert_pooled(curve, *follow_up(frame, "tstop", "status", "tstart")) > 2
    for i in (i for i in curve.intervals if i.events):
        having = frame.filter(pl.col("tstop").is_between(i.since, i.stop, "right"), status=1)
        assert having["id"].n_unique() >= 10


def test_a_persons_overlapping_rows_do_not_hide_a_small_number_at_risk():
    times = [1.5] * 28 + [2.5] * 28 + [9.0] * 4
    frame = pl.DataFrame({"id": np.arange(60), "t": times, "e": np.arange(60) % 2})
    study = {"cohort": {"person": "id"}}
    (curve,) = curves(by_id(pl.concat([frame] * 3), "id"), "Surv(t, e) ~ 1", [5], study=study)
    assert curve.at_risk == {0: 180, 5: None}


def test_notes_and_tables_say_what_is_withheld():
    frame = rotterdam().with_columns(rare=pl.col("pid") % 150 == 0)
    formula = "Surv(dtime, death) ~ rare"
    results = run(by_id(frame), method="survival_curves", formula=formula, times=[50, 500, 3000])
    result = parse_results(results.model_dump_json())["main"]
    assert result == results["main"]
    common, rare = result.curves
    assert [(i.since, i.stop) for i in common.intervals] == [(None, 50), (0, 500), (500, 3000)]
    assert common.interpolated == close({50: common.intervals[1].survival.estimate ** 0.1})
    assert (rare.events, rare.rate, rare.interpolated) == (None, None, {})
    for words in ("Kaplan-Meier", "fewer times (rare=0)", "any time (rare=1)"):
        assert words in result.summary()


def test_a_stored_life_table_loads_whole(tmp_path):
    estimate = {"estimate": 0.5, "std_error": 0.1, "lower": 0.3, "upper": 0.7}
    totals = {"events": 20, "person_time": 40.0, "rate": estimate}
    interval = {"start": 0.0, "stop": 2.0, "at_risk": 40, **totals, "survival": estimate}
    curve = {"group": {}, "rows": 40, **totals, "at_risk_at_end": 20, "median": 2.0}
    options = {"method": "survival_curves", "formula": "Surv(t, e) ~ 1", "times": [1, 2]}
    stored = {"format": 1, "method": "survival_curves", "options": options, "setting": {}}
    stored |= {"n": 40, "dropped": 0, "curves": [curve | {"intervals": [interval]}]}
    (tmp_path / "old.json").write_text(json.dumps(stored))
    result = trefed.load(tmp_path / "old.json")
    assert result.model_dump(exclude_unset=True)["curves"] == stored["curves"]
    assert "not Kaplan-Meier" in result.summary()
    assert result.to_frame("rates")["from"].tolist() == [0]


@pytest.mark.parametrize(
    ("terms", "words"), [("age", "merge levels"), ("hormon + chemo + size + grade", "min_count")]
)
def test_groups_must_be_few_and_large(terms, words):
    options = {"method": "survival_curves", "formula": f"Surv(dtime, death) ~ {terms}"}
    assert words in failure(by_id(rotterdam()), times=[1000], **options)
