"""Figures are from survival 3.5-3, or are counted from the pooled rows."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import close, failure, fit, forget_between_rounds, rdata, run, split
from survival_data import NO_RULES, by_id, rotterdam, simulated

from trefed.analyses import parse_results


def curves(sites, formula, times, **options):
    return fit(sites, method="survival_curves", formula=formula, times=times, **options).curves


def assert_counts(curve, start, stop, event):
    for interval in curve.intervals:
        a, b = interval.start, interval.stop
        assert interval.events == (event & (a < stop) & (stop <= b)).sum()
        assert interval.person_time == close((stop.clip(a, b) - start.clip(a, b)).sum(), 1e-10)
    for time, shown in curve.at_risk.items():
        at_risk = ((start <= time) & (time < stop)).sum()
        assert shown == (None if 0 < at_risk < 10 else at_risk)


def test_it_is_kaplan_meier_when_every_time_is_on_the_grid(monkeypatch):
    forget_between_rounds(monkeypatch)
    found = curves(by_id(rotterdam()), "Surv(years, death) ~ meno", [1, 2, 3, 4])
    assert [curve.label for curve in found] == ["meno=0", "meno=1"]
    # summary(survfit(Surv(years, death) ~ meno, conf.type = "log-log"), times = 1:4)
    intervals = [interval for curve in found for interval in curve.intervals]
    assert [i.at_risk for i in intervals] == [1312, 1298, 1236, 1140, 1670, 1616, 1507, 1366]
    assert [i.events for i in intervals] == [13, 56, 90, 59, 46, 103, 129, 111]
    assert [list(i.survival.model_dump().values()) for i in intervals[3::4]] == [
        close([0.8329313509, 0.0103290215, 0.8115583295, 0.8521051049]),
        close([0.7648849523, 0.01043039282, 0.7436870299, 0.7845915133]),
    ]


def test_rates_agree_with_r():
    (curve,) = curves(by_id(rotterdam()), "Surv(dtime, death) ~ 1", [1000, 2000, 4000], per=1000)
    # pyears(Surv(dtime, death) ~ tcut(0, c(0, 1000, 2000, 4000)), scale = 1), and poisson.test.
    assert [i.person_time for i in curve.intervals] == [2831848, 2282037, 2379074]
    assert [i.events for i in curve.intervals] == [391, 425, 401]
    rate = curve.intervals[0].rate
    assert [rate.estimate, rate.lower, rate.upper] == close(
        [391 / 2831.848, 0.1247241701, 0.1524600209]
    )
    assert curve.rate.estimate == close(1217 / 7492.959)


def test_a_table_worked_by_hand():
    # Of 8, two die by time 10 and two are censored, so 2 of an effective 7. Then 2 of 4 die.
    frame = pl.DataFrame({"t": [0, 3, 5, 10, 12, 15, 20, 30], "e": [1, 0, 0, 1, 1, 1, 0, 1]})
    (curve,) = curves(split(frame), "Surv(t, e) ~ 1", [10, 20, 30], policy=NO_RULES)
    assert [i.survival.estimate for i in curve.intervals] == close([5 / 7, 5 / 14, 0])
    assert curve.at_risk == {0: 8, 10: 4, 20: 1, 30: 0}
    assert curve.median == close(16)


@settings(max_examples=12)
@given(st.integers(0, 99), st.integers(3, 6), st.integers(3, 60))
def test_merging_depends_only_on_the_pooled_rows_and_leaves_no_small_count(seed, sites, steps):
    frame, _ = simulated(200, seed=seed)
    grid = np.linspace(0, 3, steps).tolist()
    found = curves(split(frame, sites, seed), "Surv(time, event) ~ x0", grid)
    for level, curve in enumerate(found):
        rows = frame.filter(x0=level)
        stop, event = rows["time"].to_numpy(), rows["event"].to_numpy()
        assert_counts(curve, 0 * stop, stop, event)
        assert min(interval.events for interval in curve.intervals) >= 10
        assert curve.events == (event & (stop <= 3)).sum()
        for interval in curve.intervals[:-1]:
            sooner = grid[grid.index(interval.stop) - 1]
            assert (event & (interval.start < stop) & (stop <= sooner)).sum() < 10


def test_with_two_sites_each_has_enough_events_in_every_interval():
    sites = split(rotterdam(), 2)
    (curve,) = curves(sites, "Surv(dtime, death) ~ 1", list(range(0, 5001, 100)))
    assert len(curve.intervals) > 10
    for rows in sites.values():
        deaths = rows.filter(death=1)["dtime"]
        assert min(deaths.is_between(i.start, i.stop, "right").sum() for i in curve.intervals) >= 10


def test_late_entry_gives_survival_from_the_first_time_by_rates():
    frame = rotterdam()
    (curve,) = curves(by_id(frame), "Surv(age, age + dtime / 365, death) ~ 1", [40, 50, 60, 80])
    start, event = frame["age"].to_numpy(), frame["death"].to_numpy() == 1
    assert_counts(curve, start, start + frame["dtime"].to_numpy() / 365, event)
    hazards = [i.events / i.person_time * (i.stop - i.start) for i in curve.intervals]
    assert [i.survival.estimate for i in curve.intervals] == close(np.exp(-np.cumsum(hazards)))


def test_one_persons_many_events_count_as_one_person():
    frame = rdata("survival", "cgd")
    study = {"cohort": {"person": "id"}}
    formula, grid = "Surv(tstart, tstop, status) ~ 1", list(range(0, 401, 10))
    (curve,) = curves(by_id(frame, "id"), formula, grid, study=study)
    start, stop = frame["tstart"].to_numpy(), frame["tstop"].to_numpy()
    assert_counts(curve, start, stop, frame["status"].to_numpy() == 1)
    assert len(curve.intervals) > 2
    for i in curve.intervals:
        having = frame.filter(pl.col("tstop").is_between(i.start, i.stop, "right"), status=1)
        assert having["id"].n_unique() >= 10


def test_a_persons_overlapping_rows_do_not_hide_a_small_number_at_risk():
    frame = pl.DataFrame({"id": np.arange(60), "t": [1.5] * 28 + [2.5] * 28 + [9.0] * 4})
    study = {"cohort": {"person": "id"}}
    (curve,) = curves(by_id(pl.concat([frame] * 3), "id"), "Surv(t) ~ 1", [5], study=study)
    assert curve.at_risk == {0: 180, 5: None}


def test_notes_say_what_was_merged_withheld_or_unknown():
    frame = rotterdam().with_columns(rare=pl.col("pid") % 150 == 0)
    formula = "Surv(dtime, death) ~ rare"
    results = run(by_id(frame), method="survival_curves", formula=formula, times=[50, 500, 9000])
    result = parse_results(results.model_dump_json())["main"]
    assert result == results["main"]
    common, rare = result.curves
    assert [(i.start, i.stop) for i in common.intervals] == [(0, 500), (500, 9000)]
    assert common.intervals[-1].survival is None
    assert (rare.intervals, rare.events, rare.rate) == ([], None, None)
    for words in ("life-table", "merged for: rare=0", "any interval for: rare=1", "unknown"):
        assert words in result.summary()


@pytest.mark.parametrize(
    ("terms", "words"), [("age", "more levels"), ("hormon + chemo + size + grade", "min_count")]
)
def test_groups_must_be_few_and_large(terms, words):
    options = {"method": "survival_curves", "formula": f"Surv(dtime, death) ~ {terms}"}
    assert words in failure(by_id(rotterdam()), times=[1000], **options)
