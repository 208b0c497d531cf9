"""What a site's own rules let through, what they stop, and what their refusals say."""

import re
from dataclasses import replace
from importlib import import_module

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from probing import RULES_OFF, Rounds, deal, glm, grid_of, least_squares, marked, people
from support import close, estimates, failure, fit, run

import trefed
from trefed.analyses import find_analysis
from trefed.clients.declaration import Cells
from trefed.clients.regression.glm import GlmSums
from trefed.errors import AnalysisError, wording_of
from trefed.mods import pooling
from trefed.privacy.masking import mask_all
from trefed.privacy.policy import Policy
from trefed.site import discretion
from trefed.site.audit import Audit
from trefed.site.reviews import Reviews

PEOPLE = people()
SITES = deal(PEOPLE)


def sized(frame, *sizes):
    starts = np.cumsum([0, *sizes])
    return {f"s{k}": frame.slice(starts[k], size) for k, size in enumerate(sizes)}


def wide(count, columns):
    rng = np.random.default_rng(1)
    names = [f"x{k}" for k in range(columns)]
    return people(count).with_columns(**{name: rng.normal(size=count) for name in names}), names


@pytest.mark.parametrize(("columns", "passes"), [(18, True), (19, False)])
def test_parameters_are_judged_on_the_pooled_people(columns, passes):
    frame, names = wide(60, columns)
    sites, attempt = sized(frame, 35, 22, 3), glm("income ~ " + " + ".join(names))
    if passes:
        assert estimates(fit(sites, **attempt)) == close(least_squares(frame, "income", *names))
    else:
        assert "max_parameters_per_row" in failure(sites, **attempt)


def test_a_site_whose_sums_can_be_told_answers_for_its_own_parameters():
    frame, names = wide(300, 8)
    assert "max_parameters" in failure(sized(frame, 280, 20), **glm("income ~ " + "+".join(names)))
    sites = sized(frame, *[20] * 15)
    assert len(estimates(fit(sites, **glm("income ~ site + age")))) == 16
    assert "max_parameters" in failure(sites, **glm("income ~ site * (x0 + x1 + x2)"))


@pytest.mark.parametrize("formula", ["income ~ x + bmi", "ill ~ x + bmi", "Surv(age, died) ~ x"])
def test_what_is_small_or_dominant_only_within_a_fold_passes(formula):
    frame = marked(marked(PEOPLE, "x", range(25)), "died", range(0, 600, 20))
    frame = marked(frame, "bmi", [7], 150.0, pl.col("bmi"))
    family = {"inc": "gaussian", "ill": "binomial", "Sur": "cox"}[formula[:3]]
    net = {"method": "elastic_net", "formula": formula, "family": family, "path_length": 4}
    ruled, free = (fit(deal(frame), policy, **net, folds=10) for policy in (None, RULES_OFF))
    assert estimates(ruled) == close(estimates(free))
    assert ruled.cross_validation.mean == close(free.cross_validation.mean)


def test_a_whole_fold_is_never_a_sum_over_a_few():
    net = {"method": "elastic_net", "formula": "income ~ age", "folds": 20}
    assert "`folds`" in failure(deal(PEOPLE[:60]), **net)


def test_a_condition_inside_a_weight_is_no_cell():
    study = {"derive": {"w": "ifelse(ill == 1, 1 + age / 50 + 0.1 * (id < 4), 2)"}}
    attempt = glm("income ~ age", weights="w", weight_type="precision")
    ill, age = PEOPLE["ill"].to_numpy(), PEOPLE["age"].to_numpy()
    weights = np.where(ill, 1 + age / 50 + 0.1 * (np.arange(600) < 4), 2)
    expected = sm.WLS(PEOPLE["income"].to_numpy(), sm.add_constant(age), weights).fit()
    assert estimates(fit(SITES, None, study, **attempt)) == close(expected.params)
    assert "min_count" in failure(SITES, None, study, **attempt | {"formula": "income ~ w"})
    heavy = {"derive": {"w": "age + 1e6 * (id == 7)"}}
    assert "max_dominance" in failure(SITES, None, heavy, **attempt)


