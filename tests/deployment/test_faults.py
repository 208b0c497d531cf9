"""Real processes. Each fault ends in the undisturbed answer, or in an error that names its cause.

The `federation` fixture also checks, after each test, that no node has died. The host is a lead TRE
beside the SuperLink, which runs the same processes as a coordinator. `test_live_link` repeats
through a relay the tests that a relay could change.
"""

import base64
import json
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import httpx
import pytest
from deployment.gated import padding
from deployment.rig import (
    MAX_REQUEST_MIB,
    PATIENCE,
    ROUNDS,
    TREFED,
    X,
    in_background,
    is_alive,
    join,
    relayed,
    standing_in,
    start_held,
    start_nodes,
    trefed,
    undisturbed,
    wait_until,
    walk,
)
from flwr.app import Message

from benchmarks.links import Link
from trefed.errors import FederationError
from trefed.privacy.identity import Identity
from trefed.protocol import to_content
from trefed.runtime.bundle import COMPONENTS, app_config, bundle
from trefed.runtime.keys import Key
from trefed.runtime.link.control import connect
from trefed.runtime.link.fleet import Fleet
from trefed.runtime.link.route import Route
from trefed.runtime.node import Node
from trefed.runtime.site_file import SiteFile, load_site
from trefed.runtime.submission import RESULTS
from trefed.runtime.submit import Remote, Researcher
from trefed.runtime.superlink import HOST_FOLDER
from trefed.site.reviews import Reviews
from trefed.strategies.loop.transport import Patience


@pytest.fixture(scope="module")
def layout():
    return "lead"


def assert_undisturbed(results):
    assert results["main"].point == undisturbed()
    assert results.exchanges == ROUNDS + 1


def test_a_node_killed_mid_fit_rejoins(federation, researcher, gate):
    seen = []
    _, results = start_held(researcher, gate, progress=seen.append)
    federation.kill(federation.process_of("dundee"))
    gate.open()
    wait_until(lambda: seen and seen[-1].waiting_for == ["dundee"])
    federation.start_site("dundee")
    assert_undisturbed(results.result(PATIENCE))


def test_a_node_that_never_returns_is_named_and_the_run_can_resume(federation, researcher, gate):
    ticket, results = start_held(researcher, gate, Patience(offline=3))
    heartbeat = federation.running[federation.process_of("leeds")].children()
    federation.kill(federation.process_of("leeds"))
    gate.open()
    assert heartbeat
    wait_until(lambda: not any(map(is_alive, heartbeat)))
    with standing_in(federation, "leeds"):
        pass  # Leaving has the effect that the lapse of its heartbeats would have in 20 s.
    error = results.result(PATIENCE).analyses["main"].error
    assert error == (
        "site leeds did not answer: its node has been offline for more than 3 s. To try again "
        f"from where it got to, run `trefed attach {ticket.name}`"
    )
    start_nodes(federation, "leeds")
    assert_undisturbed(researcher.attach(ticket))


def test_a_dropped_link_loses_nothing(federation, gate, tmp_path, layout):
    with closing(Link(federation.port)) as node_link, closing(Link(federation.port)) as own_link:
        federation.project.at(own_link.address).save(tmp_path / "project.toml")
        key = federation.folders.project.with_name("researcher.key")
        with relayed(federation, "cardiff", node_link):
            _, results = start_held(Researcher(tmp_path / "project.toml", key), gate)
            links = [node_link, own_link, *([federation.link] if layout == "relay" else [])]
            for link in links:
                link.cut()
            gate.open()
            wait_until(lambda: min(link.refused for link in links) >= 4)
            for link in links:
                link.up = True
            assert_undisturbed(results.result(PATIENCE))
            federation.check()


def test_a_run_resumes_from_its_journal_after_the_superlink_restarts(federation, researcher, gate):
    ticket, results = start_held(researcher, gate)
    first = ticket.flower_run
    federation.kill("superlink")
    gate.open()
    federation.start_superlink()
    assert_undisturbed(results.result(PATIENCE))
    assert ticket.flower_run != first


def test_two_studies_at_once(federation, researcher, gate):
    _, first = start_held(researcher, gate)
    seen = []
    second = in_background(Remote(federation.folders.project).run_study, walk(20), seen.append)
    wait_until(lambda: any(progress.waiting_for for progress in seen))
    gate.open()
    assert_undisturbed(first.result(PATIENCE))
    assert second.result(PATIENCE)["main"].point == undisturbed(20)


