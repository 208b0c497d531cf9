"""Cumulative incidence, restricted means and log-rank tests.

Figures are from survival 3.5-3, or are worked out from the pooled rows.
"""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from competing_data import aalen_johansen, log_rank, made_up, mgus, mgus_sites
from support import close, fit, forget_between_rounds, r_figures, rdata, run, split
from survival_data import NO_RULES, by_id

import trefed
from trefed.errors import StudyError

KNOWN = r_figures("competing")
CURVES = {"method": "survival_curves", "times": [60, 120, 240]}
CAUSES = CURVES | {"formula": "Surv(months, outcome) ~ sex", "causes": [1, 2]}
DEATHS = CURVES | {"formula": "Surv(futime, death) ~ sex"}
WEIGHTS = {
    "plain": {},
    "sampling": {"weights": "v", "weight_type": "sampling"},
    "frequency": {"weights": "w", "weight_type": "frequency"},
}
EXACT = {"differencing": False}


def assert_near(found, estimate, error):
    assert abs(found.estimate - estimate) < 0.2 * error
    assert found.std_error == close(error, 0.1)


def beside_r(result, name):
    """Yield each incidence with R's estimate and error."""
    known = KNOWN["incidence"][name]
    for curve in result.curves:
        for k, interval in enumerate(curve.intervals):
            row, column = 3 * (curve.group["sex"] == "M") + k, int(curve.cause) - 1
            yield interval.incidence, known["estimates"][row][column], known["errors"][row][column]


@pytest.mark.parametrize("name", WEIGHTS)
def test_incidence_agrees_with_r(name):
    result = fit(mgus_sites(), EXACT, **CAUSES, **WEIGHTS[name])
    assert [curve.cause for curve in result.curves] == ["1", "2"] * 2
    shown = [figures for figures in beside_r(result, name) if figures[0]]
    assert len(shown) >= 10
    for figures in shown:
        assert_near(*figures)


def test_it_is_exact_when_no_count_is_too_small(monkeypatch):
    forget_between_rounds(monkeypatch)
    frame = made_up(300, "years")
    options = CAUSES | {"formula": "Surv(t, cause) ~ 1", "times": [1, 2, 4, 8]}
    for curve in fit(split(frame), NO_RULES, **options).curves:
        for i in curve.intervals:
            known = aalen_johansen(frame, int(curve.cause), i.stop)
            assert [i.incidence.estimate, i.incidence.std_error] == close(known)


def test_time_lost_agrees_with_r():
    result = fit(mgus_sites(), EXACT, **CAUSES, restricted_mean=True)
    for curve, known in zip(
        sorted(result.curves, key=lambda c: c.cause), KNOWN["time_lost"], strict=True
    ):
        assert abs(curve.time_lost.estimate - known) < 0.2 * curve.time_lost.std_error
    assert [gap.cause for gap in result.differences] == ["1", "2"]


@pytest.mark.parametrize(
    ("kind", "rows", "sites", "times"),
    [(kind, 500, 3, [1, 2, 4, 8]) for kind in ("heavy", "uncensored", "years", "late")]
    + [(kind, 2000, 2, [5, 9, 999]) for kind in ("plain", "rare", "years")],
)
def test_the_grid_and_the_censoring_do_not_move_the_estimates(kind, rows, sites, times):
    frame, entry = made_up(rows, kind, rows), "start, " if kind == "late" else ""
    options = CURVES | {"times": [0, *times], "restricted_mean": True}
    sites = split(frame, sites)
    result = fit(sites, EXACT, **options, formula=f"Surv({entry}t, cause) ~ g", causes=[1, 2])
    assert sum(bool(i.incidence) for c in result.curves for i in c.intervals) >= 2
    for curve in result.curves:
        own = frame.filter(g=int(curve.group["g"])), int(curve.cause)
        for interval in filter(lambda i: i.incidence, curve.intervals):
            assert_near(interval.incidence, *aalen_johansen(*own, interval.stop))
        if curve.time_lost:
            assert_near(curve.time_lost, *aalen_johansen(*own, times[-1], time_lost=True))
    result = fit(sites, EXACT, **options, formula=f"Surv({entry}t, cause > 0) ~ g", log_rank=True)
    if result.log_rank:
        assert result.log_rank.statistic**0.5 == pytest.approx(log_rank(frame, times[-1]), abs=0.15)


