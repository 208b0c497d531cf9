import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from support import close, errors, estimates, failure, fit, run, split

FAMILIES = {
    "gaussian": (sm.families.Gaussian(), lambda rng, eta: rng.normal(eta)),
    "binomial": (sm.families.Binomial(), lambda rng, eta: rng.logistic(size=len(eta)) < eta),
    "poisson": (sm.families.Poisson(), lambda rng, eta: rng.poisson(np.exp(eta))),
    "gamma": (
        sm.families.Gamma(sm.families.links.Log()),
        lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
    ),
}


def draw(rows, family="binomial", seed=0):
    rng = np.random.default_rng(seed)
    x, z, group = rng.normal(size=rows), rng.exponential(size=rows), rng.integers(3, size=rows)
    y = FAMILIES[family][1](rng, 0.6 * x - 0.3 * z + 0.4 * (group == 1))
    return pl.DataFrame({"y": y * 1.0, "x": x, "z": z, "g": np.array(list("abc"))[group]})


def pooled(frame, family="binomial"):
    design = np.column_stack([frame["x"], frame["z"], frame["g"] == "b", frame["g"] == "c"])
    model = sm.GLM(frame["y"].to_numpy(), sm.add_constant(design), FAMILIES[family][0])
    return model.fit(start_params=model.fit().params, tol=1e-13, tol_criterion="params")


def options(family="binomial", formula="y ~ x + z + g"):
    link = {"link": "log"} if family == "gamma" else {}
    return {"method": "glm", "formula": formula, "family": family, **link}


def in_order_of(frame, column, cuts):
    edges = [0, *cuts, frame.height]
    ordered = frame.sort(column) if column else frame
    return {f"s{k}": ordered[edges[k] : edges[k + 1]] for k in range(len(edges) - 1)}