def holding(*columns):
    return {f"s{k}": pl.DataFrame({"x": np.array(x, float)}) for k, x in enumerate(columns)}


def noise(count, seed):
    return np.random.default_rng(seed).normal(5, 1, count)


FIVES = [5.1] * 50
APART = {
    "one": ([83_211], FIVES, FIVES),
    "one, nearby": ([5.2], FIVES, FIVES),
    "a zero": ([0], FIVES, FIVES),
    "two alike": ([900, 900], FIVES, FIVES),
    "nine alike": ([7] * 9, FIVES, FIVES),
    "two small sites": ([7] * 3, [9] * 3, FIVES),
    "beside small sites that agree": ([7] * 3, [5.1] * 6, [5.1] * 6, FIVES),
    "no large site": ([83_211], [5] * 9, [5] * 9),
    "an outlier": ([83_211], noise(50, 1), noise(50, 2)),
    "an outlier behind an offset": ([1e9 + 300], 1e9 + noise(50, 1), 1e9 + noise(50, 2)),
    "an outlier among small sites": ([900, 901], noise(8, 1), noise(7, 2)),
    "no site's median": ([5] * 4 + [6, 7, 8, 9, 10], [5] * 4 + [6, 7, 8, 9], FIVES),
}


@pytest.mark.parametrize("columns", APART.values(), ids=APART)
def test_a_few_people_apart_from_every_other_sites_usual_value(columns):
    sites = holding(*columns)
    assert fit(sites, RULES_OFF, **glm("x ~ 1")).params.item() == close(np.hstack(columns).mean())
    assert "rule" in failure(sites, method="standardise", columns=["x"])
    described = fit(sites, method="describe", columns=["x"]).columns["x"]
    assert described.overall.mean is None


SOUND = {
    "a lone ordinary person": ([6.5], noise(50, 1), noise(50, 2)),
    "a value for each site": ([15] * 3, [10] * 100, [20] * 200),
    "small sites": (noise(2, 0), noise(5, 1), noise(6, 2)),
    "small sites far from 0": (2e4 + noise(2, 0), 2e4 + noise(5, 1), 2e4 + noise(6, 2)),
    "many people at small sites apart": (*(40 + noise(8, k) for k in range(3)), noise(50, 9)),
    "twenty small sites": [noise(3 + k % 4, k) for k in range(20)],
    "large units": ([9e12, *1e12 * noise(3, 0)], 1e12 * noise(50, 1), 1e12 * noise(50, 2)),
}


@pytest.mark.parametrize("columns", SOUND.values(), ids=SOUND)
def test_small_sites_with_ordinary_values_pass(columns):
    result = fit(holding(*columns), **glm("x ~ 1"))
    assert result.params.item() == close(np.hstack(columns).mean())


def test_sites_whose_usual_values_differ_need_no_extra_exchange():
    alike, unlike = (holding(noise(30, 0), noise(30, 1) + k, noise(30, 2)) for k in (0, 99))
    assert run(unlike, **glm("x ~ 1")).exchanges == run(alike, **glm("x ~ 1")).exchanges == 3


@pytest.mark.parametrize("size", [1, 2, 5, 200])
@pytest.mark.parametrize("formula", ["income ~ bmi", "income ~ bmi:sex", "income ~ age"])
def test_what_the_other_sites_can_open_does_not_show_an_outlier(monkeypatch, size, formula):
    def opened(outlier):
        seen = []

        def spy(numbers, *rest):
            seen.extend(np.ravel(values).tolist() for values in numbers.values())
            return mask_all(numbers, *rest)

        monkeypatch.setattr(pooling, "mask_all", spy)
        sites = sized(marked(PEOPLE, "bmi", [0], outlier, pl.col("bmi")), size, 200, 200)
        weights = {} if "bmi" in formula else {"weights": "bmi", "weight_type": "precision"}
        assert "rule" in failure(sites, **glm(formula, **weights))
        return sorted(seen)

    assert opened(51_230.0) == opened(832_110.0) != []