@pytest.mark.parametrize("kind", ["plain", "uncensored", "heavy"])
def test_no_sum_or_difference_of_the_counts_is_of_a_few_people(kind):
    frame, times = made_up(400, kind), [k / 2 for k in range(1, 25)]
    options = CAUSES | {"formula": "Surv(t, cause) ~ 1", "times": times}
    result = fit(split(frame), EXACT, **options)
    time, cause = frame["t"].to_numpy(), frame["cause"].to_numpy()
    sets = [time > at for at, number in result.curves[0].at_risk.items() if number]
    for curve in result.curves:
        for span in filter(lambda i: i.events, curve.intervals):
            sets.append((cause == int(curve.cause)) & (span.since < time) & (time <= span.stop))
            assert span.events == sets[-1].sum()
    assert len(sets) > 8
    spans = np.array(sets[-sum(bool(i.events) for c in result.curves for i in c.intervals) :])
    assert spans.sum(axis=1).min() >= 10
    # Any combination that uses the rows or a number at risk takes in one of these runs of people.
    others = ~spans.any(axis=0)
    edges = [at for at, number in result.curves[0].at_risk.items() if number] + [np.inf]
    assert all((others & (a < time) & (time <= b)).sum() >= 10 for a, b in pairwise(edges))


@pytest.mark.parametrize("people", [0, 4])
def test_a_rare_cause_looks_like_an_absent_one_and_blanks_no_other(people):
    outcome = pl.col("outcome")
    frame = mgus().filter((outcome != 1) | (outcome.cum_count().over(outcome) <= people))
    rare, common = fit(
        by_id(frame, "id"), **CAUSES | {"formula": "Surv(months, outcome) ~ 1"}
    ).curves
    assert rare.events is None
    assert not any(i.events or i.incidence for i in rare.intervals)
    assert all(i.incidence for i in common.intervals)


def test_all_causes_less_one_is_blurred_if_it_would_give_a_rare_one():
    outcome = pl.col("outcome")
    frame = mgus().filter((outcome != 1) | (outcome.cum_count().over(outcome) <= 4))
    with trefed.simulate(by_id(frame, "id")) as fed:
        every = fed.survival_curves("Surv(months, outcome > 0) ~ 1", times=[240])
        by_cause = fed.survival_curves(
            "Surv(months, outcome) ~ 1", times=[240], causes=[1, 2], restricted_mean=True
        )
    assert (every.blurred, by_cause.blurred) == (False, True)
    rows = frame.select(start=pl.lit(0), t="months", cause="outcome")
    death = by_cause.curves[1]
    for found, time_lost in [(death.intervals[0].incidence, False), (death.time_lost, True)]:
        estimate, error = aalen_johansen(rows, 2, 240, time_lost=time_lost)
        assert abs(found.estimate - estimate) < error


def test_a_cause_that_is_not_listed_still_competes_and_words_will_do(tmp_path):
    names = {0: "alive", 1: "myeloma", 2: "died"}
    sites = by_id(mgus().with_columns(pl.col("outcome").replace_strict(names)), "id")
    fit(sites, **CAUSES | {"causes": ["myeloma"], "censored": "alive"}).save(tmp_path / "r.json")
    women, _ = trefed.load(tmp_path / "r.json").curves
    known = KNOWN["incidence"]["plain"]
    assert women.cause == "myeloma"
    assert_near(women.intervals[2].incidence, known["estimates"][2][0], known["errors"][2][0])


