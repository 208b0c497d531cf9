"""Figures are from lme4 1.1-31: lmer(FORMULA, d, control = lmerControl(optimizer = "bobyqa",
optCtrl = list(rhoend = 1e-11))). A covariance is VarCorr's matrix, row after row.
"""

import numpy as np
import polars as pl
import pytest
from support import close, errors, estimates, fit, rdata, split

# The datasets are too small for the default policy.
TINY = {"min_count": 1, "max_parameters_per_row": 1.0}

SLEEP = ("lme4", "sleepstudy", "Subject")
PIXEL = ("nlme", "Pixel", "Dog")
PASTES = ("lme4", "Pastes", "batch")
PASTES_FIT = [60.0533333], [0.676870097], [0.677999984, -123.495373, 254.990746, 263.368124]

CASES = {
    "correlated slope": (
        SLEEP,
        {"formula": "Reaction ~ Days + (Days | Subject)"},
        [251.405105, 10.467286],
        [6.82455578, 1.54578893],
        [654.941041, -871.814136, 1755.62827, 1774.78601],
        {"Subject": [612.089748, 9.60433547, 9.60433547, 35.0716623]},
    ),
    **{
        name: (
            SLEEP,
            {"formula": f"Reaction ~ Days + {random}"},
            [251.405105, 10.467286],
            [6.88538151, 1.559566],
            [653.583805, -871.834647, 1753.66929, 1769.63408],
            {"Subject": [627.569117, 0, 0, 35.8582018]},
        )
        for name, random in [
            ("double bar", "(Days || Subject)"),
            ("two terms", "(1 | Subject) + (0 + Days | Subject)"),
        ]
    },
    "slope alone": (
        SLEEP,
        {"formula": "Reaction ~ Days + (0 + Days | Subject)", "reml": False},
        [251.405105, 10.467286],
        [4.00754424, 1.82235059],
        [836.831934, -887.040158, 1782.08032, 1794.85214],
        {"Subject": [49.6338927]},
    ),
    # weights = 1 + 0:179 %% 3
    "weights and offset": (
        SLEEP,
        {
            "formula": "Reaction ~ Days + offset(sqrt(Days)) + (Days | Subject)",
            "weights": "w",
            "weight_type": "precision",
        },
        [251.188154, 10.1435668],
        [6.44362465, 1.5744775],
        [1493.32979, -889.199563, 1790.39913, 1809.55687],
        {"Subject": [487.367945, 21.4723324, 21.4723324, 35.4695885]},
    ),
    "polynomial": (
        SLEEP,
        {"formula": "Reaction ~ poly(Days, 2) + (poly(Days, 2) | Subject)", "reml": False},
        [298.507892, 403.364168, 32.855788],
        [8.79495731, 57.8897393, 39.4011432],
        [518.158024, -868.80883, 1757.61766, 1789.54723],
        {
            "Subject": [
                [1340.50713, 6093.46982, -708.339864],
                [6093.46982, 50995.15, -771.270715],
                [-708.339864, -771.270715, 18617.2571],
            ]
        },
    ),
    **{
        f"nested as {random}": (
            PASTES,
            {"formula": f"strength ~ 1 + {random}"},
            *PASTES_FIT,
            {inner: [8.43366662], "batch": [1.65730908]},
        )
        for random, inner in [
            ("(1 | batch/cask)", "cask:batch"),
            ("(1 | batch) + (1 | batch:cask)", "batch:cask"),
            ("(1 | sample) + (1 | batch)", "sample"),
        ]
    },
    "outer slope": (
        PIXEL,
        {"formula": "pixel ~ day + I(day^2) + (day | Dog) + (1 | Dog:Side)"},
        [1073.33914, 6.12959707, -0.367350275],
        [10.1716879, 0.879321004, 0.0339454363],
        [80.8130785, -412.605097, 841.210194, 862.209976],
        {"Dog": [804.852896, -29.0158178, -29.0158178, 3.39941231], "Dog:Side": [283.05518]},
    ),
    "singular slopes at two levels": (
        PIXEL,
        {"formula": "pixel ~ day + I(day^2) + (day | Dog/Side)"},
        [1073.3609, 6.13090424, -0.367845997],
        [10.1561191, 0.865239148, 0.0328975067],
        [75.7829059, -411.002546, 842.005093, 868.254821],
        {
            "Dog": [894.154683, -34.261925, -34.261925, 2.92319296],
            "Side:Dog": [108.231063, 10.2825324, 10.2825324, 0.97689582],
        },
    ),
    "factor": (
        ("nlme", "Machines", "Worker"),
        {"formula": "score ~ 0 + Machine + (0 + Machine | Worker)"},
        [52.3555556, 60.3222222, 66.2722222],
        [1.68071045, 3.52854437, 1.80627248],
        [0.924629792, -104.155609, 228.311218, 248.201059],
        {
            "Worker": [
                [16.6405157, 28.244701, 11.1465033],
                [28.244701, 74.3955425, 29.1840304],
                [11.1465033, 29.1840304, 19.2675116],
            ]
        },
    ),
    "singular outer correlation": (
        ("nlme", "Oats", "Block"),
        {"formula": "yield ~ nitro + (nitro | Block) + (1 | Variety:Block)"},
        [81.8722222, 73.6666667],
        [6.53485341, 6.95588172],
        [164.660059, -296.398315, 606.79663, 622.733292],
        {"Block": [177.450014, 53.0711015, 53.0711015, 15.8723111], "Variety:Block": [121.065481]},
    ),
    "singular variance": (
        ("lme4", "Dyestuff2", "Batch"),
        {"formula": "Yield ~ 1 + (1 | Batch)"},
        [5.6656],
        [0.678388031],
        [13.8063096, -80.9141389, 167.828278, 172.03187],
        {"Batch": [0]},
    ),
}


