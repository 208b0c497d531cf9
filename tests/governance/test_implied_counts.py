"""Small counts that an adjusted model's own figures would give."""

from itertools import islice

import numpy as np
import polars as pl
import pytest
from probing import RULES_OFF, deal, glm, people, with_new_secrets
from scipy.special import expit
from scipy.stats import poisson
from support import close, estimates, forget_between_rounds

import trefed
from trefed.privacy.policy import Policy

ID = pl.col("id")
PEOPLE = people().with_columns(
    a=(ID < 150).cast(int),
    # Three in a have b, and three fall ill.
    b=ID.is_between(147, 299).cast(int),
    ill=pl.when(ID >= 150).then("ill").otherwise((ID < 3).cast(int)),
    old=(pl.col("ill") == 1).cast(int),
    time=np.random.default_rng(2).exponential(5, 600),
)
PEOPLE = PEOPLE.with_columns(
    well=1 - pl.col("ill"),
    word=pl.col("ill").replace_strict({0: "no", 1: "yes"}),
    kind=pl.when(pl.col("ill") == 1).then(pl.lit("ill")).otherwise((ID % 2).cast(str)),
    ward=pl.when(ID < 150).then(pl.lit("a")).otherwise(pl.lit("b") + (ID % 2).cast(str)),
)
SITES, IN_A = deal(PEOPLE), PEOPLE[:150]


def exponential(federation):
    fit = federation.aft("Surv(time, ill) ~ a + age", distribution="exponential")
    return np.linalg.inv(fit.covariance)[0, 1]


def linear(federation):
    fit = federation.glm("ill ~ a + age")
    return 150 * np.dot(estimates(fit), [1, 1, IN_A["age"].mean()])


def logistic(federation):
    base, a, male = estimates(federation.glm("ill ~ a + sex", family="binomial"))
    return expit(base + a + male * (IN_A["sex"] == "M").to_numpy()).sum()


def two_terms(federation):
    """The residuals of those in a add up to nothing, and Table 1 gives their means."""
    base, a, b, age = estimates(federation.glm("bmi ~ a + b + age"))
    return 150 * (IN_A["bmi"].mean() - base - a - age * IN_A["age"].mean()) / b


def two_terms_logistic(federation):
    base, a, b = estimates(federation.glm("old ~ a + b", family="binomial"))
    return (IN_A["old"].sum() - 150 * expit(base + a)) / (expit(base + a + b) - expit(base + a))


@pytest.mark.parametrize("attempt", [exponential, linear, logistic, two_terms, two_terms_logistic])
def test_the_count_that_exact_figures_give_is_lost(attempt, monkeypatch):
    assert attempt(trefed.simulate(SITES, Policy(**RULES_OFF))) == close(3, 1e-5)
    guesses = np.array(list(map(attempt, with_new_secrets(monkeypatch, SITES))))
    assert np.sqrt(np.mean((guesses - 3) ** 2)) > 0.5


@pytest.mark.parametrize(
    ("method", "formula", "options"),
    [
        ("cox", "Surv(time, ill) ~ a + age", {}),
        ("cox", "Surv(time, ill) ~ ward + age", {}),
        ("aft", "Surv(time, well) ~ a + age", {}),
        ("glm", "well ~ a + age", {"family": "binomial"}),
        ("glm", "word ~ a + age", {"family": "binomial"}),
        ("glm", "ill ~ a + age", {"family": "poisson"}),
        ("multinomial", "kind ~ a + age", {}),
        ("elastic_net", "ill ~ a + age", {"family": "binomial", "penalty": 1e-6}),
    ],
)
def test_every_model_with_few_events_in_a_level_is_blurred(method, formula, options):
    assert getattr(trefed.simulate(SITES), method)(formula, **options).blurred