TRIPS = {
    "outside": ("age + 1000 * (id == {})", "glm", {"bounds": [0, 200]}),
    "infinite": ("age / (id != {})", "glm", None),
    "declared bounds or levels": ("ifelse(id == {}, 'x', sex)", "glm", {"levels": ["F", "M"]}),
    "too rare": ("ifelse(id == {}, 'x', sex)", "glm", None),
    "small cell": ("age + (id == {})", "standardise", None),
    "rule": ("age + 1e6 / (1 + 1e4 * (id - {})^2)", "standardise", None),
    "too large": ("age + 1e99 * (id == {})", "describe", None),
    "differ only in case": ("(ifelse(id == {}, 'f', 'M') == 'F') + age", "standardise", None),
}


@pytest.mark.parametrize("sites", [2, 3])
@pytest.mark.parametrize("words", TRIPS)
def test_a_refusal_tells_neither_the_site_nor_the_variable(words, sites):
    template, method, declared = TRIPS[words]

    def told(person, tripped):
        derive = {f"v{k}": template.format(person if k == tripped else -1) for k in range(3)}
        derive |= {f"v{k}": "age + 1" for k in range(3) if k != tripped and "^2" in template}
        study = {"derive": derive, "variables": dict.fromkeys(derive, declared) if declared else {}}
        attempt = {"method": method, "columns": list(derive)}
        attempt = glm("income ~ v0 + v1 + v2") if method == "glm" else attempt
        return failure(deal(PEOPLE[:120], sites), None, study, **attempt)

    assert words in told(6, 0)
    assert told(6, 0) == told(7, 2)
    assert not re.search(r"\bs[0-2]\b", told(6, 0))


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (glm("I(ill + (id == 7) * 5) ~ log(age)", family="binomial"), "must be 0/1"),
        (glm("I(ill - (id == 7) * 5) ~ log(age)", family="poisson"), "does not allow"),
        ({"method": "cox", "formula": "Surv(age - 99 * (id == 7), ill) ~ bmi"}, "negative"),
    ],
)
def test_a_computed_outcome_is_named_without_its_site(attempt, words):
    message = failure(SITES, **attempt)
    assert words in message
    assert "(id == 7)" in message
    assert "s1" not in message
    assert "log(age)" not in message


@pytest.mark.parametrize(
    ("where", "is_placed"),
    [(None, True), ("age > 41", True), ("id == 7", False), ("bmi < 60 | id == 7", False)],
)
def test_a_fault_in_a_column_is_placed_unless_a_filter_aims_at_it(where, is_placed):
    sites = deal(marked(PEOPLE, "bmi", range(7, 10), 99.0, pl.col("bmi")))
    study = {"variables": {"bmi": {"bounds": [0, 60]}}}
    message = failure(sites, None, study, **glm("income ~ bmi + log(age)", where=where))
    assert "'bmi'" in message
    assert ("s1" in message) == is_placed
    assert ("'income'" in message) == (where == "id == 7")


@pytest.mark.parametrize("test", ["where", "term"])
def test_a_misspelt_level_is_placed_unless_it_is_sought_among_a_few(test):
    wrong = f"sex == '{PEOPLE['sex'][7].lower()}'"
    attempt = glm("income ~ age", where=wrong) if test == "where" else glm(f"income ~ I({wrong})")
    assert failure(SITES, **attempt).startswith("sites s0, s1, s2")
    message = failure(SITES, None, {"cohort": {"where": "id == 7"}}, **attempt)
    assert "differ only in case" in message
    assert "s1" not in message


