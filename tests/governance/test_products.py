"""Cross-products of two variables that are each spread widely, and yet meet in a few people."""

import numpy as np
import polars as pl
import pytest
from probing import RULES_OFF, deal, least_squares, people, with_new_secrets
from support import close, estimates, forget_between_rounds

import trefed
from trefed.privacy.policy import Policy

ID = pl.col("id")
PEOPLE = people().with_columns(
    a=(ID < 150).cast(int),
    b=ID.is_between(147, 299).cast(int),
    # In a, only person 7 has a fine, and only three fall ill.
    fine=pl.when((ID >= 150) | (ID == 7)).then("income").otherwise(0.0),
    ill=pl.when(ID >= 150).then("ill").otherwise((ID < 3).cast(int)),
    visits=ID % 4 * (ID < 150),
    home=ID // 15,
)
SITES = deal(PEOPLE)
INCOME = PEOPLE["income"].to_numpy()
# They meet in person 300 alone, and no combination of them is narrow.
LOW, HIGH = "(id <= 300 & (sex == 'F' | id > 100))", "(id >= 300 & (bmi > 22 | id < 450))"
DERIVE = {"low": f"income * {LOW}", "high": f"1 * {HIGH}", "faint": f"ifelse({HIGH}, 1, 1e-9)"}
PRECISION = {"weight_type": "precision"}


def read(attempt, **setting):
    """Return what an attempt reads with the rules off, and then by default."""
    return [
        attempt(trefed.simulate(SITES, Policy(**rules), **setting)) for rules in (RULES_OFF, {})
    ]


def sums_of(fit):
    """Return X'Wy of a linear model."""
    return np.linalg.solve(np.array(fit.covariance) / fit.dispersion, estimates(fit))


def mixture_product(federation, columns):
    fit = federation.gaussian_mixture(columns, k=1)
    return 600 * (fit.covariances[0][0][1] + np.prod(fit.means[0]))


def squares(federation, name):
    (column,) = federation.standardise([name]).columns.values()
    return 599 * column.sd**2 + 600 * column.mean**2


@pytest.mark.parametrize(
    "attempt",
    [
        lambda fed: sums_of(fed.glm("low ~ high"))[1],
        lambda fed: sums_of(fed.glm("low ~ 1", weights="faint", **PRECISION))[0],
        lambda fed: mixture_product(fed, ["low", "high"]),
        lambda fed: (squares(fed, "plus") - squares(fed, "minus")) / 4,
    ],
    ids=["term", "weight", "mixture", "two SDs"],
)
def test_a_made_variable_that_meets_another_in_one_person(attempt):
    exact, shown = read(attempt, derive=DERIVE | {"plus": "low + high", "minus": "low - high"})
    assert exact == close(INCOME[300], 1e-5)
    assert shown != close(INCOME[300], 1e-4)


@pytest.mark.parametrize(
    "formula",
    [
        "bmi ~ I(income * pmax(301 - id, 0)) + I(pmax(id - 299, 0))",
        "bmi ~ high + offset(low)",
        "bmi ~ I(a + age / 1e6) + I(b + income / 1e9)",
        "I(fine + 5) ~ a + age",
    ],
    ids=["hinges", "offset", "nearly 0/1", "moved zeros"],
)
def test_other_ways_to_make_one(formula):
    assert trefed.simulate(SITES, derive=DERIVE).glm(formula).blurred


@pytest.mark.parametrize("order", [1, -1])
def test_a_condition_inside_a_weight(order):
    """The two differ by person 7's income in Σ w·income and Σ bmi·income·age."""
    federation = trefed.simulate(SITES, derive={"w": "bmi * age + (id == 7)"})
    calls = [
        lambda: federation.glm("income ~ 1", weights="w", weight_type="sampling"),
        lambda: federation.glm("I(bmi * income) ~ age"),
    ]
    assert [call().blurred for call in calls[::order]] == [False, True]