@pytest.mark.parametrize(
    ("method", "formula", "options"),
    [
        ("cox", "Surv(time, well) ~ a + age", {}),
        ("cox", "Surv(time, old) ~ a + b", {}),
        ("aft", "Surv(time) ~ a + age", {}),
        ("glm", "old ~ a + b + age", {"family": "binomial"}),
    ],
    ids=["few censored", "two terms in time", "none censored", "a strong continuous term"],
)
def test_what_cannot_be_solved_for_stays_exact(method, formula, options):
    assert not getattr(trefed.simulate(SITES), method)(formula, **options).blurred


def test_the_few_censored_are_hidden_by_noise_of_one_event(monkeypatch):
    def censored(federation):
        fit = federation.aft("Surv(time, well) ~ a + age", distribution="exponential")
        return 150 - np.linalg.inv(fit.covariance)[0, 1]

    assert censored(trefed.simulate(SITES, Policy(**RULES_OFF))) == close(3, 1e-4)
    guesses = np.array(list(map(censored, with_new_secrets(monkeypatch, SITES))))
    assert np.sqrt(np.mean((guesses - 3) ** 2)) > 1


# Twenty regions of 30 people, of whom 1 to 5 are treated.
PANEL = people().with_columns(
    region=(ID // 30).cast(str) + "r", treated=(ID % 30 <= ID // 30 % 5).cast(int)
)
PANEL_MODEL = {"method": "glm", "formula": "bmi ~ treated + region"}
LOGISTIC = {"method": "glm", "formula": "old ~ a + b + age", "family": "binomial"}


def table(*columns, **options):
    return {"method": "describe", "columns": list(columns), **options}


def test_a_table_and_a_panels_fit_solved_for_its_cells():
    federation = trefed.simulate(deal(PANEL), Policy(**RULES_OFF))
    beta = federation.glm(PANEL_MODEL["formula"]).params
    mean = federation.describe(["bmi"], by="region").columns["bmi"].groups["2r"].mean
    left = mean - beta["Intercept"] - beta["region[T.2r]"]
    assert 30 * left / beta["treated"] == close(3)


@pytest.mark.parametrize(("order", "together"), [(1, True), (-1, True), (1, False), (-1, False)])
@pytest.mark.parametrize(
    ("frame", "pair"),
    [
        (PANEL, [PANEL_MODEL, table("bmi", by="region")]),
        (PANEL, [PANEL_MODEL, table("region")]),
        (PANEL, [PANEL_MODEL, {"method": "glm", "formula": "bmi ~ region"}]),
        (PEOPLE, [LOGISTIC, table("old", "age", by="a")]),
        (PEOPLE, [LOGISTIC, table("old", "age", where="a == 1")]),
    ],
    ids=["means", "sizes", "crude model", "logistic", "logistic and a filter"],
)
def test_the_later_of_a_model_and_the_margins_of_its_small_cells_is_blurred(
    frame, pair, order, together
):
    federation, analyses = trefed.simulate(deal(frame)), dict(zip("xy", pair[::order], strict=True))
    studies = [analyses] if together else [{name: one} for name, one in analyses.items()]
    results = [federation.run({"analyses": study}).analyses for study in studies]
    assert [one.blurred for some in results for one in some.values()] == [False, True]


def test_what_gives_no_such_margins_stays_exact(monkeypatch):
    forget_between_rounds(monkeypatch)
    panel = trefed.simulate(deal(PANEL))
    assert not panel.glm(PANEL_MODEL["formula"]).blurred
    assert not panel.glm(PANEL_MODEL["formula"] + " + age").blurred
    assert not panel.describe(["bmi", "age"], by="sex").blurred
    analyses = [table("age", "a", by="sex"), LOGISTIC | {"formula": "old ~ a + age"}, LOGISTIC]
    results = trefed.simulate(SITES).run({"analyses": dict(zip("xyz", analyses, strict=True))})
    assert not any(result.blurred for result in results.analyses.values())


def pairs(discordant, triples=0):
    """Cases alone are exposed in 40 pairs, and controls alone in `discordant` of them."""
    pair, case = ID // 2, ID % 2 == 0
    exposed = pl.when(pair < 40).then(case).when(pair < 40 + discordant).then(~case)
    frame = people().with_columns(
        pair=pair, case=case.cast(int), x=exposed.otherwise(pair % 2 == 0).cast(int)
    )
    frame = pl.concat([frame, frame.filter(~case, pair >= 300 - triples)])
    frame = frame.with_columns(time=2 - pl.col("case"))
    return {f"s{k}": frame.filter(pl.col("pair") % 3 == k) for k in range(3)}


MATCHED = "Surv(time, case) ~ x + strata(pair)"


def test_a_cox_model_of_matched_pairs_does_not_count_the_discordant(monkeypatch):
    def attempt(federation):
        fit = federation.cox(MATCHED)
        return (1 + np.exp(-fit.params["x"])) / fit.bse["x"] ** 2

    assert attempt(trefed.simulate(pairs(3), Policy(**RULES_OFF))) == close(3, 1e-4)
    guesses = np.array(list(map(attempt, with_new_secrets(monkeypatch, pairs(3)))))
    assert np.sqrt(np.mean((guesses - 3) ** 2)) > 1
    assert not trefed.simulate(pairs(15)).cox(MATCHED).blurred


def test_its_null_likelihood_does_not_count_the_sets_of_a_rare_size(monkeypatch):
    def attempt(federation):
        return (-federation.cox(MATCHED).null_log_likelihood - 300 * np.log(2)) / np.log(1.5)

    assert attempt(trefed.simulate(pairs(15, 2), Policy(**RULES_OFF))) == close(2)
    guesses = np.array(list(map(attempt, with_new_secrets(monkeypatch, pairs(15, 2)))))
    assert np.sqrt(np.mean((guesses - 2) ** 2)) > 2


@pytest.mark.parametrize(
    ("unit", "blurred"),
    [(ID.clip(0, 596), True), (pl.max_horizontal(ID // 2, ID - 298), True), (ID // 3, False)],
    ids=["three repeats", "a few singles among pairs", "threes"],
)
def test_rows_less_clusters_or_people_is_no_small_count(unit, blurred):
    frame = people().with_columns(unit=unit)
    sites = {f"s{k}": frame.filter(pl.col("unit") % 3 == k) for k in range(3)}
    for method in ("glm", "gee"):
        fit = getattr(trefed.simulate(sites), method)("bmi ~ age", cluster="unit")
        assert fit.blurred == blurred
    by_person = {"cohort": {"person": "unit"}}
    assert trefed.simulate(sites, **by_person).describe(["bmi"]).blurred == blurred
    assert trefed.simulate(sites, **by_person).exclusions().blurred == blurred


def visits(missed, extra=0):
    """Of 118 people who are due five visits, some miss one and some have a sixth."""
    unit = ID // 5
    frame = people(590).with_columns(unit=unit, arm=unit % 2)
    frame = pl.concat([frame.filter((ID % 5 > 0) | (unit >= missed)), frame[::-5][:extra]])
    return {f"s{k}": frame.filter(pl.col("unit") % 3 == k) for k in range(3)}


@pytest.mark.parametrize(
    "counts",
    [
        lambda fed: ((fit := fed.gee("bmi ~ age", cluster="unit")).n, fit.clusters),
        lambda fed: ((fit := fed.glm("bmi ~ age", cluster="unit")).n, fit.clusters),
        lambda fed: ((table := fed.describe(["bmi"])).n, table.people[0]),
        lambda fed: ((flow := fed.exclusions()).n, flow.steps[-1].left),
    ],
    ids=["gee", "clustered", "table", "flow"],
)
def test_rows_and_people_do_not_count_a_few_missed_visits(counts, monkeypatch):
    def shown(sites, count=8):
        federations = islice(with_new_secrets(monkeypatch, sites, cohort={"person": "unit"}), count)
        return set(map(counts, federations))

    assert shown(visits(10), 1) == {(580, 118)}
    assert shown(visits(30, extra=27), 1) == {(587, 118)}
    assert shown(visits(3)) <= {(587, count) for count in (110, 115, 120, 125)}


def test_only_the_count_of_people_pays_for_missed_visits_in_one_group():
    sites = visits(14)
    federation = trefed.simulate(sites, cohort={"person": "unit"})
    table, rows = federation.describe(["bmi"], by="arm"), pl.concat(sites.values())
    assert "in 'the numbers of people or clusters'," in table.blur_reason
    assert table.columns["bmi"].overall.mean == close(rows["bmi"].mean())


@pytest.mark.parametrize("order", [1, -1])
def test_a_table_by_group_and_one_overall_leave_no_small_count_between_them(order):
    kind = pl.when(ID < 3).then(pl.lit("x")).when(ID < 150).then((ID % 2).cast(str))
    frame = PEOPLE.with_columns(
        kind=kind.when(ID % 3 == 0).then(pl.lit("x")).otherwise((ID % 2).cast(str))
    )
    analyses = [("by", table("kind", by="a")), ("all", table("kind"))]
    results = trefed.simulate(deal(frame)).run({"analyses": dict(analyses[::order])})
    column = results["by"].columns["kind"]
    assert results["all"].columns["kind"].overall.levels["x"] == pytest.approx(153, abs=9)
    assert [part.levels["x"] for part in column.groups.values()] == [None, None]
    assert column.overall.levels["x"] == pytest.approx(153, abs=9)
    assert column.groups["0"].levels["0"] == pytest.approx(150, abs=9)


@pytest.mark.parametrize("method", ["describe", "quantiles"])
def test_an_empty_group_of_two_factors_looks_like_a_small_one(method):
    def seen(both):
        frame = PEOPLE.with_columns(b=ID.is_between(150 - both, 299).cast(int))
        result = getattr(trefed.simulate(deal(frame)), method)(["age"], by=["a", "b"])
        return list(result.groups), result.dropped, result.blur_reason, result.notes()

    assert seen(0) == seen(3)
    assert seen(0)[:2] == (["0 / 0", "1 / 0", "0 / 1"], None)
    assert seen(50)[:3] == (["0 / 0", "1 / 0", "0 / 1", "1 / 1"], 0, None)


def test_only_the_level_with_few_events_pays_for_it(monkeypatch):
    formula = "Surv(time, ill) ~ a + age"
    whole = trefed.simulate(SITES, Policy(**RULES_OFF)).cox(formula)
    fits = [federation.cox(formula) for federation in with_new_secrets(monkeypatch, SITES)]
    shifts = np.array([(fit.params - whole.params) / whole.bse for fit in fits])
    level, age = np.sqrt(np.mean(shifts**2, axis=0))
    assert age < 0.25
    assert level > 0.2


def test_a_fit_that_is_blurred_for_a_cell_still_guards_against_subtraction():
    """Its other estimates have little noise, so a near cohort's must have it all."""
    federation = trefed.simulate(SITES)
    assert "Subtracted" not in federation.glm("bmi ~ a + b + age").blur_reason
    assert "Subtracted" in federation.glm("bmi ~ age", where="id > 0").blur_reason


def with_left_out(cases):
    """Sixty are left out. Thirty of them are in a, and `cases` of those have any cost."""
    has_cost = pl.when(ID < 60).then(ID.is_between(30 - cases, 45)).otherwise(ID % 5 < 2)
    a = pl.when(ID < 60).then(ID < 30).otherwise(ID % 2 == 0)
    return people().with_columns(a=a.cast(int), cost=has_cost * (10 * pl.col("bmi")).round())


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_sensitivity_analysis_does_not_give_the_one_case_that_it_leaves_out(family, order):
    def fits(cases, **rules):
        federation = trefed.simulate(deal(with_left_out(cases)), Policy(**rules))
        cohorts = [{}, {"where": "id >= 60"}][::order]
        return [federation.glm("cost ~ a + age", family=family, **one) for one in cohorts]

    def cost_in_a(fit):
        gram = np.linalg.inv(fit.covariance) * fit.dispersion
        return gram[1, 0] if family == "poisson" else gram[1] @ estimates(fit)

    first, second = map(cost_in_a, fits(1, **RULES_OFF))
    assert abs(first - second) == close(with_left_out(1)["cost"][29], 1e-3)
    assert [fit.blurred for fit in fits(1)] == [False, True]
    assert [fit.blurred for fit in fits(15)] == [False, False]


def with_overlap(both):
    """Of 120 who are left out, 50 have a, 50 have b and `both` have the two."""
    a = pl.when(ID < 120).then(ID < 50).otherwise(ID % 2 == 0)
    b = pl.when(ID < 120).then(ID.is_between(50 - both, 99 - both)).otherwise(ID % 5 < 2)
    frame = people().with_columns(a=a.cast(int), b=b.cast(int))
    return deal(frame.with_columns(weight=pl.when(ID >= 120).then("income")))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("whole", "fewer"),
    [
        (glm("bmi ~ a + b + age"), glm("bmi ~ a + b + age", where="id >= 120")),
        (glm("bmi ~ a + b"), glm("bmi ~ a + b + weight")),
        (
            glm("b ~ a + age", family="binomial"),
            glm("b ~ a + age", family="binomial", where="id >= 120"),
        ),
    ],
    ids=["a filter", "complete cases", "a logistic model's outcome"],
)
def test_two_cohorts_do_not_differ_by_a_small_cell_of_two_variables(whole, fewer, order):
    first, second = [whole, fewer][::order]
    analyses = {"first": first, "second": second, "second again": second, "first again": first}
    for both, is_found in [(3, True), (9, True), (10, False), (0, False)]:
        results = trefed.simulate(with_overlap(both)).run({"analyses": analyses}).analyses
        assert [fit.blurred for fit in results.values()] == [False, is_found, is_found, False]


@pytest.mark.parametrize("from_table", [False, True])
def test_the_count_that_two_cohorts_cross_products_give_is_lost(from_table, monkeypatch):
    def in_model(federation, **cohort):
        fit = federation.glm("bmi ~ a + b", **cohort)
        return np.linalg.inv(fit.covariance)[1, 2] * fit.dispersion

    def in_table(federation):
        table = federation.describe(["b"], by="a", factors=["b"])
        return table.columns["b"].groups["1"].levels["1"]

    def attempt(federation):
        everyone = in_table(federation) if from_table else in_model(federation)
        return everyone - in_model(federation, where="id >= 120")

    assert attempt(trefed.simulate(with_overlap(3), Policy(**RULES_OFF))) == close(3)
    assert attempt(trefed.simulate(with_overlap(15))) == close(15)
    guesses = np.array(list(map(attempt, with_new_secrets(monkeypatch, with_overlap(3)))))
    assert np.sqrt(np.mean((guesses - 3) ** 2)) > 1


def with_threes(count):
    """The rest have 0, 1 or 2."""
    return deal(people().with_columns(x=pl.when(count > ID).then(3).otherwise(ID % 7 % 3)))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "moments", [table("x"), glm("bmi ~ x"), {"method": "standardise", "columns": ["x"]}]
)
def test_a_threshold_beside_a_mean_and_an_sd_counts_no_fourth_value(moments, order):
    analyses = dict(zip("ab", [moments, glm("bmi ~ 1", where="x > 0")][::order], strict=True))
    for count, is_found in [(2, True), (30, False)]:
        results = trefed.simulate(with_threes(count)).run({"analyses": analyses}).analyses
        assert [one.blurred for one in results.values()] == [False, is_found]


def threes_from(logs):
    """Return each number of threes that, with some twos, makes this sum of log x!."""
    twos = (logs - np.arange(40) * np.log(3)) / np.log(2)
    return np.flatnonzero(np.abs(twos - np.rint(twos)) < 1e-7).tolist()


def test_a_poisson_likelihood_counts_no_rare_value_and_still_compares_models():
    def fits(count, policy=None):
        federation = trefed.simulate(with_threes(count), policy)
        return [federation.glm(f"x ~ {terms}", family="poisson") for terms in ("1", "age")]

    def attempt(fit):
        log_mean = fit.params.iloc[0]
        return threes_from(600 * np.exp(log_mean) * (log_mean - 1) - fit.log_likelihood)

    exact, shown = fits(2, Policy(**RULES_OFF)), fits(2)
    assert [attempt(one[0]) for one in (exact, fits(30))] == [[2], [30]]
    assert attempt(shown[0]) != [2]
    assert estimates(shown[1]) == close(estimates(exact[1]))
    assert shown[1].null_deviance != exact[1].null_deviance
    for name in ("aic", "deviance"):
        gaps = [getattr(pair[0], name) - getattr(pair[1], name) for pair in (shown, exact)]
        assert gaps[0] == close(gaps[1])


def test_a_first_poisson_fit_to_ordinary_counts_is_exact():
    counts = np.repeat(np.arange(7), [300, 170, 80, 30, 14, 4, 2])
    frame = people().with_columns(x=np.random.default_rng(0).permutation(counts))
    fit = trefed.simulate(deal(frame)).glm("x ~ 1", family="poisson")
    assert not fit.blurred
    assert fit.log_likelihood == close(poisson.logpmf(counts, counts.mean()).sum())


@pytest.mark.parametrize("curve", ["log(x + 1)", "2 + sqrt(x)", "1 / (x + 7)", "x * x * x"])
def test_the_digits_of_a_mean_of_logs_or_powers_count_no_rare_value(curve):
    for count, is_found in [(2, True), (30, False)]:
        federation = trefed.simulate(with_threes(count), derive={"y": curve})
        assert federation.describe(["y"]).blurred == is_found
    assert not trefed.simulate(with_threes(2), derive={"y": "x / 7"}).describe(["y"]).blurred


@pytest.mark.parametrize(
    "models",
    [
        [glm("bmi ~ a + I(id >= 300)"), glm("bmi ~ a + I(id >= 340)")],
        [glm("bmi ~ a + I(id >= 300) + I(id >= 340)")],
        [glm(f"a ~ age + I(id >= {cut})", family="binomial") for cut in (300, 340)],
    ],
    ids=["two models", "one model", "an outcome"],
)
def test_two_cuts_do_not_count_a_few_of_a_level_between_them(models):
    for between, is_found in [(3, True), (15, False)]:
        a = (ID % 2 == 0) & ~ID.is_between(300 + 2 * between, 339)
        federation = trefed.simulate(deal(people().with_columns(a=a.cast(int))))
        results = federation.run({"analyses": dict(zip("xy", models, strict=False))})
        *first, last = results.analyses.values()
        assert (any(one.blurred for one in first), last.blurred) == (False, is_found)


@pytest.mark.parametrize("in_model", [False, True])
def test_a_mean_and_a_variance_do_not_count_a_rare_third_value(in_model, monkeypatch):
    def sites(twos):
        return deal(people().with_columns(x=pl.when(twos > ID).then(2).otherwise(ID % 2)))

    def attempt(federation):
        if in_model:
            fit = federation.glm("x ~ 1")
            mean, squares = estimates(fit)[0], fit.deviance
        else:
            column = federation.standardise(["x"]).columns["x"]
            mean, squares = column.mean, 599 * column.sd**2
        return (squares + 600 * mean * (mean - 1)) / 2

    assert attempt(trefed.simulate(sites(3), Policy(**RULES_OFF))) == close(3)
    assert attempt(trefed.simulate(sites(12))) == close(12)
    guesses = np.array(list(map(attempt, with_new_secrets(monkeypatch, sites(3)))))
    assert np.sqrt(np.mean((guesses - 3) ** 2)) > 1


@pytest.mark.parametrize(("movers", "blurred"), [(0, False), (3, True), (30, False)])
def test_the_groups_people_do_not_count_those_who_are_in_two(movers, blurred):
    unit = ID // 4
    frame = people().with_columns(unit=unit, arm=(unit + ((ID % 4 == 0) & (unit < movers))) % 2)
    sites = {f"s{k}": frame.filter(unit % 3 == k) for k in range(3)}
    federation = trefed.simulate(sites, cohort={"person": "unit"})
    assert federation.describe(["bmi"], by="arm").blurred == blurred