@pytest.mark.parametrize("name", ["plain", "sampling"])
def test_restricted_means_agree_with_r(name):
    result = fit(mgus_sites(), EXACT, **DEATHS, **WEIGHTS[name], restricted_mean=True)
    known = KNOWN["restricted_mean"][name]
    for curve, (mean, error) in zip(result.curves, known, strict=True):
        assert_near(curve.restricted_mean, mean, error)
    (gap,) = result.differences
    assert (gap.group, gap.reference) == ({"sex": "M"}, {"sex": "F"})
    assert_near(gap.difference, known[1][0] - known[0][0], np.hypot(known[0][1], known[1][1]))


@pytest.mark.parametrize(
    ("name", "formula", "end"),
    [
        ("sex", "Surv(futime, death) ~ sex", 430),
        ("four", "Surv(futime, death) ~ sex + old", 430),
        ("years", "Surv(ceiling(futime / 12), death) ~ sex", 40),
        ("early", "Surv(futime, death) ~ sex", 60),
        ("lung", "Surv(time, status == 2) ~ sex", 1e5),
    ],
)
def test_the_log_rank_test_agrees_with_r(name, formula, end):
    sites = split(rdata("survival", "cancer")) if name == "lung" else mgus_sites()
    result = fit(sites, EXACT, **CURVES | {"formula": formula, "times": [end]}, log_rank=True)
    assert result.log_rank.df == len(result.curves) - 1
    assert result.log_rank.statistic**0.5 == pytest.approx(KNOWN["log_rank"][name] ** 0.5, abs=0.06)


@pytest.mark.parametrize(("rows", "seed", "end"), [(100, 0, 6), (150, 1, 8), (150, 2, 6)])
def test_the_log_rank_test_keeps_whole_years_tied_in_small_groups(rows, seed, end):
    frame = made_up(rows, "years", seed)
    options = CURVES | {"formula": "Surv(t, cause > 0) ~ g", "times": [end], "log_rank": True}
    test = fit(split(frame), EXACT, **options).log_rank
    assert test.statistic**0.5 == pytest.approx(log_rank(frame, end), abs=0.15)


def test_there_is_no_log_rank_test_of_a_group_whose_events_are_hidden():
    options = DEATHS | {"formula": "Surv(ptime, pstat) ~ I(age > 85)"}
    result = fit(mgus_sites(), **options, log_rank=True, restricted_mean=True)
    assert (result.log_rank, result.curves[1].restricted_mean, result.differences) == (
        None,
        None,
        [],
    )
    assert "There is no log-rank test" in result.summary()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (CAUSES | {"log_rank": True}, "use fine_gray"),
        (DEATHS | {"formula": "Surv(months, factor(outcome)) ~ 1"}, "without factor"),
        (CAUSES | {"per": 1000}, "`per` is for rates"),
        (CAUSES | {"causes": [0, 1]}, "must differ"),
        (CAUSES | {"privacy": {"epsilon": 1}}, "privacy gives no causes"),
        (DEATHS | {"censored": 2}, "list their `causes`"),
        (DEATHS | WEIGHTS["sampling"] | {"log_rank": True}, "takes no weights"),
        (DEATHS | {"formula": "Surv(futime, death) ~ 1", "log_rank": True}, "has none"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, words):
    with pytest.raises(StudyError, match=words):
        run(mgus_sites(), **options)


@pytest.mark.parametrize("later_weight", [1, 1 + 1e-9])
def test_cutting_a_persons_follow_up_into_rows_changes_no_estimate(later_weight):
    frame = made_up(900, "plain").with_row_index("id")
    early = frame.with_columns(t=pl.col("t") / 2, cause=0 * pl.col("cause"), w=1.0)
    rows = pl.concat([early, frame.with_columns(start=pl.col("t") / 2, w=1.0 * later_weight)])
    options = CAUSES | {"formula": "Surv(start, t, cause) ~ 1", "times": [0, 2, 5]}
    options |= {"weights": "w", "weight_type": "sampling"}
    result = fit(by_id(rows, "id"), study={"cohort": {"person": "id"}}, **options)
    for curve in result.curves:
        for i in curve.intervals:
            assert_near(i.incidence, *aalen_johansen(frame, int(curve.cause), i.stop))
