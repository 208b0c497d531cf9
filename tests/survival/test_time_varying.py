"""Follow-up that the sites split, against R's tmerge, survSplit and pyears."""

import numpy as np
import polars as pl
import pytest
from neighbours import check_sensitivity
from support import close, errors, estimates, failure, fit, forget_between_rounds, r_figures
from survival_data import NO_RULES, by_id, relapses

import trefed
from trefed.analyses import parse_study
from trefed.errors import StudyError

R = r_figures("time_varying")
OUTCOME = "Surv(dtime, death) ~ "
USUAL = OUTCOME + "age + nodes + since(relapse)"
AGES = "age_band(age, c(50, 60, 70))"
ERAS = "period(surgery, c(1992, 1997))"
DAYS = {"time_unit": "days"}
CASES = {
    "since": {},
    "robust": {"robust": True},
    "cluster": {"cluster": "family"},
    "sampling weights": {"weights": "v", "weight_type": "sampling"},
    "from the start": {"formula": OUTCOME + "age + since(treatment)"},
    "a window": {
        "formula": OUTCOME + "I(since(relapse) - since(relapse + 365)) + since(relapse + 365)"
        " + age:since(relapse + 365)"
    },
    "late entry": {"formula": "Surv(dtime / 4, dtime, death) ~ age + nodes + since(relapse)"},
    "time bands": {"formula": OUTCOME + "age + nodes:time_band(c(730, 1826))"},
    "age bands": {"formula": OUTCOME + f"nodes + {AGES}"} | DAYS,
    "age strata": {"formula": OUTCOME + f"nodes + since(relapse) + strata({AGES})"} | DAYS,
    "periods": {"formula": OUTCOME + f"since(relapse) + {AGES} + {ERAS}"} | DAYS,
}


def cox(sites=None, **options):
    return fit(sites or by_id(relapses()), method="cox", **{"formula": USUAL} | options)


def rates(terms, outcome=OUTCOME, **options):
    return fit(by_id(relapses()), NO_RULES, method="rates", formula=outcome + terms, **options)


def on_the_calendar():
    days = pl.duration(days=pl.col("dtime")), pl.duration(days=pl.col("relapse"))
    return relapses().with_columns(
        end=pl.col("surgery") + days[0], relapsed=pl.col("surgery") + days[1]
    )


@pytest.mark.parametrize("case", CASES)
def test_cox_is_exact_and_agrees_with_r_under_the_default_policy(case):
    result, figures = cox(**CASES[case]), R["cases"][case]
    assert not result.blurred
    assert (result.n, result.dropped, result.events) == (2982, 0, figures["events"])
    assert estimates(result) == close(figures["estimates"])
    assert errors(result) == close(figures["errors"])
    likelihoods = [result.null_log_likelihood, result.log_likelihood]
    assert likelihoods == close(figures["likelihoods"], 1e-9)
    for name, statistic in zip(["wald", "score", "robust_score"], figures["tests"], strict=False):
        assert name not in result.tests or result.tests[name].statistic == close(statistic)
    assert [result.concordance, result.concordance_std_error**2] == close(figures["concordance"])
    if result.standard_errors == "model":
        trends = [test.statistic for test in result.proportional_hazards.values()]
        assert trends == close(figures["trends"])


def test_bands_of_time_itself_are_aliased_with_the_baseline():
    result = cox(formula=OUTCOME + "age + nodes * time_band(c(730, 1826))")
    age, first, second, third = R["cases"]["time bands"]["estimates"]
    expected = [age, first, None, None, second - first, third - first]
    assert estimates(result) == [value and close(value) for value in expected]


def test_frequency_weights_give_the_robust_fit_to_repeated_rows():
    frame = relapses()
    repeated = frame[np.repeat(np.arange(frame.height), frame["w"])]
    weighted = cox(weights="w", weight_type="frequency", robust=True)
    plain = cox(by_id(repeated), robust=True)
    assert estimates(weighted) + errors(weighted) == close(estimates(plain) + errors(plain))


def test_cold_sites_one_with_no_rows_and_one_where_it_never_happens(monkeypatch):
    forget_between_rounds(monkeypatch)
    sites = by_id(relapses())
    sites["s2"] = sites["s2"].with_columns(relapse=pl.lit(None, pl.Float64))
    plain = cox(sites)
    result = cox(sites | {"empty": sites["s0"].head(20).with_columns(age=None)})
    assert estimates(result) == close(estimates(plain))


def test_an_event_at_time_zero_keeps_its_risk_set():
    frame = relapses().with_columns(dtime=pl.col("dtime") * (pl.col("pid") % 40 > 0))
    frame = frame.with_columns(start=pl.when(pl.col("hormon") == 1).then(0))
    fixed = cox(by_id(frame), formula=OUTCOME + "age + hormon")
    assert estimates(cox(by_id(frame), formula=OUTCOME + "age + since(start)")) == close(
        estimates(fixed)
    )