@pytest.mark.parametrize("review", ["automated", "semi-automated"])
def test_the_checker_gets_the_detail(review):
    with grid_of(SITES, review=review) as grid:
        rounds = Rounds(grid, main=glm("income ~ log(bmi) + I(age + (id == 7))")).until_held()
        while rounds.strategy.running:
            for site in grid.sites.values():
                for number, item in Reviews(site.store).waiting().items():
                    assert item.kind == "study" or "'id == 7'" in str(item.findings[0].refused)
                    Reviews(site.store).decide(number, approved=not item.findings, by="a", why="b")
            rounds.step()
        (holder,) = (site for site in grid.sites.values() if site.name == "s1")
        logged = " ".join(str(entry.fields) for entry in Audit(holder.store).entries())
    assert "one group of 'id == 7'" in logged
    assert "'log(bmi)' or 'I(age + (id == 7))'" in rounds.outcome().error
    assert "s1" not in rounds.outcome().error


def test_every_code_that_discretion_lists_is_a_reason():
    for method in ("aft", "boosted_trees", "cox", "gee", "glm", "lmm"):
        assert find_analysis(method).client
    for module in ("records", "translation"):
        import_module(f"trefed.data.linked.{module}")
    for code in discretion.OF_THE_STUDY | discretion.OF_A_FEW | discretion.OF_ONE_PART:
        assert not wording_of(code).startswith("refused (")


def test_blanks_count_towards_the_ration_and_a_repeated_question_does_not():
    def table(federation, first):
        derive = {f"b{k}": f"ifelse(id == {k}, 'yes', 'no')" for k in range(first, first + 4)}
        variables = {name: {"levels": ["no", "yes"]} for name in derive}
        return federation.using(derive=derive, variables=variables).describe(list(derive))

    with trefed.simulate({"only": PEOPLE}, Policy(max_refusals_a_day=6)) as federation:
        for _ in range(3):
            assert table(federation, 0).n == 600
        with pytest.raises(AnalysisError, match="max_refusals_a_day"):
            table(federation, 4)


def test_ordinary_work_does_not_use_up_the_ration():
    frame = marked(PEOPLE, "bmi", [0, 1], None, pl.col("bmi"))
    with trefed.simulate(
        deal(frame), Policy(max_refusals_a_day=4, differencing=False)
    ) as federation:
        for columns in (["age"], ["income"], ["id"], ["age", "id"], ["income", "id"]):
            federation.quantiles(columns, probabilities=[0.03, 0.5, 0.97])
        for terms in ("age", "sex", "ill", "age + sex", "age + ill"):
            federation.glm(f"bmi ~ {terms}")
        for _ in range(3):
            federation.describe(["age", "bmi", "ill"], by="sex")
        assert federation.glm("income ~ age").n == 600


@pytest.mark.parametrize(
    ("outliers", "passes"),
    [([50, 45, 40], True), ([60, 5, 5], True), ([120, 120, 5], False), ([900, 900, 900], False)],
)
def test_a_skewed_column_passes_unless_two_dominate_or_a_few_hold_nearly_all(outliers, passes):
    columns = [np.append(2.5 * noise(40, k) - 7.5, x) for k, x in enumerate(outliers)]
    squares = np.sort((np.hstack(columns) - np.median(columns)) ** 2)[::-1]
    shares = np.cumsum(squares) / squares.sum()
    assert passes == (shares[1] < 0.9 and shares[5] < 0.975)
    assert run(holding(*columns), **glm("x ~ 1")).ok == passes


@pytest.mark.parametrize(
    ("no_cells", "cells", "words"),
    [
        (False, None, "'constants.constant'"),
        (("observations",), None, "'constants.constant'"),
        (False, Cells("x", np.array([50]), hides=("observations",)), "'constants.constant'"),
        (False, Cells("x", np.array([1])), "small cell"),
        (False, Cells("x", np.array([50])), None),
        (("constant", "observations"), None, None),
    ],
)
def test_a_sum_leaves_only_if_it_names_its_cells_or_has_none(monkeypatch, no_cells, cells, words):
    original = GlmSums.constants

    def constants(client, sums):
        original(client, sums)
        if cells:
            sums.rests_on(cells)

    constants.step = replace(original.step, no_cells=no_cells)
    monkeypatch.setattr(GlmSums, "constants", constants)
    outcome = run(SITES, **glm("income ~ age")).analyses["main"]
    assert words in outcome.error if words else outcome.status == "ok"
