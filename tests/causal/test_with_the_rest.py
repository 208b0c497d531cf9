"""Predictions beside chosen sites, privacy, review and a coordinator that restarts."""

from contextlib import closing

import pytest
from probing import deal, glm, least_squares, people
from support import close, estimates

import trefed
from trefed.analyses import find_analysis, parse_study, strategies_for
from trefed.privacy.admission import objections
from trefed.privacy.identity import Identity
from trefed.privacy.policy import Policy
from trefed.runtime.folders import write_federation
from trefed.runtime.journal import RunJournal
from trefed.runtime.offline import answer
from trefed.runtime.site_file import load_site
from trefed.site.reviews import Reviews
from trefed.strategies.loop.study_run import StudyRun

PEOPLE = people(600)
SITES = deal(PEOPLE)
DERIVE = {"p": "predict(model)"}
MODEL = glm("ill ~ scale(age) + sex", family="binomial")
MAIN = glm("income ~ p")
TREES = {
    "method": "boosted_trees",
    "formula": "ill ~ age + sex",
    "family": "binomial",
    "n_estimators": 2,
}


def expected(model, rows=PEOPLE):
    return close(least_squares(rows.with_columns(p=model.predict(rows)), "income", "p").tolist())


@pytest.mark.parametrize("model", [MODEL, TREES], ids=["glm", "trees"])
def test_a_model_from_some_sites_predicts_at_another(model):
    analyses = {"model": model | {"sites": ["s0", "s1"]}, "main": MAIN | {"sites": ["s2"]}}
    with trefed.simulate(SITES) as federation:
        results = federation.run({"derive": DERIVE, "analyses": analyses})
    assert estimates(results["main"]) == expected(results["model"], SITES["s2"])


def test_a_policy_that_lets_in_no_trees_refuses_their_predictions():
    study = parse_study({"derive": DERIVE, "analyses": {"model": TREES, "main": MAIN}})
    disclosure = find_analysis("glm").client.disclosure
    found = objections(Policy(ingress=["statistics"]), study, study.analyses["main"], disclosure)
    assert [refusal.code for refusal in found] == ["ingress_not_accepted"]


def test_the_sites_predict_from_a_private_model_and_from_a_blurred_one():
    variables = {
        "age": {"bounds": [0, 120]},
        "ill": {"bounds": [0, 1]},
        "sex": {"levels": ["F", "M"]},
    }
    private = MODEL | {"privacy": {"epsilon": 8, "delta": 1e-6}}
    for analyses in ({"model": private}, {"first": MODEL, "model": MODEL | {"where": "id != 7"}}):
        with trefed.simulate(SITES, variables=variables) as federation:
            results = federation.run({"derive": DERIVE, "analyses": analyses | {"main": MAIN}})
        assert results["model"].blurred == ("first" in analyses)
        assert estimates(results["main"]) == expected(results["model"])


def test_under_manual_review_with_every_process_restarted_each_round(tmp_path):
    files = {name: tmp_path / f"{name}.parquet" for name in SITES}
    for name, file in files.items():
        SITES[name].write_parquet(file)
    policy = Policy(review="manual", sign_off=True)
    folders = write_federation(tmp_path / "sites", files, policy, signed=False).sites
    study = parse_study({"derive": DERIVE, "analyses": {"main": MAIN, "model": MODEL}})
    sites = {name: load_site(folder) for name, folder in folders.items()}
    while True:
        with closing(RunJournal(tmp_path / "journal", Identity(bytes(32)))) as journal:
            run = StudyRun(study, strategies_for(study), list(SITES), "0" * 32)
            run.resume(journal)
            if not run.running:
                break
            request = run.request()
            run.receive({name: answer(site, request) for name, site in sites.items()})
        for reviews in (Reviews(site.store) for site in sites.values()):
            for number in reviews.waiting():
                reviews.decide(number, approved=True, by="checker", why="as planned")
    results = run.results()
    assert estimates(results["main"]) == expected(results["model"])
