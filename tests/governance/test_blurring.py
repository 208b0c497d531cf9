"""Results that could single someone out are blurred, and subtracting them teaches nothing."""

import numpy as np
import polars as pl
import pytest
from probing import Rounds, deal, glm, grid_of, least_squares, marked, people
from support import close, errors, estimates, fit, forget_between_rounds

import trefed
from trefed.analyses import parse_results
from trefed.errors import AnalysisError, TrefedError
from trefed.privacy.policy import Policy
from trefed.results import gate
from trefed.results.base import Record, Result
from trefed.results.glm import GlmResult
from trefed.results.kinds import Count, Estimated, Kind
from trefed.results.noise import Noise
from trefed.runtime.site_file import SiteSettings
from trefed.site.reviews import Reviews

PEOPLE = people().with_columns(
    time=np.random.default_rng(1).exponential(5, 600), home=pl.col("id") % 60
)
SITES = deal(PEOPLE)
INCOME = PEOPLE["income"].to_numpy()
UNEQUAL = {"large": PEOPLE[3:400], "middling": PEOPLE[400:], "tiny": PEOPLE[:3]}


def flags(sites, *analyses, **setting):
    with trefed.simulate(sites, **setting) as federation:
        return [federation.run({"analyses": {"a": a}})["a"].blurred for a in analyses]


def mean(where=None):
    return glm("income ~ 1", where=where)


@pytest.mark.parametrize("sites", [SITES, UNEQUAL, deal(PEOPLE, 2), {"only": PEOPLE}])
@pytest.mark.parametrize(
    "analyses",
    [
        [mean(), mean("id < 300"), mean("id > 300")],
        [mean(), mean("id >= 9")],
        [glm("income ~ id"), glm("income ~ pmin(id, 598)")],
        [glm("income ~ id"), glm("income ~ I(3 * pmin(id, 598) + bmi / 1e6)")],
        [glm("income ~ I(id %% 10 == 0)"), glm("income ~ I(id %% 10 == 0)", where="id >= 30")],
        [glm("income ~ sex * id"), glm("income ~ sex * pmin(id, 598)")],
        [glm("id ~ 1"), glm("pmin(id, 598) ~ 1")],
        [{"method": "describe", "columns": ["income"], "by": "sex"}, mean("sex == 'F' & id > 5")],
    ],
    ids=["three", "nine", "transform", "jitter", "level", "interaction", "outcome", "table"],
)
def test_the_last_of_some_results_that_isolate_a_few_is_blurred(sites, analyses):
    assert flags(sites, *analyses) == [False] * (len(analyses) - 1) + [True]


@pytest.mark.parametrize("sites", [SITES, UNEQUAL])
def test_ordinary_sequences_stay_exact(sites):
    analyses = [
        glm("income ~ age + sex"),
        glm("income ~ age + sex"),
        glm("income ~ age * sex + bmi"),
        glm("income ~ age", where="sex == 'F'"),
        glm("income ~ age", where="sex == 'M'"),
        glm("ill ~ ns(age, df=3) + sex", family="binomial"),
        mean("id >= 50"),
    ]
    assert not any(flags(sites, *analyses))
    study = {"analyses": {str(k): analysis for k, analysis in enumerate(analyses)}}
    assert not any(r.blurred for r in trefed.simulate(sites).run(study).analyses.values())


def test_a_site_whose_few_people_are_all_spanned_still_shows_one_of_them_leaving():
    wide = glm("income ~ age + bmi + sex")
    assert flags(UNEQUAL, wide, mean("id != 1"), mean("id != 1"), wide) == [
        False,
        True,
        True,
        False,
    ]


def test_a_study_is_judged_in_its_order_and_a_blurred_result_clears_no_other():
    analyses = {"a": mean("id != 7"), "b": mean(), "c": glm("bmi ~ age"), "d": mean("id != 7")}
    results = trefed.simulate(SITES).run({"analyses": analyses})
    assert [r.blurred for r in results.analyses.values()] == [False, True, True, False]


def test_stopping_a_run_before_the_ruling_does_not_clear_it():
    with grid_of(SITES) as grid:
        Rounds(grid, main=mean()).until_held()
        Rounds(grid, main=mean("id != 7")).step(2)
        assert Rounds(grid, main=mean("id != 7")).until_held().outcome().blurred


