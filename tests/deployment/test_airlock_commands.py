"""The commands of an airlock, with no network and beside connected sites."""

from contextlib import suppress

import psutil
import pytest
from deployment.carrier import answer_files, decide_all, move, words
from deployment.rig import in_background, wait_until
from probing import deal, glm, least_squares, people
from typer.testing import CliRunner

import trefed
from trefed.analyses import parse_study
from trefed.cli import app
from trefed.errors import StudyError
from trefed.privacy.policy import Policy
from trefed.runtime.airlock.host_end import HostEnd
from trefed.runtime.folders import as_files
from trefed.runtime.host import Host
from trefed.runtime.local import LocalFederation
from trefed.runtime.submit import Researcher

PEOPLE = people()
POOLED = pytest.approx(least_squares(PEOPLE, "income", "age", "bmi"), rel=1e-9)


def run(*arguments, status=0):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def test_a_project_with_no_network_from_its_keys_to_its_results(tmp_path, monkeypatch):
    monkeypatch.setattr("trefed.runtime.logs.log_to_stderr", lambda name: None)
    host, analyst, sites = tmp_path / "host", tmp_path / "analyst", deal(PEOPLE)
    for name, file in as_files(sites, tmp_path).items():
        options = ["--methods=glm", "--person=id", "--airlock", f"--folder={tmp_path / name}"]
        run("init", "site", name, file, *options)
    run("init", "host", f"--folder={host}")
    run("init", "researcher", "analyst", f"--folder={analyst}")
    run("init", "project", *tmp_path.glob("*/*.card"), f"--folder={host}")
    for member in [*sites, "analyst"]:
        (tmp_path / member / "project.toml").write_bytes((host / "project.toml").read_bytes())
    assert "files come in to" in run("doctor", tmp_path / "s0")
    assert "fault" not in run("doctor", host)
    with pytest.raises(StudyError, match="run `trefed airlock site"):
        run("node", tmp_path / "s0" / "site.toml")

    study, project = tmp_path / "study.toml", f"--project={analyst / 'project.toml'}"
    study.write_text('[analyses.main]\nmethod = "glm"\nformula = "income ~ age + bmi"\n')
    assert "to the host" in run("run", study, project)
    assert "awaits the host's file" in run("status", analyst)
    move((analyst / "out").iterdir(), host / "in")
    opened = []
    while "Carry" in (told := run("airlock", "host", f"--project={host / 'project.toml'}")):
        if "to researcher analyst" in told:
            break
        assert "s1: awaiting its file" in run("status", host)
        for name in sites:
            site = tmp_path / name / "site.toml"
            (request,) = move(host.glob(f"out/*-{name}.*"), site.with_name("in"))
            opened.append(run("airlock", "open", request, "--as", site))
            if "waits for the output checker" in run("airlock", "site", site):
                assert "waits for the output checker" in run("status", site)
                run("review", site, 1, "--approve", "--by=checker", "--why=as agreed")
                run("airlock", "site", site)
            (reply,) = site.parent.glob("out/*")
            opened.append(run("airlock", "open", reply, "--as", site))
            assert "income" not in reply.read_text().partition("-----BEGIN")[0]
            move([reply], host / "in")
    for shown in ("income ~ age + bmi", '"kind": "number"', '"step": "newton"', "masked sums"):
        assert shown in "".join(opened)
    move(host.glob("out/*"), analyst / "in")
    run("attach", project, f"--out={tmp_path / 'results'}")
    assert list(trefed.load(tmp_path / "results" / "results.json")["main"].params) == POOLED
    (host / "in" / "stray").write_text("a note")
    assert "not a trefed file" in run("status", host, status=1)


def test_a_carried_site_among_connected_ones_outlasts_their_reviews_and_restarts(tmp_path):
    sites = deal(PEOPLE, 2)
    files, policy = as_files(sites, tmp_path), Policy(review="semi-automated", sign_off=True)
    with LocalFederation(tmp_path, files, policy, airlocks=["s1"]) as federation:
        federation.start_all()
        folders, researcher = federation.folders, Researcher(federation.folders.project)
        connected, carried = folders.sites.values()
        host = HostEnd(Host.load(folders.host / "project.toml"))
        ticket = researcher.sign(parse_study({"analyses": {"main": glm("income ~ age + bmi")}}))
        researcher.submit(ticket)

        def carry_a_round():
            move(wait_until(lambda: list(folders.host.glob("out/*.txt"))), carried.with_name("in"))
            answer_files(carried)
            if decide_all(carried):
                answer_files(carried)
            assert move(carried.parent.glob("out/*"), folders.host / "in")

        awaited = "waiting for the file from s1; waiting for review at s0"
        wait_until(lambda: awaited in run("status", folders.project.parent))
        assert "s1: takes part through an airlock" in run("status", folders.project.parent)
        carry_a_round()
        wait_until(lambda: "s1: awaiting" not in words(host.status()))
        assert "s0: waiting for review" in words(host.status())
        assert not list(folders.host.glob("out/*"))
        decide_all(connected)

        wait_until(lambda: list(folders.host.glob("out/*.txt")))
        for name, process in list(federation.running.items()):
            children = process.children(recursive=True)
            federation.kill(name)
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        carry_a_round()
        federation.start_all()
        results = in_background(researcher.attach, ticket)
        carry_a_round()
        carry_a_round()
        wait_until(lambda: decide_all(connected))
        assert list(results.result(240)["main"].params) == POOLED
        # The opening, the moments, the fit and the sign-off.
        assert results.result().exchanges == 4
