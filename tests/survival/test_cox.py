"""Figures are from survival 3.5-3: `coxph(... + strata(site), control = coxph.control(1e-13))`."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from support import close, errors, estimates, failure, fit, forget_between_rounds, rdata, run, split
from survival_data import NO_RULES, by_id, rotterdam, simulated

import trefed
from trefed.analyses import parse_results

FORMULA = "Surv(years, death) ~ age + size + nodes"
RECURRENT = "Surv(tstart, tstop, status) ~ treat + age"
AGE_SCALE = "Surv(age, age + years, death) ~ size + nodes"
STRATIFIED = "Surv(years, death) ~ age + nodes + offset(grade / 3) + strata(meno, hormon)"
PRECISION = {"weights": "v", "weight_type": "precision"}
SAMPLING = {"weights": "v", "weight_type": "sampling"}


class Figures(NamedTuple):
    """`coef`, `sqrt(diag(var))`, `loglik`, `c(wald.test, score, rscore)` and `concordance[6:7]`."""

    estimates: list
    errors: list
    likelihoods: list
    tests: list
    concordance: list


def cox(sites=None, **options):
    options = {"formula": FORMULA} | options
    if options["formula"] == RECURRENT:
        sites = by_id(rdata("survival", "cgd"), "id")
    return fit(sites or by_id(rotterdam()), method="cox", **options)


def assert_agrees(result, figures):
    assert estimates(result) == [value and close(value) for value in figures.estimates]
    assert errors(result) == [value and close(value) for value in figures.errors]
    assert [result.null_log_likelihood, result.log_likelihood] == close(figures.likelihoods, 1e-9)
    expected = dict(zip(["wald", "score", "robust_score"], figures.tests, strict=False))
    expected["likelihood_ratio"] = 2 * np.diff(figures.likelihoods)[0]
    if result.options.weight_type == "sampling":
        del expected["score"], expected["likelihood_ratio"]
    assert {name: test.statistic for name, test in result.tests.items()} == close(expected)
    assert [result.concordance, result.concordance_std_error] == close(figures.concordance)


CASES = {
    "efron": (
        {},
        Figures(
            [0.01413064864, -0.4836144919, 0.3937230391, 0.07488017275],
            [0.002239489164, 0.06514090667, 0.08092771893, 0.004770897819],
            [-8182.040373, -7940.634902],
            [578.9980604, 647.0214809],
            [0.6892611412, 0.008118104074],
        ),
    ),
    "breslow": (
        {"ties": "breslow"},
        Figures(
            [0.01354539941, -0.4723886488, 0.3650837856, 0.07159655744],
            [0.002228334868, 0.06512675773, 0.08098540228, 0.004798168998],
            [-8221.288579, -7998.024912],
            [529.9027207, 586.1673422],
            [0.6891785104, 0.008118723715],
        ),
    ),
    "robust": (
        {"robust": True},
        Figures(
            [0.01413064864, -0.4836144919, 0.3937230391, 0.07488017275],
            [0.002341541726, 0.06487339712, 0.08453540295, 0.006219534171],
            [-8182.040373, -7940.634902],
            [463.495622, 647.0214809, 392.1358441],
            [0.6892611412, 0.008118104074],
        ),
    ),
    "robust breslow": (
        {"robust": True, "ties": "breslow"},
        Figures(
            [0.01354539941, -0.4723886488, 0.3650837856, 0.07159655744],
            [0.002223998339, 0.06286391546, 0.07892555718, 0.00579570687],
            [-8221.288579, -7998.024912],
            [481.2410601, 586.1673422, 396.8848934],
            [0.6891785104, 0.008118723715],
        ),
    ),
    "cluster ids restart at each site": (
        {"cluster": "family"},
        Figures(
            [0.01413064864, -0.4836144919, 0.3937230391, 0.07488017275],
            [0.002612809286, 0.06634747444, 0.09203624036, 0.007308832178],
            [-8182.040373, -7940.634902],
            [404.3022458, 647.0214809, 260.5860489],
            [0.6892611412, 0.008714554167],
        ),
    ),
    # weights = v, with robust = FALSE and then TRUE.
    "precision weights": (
        PRECISION,
        Figures(
            [0.0137717098, -0.4809792523, 0.4037428254, 0.07491710215],
            [0.001996586811, 0.05824422568, 0.07275529694, 0.004217698547],
            [-10624.27022, -10324.04849],
            [719.9590492, 804.5821291],
            [0.6877545736, 0.008704975886],
        ),
    ),
    "sampling weights": (
        SAMPLING,
        Figures(
            [0.0137717098, -0.4809792523, 0.4037428254, 0.07491710215],
            [0.002511763265, 0.07024738947, 0.08789589179, 0.006148147629],
            [-10624.27022, -10324.04849],
            [439.1964954, 804.5821291, 337.5454456],
            [0.6877545736, 0.008704975886],
        ),
    ),
    "offset and strata": (
        {"formula": STRATIFIED},
        Figures(
            [0.01613991026, 0.08919210135],
            [0.00377590309, 0.004419854701],
            [-6856.208431, -6703.980907],
            [418.5044198, 450.2010019],
            [0.6747509431, 0.008878464992],
        ),
    ),
    "aliased within strata": (
        {"formula": "Surv(years, death) ~ meno + age + I(2 * age + meno) + nodes + strata(meno)"},
        Figures(
            [None, 0.01575092714, None, 0.09126049429],
            [None, 0.003765302056, None, 0.004355999801],
            [-7318.917395, -7154.71446],
            [449.9667137, 486.791151],
            [0.6685647982, 0.008677267237],
        ),
    ),
    "recurrent events": (
        {"formula": RECURRENT},
        Figures(
            [-1.160508058, -0.02917026891],
            [0.2730070244, 0.01311730916],
            [-258.730708, -245.8909024],
            [22.77344815, 24.77501655],
            [0.6657269432, 0.03750571954],
        ),
    ),
    "recurrent events, clustered": (
        {"formula": RECURRENT, "cluster": "id"},
        Figures(
            [-1.160508058, -0.02917026891],
            [0.3260033565, 0.01338334617],
            [-258.730708, -245.8909024],
            [18.23137529, 24.77501655, 12.50601007],
            [0.6657269432, 0.04163982386],
        ),
    ),
    "late entry, weighted": (
        {"formula": AGE_SCALE, **SAMPLING},
        Figures(
            [-0.4341006267, 0.330188084, 0.07573623207],
            [0.06883382084, 0.08622973076, 0.00563380095],
            [-8034.643216, -7792.688639],
            [409.7569138, 663.2989942, 293.8540994],
            [0.6762694972, 0.009106190294],
        ),
    ),
}


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_r(case):
    options, figures = CASES[case]
    assert_agrees(cox(**options), figures)


# cox.zph(fit, transform)$table[, "chisq"], for identity and then log.
TRENDS = {
    "efron": (
        [16.82263631, 5.432927033, 3.791868137, 24.33646086],
        [5.675637279, 4.548961424, 3.736769403, 12.82899307],
    ),
    "breslow": (
        [15.21367061, 5.170738292, 3.512902735, 22.39425855],
        [5.006066307, 4.467252384, 3.780716296, 12.13561223],
    ),
    "precision weights": (
        [19.30720848, 4.464792637, 2.194012735, 24.99774337],
        [7.472065559, 2.987862013, 2.560683499, 12.52176255],
    ),
    "offset and strata": (
        [12.35534421, 5.623472097, 16.70175466],
        [5.236507326, 4.889017121, 9.565965489],
    ),
    "recurrent events": (
        [0.3942526065, 0.002842891298, 0.3972977294],
        [1.869344177, 0.007993666418, 1.882308569],
    ),
    "late entry, weighted": (
        [6.203236864, 0.3835499864, 7.731884382],
        [5.2984781, 0.5380347428, 6.568761661],
    ),
}


@pytest.mark.parametrize("case", TRENDS)
def test_proportional_hazards_agree_with_r(case):
    for transform, expected in zip(("identity", "log"), TRENDS[case], strict=True):
        tests = cox(**CASES[case][0], time_transform=transform).proportional_hazards
        assert [test.statistic for test in tests.values()] == close(expected)


def test_a_site_with_no_events_adds_nothing():
    frame = rotterdam().with_columns(death=pl.col("death") * (pl.col("pid") % 3 > 0))
    assert_agrees(
        cox(by_id(frame)),
        Figures(
            [0.01271122514, -0.3648950966, 0.4621396117, 0.08376864717],
            [0.002725893931, 0.08021648512, 0.09788607553, 0.006040649823],
            [-5467.654719, -5296.156964],
            [427.7529928, 483.1644456],
            [0.6947365213, 0.009991749125],
        ),
    )
    assert cox(by_id(frame), cluster="family").clusters > 700


@pytest.mark.parametrize("options", [{}, {"robust": True}, {"cluster": "family"}])
def test_frequency_weights_equal_repeated_rows(options):
    frame = rotterdam()
    weighted = cox(by_id(frame), weights="w", weight_type="frequency", **options)
    repeated = cox(by_id(frame[np.repeat(np.arange(frame.height), frame["w"])]), **options)
    assert estimates(weighted) + errors(weighted) == close(estimates(repeated) + errors(repeated))
    for name in ("events", "log_likelihood", "concordance", "concordance_std_error"):
        assert getattr(weighted, name) == close(getattr(repeated, name))


def test_a_term_that_is_constant_within_each_site_is_aliased():
    sites = by_id(rotterdam().with_columns(beds=1e6 + 0.1 * (pl.col("pid") % 3)))
    result = cox(sites, formula="Surv(years, death) ~ beds + age + size + nodes")
    assert estimates(result) == [None, *map(close, CASES["efron"][1].estimates)]
    assert list(result.proportional_hazards) == ["age", "size", "nodes", "GLOBAL"]
    assert "no term varies" in failure(sites, method="cox", formula="Surv(years, death) ~ beds")


def test_huge_offsets_and_nearly_collinear_terms_lose_no_digits():
    formula = "Surv(years + 2e7, death) ~ I(age + 1.7e9) + size + I(age + nodes / 1000)"
    result, (age, small, large, nodes) = cox(formula=formula), CASES["efron"][1].estimates
    assert estimates(result) == close([age - 1000 * nodes, small, large, 1000 * nodes])
    assert result.proportional_hazards["GLOBAL"].statistic == close(TRENDS["efron"][0][-1])


def test_times_that_differ_only_by_rounding_are_tied():
    formula = "Surv((years + age / 7) - age / 7, death) ~ age + size + nodes"
    assert_agrees(cox(formula=formula), CASES["efron"][1])
    entry = "Surv(age + nodes / 7 - nodes / 7, age + years + pgr / 3 - pgr / 3, death)"
    rounded = cox(formula=f"{entry} ~ size + nodes", **SAMPLING)
    assert_agrees(rounded, CASES["late entry, weighted"][1])


def test_a_few_very_late_events_withhold_only_the_test_that_they_would_dominate():
    late = pl.when(pl.col("death").cum_sum() * pl.col("death") == 1).then(1e4).otherwise("years")
    sites = by_id(rotterdam().with_columns(years=late))
    plain, logged = cox(sites), cox(sites, time_transform="log")
    assert set(plain.proportional_hazards.values()) == {None}
    assert "time_transform" in plain.summary()
    assert None not in logged.proportional_hazards.values()
    assert estimates(plain) == estimates(logged)


def test_a_model_with_no_terms_is_the_null_model():
    result = cox(formula="Surv(years, death) ~ 1", robust=True)
    assert result.log_likelihood == close(CASES["efron"][1].likelihoods[0], 1e-9)
    assert (result.coefficients, result.tests, result.concordance) == ({}, {}, 0.5)
    assert "events 1,272" in result.summary()


def test_terms_can_be_tested_by_refitting():
    figures = CASES["efron"][1]
    with trefed.simulate(by_id(rotterdam())) as federation:
        result = federation.cox(FORMULA)
        ratio = federation.lr_test(result, "age + size + nodes")
    assert [ratio.statistic, ratio.df] == close([2 * np.diff(figures.likelihoods)[0], 4])


def test_named_arguments_and_true_or_false_events():
    sites = by_id(rotterdam().with_columns(died=pl.col("death") == 1))
    result = cox(sites, formula="Surv(event = died, time = years) ~ age + size + nodes")
    assert_agrees(result, CASES["efron"][1])


def test_a_rebuilt_site_gives_the_same_answer(monkeypatch):
    forget_between_rounds(monkeypatch)
    options, figures = CASES["late entry, weighted"]
    assert_agrees(cox(**options), figures)


def test_a_fit_worked_by_hand():
    # The likelihood is r/(2r + 1) × 1/(r + 1), whose peak is at r = 1/√2.
    frame = pl.DataFrame({"t": [1, 2, 3], "x": [1, 0, 1]})
    result = fit({"a": frame, "b": frame}, NO_RULES, method="cox", formula="Surv(t) ~ x")
    assert result.coefficients["x"].ratio.estimate == close(0.5**0.5)
    assert result.null_log_likelihood == close(2 * np.log(1 / 6))


def test_results_round_trip_and_predict():
    results = run(by_id(rotterdam()), method="cox", formula=FORMULA)
    result = parse_results(results.model_dump_json())["main"]
    assert result == results["main"]
    age, _, large, nodes = CASES["efron"][1].estimates
    rows = {"age": [50, None], "size": [">50", ">50"], "nodes": [2, 2]}
    expected = [np.exp(50 * age + large + 2 * nodes), np.nan]
    assert result.predict(rows) == pytest.approx(expected, rel=1e-6, nan_ok=True)
    assert "hazard ratio" in result.summary()


@pytest.mark.parametrize("censoring", [1.0, 100.0])
def test_exchanges_on_100_000_rows(censoring):
    frame, terms = simulated(100_000, 10, censoring=censoring)
    results = run(split(frame), method="cox", formula=f"Surv(time, event) ~ {terms}")
    assert results["main"].concordance > 0.5
    assert results["main"].proportional_hazards["GLOBAL"].p_value > 1e-3
    assert results.exchanges <= 6