@pytest.mark.parametrize(
    "weight",
    ["bmi * age + income * (id == 7) / 1e4", "bmi * age + ifelse(id == 7, income / 1e4, 0)"],
)
def test_a_value_inside_a_weight_whose_sum_is_shown(weight):
    federation = trefed.simulate(SITES, derive={"w": weight})
    assert federation.glm("ill ~ 1", weights="w", **PRECISION).blurred
    assert federation.describe(["ill"], weights="w", weight_type="sampling").blurred


@pytest.mark.parametrize(
    ("method", "formula", "options"),
    [
        ("glm", "fine ~ a", {}),
        ("glm", "fine ~ a + age", {"robust": True}),
        ("glm", "log(fine + 1) ~ a + age", {}),
        ("gee", "fine ~ a", {"cluster": "home"}),
        ("lmm", "fine ~ a + (1 | home)", {}),
        ("elastic_net", "fine ~ a", {"penalty": 1e-6}),
        ("elastic_net", "ill ~ a", {"penalty": 1e-6, "family": "binomial"}),
    ],
)
def test_a_level_in_which_few_have_any_of_the_outcome(method, formula, options, monkeypatch):
    forget_between_rounds(monkeypatch)
    assert getattr(trefed.simulate(SITES), method)(formula, **options).blurred


def test_a_robust_error_does_not_shrink_that_noise(monkeypatch):
    def attempt(federation):
        return 150 * sum(estimates(federation.glm("fine ~ a", robust=True)))

    assert read(attempt)[0] == close(INCOME[7])
    guesses = list(map(attempt, with_new_secrets(monkeypatch, SITES)))
    assert np.sqrt(np.mean((guesses - INCOME[7]) ** 2)) > INCOME.std()


@pytest.mark.parametrize("term", ["visits", "scale(visits)", "log(visits + 1)"])
def test_a_count_that_few_in_a_level_have_is_a_small_cell(term):
    fit = trefed.simulate(SITES).glm(f"bmi ~ {term} + b")
    assert fit.blurred
    assert np.isnan(fit.covariance[1][2])


def test_errors_that_are_enough_to_solve_for_a_table():
    def attempt(federation):
        fit = federation.glm("bmi ~ a + b")
        tables = np.array([[[600, 150, 153], [150, 150, k], [153, k, 153]] for k in range(30)])
        misses = np.abs(np.linalg.inv(tables)[:, 1, 1] * fit.dispersion / fit.bse["a"] ** 2 - 1)
        return fit.blurred, misses.argmin(), misses.min() < 1e-10

    exact, shown = read(attempt)
    assert exact == (False, 3, True)
    assert (shown[0], shown[2]) == (True, False)


@pytest.mark.parametrize("visits", [1, 3])
def test_clusters_whose_moments_rest_on_a_few(visits):
    sites = {name: pl.concat([rows] * visits) for name, rows in SITES.items()}
    setting = {"derive": {"far": "a * 1e7"}} | ({"cohort": {"person": "id"}} if visits > 1 else {})

    def kmeans(column):
        federation = trefed.simulate(sites, **setting)
        return federation.kmeans(["far", column], initial_centres=[[0, 0], [1e7, 0]])

    assert [kmeans(column).blurred for column in ("b", "fine", "bmi")] == [True, True, False]
    for columns, is_small in ((["a", "b"], True), (["a", "bmi"], False)):
        assert trefed.simulate(sites, **setting).gaussian_mixture(columns, k=1).blurred == is_small


def test_ordinary_made_variables_and_trimmed_weights_stay_exact():
    derive = {"ratio": "income / bmi", "w": "pmin(1 + exp(bmi / 4 - age / 10), 50)"}
    federation = trefed.simulate(SITES, derive=derive)
    frame = PEOPLE.with_columns(
        ratio=pl.col("income") / pl.col("bmi"), top=pl.col("age").clip(0, 80)
    )
    fit = federation.glm("ratio ~ pmin(age, 80) + ill")
    assert estimates(fit) == close(least_squares(frame, "ratio", "top", "ill"))
    assert 0 < (1 + np.exp(PEOPLE["bmi"] / 4 - PEOPLE["age"] / 10) > 50).sum() < 10
    assert not federation.glm("income ~ sex", weights="w", weight_type="sampling").blurred


