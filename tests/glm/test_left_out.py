"""A small cell of two terms must not be read from a regression's covariance."""

import json
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2
from support import close, errors, estimates, fit, forget_between_rounds, run, split

import trefed
from trefed.stats.clustered.coarse_correlation import coarsened

OPEN = {"min_count": 1}
LEVELS = ["f[T.b]", "f[T.c]", "f[T.d]"]


def cohort(cell=3, level=2, side=1):
    """Four levels of 200, with 60 to 90 exposed, but just `cell` people in one cell."""
    rng = np.random.default_rng(0)
    exposed = np.array([60, 90, 70, 80])
    exposed[level] = cell if side else 200 - cell
    a = np.concatenate([np.arange(200) < count for count in exposed]).astype(int)
    x, z = rng.normal(size=(2, 800))
    y = 0.5 * a + 0.3 * x + np.repeat([0, 0.2, 0.4, 0.1], 200) + rng.normal(size=800)
    columns = {"a": a, "f": np.repeat([*"abcd"], 200), "x": x, "z": z, "y": y}
    columns |= {
        "event": rng.integers(2, size=800),
        "time": np.exp(y),
        "w": rng.uniform(50, 99, 800),
    }
    return pl.DataFrame(columns | {"g": rng.permutation(800) % 90})


def linear(frame, formula="y ~ a + f + x + z", **options):
    return fit(split(frame), method="glm", formula=formula, **options)


def least_squares(frame):
    levels = [frame["f"] == level for level in "bcd"]
    design = np.column_stack([np.ones(800), frame["a"], *levels, frame["x"], frame["z"]])
    beta, (squares,), *_ = np.linalg.lstsq(design, frame["y"])
    return beta, squares / (800 - 7) * np.linalg.inv(design.T @ design)


@pytest.mark.parametrize("table", [{}, {"level": 0}, {"side": 0}, {"level": 0, "side": 0}])
def test_only_variances_and_other_terms_are_left(table):
    """An empty cell loses its covariances as a small one does, and leaves the rest exact."""
    frame = cohort(0, **table)
    result, (_, expected) = linear(frame), least_squares(frame)
    shown = np.eye(7, dtype=bool)
    shown[5:, 5:] = True
    assert (np.isfinite(linear(cohort(9, **table)).covariance) == shown).all()
    np.testing.assert_allclose(result.covariance, np.where(shown, expected, np.nan), rtol=1e-9)
    assert errors(result) == close(np.sqrt(np.diag(expected)))
    assert "some cell of a by f" in result.summary()


def test_nothing_is_left_out_without_a_small_cell():
    frame = cohort(cell=10)
    result = linear(frame, "y ~ a + f + x + z")
    np.testing.assert_allclose(result.covariance, least_squares(frame)[1], rtol=1e-8)
    assert linear(frame, "y ~ I(x > 0) + I(x > 1) + a").left_out is None
    assert linear(cohort(), policy=OPEN).left_out is None


@pytest.mark.parametrize("term", ["I(a + 1)", "scale(a)", "I(3 - 7 * a)", "C(a)", "a:x"])
def test_any_coding_of_two_values_makes_cells(term):
    result = linear(cohort(), f"y ~ {term} + f")
    assert np.isnan(result.covariance[1][2])


def test_an_interaction_is_crossed_with_other_terms():
    frame = cohort(cell=70).with_columns(b=pl.col("x") > 0, c=pl.col("z") > 0)
    rare = pl.col("b") & pl.col("c") & (pl.col("a") == 1)
    frame = frame.filter(~rare | (rare.cum_sum() <= 4))
    assert linear(frame, "y ~ a + b + c").left_out is None
    (table,) = linear(frame, "y ~ a * b + c").left_out.tables
    assert table.variables == ["a", "b", "c"]


def test_people_are_counted_and_not_rows():
    visits = pl.concat([cohort().with_row_index("id")] * 5)
    study = {"cohort": {"person": "id"}}
    assert fit(split(visits, by="id"), study=study, method="glm", formula="y ~ a + f").left_out


@pytest.mark.parametrize(
    "options",
    [
        {"method": "glm", "formula": "event ~ a + f + x", "family": "binomial"},
        {"method": "glm", "formula": "y ~ a + f + x", "weights": "w", "weight_type": "sampling"},
        {"method": "gee", "formula": "y ~ a + f + x", "cluster": "g"},
        {"method": "lmm", "formula": "y ~ a + f + x + (1 | g)"},
        {"method": "cox", "formula": "Surv(time, event) ~ a + f + x"},
        {"method": "aft", "formula": "Surv(time, event) ~ a + f + x"},
    ],
    ids=lambda options: options["method"],
)
def test_every_regression_keeps_its_errors_and_tests(options, monkeypatch):
    forget_between_rounds(monkeypatch)
    sites = split(cohort(cell=0), by="g")
    whole, result = fit(sites, OPEN, **options), fit(sites, **options)
    assert np.isnan(result.cov_params().loc["a", LEVELS]).all()
    assert errors(result) == close(errors(whole))
    beta, block = whole.params[LEVELS], whole.cov_params().loc[LEVELS, LEVELS]
    expected = chi2.sf(beta @ np.linalg.solve(block, beta), 3)
    assert result.wald_test("f").p_value == close(expected)


