"""R 4.2's `glm(..., control = glm.control(1e-14))` on the pooled rows, with sandwich and MASS."""

import numpy as np
import polars as pl
import pytest
from support import close, errors, estimates, fit, forget_between_rounds, rdata, split


def nmes():
    frame = rdata("AER", "NMES1988").with_columns(
        any=pl.col("hospital") > 0,
        sw=0.5 + pl.col("age") / 4 + pl.col("school") % 4,
        id=pl.int_range(pl.len()) // 7,
    )
    return split(frame, by="id")


def flchain():
    return split(rdata("survival", "flchain").with_columns(w=1 + pl.col("age") % 3))


def cbpp():
    return split(rdata("lme4", "cbpp"))


# Each has R's coefficients, standard errors, deviance, null deviance and AIC.
CASES = {
    "binomial logit": (
        nmes,
        {"formula": "any ~ chronic + gender", "family": "binomial", "link": "logit"},
        (
            [-2.15484507, 0.3893977639, 0.1586171183],
            [0.0732731799, 0.02692519566, 0.07893172327],
            4148.188077,
            4364.256214,
            4154.188077,
        ),
    ),
    "binomial probit": (
        nmes,
        {"formula": "any ~ chronic + gender", "family": "binomial", "link": "probit"},
        (
            [-1.286251404, 0.2289460201, 0.09556609996],
            [0.04041982338, 0.01569826942, 0.04492092319],
            4144.988837,
            4364.256214,
            4150.988837,
        ),
    ),
    "binomial cloglog": (
        nmes,
        {"formula": "any ~ chronic + gender", "family": "binomial", "link": "cloglog"},
        (
            [-2.147893213, 0.3228329631, 0.1218984571],
            [0.06457940705, 0.02173487907, 0.06912327793],
            4154.264384,
            4364.256214,
            4160.264384,
        ),
    ),
    "binomial cauchit": (
        nmes,
        {"formula": "any ~ chronic + gender", "family": "binomial", "link": "cauchit"},
        (
            [-2.292937185, 0.4350140446, 0.1417166454],
            [0.116227833, 0.03284629115, 0.1048741516],
            4175.256853,
            4364.256214,
            4181.256853,
        ),
    ),
    # R's steps oscillate here, so it was run one quarter-step at a time until it converged.
    "binomial log": (
        nmes,
        {"formula": "any ~ chronic + gender", "family": "binomial", "link": "log"},
        (
            [-2.09601045745, 0.24169881168, 0.06280655638],
            [0.05385591516, 0.0158580682, 0.05967604661],
            4166.486491,
            4364.256214,
            4172.486491,
        ),
    ),
    "binomial identity": (
        nmes,
        {"formula": "any ~ chronic + gender", "family": "binomial", "link": "identity"},
        (
            [0.0810703453, 0.06697301453, 0.02899297099],
            [0.008523617645, 0.004506300768, 0.0113622325],
            4138.114446,
            4364.256214,
            4144.114446,
        ),
    ),
    "poisson log": (
        nmes,
        {"formula": "visits ~ chronic + gender", "family": "poisson", "link": "log"},
        (
            [1.449090602, 0.1979918934, -0.1025755953],
            [0.01124017078, 0.004067871655, 0.01292436181],
            24704.00447,
            26942.92102,
            37485.42386,
        ),
    ),
    "poisson identity": (
        nmes,
        {"formula": "visits ~ chronic + gender", "family": "poisson", "link": "identity"},
        (
            [3.839731953, 1.39328271, -0.5297085042],
            [0.05758181215, 0.02902298011, 0.06956712991],
            24477.27412,
            26942.92102,
            37258.6935,
        ),
    ),
    "poisson sqrt": (
        nmes,
        {"formula": "visits ~ chronic + gender", "family": "poisson", "link": "sqrt"},
        (
            [2.007522471, 0.2695474094, -0.1205934365],
            [0.01304170072, 0.005582080203, 0.01535422753],
            24569.29466,
            26942.92102,
            37350.71404,
        ),
    ),
    "gaussian identity": (
        flchain,
        {"formula": "kappa ~ age + sex", "family": "gaussian", "link": "identity"},
        (
            [-0.2774580674, 0.02520954594, 0.1955966656],
            [0.06173312638, 0.0009252618315, 0.0194676926],
            5749.622237,
            6331.501183,
            19877.60616,
        ),
    ),
    "gaussian log": (
        flchain,
        {"formula": "kappa ~ age + sex", "family": "gaussian", "link": "log"},
        (
            [-0.8792274137, 0.01789180843, 0.1491382985],
            [0.04236037167, 0.0005910949282, 0.01329151466],
            5707.596517,
            6331.501183,
            19819.84135,
        ),
    ),
    "gaussian inverse": (
        flchain,
        {"formula": "kappa ~ age + sex", "family": "gaussian", "link": "inverse"},
        (
            [1.521244839, -0.01168620073, -0.1004700774],
            [0.02647482264, 0.0003430283372, 0.008265829641],
            5678.000664,
            6331.501183,
            19778.90573,
        ),
    ),
    "gamma identity": (
        flchain,
        {"formula": "kappa ~ age + sex", "family": "gamma", "link": "identity"},
        (
            [-0.07419482724, 0.02220928947, 0.1666658489],
            [0.05919214785, 0.0009411466673, 0.01828170541],
            1872.890234,
            2118.117731,
            14881.53397,
        ),
    ),
    "gamma log": (
        flchain,
        {"formula": "kappa ~ age + sex", "family": "gamma", "link": "log"},
        (
            [-0.7534125735, 0.016125725, 0.130759296],
            [0.04162526975, 0.0006238834088, 0.01312663076],
            1859.711764,
            2118.117731,
            14823.74885,
        ),
    ),
    "gamma inverse": (
        flchain,
        {"formula": "kappa ~ age + sex", "family": "gamma", "link": "inverse"},
        (
            [1.483057499, -0.01117185118, -0.09564570437],
            [0.0278472676, 0.000390175061, 0.008950651199],
            1849.479823,
            2118.117731,
            14778.61121,
        ),
    ),
    "inverse_gaussian": (
        flchain,
        {"formula": "kappa ~ age + sex", "family": "inverse_gaussian"},
        (
            [1.4924175, -0.01405978604, -0.1229845639],
            [0.030373658503, 0.000404926797, 0.011590892781],
            1722.346437,
            1901.070704,
            15672.28214,
        ),
    ),
    "inverse_gaussian log": (
        flchain,
        {"formula": "kappa ~ age + sex", "family": "inverse_gaussian", "link": "log"},
        (
            [-0.7048822096, 0.01540735663, 0.1240951601],
            [0.04204836474, 0.0006490081941, 0.01308862332],
            1729.945535,
            1901.070704,
            15706.9463,
        ),
    ),
    "glm.nb with an offset": (
        nmes,
        {"formula": "visits ~ chronic + gender + offset(log(age))", "family": "negative_binomial"},
        (
            [-0.5855103601, 0.2185593836, -0.09537985815],
            [0.02755305147, 0.01151647647, 0.03228678551],
            5039.273559,
            5394.006323,
            24673.11368,
        ),
    ),
    "negative.binomial(2), dispersion 1": (
        nmes,
        {"formula": "visits ~ chronic + gender", "family": "negative_binomial", "theta": 2},
        (
            [1.410715458, 0.2203490415, -0.1040247039],
            [0.02180842442, 0.008982542671, 0.02549086522],
            7333.617596,
            7928.869642,
            25107.6665,
        ),
    ),
    "quasibinomial": (
        cbpp,
        {"formula": "cbind(incidence, size - incidence) ~ period", "family": "quasibinomial"},
        (
            [-0.7157611046, -0.6546898218],
            [0.3509143512, 0.1791773543],
            118.247844,
            154.8174643,
            None,
        ),
    ),
    "cbind": (
        cbpp,
        {"formula": "cbind(incidence, size - incidence) ~ period", "family": "binomial"},
        (
            [-0.7157611046, -0.6546898218],
            [0.2322045617, 0.1185639711],
            118.247844,
            154.8174643,
            206.2045516,
        ),
    ),
    "shares with trials as weights": (
        cbpp,
        {
            "formula": "incidence / size ~ period",
            "family": "binomial",
            "weights": "size",
            "weight_type": "precision",
        },
        (
            [-0.7157611046, -0.6546898218],
            [0.2322045617, 0.1185639711],
            118.247844,
            154.8174643,
            206.2045516,
        ),
    ),
    "offset logit": (
        nmes,
        {"formula": "any ~ chronic + gender + offset(age / 2)", "family": "binomial"},
        (
            [-5.881954935, 0.3748380773, 0.2014772139],
            [0.07399736761, 0.02720203297, 0.07964261501],
            4135.683456,
            4334.321244,
            4141.683456,
        ),
    ),
    "no intercept": (
        nmes,
        {"formula": "visits ~ 0 + gender + chronic", "family": "poisson"},
        (
            [1.449090602, 1.346515006, 0.1979918934],
            [0.01124017078, 0.0129385625, 0.004067871655],
            24704.00447,
            74092.66194,
            37485.42386,
        ),
    ),
    "precision gaussian": (
        flchain,
        {"formula": "kappa ~ age + sex", "weights": "w", "weight_type": "precision"},
        (
            [-0.2709083957, 0.0250587396, 0.1950495336],
            [0.06035956916, 0.0009066497591, 0.01911518035],
            11106.75189,
            12263.08659,
            20342.90666,
        ),
    ),
    "precision gamma": (
        flchain,
        {
            "formula": "kappa ~ age + sex",
            "family": "gamma",
            "link": "log",
            "weights": "w",
            "weight_type": "precision",
        },
        (
            [-0.7572899502, 0.01614444728, 0.1308062492],
            [0.04071280891, 0.0006115394611, 0.01289327767],
            3691.273061,
            4211.125713,
            29423.73025,
        ),
    ),
    "sampling weights, sandwich()": (
        nmes,
        {
            "formula": "any ~ chronic + gender",
            "family": "binomial",
            "weights": "sw",
            "weight_type": "sampling",
        },
        (
            [-2.14950754, 0.3928847008, 0.1379160792],
            [0.07570031545, 0.02828715807, 0.08385533769],
            13640.53917,
            14368.23907,
            None,
        ),
    ),
    "sandwich()": (
        nmes,
        {"formula": "visits ~ chronic + gender", "family": "poisson", "robust": True},
        (
            [1.449090602, 0.1979918934, -0.1025755953],
            [0.02953482552, 0.01061850557, 0.03623322147],
            24704.00447,
            26942.92102,
            37485.42386,
        ),
    ),
    "vcovCL(type = 'HC0')": (
        nmes,
        {"formula": "visits ~ chronic + gender", "family": "poisson", "cluster": "id"},
        (
            [1.449090602, 0.1979918934, -0.1025755953],
            [0.0308708321, 0.01086066295, 0.03496373515],
            24704.00447,
            26942.92102,
            37485.42386,
        ),
    ),
    "poly": (
        flchain,
        {"formula": "death ~ poly(age, 3) + scale(kappa)", "family": "binomial"},
        (
            [-1.244026869, 117.1255949, 16.11456108, -0.6665434118, 0.4443512086],
            [0.03538448331, 3.639758524, 3.630793817, 3.936225793, 0.03723315385],
            6682.363578,
            9269.550046,
            6692.363578,
        ),
    ),
    "text outcome": (
        nmes,
        {"formula": "insurance ~ school + gender", "family": "binomial"},
        (
            [-0.9828033445, 0.2226835739, 0.2691051539],
            [0.1105717335, 0.01086385364, 0.07992717653],
            4187.205246,
            4682.480316,
            4193.205246,
        ),
    ),
}


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("case", CASES)
def test_fit_is_rs(case):
    sites, options, (beta, se, deviance, null, aic) = CASES[case]
    result = fit(sites(), method="glm", **options)
    assert estimates(result) == close(beta)
    assert errors(result) == close(se)
    assert (result.deviance, result.null_deviance) == close((deviance, null), 1e-8)
    assert result.aic == (close(aic, 1e-8) if aic else None)