def test_levels_that_no_one_has_are_not_cells_of_the_outcome():
    frame = PEOPLE.with_columns(count=ID % 5, late=(ID >= 400).cast(int), constant=7.0)
    formula = "count ~ a * late + constant"
    assert not trefed.simulate(deal(frame)).glm(formula, family="poisson").blurred


@pytest.mark.parametrize("square", ["pmin(income, {0})^2", "pmin(income * income, {0}^2)"])
def test_a_capped_square_does_not_give_the_maximum_back_from_an_sd(square):
    cap, top = np.sort(INCOME)[-2:]

    def attempt(federation):
        total = squares(federation, "income")
        capped = federation.standardise(["capped"]).columns["capped"].mean
        return total - 600 * capped + cap**2

    exact, guessed = read(attempt, derive={"capped": square.format(cap)})
    assert exact == close(top**2)
    assert guessed != close(top**2, 0.01)


PAIRS = people().with_columns(a=ID % 2, b=ID // 2 % 2, c=ID // 4 % 2)
# Of those with both a and b, only person 3 lacks `wide`.
PAIRS = PAIRS.with_columns(wide=pl.when(ID % 4 == 3).then(ID != 3).otherwise(ID < 300).cast(int))
CAP = np.sort(PAIRS["bmi"] * PAIRS["age"])[-2]
NEAR = {
    "both": "a == 1 & wide == 1 & b == 1",
    "neither": "a == 0 | wide == 0 | b == 0",
    "named": "ifelse(a == 1 & wide == 1 & b == 1, 'yes', 'no')",
    "three": "a == 1 & wide == 1 & b == 1 & c == 0",
    "trimmed": f"pmin(exp(log(bmi) + log(age)), {CAP})",
}
SUMS = {
    "variable": lambda fed: fed.standardise(["both"]),
    "or": lambda fed: fed.standardise(["neither"]),
    "text": lambda fed: fed.describe(["named"]),
    "filter": lambda fed: fed.standardise(["income"], where=NEAR["both"]),
    "derived filter": lambda fed: fed.standardise(["income"], where="both == 1"),
    "weight": lambda fed: fed.glm("income ~ 1", weights="trimmed", **PRECISION),
}


def test_a_count_less_a_cross_product_gave_one_person():
    federation = trefed.simulate(deal(PAIRS), Policy(**RULES_OFF), derive=NEAR)
    fit = federation.glm("ill ~ a + b")
    both = np.linalg.inv(fit.covariance)[1, 2] * fit.dispersion
    assert both - SUMS["filter"](federation).n == close(1)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("kind", SUMS)
def test_a_sum_that_is_all_but_a_product_of_plain_variables(kind, order):
    federation = trefed.simulate(deal(PAIRS), derive=NEAR)
    calls = [lambda fed: fed.glm("ill ~ a + b + age + bmi"), SUMS[kind]]
    assert [call(federation).blurred for call in calls[::order]] == [False, True]


@pytest.mark.parametrize(("formula", "blurred"), [("a * c + b", True), ("a + c", False)])
def test_a_product_of_three(formula, blurred):
    federation = trefed.simulate(deal(PAIRS), derive=NEAR)
    assert not federation.glm(f"bmi ~ {formula}").blurred
    assert federation.standardise(["three"]).blurred == blurred


def test_a_cohort_that_loses_a_few_still_has_exact_subgroups():
    federation = trefed.simulate(deal(PAIRS), cohort={"where": "id > 2 & age > 45"})
    assert not federation.glm("bmi ~ a + b + age").blurred
    assert not federation.glm("bmi ~ age", where="a == 1 & b == 1").blurred