def test_it_costs_no_exchange():
    sites, options = split(cohort(cell=0)), {"method": "glm", "formula": "y ~ a + f + x"}
    assert run(sites, **options).exchanges == run(sites, OPEN, **options).exchanges == 3


def test_contrasts_are_near_and_say_so():
    frame = cohort(cell=0)
    result, (beta, covariance) = linear(frame), least_squares(frame)
    names = list(result.coefficients)
    for weights, within in [
        ({"f[T.b]": 1, "f[T.c]": -1}, 0.03),
        ({"a": 1, "f[T.c]": 1}, 0.07),
        ({"Intercept": 1, "f[T.d]": 1, "x": 2}, 0.07),
    ]:
        vector = np.array([weights.get(name, 0) for name in names])
        found = result.contrast(weights)
        assert found.estimate == close(vector @ beta)
        assert found.std_error == close(np.sqrt(vector @ covariance @ vector), within)
        assert "rounded correlations" in found.note
    assert "rounded correlations" in result.wald_test("a + f").note
    for exact in (
        result.contrast({"x": 1, "z": 1}),
        result.contrast({"a": 2}),
        result.wald_test("f"),
    ):
        assert not hasattr(exact, "note")


def test_what_is_left_does_not_count_the_cell():
    def by_inverse(covariance):
        information = np.linalg.inv(covariance)
        return 800 * information[1, 3] / information[0, 0]

    def by_rank_one(covariance):
        """Without a's covariances with f: Cov(βⱼ, βₖ) + Cov(β₀, βₖ) = Var(βₐ)pⱼ(pₖ - p₀)."""
        v = covariance - covariance[:, 5:] @ np.linalg.solve(covariance[5:, 5:], covariance[5:])
        first = -v[0, 1] / v[1, 1]
        gap = (v[0, 2] + v[0, 0]) / (v[1, 1] * first) - first
        return 200 * (v[3, 2] + v[0, 2]) / (v[1, 1] * gap)

    cells = range(10)
    exact = [least_squares(cohort(cell))[1] for cell in cells]
    left = [linear(cohort(cell)).cov_params(approximate=True).to_numpy() for cell in cells]
    for attack in (by_inverse, by_rank_one):
        assert list(map(attack, exact)) == pytest.approx(cells, abs=1e-6)
        misses = np.array(list(map(attack, left))) - cells
        assert np.sqrt(np.mean(misses**2)) > np.std(cells)


def test_null_in_json_and_an_older_result_loads(tmp_path):
    result = linear(cohort(), "y ~ a + f + ns(x, 3)")
    result.save(tmp_path / "fit.json")
    stored = json.loads((tmp_path / "fit.json").read_text(), parse_constant=pytest.fail)
    assert stored["covariance"][1][2] is None
    assert trefed.load(tmp_path / "fit.json") == result

    del stored["left_out"]
    stored["covariance"] = np.eye(8).tolist()
    (tmp_path / "old.json").write_text(json.dumps(stored))
    assert estimates(trefed.load(tmp_path / "old.json")) == estimates(result)


def test_the_report_keeps_its_spline_curve_and_tests(tmp_path):
    results = run(split(cohort()), method="glm", formula="y ~ a + f + ns(x, 3)")
    page = results.save(tmp_path).read_text()
    assert "with its 95% interval" in page
    assert "Wald tests of whole terms" in page
    assert not re.search(r"\bnan\b", page, re.IGNORECASE)


@given(st.integers(0, 1000), st.integers(2, 12), st.sampled_from([1 / 32, 1 / 2]))
def test_rounded_correlations_stay_a_correlation_matrix(seed, rank, step):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(6, rank))
    order, steps = rng.permutation(6), np.full((6, 6), step)
    kept = np.ix_(order[:2], order[:2])
    steps[kept] = 0
    rounded = coarsened(root @ root.T, order, steps)
    unit = root / np.linalg.norm(root, axis=1, keepdims=True)
    np.testing.assert_allclose(rounded[kept], (unit @ unit.T)[kept], atol=1e-8)
    np.testing.assert_allclose(np.diag(rounded), 1)
    assert np.linalg.eigvalsh(rounded).min() > -1e-12


def test_a_blurred_fit_leaves_them_out_too():
    with trefed.simulate(split(cohort().with_row_index("row"))) as federation:
        first = federation.glm("y ~ a + f + x")
        second = federation.glm("y ~ a + f + x", where="row > 0")
    assert second.blurred
    assert (np.isnan(second.covariance) == np.isnan(first.covariance)).all()
    assert second.wald_test("f").statistic == close(first.wald_test("f").statistic, 0.6)
    assert second.wald_test("f").statistic != first.wald_test("f").statistic
