"""Large replies, slow links, busy nodes and many waiting researchers, on real processes."""

import threading
from collections import Counter
from contextlib import closing

import httpx
import pytest
from deployment.rig import (
    PATIENCE,
    SITES,
    in_background,
    join,
    relayed,
    standing_in,
    start_held,
    undisturbed,
    wait_until,
    walk,
)
from deployment.test_faults import (  # noqa: F401  They run here too, through the relay.
    test_a_dropped_link_loses_nothing,
    test_a_run_resumes_from_its_journal_after_the_superlink_restarts,
    test_large_messages_and_results_arrive_and_only_the_researcher_can_read_them,
)
from flwr.app import ConfigRecord
from flwr.proto.run_pb2 import Run, RunStatus
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.links import Link
from trefed.errors import FederationError
from trefed.privacy.envelope import researcher_address
from trefed.protocol import PIECE_BYTES, from_content, to_content
from trefed.runtime import submit
from trefed.runtime.faults import describe_fault
from trefed.runtime.keys import Key
from trefed.runtime.link import route
from trefed.runtime.link.control import Control, connect
from trefed.runtime.link.route import Route
from trefed.runtime.node import Node
from trefed.runtime.project import Project, ResearcherCard
from trefed.runtime.site_file import SiteFile
from trefed.runtime.stopping import order_stop
from trefed.strategies.loop.study_strategy import Progress

SUPERLINK_THREADS = 40
BYTES_A_SUM = 32


@pytest.fixture(scope="module")
def layout():
    """This one has nginx in front of the SuperLink."""
    return "relay"


def connect_as_researcher(federation):
    key = Key.load(federation.folders.project.with_name("researcher.key"))
    return connect(federation.project.at(federation.link.address), key)