@pytest.mark.parametrize(
    "terms", ["abs(id - 299) + abs(id - 300) + abs(id - 301)", "I(id > 299) + I(id > 300)"]
)
def test_terms_that_isolate_someone_between_them_get_noise_as_large_as_that_person(
    terms, monkeypatch
):
    attempt = glm(f"income ~ {terms}")
    assert fit(SITES, {"min_count": 1}, **attempt).predict(PEOPLE)[300] == close(INCOME[300])
    misses = []
    for seed in range(25):
        monkeypatch.setattr(
            "trefed.site.history.token_bytes", lambda size, k=seed: bytes([k] * size)
        )
        misses.append(fit(SITES, **attempt).predict(PEOPLE)[300] - INCOME[300])
    assert np.sqrt(np.mean(np.square(misses))) > INCOME.std() / 2


@pytest.mark.parametrize(("count", "sites"), [(60, 3), (150, 10)])
@pytest.mark.parametrize(
    "terms", ["abs(id - 29) + abs(id - 30) + abs(id - 31)", "id + pmax(id, 3)", "age + bmi + twin"]
)
def test_a_first_result_at_sites_too_small_to_prove_a_combination(terms, count, sites):
    frame = PEOPLE[:count].with_columns(twin=pl.col("age") + (pl.col("id") < 3))
    assert fit(deal(frame, sites), **glm(f"income ~ {terms}")).blurred
    assert not fit(deal(frame, sites), **glm("income ~ age + bmi + sex")).blurred


def test_subtraction_guesses_no_better_than_the_mean_and_estimates_barely_move():
    misses, shifts = [], []
    with trefed.simulate(SITES) as federation:
        total = 600 * federation.glm("income ~ 1").params.iloc[0]
        for target in range(40):
            result = federation.glm("income ~ 1", where=f"id != {target}")
            others = np.delete(INCOME, target)
            misses.append(total - 599 * result.params.iloc[0] - INCOME[target])
            shifts.append((result.params.iloc[0] - others.mean()) / result.bse.iloc[0])
    assert np.sqrt(np.mean(np.square(misses))) > INCOME.std()
    assert np.sqrt(np.mean(np.square(shifts))) < 0.2


@pytest.mark.parametrize(
    "analyses",
    [
        [glm("I(100 * scale(bmi) + income * id - income * pmin(id, 598)) ~ 1")],
        [glm("income ~ I(id >= 300)"), glm("ifelse(abs(id - 449) < 150, income, 0) ~ 1")],
        [glm("income ~ 1", weights="id", weight_type="precision", where="id > 0"),
         glm("I(income * pmin(id, 598)) ~ 1", where="id > 0")],
        [glm("bmi ~ 1"), glm("I(bmi + 1e-13 * income * (id - pmin(id, 598))) ~ 1")],
    ],
    ids=["a mask whose sum is zero", "a group's mean", "weights", "below rounding"],
)  # fmt: skip
def test_a_product_or_a_mask_does_not_hide_one_person(analyses):
    with trefed.simulate(SITES) as federation:
        *earlier, last = (federation.run({"analyses": {"a": a}}).analyses["a"] for a in analyses)
    assert not any(result.blurred for result in earlier)
    assert "rule" in last.error if last.status == "failed" else last.blurred


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
@pytest.mark.parametrize(("cases", "blurred"), [(3, True), (12, False)])
def test_a_crude_comparison_is_a_table_and_its_small_cell_is_blurred(family, cases, blurred):
    frame = marked(marked(PEOPLE, "a", range(cases + 100)), "b", range(100, 200))
    assert fit(deal(frame), **glm("a ~ b", family=family)).blurred == blurred


def test_the_blurred_table_does_not_give_its_small_cell():
    found = []
    for rows in range(580, 600):
        frame = marked(marked(PEOPLE[:rows], "a", range(103)), "b", range(100, 200))
        found.append(100 * fit(deal(frame), **glm("a ~ b")).params.sum())
    assert np.std(found) > 1


def test_the_noise_on_a_deviance_or_an_sd_is_as_large_as_one_case_of_a_rare_outcome():
    frame = marked(PEOPLE, "rare", range(12))

    def deviance(cases, rows):
        return -2 * (cases * np.log(cases / rows) + (rows - cases) * np.log(1 - cases / rows))

    deviances, sds = [], []
    with trefed.simulate(deal(frame)) as federation:
        federation.glm("rare ~ 1", family="binomial")
        for where in (f"id != {k}" for k in range(100, 124)):
            deviances.append(federation.glm("rare ~ 1", family="binomial", where=where).deviance)
            sds.append(federation.standardise(["rare"], where=where).columns["rare"].sd)
    assert np.std(deviances) > deviance(12, 599) - deviance(11, 599)
    assert np.std(sds) > np.sqrt(12 / 599) - np.sqrt(11 / 599)


