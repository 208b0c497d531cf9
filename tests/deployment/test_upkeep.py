"""Years of a federation's life in a minute: `trefed hub`, two nodes, and an operator's commands."""

import re
import shutil
import signal
from pathlib import Path

import httpx
import numpy as np
import pytest
from deployment.relay import NGINX
from deployment.rig import PATIENCE, TREFED, is_alive, wait_until
from probing import deal, glm, people
from state.real_sites import command, invoke
from support import close, estimates

from trefed.analyses import parse_study
from trefed.errors import FederationError, StudyError
from trefed.runtime.processes import Processes, free_port
from trefed.runtime.project import Project
from trefed.runtime.submit import Remote, Researcher
from trefed.strategies.loop.transport import Patience

pytestmark = pytest.mark.skipif(not NGINX, reason="nginx is not installed")

PEOPLE = people(200)
SITES = deal(PEOPLE, 2)
STUDY = parse_study({"analyses": {"main": glm("income ~ age")}})
SLOPE, INTERCEPT = np.polyfit(PEOPLE["age"], PEOPLE["income"], 1)
ALL_READY = "s0: online\ns1: online\n"


class Federation(Processes):
    def __init__(self, root):
        super().__init__(root)
        self.root, self.monitors = root, {"hub": free_port(), "s0": free_port()}
        self.project = root / "hub/project.toml"
        address, port = f"127.0.0.1:{free_port()}", f"--port={free_port()}"
        command("init", "coordinator", address, port, f"--folder={root / 'hub'}")
        command("init", "researcher", "ann", f"--folder={root / 'ann'}")
        for name, rows in SITES.items():
            rows.write_parquet(data := root / f"{name}.parquet")
            options = ["--methods=glm", "--person=id", f"--folder={root / name}"]
            command("init", "site", name, data, *options)
            text = self.site(name).read_text().replace('"semi-automated"', '"automated"')
            monitor = f"monitor = {self.monitors[name]}\n" if name in self.monitors else ""
            self.site(name).write_text(monitor + text)
        command("init", "project", *root.glob("*/*.card"), f"--folder={root / 'hub'}")
        for name in (*SITES, "ann"):
            shutil.copy(self.project, root / name)

    def site(self, name):
        return self.root / name / "site.toml"

    def start_node(self, name):
        self.start(name, *TREFED, "node", self.site(name))

    def await_status(self, words, place="hub"):
        wait_until(lambda: self.check() or words in invoke("status", self.root / place).stdout)

    def get(self, name, path):
        return httpx.get(f"http://127.0.0.1:{self.monitors[name]}{path}", trust_env=False)

    def accept(self, name):
        fingerprint = f"--fingerprint={Project.load(self.project).fingerprint}"
        return command("accept", "project", self.project, self.site(name), fingerprint)

    def answers(self, researcher="ann"):
        results = Remote(self.root / researcher / "project.toml").run_study(STUDY)
        assert estimates(results["main"]) == close([INTERCEPT, SLOPE])


def test_a_federations_life(tmp_path):
    """Each stage starts from what the last one left, so they must not run apart."""
    with Federation(tmp_path) as federation:
        monitor = f"--monitor={federation.monitors['hub']}"
        federation.start("hub", *TREFED, "hub", tmp_path / "hub", monitor)
        for name in SITES:
            federation.start_node(name)
        federation.await_status(ALL_READY)
        a_study_is_logged_and_counted_and_all_is_well(federation)
        a_broken_node_looks_broken_to_everyone(federation)
        an_error_that_attach_can_mend_says_so(federation)
        members_keys_and_certificates_change_with_no_restart_by_hand(federation)
        the_hub_starts_a_crashed_service_again_and_stops_them_all(federation)


def a_study_is_logged_and_counted_and_all_is_well(federation):
    federation.answers()
    assert "from ann, on dataset 'main': glm\n" in federation.log("s0").read_text()
    wait_until(lambda: "\ntrefed_studies_total 1.0\n" in federation.get("s0", "/metrics").text)
    assert "\ntrefed_runs_total 1.0\n" in federation.get("hub", "/metrics").text
    assert [federation.get(name, "/health").text for name in ("s0", "hub")] == ["ok\n"] * 2
    command("backup", federation.site("s0"), f"--to={federation.root}")
    for place in ("s0", "hub"):
        lines = command("doctor", federation.root / place).splitlines()
        assert [line for line in lines if not line.startswith("ok")] == []
        assert any("clock: it agrees" in line for line in lines)


