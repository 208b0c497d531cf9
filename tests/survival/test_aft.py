"""Figures are from survival 3.5-3: `survreg(..., rel.tolerance = 1e-13)` on the pooled rows."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import close, errors, estimates, fit, forget_between_rounds, run, split
from survival_data import NO_RULES, by_id, rotterdam, simulated

from trefed.analyses import parse_results

FORMULA = "Surv(dtime, death) ~ age + nodes"
INTERVALS = "Surv(lo, hi, type = 'interval2') ~ age + nodes"
DISTRIBUTIONS = ["weibull", "exponential", "lognormal", "loglogistic"]


def visits():
    """Deaths are known only to the year, but for every fifth patient."""
    years, exact, died = pl.col("years"), pl.col("pid") % 5 == 0, pl.col("death") == 1
    return rotterdam().with_columns(
        lo=pl.when(exact | ~died).then("dtime").when(years > 1).then((years - 1) * 365),
        hi=pl.when(died & exact).then("dtime").when(died).then(years * 365),
    )


def aft(sites=None, **options):
    return fit(sites or by_id(visits()), **{"method": "aft", "formula": FORMULA} | options)


def assert_agrees(result, figures):
    coefficients, std_errors, scale, (null, likelihood) = figures
    assert estimates(result) == close(coefficients)
    of_scale = [result.log_scale.std_error] if result.log_scale else []
    assert errors(result) + of_scale == close(std_errors)
    assert result.scale == close(scale)
    assert result.log_likelihood == close(likelihood, 1e-9)
    assert result.null_log_likelihood == (null and close(null, 1e-9))


# Each has `coef`, `sqrt(diag(var))`, `scale` and `loglik`.
CASES = {
    "weibull": (
        {"distribution": "weibull"},
        (
            [9.472126157, -0.01301546313, -0.06950503682],
            [0.1030727812, 0.001710619076, 0.003418456141, 0.02424906529],
            0.7513959271,
            [-12322.65447, -12122.58172],
        ),
    ),
    "weibull intervals": (
        {"distribution": "weibull", "formula": INTERVALS},
        (
            [9.486362097, -0.01310898937, -0.07036110865],
            [0.1044667031, 0.001730858437, 0.00349512809, 0.02480942046],
            0.7606744737,
            [-6363.205019, -6164.303114],
        ),
    ),
    "exponential": (
        {"distribution": "exponential"},
        (
            [9.846467657, -0.01565328236, -0.08619965346],
            [0.1311550399, 0.002241824827, 0.00427905383],
            1,
            [-12360.43388, -12184.02633],
        ),
    ),
    "exponential intervals": (
        {"distribution": "exponential", "formula": INTERVALS},
        (
            [9.846942688, -0.01565415205, -0.08654717197],
            [0.1311219166, 0.002240599949, 0.004300070219],
            1,
            [-6395.286149, -6218.379396],
        ),
    ),
    "lognormal": (
        {"distribution": "lognormal"},
        (
            [9.182809465, -0.01123621405, -0.09572248314],
            [0.105278669, 0.001783096854, 0.005039213769, 0.02169589608],
            1.0954868,
            [-12286.47985, -12078.17505],
        ),
    ),
    "lognormal intervals": (
        {"distribution": "lognormal", "formula": INTERVALS},
        (
            [9.166823978, -0.01096065877, -0.09618312608],
            [0.1054536446, 0.00178318378, 0.00506316158, 0.02259888439],
            1.090761902,
            [-6333.245343, -6124.368022],
        ),
    ),
    "loglogistic": (
        {"distribution": "loglogistic"},
        (
            [9.132769861, -0.01089442968, -0.09567754604],
            [0.1029396201, 0.001740202517, 0.005028668327, 0.02409947609],
            0.6124782105,
            [-12304.06099, -12086.5821],
        ),
    ),
    "loglogistic intervals": (
        {"distribution": "loglogistic", "formula": INTERVALS},
        (
            [9.137845235, -0.01089919491, -0.09629113764],
            [0.1037416195, 0.001752573748, 0.005085825393, 0.02470253414],
            0.6171451126,
            [-6347.610727, -6131.278952],
        ),
    ),
    "left": (
        {"distribution": "lognormal", "formula": "Surv(dtime, death, type = 'left') ~ age + nodes"},
        (
            [7.040607261, 0.0009541484313, -0.0115971375],
            [0.07245321279, 0.001229527859, 0.003445159148, 0.01806321362],
            0.6924940994,
            [-10969.05283, -10963.31586],
        ),
    ),
    "precision weights": (
        {"weights": "v", "weight_type": "precision"},
        (
            [9.427566321, -0.01235085384, -0.06910714995],
            [0.09163104402, 0.001521916082, 0.002995625483, 0.02164313407],
            0.7492297829,
            [-15460.80508, -15212.91873],
        ),
    ),
    # Errors are from crossprod(v * resid(fit, "dfbeta")), since robust = TRUE leaves out v.
    "sampling weights": (
        {"weights": "v", "weight_type": "sampling"},
        (
            [9.427566321, -0.01235085384, -0.06910714995],
            [0.1183719327, 0.001969866398, 0.004745206005, 0.02284849287],
            0.7492297829,
            [-15460.80508, -15212.91873],
        ),
    ),
    "robust": (
        {"robust": True},
        (
            [9.472126157, -0.01301546313, -0.06950503682],
            [0.1116853595, 0.001860929218, 0.004810571616, 0.02108976518],
            0.7513959271,
            [-12322.65447, -12122.58172],
        ),
    ),
    "cluster": (
        {"cluster": "family"},
        (
            [9.472126157, -0.01301546313, -0.06950503682],
            [0.1295185764, 0.002101784805, 0.0055220595, 0.02301872008],
            0.7513959271,
            [-12322.65447, -12122.58172],
        ),
    ),
    "offset": (
        {"formula": FORMULA + " + offset(grade / 3)"},
        (
            [8.679559828, -0.01386337178, -0.07501887436],
            [0.109076208, 0.001815881907, 0.003592072105, 0.02400489391],
            0.7981395506,
            [-12394.97891, -12188.72065],
        ),
    ),
    "no intercept": (
        {"formula": FORMULA + " - 1", "distribution": "lognormal"},
        (
            [0.1719232077, -0.1564851953],
            [0.001729937084, 0.01511634232, 0.0216631721],
            3.271194267,
            [None, -13541.46195],
        ),
    ),
    "only an intercept": (
        {"formula": "Surv(dtime, death) ~ 1"},
        ([8.577571992], [0.02591540019, 0.02480529452], 0.7977552656, [-12322.65447, -12322.65447]),
    ),
}


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_r(case):
    options, figures = CASES[case]
    assert_agrees(aft(**options), figures)


# predict(fit, rows, "quantile", p = c(0.5, 0.1)), and 1 - psurvreg(2000, lp, scale, dist).
PREDICTIONS = {
    "weibull": (
        [5861.209829, 2802.093902],
        [1423.097038, 680.3461483],
        [0.8472842456, 0.6424252629],
    ),
    "exponential": (
        [7001.106188, 2844.73929],
        [1064.189798, 432.4091721],
        [0.8203610255, 0.6142712964],
    ),
    "lognormal": (
        [6206.55272, 2745.345101],
        [1524.524869, 674.3432417],
        [0.849373253, 0.6137665634],
    ),
    "loglogistic": (
        [5984.886617, 2675.180283],
        [1558.128181, 696.4666261],
        [0.8568780698, 0.6165442877],
    ),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_predictions_agree_with_r_after_a_round_trip(distribution):
    results = run(by_id(rotterdam()), method="aft", formula=FORMULA, distribution=distribution)
    result = parse_results(results.model_dump_json())["main"]
    assert result == results["main"]
    rows, (medians, deciles, survival) = (
        {"age": [40, 70], "nodes": [0, 5]},
        PREDICTIONS[distribution],
    )
    assert result.predict(rows) == close(medians)
    assert result.predict(rows, quantile=0.1) == close(deciles)
    curves = result.predict_survival(rows, [0, 2000, np.inf])
    assert curves.T.tolist() == [[1, 1], close(survival), [0, 0]]
    assert ("hazard ratio" in result.summary()) == (distribution in ("weibull", "exponential"))


def test_ratios_and_tests_agree_with_r():
    result = aft()
    # exp(-b/scale), with the delta method on vcov(fit).
    ratio = result.hazard_ratios["nodes"]
    assert [ratio.estimate, ratio.lower, ratio.upper] == close(
        [1.096914475, 1.087792531, 1.106112914]
    )
    assert result.coefficients["nodes"].ratio.estimate == close(np.exp(-0.06950503682))
    assert result.tests["wald"].statistic == close(474.4595708)
    ratio_test = result.tests["likelihood_ratio"]
    assert [ratio_test.statistic, ratio_test.df] == close([2 * (12322.65447 - 12122.58172), 2])
    assert result.aic == close(24253.16345, 1e-9)


def test_zero_and_infinity_mark_open_ends_and_a_row_with_no_end_is_dropped():
    frame = visits().with_columns(pl.col("lo").fill_null(0), pl.col("hi").fill_null(np.inf))
    unknown = frame.head(30).with_columns(lo=None, hi=None)
    result = aft(by_id(pl.concat([frame, unknown])), formula=INTERVALS)
    assert_agrees(result, CASES["weibull intervals"][1])
    assert (result.n, result.dropped, result.events) == (2982, 30, 1272)


@pytest.mark.parametrize("options", [{}, {"robust": True}, {"cluster": "family"}])
def test_frequency_weights_equal_repeated_rows(options):
    frame = rotterdam()
    weighted = aft(by_id(frame), weights="w", weight_type="frequency", **options)
    repeated = aft(by_id(frame[np.repeat(np.arange(frame.height), frame["w"])]), **options)
    assert estimates(weighted) + errors(weighted) == close(estimates(repeated) + errors(repeated))
    assert [weighted.events, weighted.aic] == close([repeated.events, repeated.aic])


@pytest.mark.parametrize("by", ["death", "age", "dtime", "nodes"])
def test_sites_that_share_nothing_give_the_pooled_fit(by):
    frame = rotterdam().sort(by)
    sites = {f"s{k}": part for k, part in enumerate(frame.iter_slices(1000))}
    assert_agrees(aft(sites), CASES["weibull"][1])


def test_an_uncensored_lognormal_fit_is_least_squares_however_tight():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = 20 + 3 * x + 1e-5 * rng.normal(size=300)
    sites = split(pl.DataFrame({"x": x, "t": np.exp(y)}))
    result = aft(sites, formula="Surv(t) ~ x", distribution="lognormal")
    line = np.polyfit(x, y, 1)
    assert estimates(result) == close(line[::-1], 1e-10)
    assert result.scale == close(np.std(y - np.polyval(line, x)))


def test_one_extreme_time_does_not_stop_the_fit():
    extreme = pl.when(pl.col("pid") == 7).then(1e9).otherwise("dtime")
    result = aft(by_id(rotterdam().with_columns(dtime=extreme)), formula="Surv(dtime, death) ~ age")
    found = [*estimates(result), result.scale, result.log_likelihood]
    assert found == close([13.03021914, -0.05769248366, 2.021358276, -12954.62436])
    assert result.null_log_likelihood < result.log_likelihood


def test_a_rebuilt_site_gives_the_same_answer(monkeypatch):
    forget_between_rounds(monkeypatch)
    options, figures = CASES["lognormal intervals"]
    assert_agrees(aft(**options), figures)


@settings(max_examples=8)
@given(st.sampled_from(DISTRIBUTIONS), st.integers(2, 4), st.integers(0, 99))
def test_the_split_does_not_matter(distribution, sites, seed):
    frame, terms = simulated(120, seed=seed)
    options = {"method": "aft", "distribution": distribution, "robust": True}
    options["formula"] = f"Surv(time, event) ~ {terms}"
    one, other = (fit(split(frame, k, seed), NO_RULES, **options) for k in (sites, sites + 1))
    assert estimates(one) + errors(one) == close(estimates(other) + errors(other))
    assert one.log_likelihood == close(other.log_likelihood, 1e-10)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_exchanges_on_100_000_rows(distribution):
    frame, terms = simulated(100_000, 10)
    formula = f"Surv(time, event) ~ {terms}"
    results = run(split(frame), method="aft", formula=formula, distribution=distribution)
    assert results["main"].tests["likelihood_ratio"].df == 10
    assert results.exchanges <= 7
