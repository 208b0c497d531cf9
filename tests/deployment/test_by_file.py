"""A study whose rounds travel as files, with no Grid and nothing kept in memory between them."""

from contextlib import closing

import pytest
from probing import deal, glm, least_squares, people

from trefed.analyses import parse_study, strategies_for
from trefed.errors import FederationError
from trefed.privacy.policy import Policy
from trefed.runtime.folders import write_federation
from trefed.runtime.host import Host
from trefed.runtime.journal import RunJournal
from trefed.runtime.offline import answer
from trefed.runtime.site_file import load_site
from trefed.runtime.submit import Researcher
from trefed.strategies.loop.study_run import StudyRun

PEOPLE = people()
SITES = deal(PEOPLE)
STUDY = parse_study({"analyses": {"main": glm("income ~ age + bmi")}})
POOLED = pytest.approx(least_squares(PEOPLE, "income", "age", "bmi"), rel=1e-9)


@pytest.fixture
def folders(tmp_path):
    files = {name: tmp_path / f"{name}.parquet" for name in SITES}
    for name, rows in SITES.items():
        rows.write_parquet(files[name])
    return write_federation(tmp_path, files, Policy())


def signed(folders):
    """Return a way to make the coordinator's half of one signed run, as often as need be."""
    given = Researcher(folders.project).sign(STUDY).submission
    run, opening, post = given.run, given.opening, host_of(folders).post
    return lambda: StudyRun(STUDY, strategies_for(STUDY), list(SITES), run, opening, post)


def host_of(folders):
    return Host.load(folders.host / "project.toml")


def answered(folders, request):
    replies = {}
    for name, path in folders.sites.items():
        site = load_site(path)
        with closing(site.store.connection):
            replies[name] = answer(site, request)
    return replies


def test_a_signed_study_runs_through_files_though_every_party_starts_afresh_each_round(
    folders, tmp_path
):
    coordinator, request = signed(folders), tmp_path / "request"
    while True:
        with closing(RunJournal(folders.host, host_of(folders).key.identity)) as journal:
            run = coordinator()
            run.resume(journal)
            if request.exists():
                run.receive({name: (tmp_path / f"{name}.reply").read_bytes() for name in SITES})
            if not run.running:
                break
            request.write_bytes(run.request())
        for name, reply in answered(folders, request.read_bytes()).items():
            (tmp_path / f"{name}.reply").write_bytes(reply)
    assert list(run.results()["main"].params) == POOLED
    assert run.results()["main"].n == PEOPLE.height


def test_the_wrong_files_are_named_and_change_nothing(folders):
    run, before = signed(folders)(), answered(folders, signed(folders)().request())
    while run.running:
        request = run.request()
        right = answered(folders, request)
        wrong = [
            (before, f"for site s0 is not its answer to round {run.exchanges} of this run"),
            (right | {"s1": right["s2"]}, "for site s1 is not its answer"),
            (right | {"s2": right["s2"][:-9]}, "site s2 sent a malformed reply"),
            ({"s0": right["s0"], "s2": right["s2"]}, "site s1 did not answer"),
            (right | {"s0": answered(folders, request[:-9])["s0"]}, "s0: .* malformed request"),
        ]
        for replies, words in wrong:
            with pytest.raises(FederationError, match=words):
                run.receive(replies)
            assert run.request() == request
        run.receive(right)
        before = right
    assert list(run.results()["main"].params) == POOLED