@given(
    family=st.sampled_from(sorted(FAMILIES)),
    seed=st.integers(0, 10_000),
    order=st.sampled_from([None, "x", "y", "z"]),
    cuts=st.sets(st.integers(1, 11), min_size=1, max_size=5),
)
def test_any_split_of_the_rows_gives_the_pooled_fit(family, seed, order, cuts):
    frame = draw(1800, family, seed)
    sites = in_order_of(frame, order, [150 * cut for cut in sorted(cuts)])
    # Two sites must each pass alone, and a sorted split can leave one with a few events.
    result = fit(sites, {"min_count": 1} if len(sites) == 2 else {}, **options(family))
    expected = pooled(frame, family)
    assert estimates(result) == pytest.approx(expected.params, abs=1e-9)
    assert errors(result) == close(expected.bse, 1e-7)
    assert result.deviance == close(expected.deviance, 1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_alike_sites_take_five_exchanges(seed):
    assert run(split(draw(100_000, seed=seed)), **options()).exchanges <= 5


@pytest.mark.parametrize("order", ["x", "y", "g"])
def test_sites_that_differ_sharply_take_eight(order):
    frame = draw(100_000)
    results = run(in_order_of(frame, order, [20_000, 70_000]), **options())
    assert results.exchanges <= 8
    assert estimates(results["main"]) == close(pooled(frame).params, 1e-8)


def test_sites_whose_own_fits_separate_in_opposite_ways():
    frame = draw(100_000)
    agrees = (pl.col("x") > 0) == (pl.col("y") == 1)
    first = pl.int_range(pl.len()) < 70_000
    sites = {
        "up": frame.filter(first & agrees),
        "down": frame.filter(first & ~agrees),
        "mixed": frame.filter(~first),
    }
    results = run(sites, **options())
    assert results.exchanges <= 8
    assert estimates(results["main"]) == close(pooled(frame).params, 1e-8)


@pytest.mark.parametrize("family", FAMILIES)
def test_frequency_weights_equal_repeated_rows(family):
    frame = draw(900, family).with_columns(f=pl.int_range(pl.len()) % 4)
    repeated = frame[np.repeat(np.arange(900), frame["f"])]
    weighted = {"weights": "f", "weight_type": "frequency"}
    result, expected = fit(split(frame), **options(family), **weighted), pooled(repeated, family)
    assert estimates(result) == close(expected.params)
    assert errors(result) == close(expected.bse)
    assert result.df_residual == expected.df_resid
    if family in ("binomial", "poisson"):
        assert result.log_likelihood == close(expected.llf)
        robust = fit(split(frame), **options(family), **weighted, robust=True)
        assert errors(robust) == close(expected.model.fit(cov_type="HC0", tol=1e-13).bse)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_date_in_seconds_is_a_harmless_covariate(family):
    frame = draw(3000, family).with_columns(x=(pl.col("x") * 1024).round() / 1024)
    expected = pooled(frame, family)
    result = fit(split(frame.with_columns(x=1.7e9 + 8 * pl.col("x"))), **options(family))
    assert result.params["x"] == close(expected.params[1] / 8, 1e-9)
    assert result.bse["x"] == close(expected.bse[1] / 8, 1e-7)
    assert result.params["Intercept"] == close(expected.params[0] - 1.7e9 * expected.params[1] / 8)


def test_nearly_collinear_columns_keep_their_digits():
    frame = draw(3000)
    expected = pooled(frame)
    result = fit(split(frame.with_columns(z=pl.col("x") + 2e-5 * pl.col("z"))), **options())
    assert result.params["z"] == close(expected.params[2] / 2e-5, 1e-8)
    assert result.bse["z"] == close(expected.bse[2] / 2e-5, 1e-7)


def test_aliased_and_constant_columns_are_null_and_cost_nothing():
    frame = draw(900).with_columns(k=0.1)
    result = fit(split(frame), **options(formula="y ~ x + k + z + I(x - 2 * z) + g"))
    assert result.params.isna().tolist() == [False, False, True, False, True, False, False]
    assert result.params.dropna().tolist() == close(pooled(frame).params)


@pytest.mark.parametrize(
    ("change", "family", "term"),
    [
        (pl.col("x") > 0.3, "binomial", "'x'"),
        (pl.when(pl.col("g") == "c").then(1).otherwise("y"), "binomial", "'g[T.c]'"),
        (pl.when(pl.col("g") == "b").then(0).otherwise("y"), "poisson", "'g[T.b]'"),
        (pl.when(pl.col("g") == "a").then(0).otherwise("y"), "binomial", "'g[T.b]'"),
    ],
)
@pytest.mark.parametrize("rows", [600, 20_000])
def test_separation_names_the_term(change, family, term, rows):
    message = failure(split(draw(rows, family).with_columns(y=change)), **options(family))
    assert "separation" in message
    assert term in message
    assert "'z'" not in message


def test_separation_is_found_under_a_quasi_family_without_the_dominance_rule():
    sites = split(draw(600).with_columns(y=pl.col("x") > 0.3))
    assert "separation" in failure(sites, {"max_dominance": 1}, **options("quasibinomial"))


def test_a_strong_finite_effect_is_not_separation():
    rng = np.random.default_rng(1)
    frame = draw(20_000).with_columns(y=(25 * pl.col("x") > rng.logistic(size=20_000)) * 1.0)
    with np.errstate(over="ignore"):
        expected = pooled(frame).params
    assert estimates(fit(split(frame), **options())) == close(expected)


def test_an_optimum_on_the_edge_of_a_link_fails():
    frame = draw(2000).with_columns(y=((pl.col("x") > 0) | (pl.col("z") > 2)) * 1.0)
    assert "did not converge" in failure(split(frame), **options(), link="log")


def test_counts_that_are_not_overdispersed_point_to_poisson():
    frame = draw(2000).with_columns(y=pl.col("y") + (pl.col("z") > 1))
    assert "'poisson'" in failure(split(frame), **options("negative_binomial"))


@pytest.mark.parametrize(
    ("change", "family", "words"),
    [
        (pl.col("y") + 1, "binomial", "0/1"),
        (pl.col("g"), "binomial", "two levels"),
        (pl.col("g"), "gaussian", "text"),
        (pl.col("y") - 1, "poisson", "negative"),
        (pl.col("z"), "poisson", "whole numbers"),
        (pl.col("y"), "gamma", "positive"),
        (pl.lit(0), "binomial", "never varies"),
        (pl.lit(3.5), "gaussian", "never varies"),
    ],
)
def test_an_outcome_that_does_not_suit_the_family_is_named(change, family, words):
    message = failure(split(draw(600).with_columns(y=change)), **options(family))
    assert words in message
    assert "'y'" in message


@pytest.mark.parametrize(
    ("factor", "words"), [(1e25, "too large"), (1e-16, "rescale"), (1e-30, "rescale")]
)
def test_a_scale_beyond_the_encoding_is_refused(factor, words):
    frame = draw(600).with_columns(x=pl.col("x") * factor)
    assert words in failure(split(frame), **options())
