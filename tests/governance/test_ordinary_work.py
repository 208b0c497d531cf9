"""What the rules must let through, and the messages for honest mistakes."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from probing import deal, glm, least_squares, marked, people
from support import close, estimates, failure, fit, forget_between_rounds, run

import trefed
from trefed.errors import AnalysisError

PEOPLE = people()
SITES = deal(PEOPLE)


def at_site(site, count, sites=3):
    return list(range(site, site + count * sites, sites))


def missing(frame, name, ids):
    return marked(frame, name, ids, None, pl.col(name))


@pytest.mark.parametrize("cold", [False, True])
def test_a_level_rare_at_one_site_costs_one_exchange_and_gives_the_pooled_fit(cold, monkeypatch):
    if cold:
        forget_between_rounds(monkeypatch)
    frame = marked(PEOPLE, "x", at_site(0, 1) + at_site(1, 30) + at_site(2, 30))
    results = run(deal(frame), **glm("income ~ age + x"))
    assert estimates(results["main"]) == close(least_squares(frame, "income", "age", "x"))
    assert results.exchanges == run(SITES, **glm("income ~ age + bmi")).exchanges + 1


def test_a_skewed_count_in_a_level_of_thirteen_is_exact_and_so_is_its_repeat():
    ids = at_site(0, 9) + at_site(1, 2) + at_site(2, 2)
    counts = dict(zip(ids, [3, 3, 4, 4, 5, 16, 20, 25, 40, 5, 20, 15, 30], strict=True))
    trips = pl.col("id").replace_strict(counts, default=pl.col("id") % 7 // 2 * pl.col("ill"))
    frame = marked(PEOPLE, "fee", ids).with_columns(trips=trips)
    federation = trefed.simulate(deal(frame))
    fits = [federation.glm("trips ~ age + fee", family="poisson") for _ in range(2)]
    x = sm.add_constant(frame.select("age", "fee").to_numpy())
    expected = sm.Poisson(frame["trips"].to_numpy(), x).fit(disp=0).params
    assert [estimates(one) for one in fits] == [close(expected)] * 2


def test_nine_events_at_each_of_four_sites():
    frame = marked(PEOPLE, "died", range(36))
    expected = sm.Logit(frame["died"].to_numpy(), sm.add_constant(frame["age"].to_numpy()))
    result = fit(deal(frame, 4), **glm("died ~ age", family="binomial"))
    assert estimates(result) == close(expected.fit(disp=0).params)


def test_one_exposed_person_at_each_of_many_sites():
    frame = marked(PEOPLE, "x", range(12))
    result = fit(deal(frame, 12), **glm("income ~ x"))
    assert estimates(result) == close(least_squares(frame, "income", "x"))


@pytest.mark.parametrize(("exposed", "passes"), [(9, False), (10, True)])
def test_the_threshold_is_on_the_pooled_count(exposed, passes):
    outcome = run(deal(marked(PEOPLE, "x", range(exposed))), **glm("income ~ x")).analyses["main"]
    assert (outcome.status == "ok") == passes
    if not passes:
        assert "'x'" in outcome.error
        assert not any(word in outcome.error for word in ("9", "s0", "s1", "s2"))


def test_each_site_passes_alone_among_two_or_where_the_study_names_the_site():
    frame = marked(PEOPLE, "x", [0, *range(1, 120, 6)])
    assert "small cell" in failure(deal(frame, 2), **glm("income ~ x"))
    assert fit(deal(frame), **glm("income ~ x")).n == 600
    assert "small cell" in failure(deal(frame), **glm("income ~ x + site"))


def test_one_person_with_twelve_visits_is_one():
    visits = pl.concat([marked(people(90), "x", [0, 1, 2])] * 12)
    assert fit(deal(visits), **glm("income ~ x")).n == 1080
    assert "small cell" in failure(
        deal(visits), None, {"cohort": {"person": "id"}}, **glm("income ~ x")
    )


def test_dominance_and_differencing_count_people_too():
    frame = marked(people(90), "bmi", [4], 1000.0, pl.col("bmi"))
    sites = deal(pl.concat([frame] * 12))
    assert fit(sites, **glm("income ~ bmi")).n == 1080
    with trefed.simulate(sites, cohort={"person": "id"}) as federation:
        with pytest.raises(AnalysisError, match="dominate the sums of 'bmi'"):
            federation.glm("income ~ bmi")
        federation.glm("income ~ age")
        assert federation.glm("income ~ age", where="id != 7").blurred


def test_an_outlier_at_a_small_site_is_judged_on_the_pooled_sum():
    frame = marked(PEOPLE, "bmi", [0], 90.0, pl.col("bmi"))
    sites = {"a": frame[:12], "b": frame[12:300], "c": frame[300:]}
    result = fit(sites, **glm("income ~ bmi + log(age)"))
    frame = frame.with_columns(pl.col("age").log())
    assert estimates(result) == close(least_squares(frame, "income", "bmi", "age"))


def test_an_outlier_is_found_among_many_rows():
    frame = people(60_000)
    assert run(deal(frame), **glm("income ~ bmi * sex + log(age)")).exchanges == 3
    frame = marked(frame, "bmi", [59_000], 1e5, pl.col("bmi"))
    assert "dominate the sums of 'bmi'" in failure(deal(frame), **glm("income ~ bmi"))
    hinge = "abs(id - 50000) + abs(id - 50001) + abs(id - 50002)"
    assert "rule" in failure(deal(frame), **glm(f"income ~ I({hinge} - 3 * abs(id - 50001))"))


def test_complete_separation_is_still_named():
    frame = PEOPLE.with_columns(old=(pl.col("age") > 65).cast(int))
    message = failure(deal(frame), **glm("old ~ bmi + age", family="binomial"))
    assert "separation" in message
    assert "'age'" in message


def test_a_sensitivity_analysis_that_drops_a_few_at_each_site():
    dropped = at_site(0, 6) + at_site(1, 9) + at_site(2, 19)
    frame = marked(PEOPLE, "doubtful", dropped)
    model = "income ~ sex + age"
    analyses = {"all": glm(model), "sure": glm(model, where="doubtful == 0")}
    with trefed.simulate(deal(frame)) as federation:
        for _ in range(2):
            results = federation.run({"analyses": analyses})
            assert (results["all"].n, results["sure"].n) == (600, 566)


@pytest.mark.parametrize("ids", [[0, 3, 6], [0, 1, 2]])
@pytest.mark.parametrize("sites", [2, 3])
def test_of_models_three_rows_apart_the_first_is_exact_and_on_one_cohort_both(ids, sites):
    analyses = {"crude": glm("income ~ age"), "adjusted": glm("income ~ age + bmi")}
    frames = deal(missing(PEOPLE, "bmi", ids), sites)
    crude, adjusted = trefed.simulate(frames).run({"analyses": analyses}).analyses.values()
    assert estimates(crude) == close(least_squares(PEOPLE, "income", "age"))
    assert (crude.blurred, adjusted.blurred) == (False, True)
    results = trefed.simulate(frames, cohort={"complete": ["bmi"]}).run({"analyses": analyses})
    assert [(r.n, r.dropped, r.blurred) for r in results.analyses.values()] == [
        (597, None, False)
    ] * 2


def test_a_dropped_count_is_blurred_where_it_would_give_a_small_one_back():
    frame = missing(missing(PEOPLE, "bmi", [0, 1, 2]), "age", range(100, 160))
    with trefed.simulate(deal(frame)) as federation:
        assert federation.glm("income ~ age").dropped == 60
    analyses = {"few": glm("income ~ bmi"), "many": glm("income ~ age")}
    with trefed.simulate(deal(frame)) as federation:
        results = federation.run({"analyses": analyses})
    few, many = results.analyses.values()
    assert (few.n, few.dropped, few.blurred) == (597, None, False)
    assert (many.n, many.dropped % 5, many.blurred) == (540, 0, True)
    assert estimates(many) == close(least_squares(frame.drop_nulls("age"), "income", "age"))


def test_a_refused_analysis_stands_in_no_later_ones_way():
    frame = marked(missing(PEOPLE, "bmi", [0, 3]), "rare", [1, 4])
    with trefed.simulate(deal(frame)) as federation:
        with pytest.raises(AnalysisError, match="small cell"):
            federation.glm("income ~ bmi + rare")
        assert federation.glm("income ~ age").n == 600


@pytest.mark.parametrize("sites", [2, 3])
def test_one_analysis_with_a_small_cell_does_not_cost_another_its_result(sites):
    analyses = {"bad": glm("income ~ rare + I(id > 2)"), "good": glm("income ~ age")}
    with trefed.simulate(deal(marked(PEOPLE, "rare", [1, 4]), sites)) as federation:
        results = federation.run({"analyses": analyses})
    assert "small cell" in results.analyses["bad"].error
    assert results["good"].n == 600


def test_columns_that_drop_their_own_missing_values():
    frame = missing(missing(PEOPLE, "bmi", [0, 1]), "age", [2, 3, 4, 5])
    quantiles = {"method": "quantiles", "columns": ["age", "bmi"], "probabilities": [0.5]}
    with trefed.simulate(deal(frame)) as federation:
        for _ in range(2):
            assert federation.run({"analyses": {"q": quantiles, "m": glm("income ~ sex")}}).ok


def test_a_column_is_remembered_with_the_rows_that_have_it():
    frame = missing(PEOPLE, "bmi", range(100, 160))
    with trefed.simulate(deal(frame)) as federation:
        federation.standardise(columns=["bmi"])
        assert federation.glm("bmi ~ 1", where="id != 7").blurred


def test_the_name_of_a_rare_level_is_never_shown():
    frame = marked(PEOPLE, "job", [0, 1], pl.lit("astronaut"), pl.col("sex"))
    message = failure(deal(frame), **glm("income ~ job"))
    assert "'job'" in message
    assert "astronaut" not in message


def test_skewed_weights_pass():
    rng = np.random.default_rng(2)
    frame = PEOPLE.with_columns(w=rng.lognormal(0, 1.5, 600))
    result = fit(deal(frame), **glm("income ~ age", weights="w", weight_type="precision"))
    x = sm.add_constant(frame["age"].to_numpy())
    expected = sm.WLS(frame["income"].to_numpy(), x, frame["w"].to_numpy()).fit()
    assert estimates(result) == close(expected.params)
