"""A lead TRE and a relay, set up with the commands in the manual. Only the lead reads a total."""

import shutil
from contextlib import closing, suppress
from types import SimpleNamespace

import httpx
import psutil
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from deployment.eavesdropper import Eavesdropper, Tap, stored
from deployment.relay import NGINX, start_nginx
from deployment.rig import (
    PATIENCE,
    X,
    in_background,
    init,
    is_alive,
    start_unit,
    undisturbed,
    wait_until,
    write_sites,
)
from probing import deal, least_squares, people

import trefed
from benchmarks.walk import RATE
from trefed.analyses import parse_study
from trefed.errors import FederationError, StudyError
from trefed.runtime.keys import Key
from trefed.runtime.link.control import connect, route_for
from trefed.runtime.processes import Processes, free_port
from trefed.runtime.site_file import load_site
from trefed.runtime.submit import Researcher
from trefed.site.reviews import Reviews

SITES = ("cardiff", "dundee", "leeds")
ROUNDS, NAME = 3, "a_telling_name"


def set_up(root, port):
    for name, data in write_sites(root, SITES).items():
        init(
            "site", name, data, "--methods=gated", "--one-row-per-person", f"--folder={root / name}"
        )
        path = root / name / "site.toml"
        review = '"automated"\nsign_off = true' if name == "cardiff" else '"automated"'
        path.write_text(path.read_text().replace('"semi-automated"', review))
    for name in ("analyst", "colleague"):
        init("researcher", name, f"--folder={root / name}")
    init("host", "--lead=leeds", f"--folder={root / 'leeds'}")
    init("relay", f"127.0.0.1:{free_port()}", f"--port={port}", f"--folder={root / 'relay'}")
    init("project", *sorted(root.glob("*/*.card")), f"--folder={root / 'relay'}")
    for name in (*SITES, "analyst", "colleague"):
        shutil.copy(root / "relay" / "project.toml", root / name)


@pytest.fixture(scope="module")
def relayed(tmp_path_factory, gated_method):
    """A study that has run, with all that the relay carried and held, and the lead's journal."""
    if not NGINX:
        pytest.skip("nginx is not installed")
    root, port = tmp_path_factory.mktemp("relayed"), free_port()
    set_up(root, port)
    hub, journals = root / "relay", root / "leeds/flwr/trefed/journals"
    with closing(Tap(hub, port)) as tap, Processes(hub) as relay, Processes(root) as tres:
        proxy, unit = hub / "nginx.conf", hub / "trefed-superlink.service"
        proxy.write_text(proxy.read_text().replace(f"127.0.0.1:{port};", f"127.0.0.1:{tap.port};"))
        # It would otherwise keep everything in memory.
        database = f'"--database={hub}/link.db" "--host'
        unit.write_text(unit.read_text().replace('"--host', database))
        start_nginx(relay, hub)
        start_unit(relay, unit)
        for name in SITES:
            for service in (root / name).glob("*.service"):
                start_unit(tres, service)
        researcher = Researcher(root / "analyst/project.toml")
        key = Key.load(root / "analyst/researcher.key")

        def online():
            relay.check()
            tres.check()
            with suppress(FederationError), connect(researcher.project, key) as control:
                return {node.status for node in control.register().values()} == {"online"}

        wait_until(online)
        study = parse_study({"analyses": {NAME: {"method": "gated", "rounds": ROUNDS}}})
        researcher.submit(ticket := researcher.sign(study))
        seen = []
        running = in_background(researcher.follow, ticket, seen.append)
        wait_until(lambda: running.done() or (seen and seen[-1].in_review == ["cardiff"]))
        was_held, journal = not running.done(), stored(journals)
        checker = load_site(root / "cardiff/site.toml").store
        with checker.transaction():
            for number in Reviews(checker).waiting():
                Reviews(checker).decide(number, approved=True, by="checker", why="as agreed")
        results = running.result(PATIENCE)
        wait_until(lambda: not list(journals.glob("*/rounds*")))
        yield SimpleNamespace(
            root=root,
            project=researcher.project,
            results=results,
            was_held=was_held,
            journal=journal,
            left=sorted(path.name for path in journals.glob("*/*")),
            recorded=tap.carried + stored(hub),
        )


def test_the_lead_runs_the_study_and_holds_the_result_for_another_tres_sign_off(relayed):
    assert relayed.project.host.site == "leeds"
    assert relayed.was_held
    assert relayed.results[NAME].point == undisturbed(ROUNDS)
    assert not list((relayed.root / "relay").rglob("host.key"))


def test_nothing_that_the_relay_carries_or_holds_gives_a_total_but_the_hosts_key_does(relayed):
    root, point = relayed.root, relayed.results[NAME].point
    own = Key(load_pem_private_key((root / "relay/superlink.key").read_bytes(), None))

    def listen(*keys):
        held = [own, *(Key.load(root / key) for key in keys)]
        return Eavesdropper(relayed.recorded + relayed.journal, relayed.project, held)

    relay = listen("colleague/researcher.key")
    rounds = range(relayed.results.exchanges)
    assert {("reply", k, f"site {site}") for k in rounds for site in SITES} <= relay.envelopes
    assert {"study", "request", "trefed.progress", "trefed.results"} <= {
        kind for kind, _, _ in relay.envelopes
    }
    assert not relay.replies
    assert not any(relay.has_seen(number) for number in (X.sum(), point, RATE * X.mean()))
    assert not any(relay.has_read(word) for word in (NAME, "gated"))

    host = listen("leeds/host.key")
    assert pytest.approx(X.sum(), rel=1e-12) in list(host.totals())
    assert host.has_seen(X.sum())
    assert host.has_read(NAME)
    # A site reads the requests, and so where the walk is, but of the replies only its own.
    site = listen("dundee/site.key")
    assert site.has_seen(RATE * X.mean())
    assert site.replies
    assert not site.totals().size
    researcher = listen("analyst/researcher.key")
    assert researcher.has_seen(point)
    assert not researcher.has_seen(X.sum())


def test_the_journal_is_gone_once_the_results_are_delivered(relayed):
    assert sum(map(len, relayed.journal)) > 10_000
    assert relayed.left == ["lock", "results-2.sealed"]


def test_the_relay_lets_only_the_host_run_studies(relayed):
    def status(key):
        route = route_for(relayed.project, key and Key.load(relayed.root / key))
        with httpx.Client(verify=route.tls, trust_env=False) as client:
            url = f"https://{route.address}/v1/runtime/acquire-task"
            return client.post(url, headers={"content-type": "application/protobuf"}).status_code

    assert [status(None), status("analyst/researcher.key")] == [403, 403]
    assert status("leeds/host.key") == 200


def test_the_direct_engine_from_python_takes_frames_and_ends_its_processes():
    rows, before = people(), set(psutil.Process().children())
    sites = deal(rows, 2)
    sites["s1"] = sites["s1"].to_pandas()
    with trefed.simulate(sites, engine="direct", lead="s1") as federation:
        started = set(psutil.Process().children()) - before
        for columns in (["age"], ["age", "bmi"]):
            fit = federation.glm(f"income ~ {' + '.join(columns)}")
            assert list(fit.params) == pytest.approx(least_squares(rows, "income", *columns))
    assert len(started) == 4
    assert not any(map(is_alive, started))
    with pytest.raises(StudyError, match="has been closed"):
        federation.glm("income ~ age")
    with pytest.raises(StudyError, match="the lead 'york' is not one of the sites s0, s1"):
        trefed.simulate(sites, engine="direct", lead="york")
    with pytest.raises(StudyError, match="lead needs engine='direct'"):
        trefed.simulate(sites, lead="s0")