def test_each_site_and_each_subgroup_can_have_its_own_estimate():
    analyses = {
        "main": {"method": "cox", "formula": USUAL},
        "sites": {"method": "by_site", "of": "main", "term": "since(relapse)"},
        "groups": {
            "method": "subgroups",
            "of": "main",
            "exposure": "since(relapse)",
            "by": ["meno"],
        },
    }
    with trefed.simulate(by_id(relapses())) as fed:
        results = fed.run({"analyses": analyses})
    assert results.ok, results
    alone = [estimates(cox({"a": frame}))[2] for frame in by_id(relapses()).values()]
    assert results["sites"].to_frame()["estimate"][:3].tolist() == close(alone)


@pytest.mark.parametrize(
    ("case", "terms"),
    [
        ("since", "meno + since(relapse)"),
        ("time", "time_band(c(730, 1826))"),
        ("lexis", f"{ERAS} + {AGES}"),
        ("lexis", f"period(surgery, c('1992-01-01', '1997-01-01')) + {AGES}"),
        ("years", "period(year, c(1992, 1997))"),
        ("years", "period(year, c('1992-01-01', '1997-01-01'))"),
    ],
)
def test_rates_agree_with_pyears(case, terms):
    result = rates(terms, **DAYS if "period" in terms else {})
    assert result.n == 2982
    assert [group.events for group in result.groups] == R["rates"][case]["events"]
    assert [group.person_time for group in result.groups] == close(R["rates"][case]["time"])


def test_expected_events_follow_people_through_age_and_period():
    reference = {"<1992": [1, 2, 3, 4], "1992 to <1997": [2, 3, 5, 7], "1997+": [1, 1, 2, 9]}
    options = {"age": "age", "age_bands": [0, 50, 60, 70], "strata": [ERAS], "per": 1e4} | DAYS
    result = rates("1", reference_rates=reference, **options)
    expected = np.ravel(list(reference.values())) @ R["rates"]["lexis"]["time"] / 1e4
    assert result.overall.expected == close(expected)


def test_follow_up_between_dates_is_split_by_dates():
    sites, formula = by_id(on_the_calendar()), "Surv(surgery, end, death) ~ "
    result = fit(sites, method="rates", formula=formula + "meno + since(relapsed)")
    assert [group.person_time for group in result.groups] == close(R["rates"]["since"]["time"])
    result = fit(sites, method="rates", formula=formula + "period(c(1992, 1997))", **DAYS)
    expected = np.reshape(R["rates"]["lexis"]["time"], (3, 4)).sum(axis=1)
    assert [group.person_time for group in result.groups] == close(expected.tolist())


@pytest.mark.parametrize(
    "formula",
    [
        OUTCOME + "since(relapsed)",
        OUTCOME + "period(c(1992, 1997)):age",
        "Surv(surgery, end, death) ~ since(relapse)",
        f"Surv(surgery, end, death) ~ {AGES}",
    ],
)
def test_a_time_on_another_axis_is_refused(formula):
    unit = {} if "since" in formula else DAYS
    message = failure(by_id(on_the_calendar()), method="cox", formula=formula, **unit)
    assert "not on the time axis" in message


def test_a_term_that_goes_missing_part_way_is_refused():
    formula = OUTCOME + "age + ifelse(since(relapse), treatment, 0)"
    assert "only part of" in failure(by_id(relapses()), method="cox", formula=formula)


def with_onset(people):
    """Give a few of those who die an onset, whose time afterwards spans many bands."""
    frame = relapses()
    chosen = frame.filter(pl.col("death") == 1, pl.col("dtime") > 3000)["pid"].head(people)
    return by_id(frame.with_columns(onset=pl.when(pl.col("pid").is_in(chosen.implode())).then(9)))


def test_the_cell_rule_counts_people_and_not_episodes():
    options = {"formula": OUTCOME + f"since(onset) + strata(time_band({list(range(9, 3000, 99))}))"}
    assert "min_count" in failure(with_onset(4), method="cox", **options)
    assert cox(with_onset(12), **options).n == 2982


def test_rates_withhold_a_few_people_however_many_their_episodes():
    ages = {"age": "age", "age_bands": list(range(20, 100)), "reference_rates": "cohort"} | DAYS
    formula = OUTCOME + "factor(since(onset), levels=c(0, 1))"
    exposed = fit(with_onset(4), method="rates", formula=formula, **ages).groups[1]
    assert (exposed.events, exposed.person_time) == (None, None)


def test_a_window_of_time_with_a_few_events_is_refused():
    frame = relapses().with_columns(
        dtime=pl.when(pl.col("death") == 0, pl.col("pid") % 9 == 0).then(99).otherwise("dtime")
    )
    window = frame.filter(pl.col("dtime").is_between(91, 130))
    assert 0 < window["death"].sum() < 5 < window.height
    formula = OUTCOME + "age:time_band(c(90, 130))"
    assert "min_count" in failure(by_id(frame), method="cox", formula=formula)