def test_rewording_a_question_does_not_average_its_noise_away():
    misses = []
    for target in range(12):
        with trefed.simulate(SITES) as federation:
            total = 600 * federation.glm("income ~ 1").params.iloc[0]
            asked = [f"I(income + {k} - {k}) ~ 1" for k in range(8)]
            means = [federation.glm(f, where=f"id != {target}").params.iloc[0] for f in asked]
        misses.append(total - 599 * np.mean(means) - INCOME[target])
    assert np.sqrt(np.mean(np.square(misses))) > 0.8 * INCOME.std()


def test_a_term_that_learns_keeps_its_analysis_first():
    analyses = {"first": glm("income ~ scale(id)"), "second": glm("income ~ pmin(id, 598)")}
    results = trefed.simulate(SITES).run({"analyses": analyses})
    assert [result.blurred for result in results.analyses.values()] == [False, True]


def test_a_blurred_fits_likelihood_figures_agree():
    with trefed.simulate(SITES) as federation:
        federation.glm("income ~ 1")
        result = federation.glm("ill ~ bmi + sex", family="binomial", where="id != 7")
    assert result.aic == close(6 - 2 * result.log_likelihood)
    assert result.bic == close(3 * np.log(result.n) - 2 * result.log_likelihood)
    assert result.deviance <= result.null_deviance
    assert result.dispersion == 1


def test_errors_include_the_noise():
    """By the formula, for a cell of 15 people the variance grows by 1.5 / 15."""
    noises = [Noise(bytes([k]), bytes([k, 0]), 10_000, 10, {"x": 15}) for k in range(250)]
    moved, variances = zip(
        *(n.estimates(np.zeros(1), np.eye(1), ["x"]) for n in noises), strict=True
    )
    assert np.var(moved) == close(0.1, rel=0.2)
    assert np.median(variances) == close(1.1, rel=0.04)


def test_asking_again_in_other_words_gives_the_same_figures_and_is_not_rationed(monkeypatch):
    forget_between_rounds(monkeypatch)
    with trefed.simulate(SITES, Policy(max_blurred=2)) as federation:
        federation.glm("income ~ age")
        wordings = ["id != 599", "id < 599", "id <= 598 & age > 0"]
        first, *again = (federation.glm("income ~ age", where=where) for where in wordings)
        again.append(federation.glm("income ~ age", where="id != 599", label="Renamed"))
        assert all(estimates(result) == estimates(first) for result in again)
        assert federation.glm("income ~ age", where="id != 1").blurred
        with pytest.raises(AnalysisError, match="max_blurred"):
            federation.glm("income ~ age", where="id != 2")
        assert not federation.glm("income ~ bmi").blurred
        assert errors(federation.glm("income ~ age", where="id < 599")) == errors(first)


METHODS = [
    glm("ill ~ scale(age) + ns(bmi, df=2) + poly(income, 2)", family="binomial"),
    glm("income ~ age", cluster="home"),
    {"method": "gee", "formula": "income ~ age", "cluster": "home", "correlation": "exchangeable"},
    {"method": "lmm", "formula": "I(income + 500 * home) ~ age + (1 | home)"},
    {"method": "cox", "formula": "Surv(time, ill) ~ age + sex"},
    {"method": "aft", "formula": "Surv(time, ill) ~ age + sex"},
    {"method": "elastic_net", "formula": "ill ~ age + bmi + sex", "family": "binomial", "folds": 3},
    {"method": "survival_curves", "formula": "Surv(time, ill) ~ sex", "times": [2, 5, 9]},
    {"method": "describe", "columns": ["age", "ill", "sex"], "factors": ["ill"]},
    {"method": "standardise", "columns": ["age", "bmi"]},
    {"method": "exclusions"},
    {"method": "kmeans", "columns": ["age", "bmi"], "k": 2},
    {"method": "gaussian_mixture", "columns": ["age", "bmi"], "k": 2},
]


def figures(value, path=()):
    """Yield each number that is not declared to stay, by its place."""
    if isinstance(value, Record):
        for name, field in value:
            if gate.kind_of(type(value), name) not in (Kind.GIVEN, Kind.MODEL):
                yield from figures(field, (*path, name))
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from figures(item, (*path, key))
    elif isinstance(value, int | float):
        yield path, value


@pytest.mark.parametrize("analysis", METHODS, ids=lambda analysis: analysis["method"])
def test_no_figure_of_a_blurred_result_is_exact_and_it_can_be_stored(analysis):
    study = {"analyses": {"first": mean(), "main": analysis | {"where": "id > 2"}}}
    results = trefed.simulate(SITES).run(study)
    exact = trefed.simulate(SITES, exact=True).run(study)["main"]
    result = results["main"]
    assert result.blurred
    assert "Blurred." in result.summary()
    assert parse_results(results.model_dump_json())["main"] == result
    assert result.n % 5 == 0
    assert not exact.blurred
    truth, shown = dict(figures(exact)), dict(figures(result))
    same = {path for path, value in shown.items() if value == truth.get(path)}
    assert not {
        path for path in same if truth[path] != round(truth[path]) and "penalty" not in path
    }
    if getattr(result, "covariance", None):
        assert (abs(result.params - exact.params) < exact.bse).all()
        assert errors(result) == close(errors(exact), rel=0.2)


