"""From nothing to a result with the commands in the manual, through the coordinator's proxy."""

import json
import shutil
import ssl
import stat
import subprocess
from functools import partial

import httpx
import pytest
from deployment.relay import NGINX, start_nginx
from deployment.rig import (
    in_background,
    init,
    start_unit,
    trefed,
    undisturbed,
    wait_until,
    write_sites,
)

from trefed.errors import FederationError, StudyError
from trefed.runtime.keys import Key
from trefed.runtime.link.control import connect
from trefed.runtime.processes import Processes, free_port
from trefed.runtime.project import Cards, Project, ResearcherCard
from trefed.runtime.site_file import load_site
from trefed.runtime.submit import Researcher

NAMES = ("cardiff", "leeds")


@pytest.fixture
def root(tmp_path, gated_method):
    """A folder for each role, in which only cards and project.toml have changed hands."""
    for name, data in write_sites(tmp_path, NAMES).items():
        options = ["--methods=gated", "--one-row-per-person", f"--folder={tmp_path / name}"]
        init("site", name, data, *options)
    init("researcher", "analyst", f"--folder={tmp_path / 'analyst'}")
    hub = f"--folder={tmp_path / 'hub'}"
    init("coordinator", f"127.0.0.1:{free_port()}", f"--port={free_port()}", hub)
    init("project", *sorted(tmp_path.glob("*/*.card")), hub)
    for name in (*NAMES, "analyst"):
        shutil.copy(tmp_path / "hub" / "project.toml", tmp_path / name)
    return tmp_path


def test_keys_are_private_and_cards_hold_none(root):
    keys = list(root.glob("*/*.key"))
    assert len(keys) == 5
    assert {stat.S_IMODE(key.stat().st_mode) for key in keys} == {0o600}
    shared = [*root.glob("*/*.card"), root / "hub" / "project.toml"]
    assert not any("PRIVATE" in path.read_text() for path in shared)
    site = load_site(root / "leeds" / "site.toml")
    assert (list(site.roster), list(site.researchers)) == (list(NAMES), ["analyst"])
    assert not site.simulated


def test_mistakes_get_one_clear_message(root):
    with pytest.raises(StudyError, match=r"researcher\.key already exists"):
        init("researcher", "again", f"--folder={root / 'analyst'}")
    with pytest.raises(StudyError, match="either --person COLUMN or --one-row-per-person"):
        init("site", "york", root / "leeds.csv", "--methods=glm", f"--folder={root / 'york'}")
    with pytest.raises(StudyError, match="did you mean 'glm'"):
        init("site", "york", root / "leeds.csv", "--methods=GLM", "--person=id")
    with pytest.raises(StudyError, match="must be HOST:PORT"):
        init("coordinator", "https://example.org", f"--folder={root / 'other'}")
    with pytest.raises(StudyError, match="needs a card for its superlink"):
        init("project", root / "leeds" / "leeds.card", f"--folder={root / 'other'}")

    init("researcher", "analyst", f"--folder={root / 'other'}")
    with pytest.raises(StudyError, match="gives 'analyst' another key"):
        init("project", root / "hub" / "project.toml", root / "other" / "analyst.card")
    with pytest.raises(StudyError, match="lists no researcher with the key"):
        Researcher(root / "hub" / "project.toml", root / "other" / "researcher.key")

    (root / "cardiff" / "site.key").replace(root / "leeds" / "site.key")
    with pytest.raises(StudyError, match="lists another key for site 'leeds'"):
        load_site(root / "leeds" / "site.toml")
    (root / "leeds" / "site.key").chmod(0o644)
    with pytest.raises(StudyError, match="others can read the key"):
        load_site(root / "leeds" / "site.toml")


def test_a_superlink_that_is_down_is_one_clear_message(root):
    project = Project.load(root / "hub" / "project.toml")
    with pytest.raises(FederationError, match="cannot be reached"), connect(project) as control:
        control.register()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units(root):
    units = [root / "leeds" / "trefed-node.service", *root.glob("hub/*.service")]
    checked = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (checked.returncode, "trefed-" in checked.stderr) == (0, False), checked.stderr


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_a_study_runs_through_the_proxy_which_keeps_each_role_to_its_own_api(root):
    hub = root / "hub"
    project = Project.load(hub / "project.toml")
    (root / "analyst" / "study.toml").write_text('[analyses.main]\nmethod = "gated"\nrounds = 3')

    with Processes(root) as processes:
        start_nginx(processes, hub)
        for unit in root.glob("*/*.service"):
            start_unit(processes, unit)
        online = "cardiff: online\nleeds: online\n"
        wait_until(
            lambda: (
                processes.check() or trefed("status", cwd=root / "analyst").stdout.endswith(online)
            )
        )

        running = in_background(partial(trefed, cwd=root / "analyst"), "run", "study.toml")
        for name in NAMES:
            verdict = [root / name / "site.toml", 1, "--approve", "--by=checker", "--why=agreed"]
            wait_until(lambda verdict=verdict: not trefed("review", *verdict).returncode)
        done = running.result()
        assert done.returncode == 0, done.stderr
        written = json.loads((root / "analyst" / "results" / "results.json").read_text())
        assert written["analyses"]["main"]["point"] == undisturbed(3)

        trusting = ssl.create_default_context(cadata=project.superlink.ca)
        address = f"https://{project.superlink.address}"
        with httpx.Client(base_url=address, verify=trusting, trust_env=False) as anyone:
            protobuf = {"content-type": "application/protobuf"}
            statuses = {
                path: anyone.post(path, headers=protobuf).status_code
                for path in (
                    "/v1/fleet/pull-messages",
                    "/v1/control/list-runs",
                    "/v1/fleet/%2e%2e/control/list-runs",
                    "/v1/runtime/acquire-task",
                    "/v1/fleet/%2e%2e/runtime/acquire-task",
                    "/docs",
                )
            }
        assert list(statuses.values()) == [401, 403, 403, 404, 404, 404]

        key = Key.create(root / "stranger.key")
        own_list = project.model_copy(update={"researchers": {"analyst": ResearcherCard.of(key)}})
        refused = pytest.raises(FederationError, match="admits only the researchers")
        with refused, connect(own_list, key) as control:
            control.register()

        init("coordinator", project.superlink.address, f"--folder={root / 'other'}")
        other = Cards.load(root / "other" / "superlink.card").superlink
        refused = pytest.raises(FederationError, match="does not pass with project")
        with refused, connect(project.model_copy(update={"link": other})) as control:
            control.register()