@pytest.fixture
def leeds_file(federation):
    file = federation.folders.project.with_name("leeds.csv")
    before = file.read_text()
    yield file
    file.write_text(before)


def test_a_warm_run_keeps_its_data_and_the_next_reads_the_changed_file(
    federation, researcher, gate, leeds_file
):
    _, results = start_held(researcher, gate)
    leeds_file.write_text(leeds_file.read_text() + "15.5\n" * 20)
    gate.open()
    assert_undisturbed(results.result(PATIENCE))
    assert Remote(federation.folders.project).run_study(walk(1))["main"].n == len(X) + 20


def test_a_node_that_restarts_on_changed_data_ends_the_run(
    federation, researcher, gate, leeds_file
):
    _, results = start_held(researcher, gate)
    leeds_file.write_text(leeds_file.read_text() + "15.5\n" * 20)
    federation.kill(federation.process_of("leeds"))
    gate.open()
    federation.start_site("leeds")
    error = results.result(PATIENCE).analyses["main"].error
    assert error == "site leeds: its data changed during the run; start the study again"


def test_a_run_waits_for_a_checker_and_a_held_reply_survives_a_restart(federation, researcher):
    site, name = federation.folders.sites["dundee"], federation.process_of("dundee")
    settings, seen, kinds = site.read_text(), [], []
    site.write_text(settings.replace("[policy]", '[policy]\nreview = "manual"'))
    try:
        federation.kill(name)
        federation.start_site("dundee")
        results = in_background(Remote(federation.folders.project).run_study, walk(2), seen.append)
        wait_until(lambda: seen and seen[-1].in_review == ["dundee"])
        checker = load_site(site).store

        def approve_until_done(unless=lambda item: False):
            with checker.transaction():
                for number, item in Reviews(checker).waiting().items():
                    if unless(item):
                        return True
                    kinds.append(item.kind)
                    Reviews(checker).decide(number, approved=True, by="checker", why="as agreed")
            return results.done()

        wait_until(lambda: approve_until_done(unless=lambda item: item.shown))
        federation.kill(name)
        federation.start_site("dundee")
        assert not results.done()
        wait_until(approve_until_done)
        # The study, the opening offers and each round, none of them held twice.
        assert kinds == ["study", "reply", "reply", "reply"]
        assert results.result()["main"].point == undisturbed(2)
    finally:
        site.write_text(settings)
        federation.kill(name)


def test_mismatched_versions_are_named(federation, researcher):
    ticket = researcher.sign(walk())
    ticket.submission.version = "0.0.8"
    researcher.submit(ticket)
    with pytest.raises(FederationError, match=r"coordinator runs trefed .* from trefed 0\.0\.8"):
        researcher.follow(ticket)

    older = "import trefed; trefed.__version__ = '0.0.9'; import trefed.__main__"
    name = federation.process_of("dundee")
    federation.kill(name)
    federation.start(name, sys.executable, "-c", older, "node", federation.folders.sites["dundee"])
    error = Remote(federation.folders.project).run_study(walk()).analyses["main"].error
    federation.kill(name)
    assert error == "site dundee: it runs trefed 0.0.9, and the coordinator does not"


def test_bad_requests_are_refused_and_the_nodes_serve_another_server_app(
    federation, researcher, tmp_path
):
    out = tmp_path / "outcome.json"
    config = {
        "submission": base64.b64encode(
            researcher.sign(walk(2)).submission.seal(researcher.post)
        ).decode(),
        "too-large": (MAX_REQUEST_MIB << 20) + 1,
        "out": str(out),
    }
    app = app_config(config, {**COMPONENTS, "serverapp": "deployment.own_server_app:app"})
    with connect(federation.project) as control:
        ignored = control.start(bundle(app), {})
        wait_until(lambda: control.find(ignored).status.status == "finished")
        assert not out.exists()

        # Flower's own executor does run a bundle.
        federation.kill("coordinator")
        address, ca = (
            federation.project.superlink.address,
            federation.folders.coordinator / "ca.crt",
        )
        options = [f"--runtime-api-address={address}", f"--root-certificates={ca}"]
        host = {HOST_FOLDER: str(federation.folders.host)}
        federation.start("superexec", "flower-superexec", *options, environment=host)
        control.start(bundle(app), {})
    try:
        wait_until(out.exists)
    finally:
        federation.kill("superexec")
    assert json.loads(out.read_text()) == {
        **dict.fromkeys(["not MessagePack", "no record", "arrays", "another type"], "malformed"),
        **dict.fromkeys(["oversized", "too large to download"], "oversized"),
        "point": undisturbed(2),
    }