def test_a_likelihood_ratio_of_a_blurred_fit_is_walds():
    with trefed.simulate(SITES) as federation:
        federation.glm("income ~ 1")
        result = federation.glm("ill ~ age + sex", family="binomial", where="id != 7")
        assert federation.lr_test(result, "age") == result.wald_test("age")


@pytest.mark.parametrize("approved", [True, False])
def test_a_checker_can_release_the_exact_figures_or_leave_them_blurred(approved):
    with grid_of(SITES, on_finding="ask") as grid:
        Rounds(grid, main=mean()).until_held()
        rounds = Rounds(grid, main=mean("id != 7")).until_held()
        assert rounds.outcome() is None
        for number, site in enumerate(grid.sites.values()):
            (item,) = Reviews(site.store).waiting()
            choice = "exact" if approved or number > 0 else "blurred"
            Reviews(site.store).record(item, choice, "me", "agreed")
        result = rounds.until_held().outcome()
        again = Rounds(grid, main=mean("id != 7")).until_held().outcome()
    assert result.blurred != approved
    assert (estimates(result) == close([np.delete(INCOME, 7).mean()])) == approved
    assert (again == result) if approved else again is None


@pytest.mark.parametrize("on_finding", ["blur", "refuse"])
def test_a_simulation_rehearses_the_exact_figures_beside_a_small_cell_too(on_finding):
    frame = marked(marked(PEOPLE, "a", range(103)), "b", range(100, 200))
    federation = trefed.simulate(deal(frame), Policy(on_finding=on_finding), exact=True)
    result, table = federation.glm("a ~ b"), federation.describe(["a"], factors=["a"], by="b")
    assert (result.blurred, table.blurred) == (False, False)
    assert estimates(result) == close(least_squares(frame, "a", "b"))
    assert [part.levels["1"] for part in table.columns["a"].groups.values()][1] is None


def test_a_real_site_cannot_skip_its_checker_in_that_way():
    given = {"name": "a", "policy": {"on_finding": "exact", "methods": ["glm"]}}
    given["datasets"] = {"people": {"path": "people.csv", "person": "id"}}
    assert SiteSettings.checked(given | {"simulated": True}, "site.toml")
    with pytest.raises(TrefedError, match="for simulations"):
        SiteSettings.checked(given, "site.toml")


def test_a_policy_can_round_every_count_and_leave_the_estimates():
    frame = marked(PEOPLE, "bmi", range(33), None, pl.col("bmi"))
    result = fit(deal(frame), {"round_counts_to": 5}, **glm("income ~ bmi"))
    assert (result.n, result.dropped, result.df_residual, result.blurred) == (565, 35, 565, False)
    assert estimates(result) == close(least_squares(frame.drop_nulls(), "income", "bmi"))
    assert "nearest 5" in result.summary()


def test_a_small_exclusion_looks_like_none_and_the_table_still_adds_up():
    result = fit(SITES, method="exclusions", where="id >= 100 & id != 300 & id < 900 & id < 550")
    assert [step.removed is None for step in result.steps] == [False, True, True, False, True]
    assert result.start - sum(step.removed or 0 for step in result.steps) == result.steps[-1].left
    assert result.steps[-1].left == pytest.approx(449, abs=9)


def test_a_field_that_does_not_say_what_it_is_does_not_leave(monkeypatch):
    class Inner(Record):
        oldest: float

    class Declared(Result):
        events: Count[int]

    class Undeclared(Declared):
        inner: dict[str, list[Inner | None]]

    class Unblurrable(Record):
        effect: Estimated[float]

    gate.check_declared(Declared)
    with pytest.raises(AnalysisError, match="'oldest' of Inner"):
        gate.check_declared(Undeclared)
    with pytest.raises(AnalysisError, match="cannot blur its field 'effect'"):
        gate.blur(Unblurrable(effect=1.0), Noise(b"key", b"cohort", 100, 10))

    class Leaky(GlmResult):
        oldest: float = 90.0

    monkeypatch.setattr("trefed.strategies.glm.GlmResult", Leaky)
    with pytest.raises(AnalysisError, match="'oldest' of Leaky"):
        fit(SITES, **mean())