@settings(derandomize=True, max_examples=12, deadline=None)
@given(st.integers(0, 3), st.integers(-1, 1))
def test_a_payload_of_any_size_travels_in_bounded_pieces(pieces, spare):
    payload = (bytes(range(251)) * (PIECE_BYTES // 80))[: max(pieces * PIECE_BYTES + spare, 0)]
    content = to_content(payload)
    assert max(len(record.deflate()) for record in content.values()) < PIECE_BYTES + 100
    assert from_content(content) == payload


def test_a_missing_or_repeated_piece_is_not_a_message():
    short, repeated = (to_content(bytes(2 * PIECE_BYTES + 1)) for _ in range(2))
    first, second, _ = short
    del short[second]
    repeated[second] = ConfigRecord(dict(repeated[first]))
    for content in (short, repeated):
        with pytest.raises(ValueError, match="not a trefed message"):
            from_content(content)


def test_a_large_reply_crosses_a_slow_link_once(federation, researcher):
    width = 200_000
    link = Link(federation.link.port, rate=2e6)
    with closing(link), relayed(federation, "leeds", link):
        ticket = researcher.sign(walk(1, width=width))
        researcher.submit(ticket)
        assert researcher.follow(ticket)["main"].point == undisturbed(1)
    assert 1 < link.out.carried / (width * BYTES_A_SUM) < 1.2


def test_a_copy_of_a_slow_request_does_not_bring_a_second_large_reply(federation, researcher):
    """If the host polls while the node is away, the SuperLink drops the first request.

    It then takes no piece of that reply, and the node must answer the copy. So this counts bytes.
    """
    width = 100_000
    federation.kill(federation.process_of("leeds"))
    file = SiteFile(federation.folders.sites["leeds"])
    answer, link, uploaded = Node(file).answer, Link(federation.port), Counter()
    with closing(link), standing_in(federation, "leeds", link) as fleet:
        join(fleet)
        ticket = researcher.sign(walk(2, width=width))
        researcher.submit(ticket)
        results = in_background(researcher.follow, ticket)
        while (taken := wait_until(lambda: fleet.receive() or results.done())) is not True:
            number = taken[0].metadata.group_id
            if number == "2" and number not in uploaded:
                join(fleet)  # This has the coordinator send a copy, as a long wait would.
                wait_until(lambda: queue_copy(fleet))
            before = link.out.carried
            fleet.send(answer(taken[0]), inline=True)
            uploaded[number] += link.out.carried - before
    assert results.result()["main"].point == undisturbed(2)
    whole = {number: size // (width * BYTES_A_SUM) for number, size in uploaded.items()}
    assert whole == {"1": 0, "2": 1, "3": 1}


def queue_copy(fleet):
    """Leave the next request waiting in the node, as though it had not been looked at yet."""
    attempt, fleet._attempt = fleet._attempt, lambda download: None
    fleet.receive()
    fleet._attempt = attempt
    return fleet._downloads


def test_the_time_allowed_for_a_request_grows_with_its_size(federation, monkeypatch):
    with closing(Link(federation.port, rate=1e6)) as link:
        card = federation.project.at(link.address).superlink
        monkeypatch.setattr(route, "_SILENCE", 1.0)
        client = Route.to(card).client(route.ProtobufClient)._client
        with closing(client):
            answer = client.post(
                f"https://{link.address}/v1/fleet/push-object",
                content=b"\xff" * 3_000_000,
                headers={"content-type": "application/protobuf"},
                timeout=httpx.Timeout(route._SILENCE, connect=PATIENCE),
            )
    assert answer.is_client_error


def test_a_request_that_a_proxy_finds_too_large_is_called_that():
    request = httpx.Request("POST", "https://hub/v1/fleet/push-object", content=bytes(1_500_000))
    error = httpx.HTTPStatusError("", request=request, response=httpx.Response(413))
    assert "refused a request of 1,500,000 bytes as too large" in describe_fault(error, "hub")


def test_nodes_stay_online_while_a_library_holds_the_gil(federation, researcher, gate):
    _, results = start_held(researcher, gate, holds_gil=True)
    with connect_as_researcher(federation) as control:

        def online_until():
            return [node.online_until for node in control.register().values()]

        before = online_until()
        assert len(before) == len(SITES)
        wait_until(lambda: all(a > b for a, b in zip(online_until(), before, strict=True)))
    gate.open()
    assert results.result(PATIENCE)["main"].point == undisturbed()


def test_more_waiting_researchers_than_threads_do_not_hold_up_a_run(federation, researcher, gate):
    ticket, first = start_held(researcher, gate, rounds=2)
    waiting, everyone = set(), range(SUPERLINK_THREADS + 8)

    def follow():
        return researcher.follow(ticket, lambda progress: waiting.add(threading.get_ident()))

    others = [in_background(follow) for _ in everyone]
    wait_until(lambda: len(waiting) == len(everyone))
    with connect_as_researcher(federation) as control:
        assert {node.status for node in control.register().values()} == {"online"}
    gate.open()
    for results in (first, *others):
        assert results.result(PATIENCE)["main"].point == undisturbed(2)


@pytest.mark.parametrize(("reached", "starts"), [([1, 2, 3, 4, 5, 5, 5], 6), ([0, 0, 0], 2)])
def test_only_crashes_that_get_no_further_end_a_run(researcher, monkeypatch, reached, starts):
    started = []

    def take(reader, events):
        reader.latest = Progress(reached[len(started)], [], [], [])

    crashed = Run(status=RunStatus(status="finished", sub_status="failed", details="No heartbeat"))
    monkeypatch.setattr(Control, "find", lambda control, run: crashed)
    monkeypatch.setattr(Control, "events", lambda control, run: [])
    monkeypatch.setattr(Control, "start", lambda *given: started.append(given) or len(started))
    monkeypatch.setattr(submit._Reader, "take", take)
    with pytest.raises(FederationError, match="failed 3 times running: No heartbeat"):
        researcher.follow(researcher.sign(walk()))
    assert len(started) == starts


def test_only_its_own_researcher_can_stop_a_run(federation, researcher, gate, tmp_path):
    key, hosts_file = Key.create(tmp_path / "key"), federation.folders.host / "project.toml"
    project = Project.load(hosts_file)
    project.researchers["other"] = ResearcherCard.of(key)
    project.save(hosts_file)
    other = project.post(researcher_address("other"), key)

    ticket, results = start_held(researcher, gate)
    with connect_as_researcher(federation) as control:
        with pytest.raises(httpx.HTTPStatusError, match="403"):
            control.stop(ticket.flower_run)
        with pytest.raises(FederationError, match="only the researcher who signed a run"):
            order_stop(control, other, ticket.submission.run, ticket.flower_run, PATIENCE)
        assert control.find(ticket.flower_run).status.status == "running"
    assert researcher.stop(ticket)
    with pytest.raises(FederationError, match="was stopped"):
        results.result(PATIENCE)
    assert not researcher.stop(ticket)


def test_the_proxy_admits_no_stream_and_no_large_request_from_a_stranger(federation):
    protobuf = {"content-type": "application/protobuf"}

    def status(client, path, size=0):
        address = f"https://{federation.link.address}/v1/{path}"
        return client._client.post(address, content=bytes(size), headers=protobuf).status_code

    with connect_as_researcher(federation) as control:
        assert status(control._client, "control/stream-run-events") == 404
    with closing(Route.to(federation.project.superlink).client(route.ProtobufClient)) as stranger:
        assert status(stranger, "fleet/pull-messages", 20_000) == 413
        assert status(stranger, "fleet/push-object", 3 * 2**20 + 1) == 413