@pytest.fixture
def stand_in(federation):
    """Take a site's place, and return a function that runs a walk while `behave` answers."""
    name = federation.process_of("leeds")
    federation.running[name].terminate()
    assert federation.running.pop(name).wait(PATIENCE) == 0
    file = SiteFile(federation.folders.sites["leeds"])
    with standing_in(federation, "leeds") as fleet:
        join(fleet)

        def run(behave):
            results = in_background(Remote(federation.folders.project).run_study, walk())
            answer = Node(file).answer
            while (taken := wait_until(lambda: fleet.receive() or results.done())) is not True:
                behave(fleet, taken[0], answer)
            return results.result()

        yield run


def test_duplicate_and_late_replies_count_once(stand_in):
    late, copies = [], []

    def behave(fleet, request, answer):
        if request.metadata.group_id == "3" and not copies:
            # Connecting afresh makes the coordinator resend, while the first copy is still held.
            copies.append(request)
            join(fleet)
            return
        reply = answer(request)
        if request.metadata.group_id == "3":
            late.append(answer(copies[0]))
        if request.metadata.group_id == "5":
            fleet.send(late[0], inline=True)
        fleet.send(reply, inline=True)
        if request.metadata.group_id == "4":
            fleet.send(answer(request), inline=True)

    assert_undisturbed(stand_in(behave))
    assert len(late) == 1


def test_a_malformed_reply_names_its_site(stand_in):
    def behave(fleet, request, answer):
        fleet.send(Message(to_content(b"\x93\x01"), reply_to=request), inline=False)

    assert stand_in(behave).analyses["main"].error.startswith("site leeds sent a malformed reply")


def test_an_unknown_node_is_refused(federation, tmp_path):
    stranger = Fleet(Route.to(federation.project.superlink), Key.create(tmp_path / "key"), 2**20)
    with closing(stranger), pytest.raises(httpx.HTTPStatusError, match="412"):
        stranger.join()


def test_a_second_node_cannot_share_a_state_folder(federation):
    done = trefed("node", federation.folders.sites["leeds"])
    assert done.returncode == 1
    assert done.stderr.startswith("Error: another node is already running")


def test_large_messages_and_results_arrive_and_only_the_researcher_can_read_them(
    federation, researcher
):
    ticket = researcher.sign(walk(2, width=100_000, result_size=30_000_000))
    researcher.submit(ticket)
    result = researcher.follow(ticket)["main"]
    assert result.point == undisturbed(2)
    assert result.model == padding(30_000_000)

    with connect(federation.project) as control:
        events = control.events(control.find(ticket.flower_run))
    sealed = b"".join(base64.b64decode(data["chunk"]) for kind, data in events if kind == RESULTS)
    stranger = replace(researcher.post, identity=Identity.generate())
    with pytest.raises(FederationError, match="for another key"):
        ticket.submission.told(stranger, RESULTS, sealed)
    public = json.dumps(events) + federation.log("superlink").read_text()
    assert repr(result.point) not in public


@pytest.mark.parametrize("answer", ["y", "n"])
def test_ctrl_c_offers_to_stop_and_the_researcher_can_attach(
    federation, researcher, gate, tmp_path, answer
):
    (tmp_path / "study.toml").write_text(
        f'[analyses.main]\nmethod = "gated"\nrounds = {ROUNDS}\ngate = "{gate.path}"'
    )
    project = f"--project={federation.folders.project}"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*TREFED, "run", "study.toml", project], cwd=tmp_path, **pipes) as run:
        assert any("Submitted as run" in line for line in run.stderr)
        gate.await_sites()
        run.send_signal(signal.SIGINT)
        _, said = run.communicate(answer + "\n", timeout=PATIENCE)
    ticket = researcher.ticket()
    with connect(federation.project) as control:
        status = control.find(ticket.flower_run).status
    gate.open()
    assert run.returncode == 130
    assert "Stop the run?" in said
    if answer == "y":
        assert status.sub_status == "stopped"
        with pytest.raises(FederationError, match=f"run {ticket.name} was stopped"):
            researcher.follow(ticket)
    else:
        assert status.status == "running"
        assert f"trefed attach {ticket.name}" in said
        assert trefed("attach", ticket.name, project, cwd=tmp_path).returncode == 0
        written = json.loads((tmp_path / "results" / "results.json").read_text())
        assert written["analyses"]["main"]["point"] == undisturbed()