def test_the_gate_sees_people_through_their_episodes():
    frame = relapses()
    one = frame.filter(pl.col("relapse") > 500, pl.col("relapse") < pl.col("dtime"))["pid"][0]
    frame = frame.with_columns(moved=pl.col("relapse") - 400 * (pl.col("pid") == one))
    with trefed.simulate(by_id(frame)) as fed:
        assert not fed.cox(OUTCOME + "age + nodes").blurred
        assert not fed.cox(USUAL).blurred
        assert not fed.cox(USUAL + f" + {AGES}", **DAYS).blurred
        assert fed.cox(USUAL.replace("relapse", "moved")).blurred
        assert fed.cox(OUTCOME + f"age + {ERAS}", where=f"pid != {one}", **DAYS).blurred


PRIVATE = {
    "variables": {
        "dtime": {"bounds": [0, 8000]},
        "relapse": {"bounds": [0, 8000]},
        "death": {"bounds": [0, 1]},
        "age": {"bounds": [20, 95]},
        "nodes": {"bounds": [0, 40]},
    }
}


@pytest.mark.parametrize("cohort", [{}, {"person": "family"}])
def test_a_person_moves_private_sums_within_their_bounds(cohort):
    formula = OUTCOME + f"since(relapse) + nodes:time_band(c(730, 1826)) + strata({AGES})"
    options = {"method": "cox", "formula": formula, "privacy": {"epsilon": 20}} | DAYS
    frame = relapses().select(*PRIVATE["variables"], "family")
    check_sensitivity(frame, PRIVATE | {"cohort": cohort}, options, neighbours=6)


def test_a_private_fit_recovers_a_changing_hazard_and_counts_people():
    rng, size = np.random.default_rng(1), 20_000
    onset, spent = rng.uniform(0, 3000, size), rng.exponential(3000, size)
    time = np.where(spent < onset, spent, onset + (spent - onset) / 2)
    frame = pl.DataFrame(
        {"dtime": time.clip(0, 4000), "death": (time < 4000) * 1, "relapse": onset}
    ).with_row_index("pid")
    formula = OUTCOME + "since(relapse)"
    result = cox(by_id(frame), study=PRIVATE, formula=formula, privacy={"epsilon": 10})
    assert abs(estimates(result)[0] - np.log(2)) < 6 * errors(result)[0] < 0.3
    assert result.n == pytest.approx(size, rel=0.02)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"times": [365]}, "no one hazard"),
        ({"where": "since(relapse)"}, "only among the terms"),
        ({"formula": "Surv(dtime, since(relapse)) ~ age"}, "only among the terms"),
        ({"method": "aft"}, "only among the terms"),
        ({"method": "fine_gray", "cause": 1}, "only among the terms"),
        ({"method": "elastic_net", "family": "cox"}, "only among the terms"),
        ({"method": "survival_curves", "times": [9], "formula": OUTCOME + AGES}, "only among"),
        ({"method": "rates", "formula": "death ~ since(t) + offset(log(dtime))"}, "only among"),
        ({"formula": OUTCOME + AGES}, "needs the time_unit"),
        (DAYS, "time_unit is only for"),
        ({"formula": OUTCOME + "ns(since(relapse), 2)"}, "changes during follow-up"),
        ({"formula": OUTCOME + "scale(since(relapse))"}, "changes during follow-up"),
        ({"formula": OUTCOME + "since(since(relapse))"}, "changes with time"),
        ({"formula": OUTCOME + "since()"}, "write since"),
        ({"formula": OUTCOME + "age_band(c(50, 60))"}, "write age_band"),
        ({"formula": OUTCOME + "age:time_band(c(9, 2))"}, "increasing"),
        ({"formula": OUTCOME + "age:time_band(c(9, Inf))"}, "finite"),
        ({"formula": OUTCOME + "period(surgery, c(2000, '2005-01-01'))"}, "increasing"),
        ({"formula": OUTCOME + "age * time_band(c(9))", "privacy": {"epsilon": 1}}, "baseline"),
        ({"imputed": "filled"}, "no model of terms that change"),
    ],
)
def test_what_cannot_be_split_is_refused_when_the_study_is_read(options, words):
    with pytest.raises(StudyError, match=words):
        parse_study({"analyses": {"main": {"method": "cox", "formula": USUAL} | options}})


@pytest.mark.parametrize(
    "user",
    [
        {"method": "margins", "of": "main", "variable": "nodes", "at": [0, 1], "times": [365]},
        {"method": "validate", "of": "main", "horizon": 365},
        {"method": "glm", "formula": "size ~ risk"},
    ],
)
def test_nothing_can_take_its_predictions(user):
    analyses = {"main": {"method": "cox", "formula": USUAL}, "user": user}
    with pytest.raises(StudyError, match="no one hazard"):
        parse_study({"derive": {"risk": "predict(main)"}, "analyses": analyses})


def test_a_result_explains_itself_and_does_not_predict():
    study = {"variables": {"relapse": {"label": "relapse of cancer"}}}
    result = cox(study=study, formula=OUTCOME + f"since(relapse) + {AGES}", **DAYS)
    assert "split at relapse of cancer and by attained age (<50, 50 to <60" in result.methods_text()
    labels = [row.label for row in result.figures()[0].rows]
    assert labels[:2] == ["after relapse of cancer", "attained age: 50 to <60 vs <50"]
    for predict in (result.predict, result.linear_predictor):
        with pytest.raises(StudyError, match="no one hazard"):
            predict(relapses())