@pytest.mark.parametrize("case", ["poly", "glm.nb with an offset", "vcovCL(type = 'HC0')"])
def test_sites_that_restart_every_round_give_rs_fit(case, monkeypatch):
    forget_between_rounds(monkeypatch)
    test_fit_is_rs(case)


def test_theta_is_glm_nbs():
    sites, options, _ = CASES["glm.nb with an offset"]
    assert fit(sites(), method="glm", **options).theta == close(1.093144)


def test_estimated_dispersion_gives_t_tests():
    # summary(m), confint(lm(...)), BIC(m) and anova(lm(kappa ~ age), lm(kappa ~ age * sex))
    result = fit(flchain(), method="glm", formula="kappa ~ age * sex")
    sex = result.coefficients["sex[T.M]"]
    assert (sex.statistic, sex.p_value) == close((-2.7401836287, 6.154331769e-03))
    assert (sex.lower, sex.upper) == close((-0.578782968737, -0.09603409014))
    assert result.conf_int().loc["age"].tolist() == close([0.019716224502, 0.02432684019])
    assert result.bic == close(19895.25976, 1e-9)
    test = result.wald_test("sex + sex:age")
    assert (test.statistic, test.df, test.residual_df) == close((60.19871, 2, 7870))


def test_fixed_dispersion_gives_z_tests_and_ratios():
    result = fit(nmes(), method="glm", formula="visits ~ health + chronic", family="poisson")
    poor = result.coefficients["health[T.poor]"]
    assert poor.p_value == close(2.387323289e-48, 1e-5)
    assert poor.ratio.upper == close(np.exp(0.2509607174 + 1.959963985 * 0.017176064845))
    assert result.wald_test("health").statistic == close(368.350754859)
    assert result.contrast({"chronic": 10}).std_error == close(0.04438612769)
    new = {"health": ["poor", "average", None], "chronic": [2, 0, 1]}
    np.testing.assert_allclose(result.predict(new), [7.61056811383, 4.24477750580, np.nan])


def test_prediction_uses_the_pooled_state_of_transforms():
    result = fit(flchain(), method="glm", **CASES["poly"][1])
    predicted = result.predict({"age": [60, 90], "kappa": [1, 2]})
    assert predicted == close([0.108751642179, 0.945692355431])