def check(result, beta, std_errors, figures, covariances):
    assert estimates(result) == close(beta)
    assert errors(result) == close(std_errors, 1e-5)
    assert result.residual_variance == close(figures[0], 1e-5)
    assert [result.log_likelihood, result.aic, result.bic] == close(figures[1:], 1e-8)
    assert result.random_effects.keys() == covariances.keys()
    for label, expected in covariances.items():
        assert np.ravel(result.random_effects[label].covariance) == close(np.ravel(expected), 2e-5)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("name", CASES)
def test_fit_is_lmers(name):
    (package, data, outermost), options, *expected = CASES[name]
    frame = rdata(package, data).with_columns(w=1 + pl.int_range(pl.len()) % 3)
    result = fit(split(frame, by=outermost), TINY, method="lmm", **options)
    check(result, *expected)
    assert result.singular == name.startswith("singular")
    assert any("singular" in note for note in result.notes()) == result.singular


def schools_by_wealth():
    """In R, d$site <- floor(2 * d$MEANSES)."""
    groups = rdata("nlme", "MathAchieve").group_by((2 * pl.col("MEANSES")).floor().alias("band"))
    return {f"band{int(band) + 3}": frame.drop("band", strict=False) for (band,), frame in groups}


def test_random_intercept_for_the_site():
    result = fit(schools_by_wealth(), method="lmm", formula="MathAch ~ SES + (1 | site)")
    figures = [39.9692779, -23456.2479, 46920.4958, 46948.0148]
    check(
        result, [11.8136785, 2.38424055], [1.16706219, 0.110517469], figures, {"site": [6.69237841]}
    )
    assert result.random_effects["site"].groups == 5
    assert any("only 5 groups" in note for note in result.notes())


def test_the_site_above_its_groups():
    formula = "MathAch ~ SES + (1 | site) + (1 | School)"
    result = fit(schools_by_wealth(), method="lmm", formula=formula, reml=False)
    figures = [37.0170823, -23300.7435, 46611.4871, 46645.8858]
    covariances = {"site": [4.72871015], "School": [3.1437806]}
    check(result, [11.903363, 2.24817469], [1.01570899, 0.107994717], figures, covariances)
    total = 4.72871015 + 3.1437806 + 37.0170823
    assert result.random_effects["School"].icc == close(3.1437806 / total, 1e-5)
    assert result.icc == close(1 - 37.0170823 / total, 1e-5)


def test_with_slopes_the_icc_is_averaged_over_the_rows():
    frame = rdata("lme4", "sleepstudy")
    result = fit(split(frame, by="Subject"), method="lmm", **CASES["correlated slope"][1])
    days = frame["Days"].to_numpy()
    between = np.mean(612.089748 + 2 * 9.60433547 * days + 35.0716623 * days**2)
    assert result.icc == close(between / (between + 654.941041), 1e-5)
    assert result.predict({"Days": [0, 2]}) == close([251.405105, 272.339677])
    (correlation,) = result.to_frame("correlations")["correlation"]
    assert correlation == close(9.60433547 / np.sqrt(612.089748 * 35.0716623), 1e-5)