def a_broken_node_looks_broken_to_everyone(federation):
    data = federation.root / "s0.parquet"
    away = data.rename(data.with_suffix(".away"))
    federation.await_status("s0: online, but it has a fault", "ann")
    health, own = federation.get("s0", "/health"), invoke("status", federation.site("s0"))
    assert (health.status_code, health.text) == (503, "fault: dataset main\n")
    assert (own.exit_code, "its data file is missing" in own.stdout) == (1, True)
    assert "\ntrefed_healthy 0.0\n" in federation.get("s0", "/metrics").text
    away.rename(data)
    federation.await_status(ALL_READY)


def an_error_that_attach_can_mend_says_so(federation):
    federation.stop("s1")
    assert "fault    node: it is not running" in invoke("status", federation.site("s1")).stdout
    assert "admits this key" in command("doctor", federation.site("s1"))
    researcher = Researcher(federation.root / "ann/project.toml")
    ticket = researcher.sign(STUDY, Patience(offline=3))
    researcher.submit(ticket)
    assert f"`trefed attach {ticket.name}`" in researcher.follow(ticket).analyses["main"].error
    federation.start_node("s1")
    federation.await_status(ALL_READY)
    assert estimates(researcher.attach(ticket)["main"]) == close([INTERCEPT, SLOPE])


def members_keys_and_certificates_change_with_no_restart_by_hand(federation):
    root, at_hub = federation.root, f"--project={federation.project}"
    served = (root / "hub/superlink.crt").read_text()
    command("init", "researcher", "bob", f"--folder={root / 'bob'}")
    command("renew", "key", federation.site("s1"))
    command("renew", "key", root / "hub/host.key")
    cards = [root / "bob/bob.card", root / "s1/s1.card", root / "hub/host.card"]
    with pytest.raises(StudyError, match="give --replace"):
        command("member", "add", *cards, at_hub)
    command("member", "add", *cards, "--replace", at_hub)
    command("member", "remove", "ann", at_hub)
    command("renew", "certificates", root / "hub")
    federation.await_status("s0: online, but it has another project.toml")
    federation.await_status("this project.toml is stale", "s0")
    with pytest.raises(StudyError, match="may not trust the new certificate yet"):
        command("renew", "certificates", root / "hub", "--switch")

    shutil.copy(federation.project, root / "s0")
    federation.await_status("until `trefed accept project` takes the changed", "s0")
    assert "- researcher ann is removed\n" in federation.accept("s0")
    federation.accept("s1")
    federation.await_status(ALL_READY)
    command("renew", "certificates", root / "hub", "--switch")
    assert (root / "hub/superlink.crt").read_text() != served
    # The old SuperLink can still answer when the first of these is logged.
    restarted = re.compile("its certificate has changed.*nginx reads its files again", re.DOTALL)
    wait_until(lambda: restarted.search(federation.log("hub").read_text()))
    federation.await_status(ALL_READY)
    shutil.copy(federation.project, root / "bob")
    federation.answers("bob")
    with pytest.raises(FederationError):
        federation.answers("ann")
    assert "is intact" in command("audit", federation.site("s1"), "--verify")


def the_hub_starts_a_crashed_service_again_and_stops_them_all(federation):
    hub = federation.running["hub"]
    second = invoke("hub", federation.root / "hub")
    assert "a hub is already running" in str(second.exception)
    (coordinator,) = (child for child in hub.children() if "coordinator" in child.cmdline())
    coordinator.kill()
    wait_until(lambda: "starting coordinator again" in federation.log("hub").read_text())
    wait_until(lambda: invoke("status", federation.root / "hub").exit_code == 0)
    family = hub.children(recursive=True)
    assert {Path(child.exe()).name.rstrip("0123456789.") for child in family} == {"nginx", "python"}
    hub.send_signal(signal.SIGINT)
    assert hub.wait(PATIENCE) == 0
    wait_until(lambda: not any(map(is_alive, family)))
