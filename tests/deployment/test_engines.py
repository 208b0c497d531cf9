"""Every engine gives the same numbers, listens on loopback only, and leaves nothing behind."""

import ipaddress
import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from deployment.rig import PATIENCE, ROUNDS, TREFED, is_alive, wait_until, write_sites
from support import r_figures, rdata, split

import trefed
from trefed.runtime.engines import is_up, quiet_ray
from trefed.runtime.processes import Processes, free_port

CHECKOUT = Path(trefed.__file__).parents[1]
STUDY = '[analyses.main]\nmethod = "glm"\nformula = "mag ~ depth + stations"'


class Watched:
    """A run of `trefed simulate`, with every process that it starts and where they listen."""

    def __init__(self, folder, study, files, engine):
        (folder / "study.toml").write_text(study)
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self.process = psutil.Popen(
            [*TREFED, "simulate", "study.toml", *files, f"--engine={engine}"],
            cwd=folder,
            env={**os.environ, "TMPDIR": str(self.scratch), "RAY_TMPDIR": "/tmp"},
            stdout=subprocess.DEVNULL,
        )
        self.family, self.addresses = set(), set()

    def has_ended(self):
        with suppress(psutil.Error):
            for child in self.process.children(recursive=True):
                self.family.add(child)
                listening = [c for c in child.net_connections() if c.status == psutil.CONN_LISTEN]
                self.addresses |= {c.laddr.ip.removeprefix("::ffff:") for c in listening}
        return self.process.poll() is not None

    def assert_tidy(self):
        assert len(self.family) >= 4
        wait_until(lambda: not any(map(is_alive, self.family)))
        assert self.addresses
        assert all(ipaddress.ip_address(address).is_loopback for address in self.addresses)
        assert not list(self.scratch.glob("trefed-*"))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process.poll() is None:
            self.process.terminate()
        self.process.wait(PATIENCE)


@pytest.mark.parametrize("engine", ["nodes", "flwr", "supernodes"])
def test_an_engine_gives_the_embedded_numbers(engine, tmp_path):
    """`test_lead` checks the numbers of `direct`, and the next test its processes."""
    if engine == "flwr":
        pytest.importorskip("ray")
    files = {}
    for name, rows in split(
        rdata("datasets", "quakes"), 2 if engine == "supernodes" else 3
    ).items():
        files[name] = tmp_path / f"{name}.csv"
        rows.write_csv(files[name])
    with Watched(tmp_path, STUDY, files.values(), engine) as run:
        wait_until(run.has_ended)
    assert run.process.returncode == 0
    run.assert_tidy()

    with trefed.simulate(files) as federation:
        embedded = federation.run(tmp_path / "study.toml").model_dump(mode="json", by_alias=True)
    written = json.loads((tmp_path / "results" / "results.json").read_text())
    assert written["exchanges"] == embedded["exchanges"]
    assert written["analyses"] == embedded["analyses"]


@pytest.mark.parametrize(
    ("engine", "ending"), [("direct", signal.SIGINT), ("flwr", signal.SIGTERM)]
)
def test_an_interrupted_engine_ends_every_process(engine, ending, tmp_path, gate, gated_method):
    if engine == "flwr":
        pytest.importorskip("ray")
    study = f'[analyses.main]\nmethod = "gated"\nrounds = {ROUNDS}\ngate = "{gate.path}"'
    with Watched(tmp_path, study, write_sites(tmp_path).values(), engine) as run:
        wait_until(lambda: run.has_ended() or list(tmp_path.glob("gate.*")))
        run.process.send_signal(ending)
        assert run.process.wait(PATIENCE) == 128 + ending
    run.assert_tidy()


def test_ray_is_kept_from_the_clouds_metadata_addresses(tmp_path, monkeypatch):
    usage = pytest.importorskip("ray._common.usage.usage_lib")
    asked = []
    monkeypatch.setattr(usage, "get_cloud_from_metadata_requests", lambda: asked.append(1))
    configuration = str(tmp_path / "ray_bootstrap_config.yaml")
    usage.get_cluster_config_to_report(configuration)
    assert asked == [1]
    assert quiet_ray(tmp_path)["HOME"] == str(tmp_path)
    usage.get_cluster_config_to_report(configuration)
    assert asked == [1]


def test_plain_flwr_run_fits_the_example(tmp_path):
    pytest.importorskip("ray")
    # Flower looks at every file in the folder, and .venv has tens of thousands.
    app, port = tmp_path / "app", free_port()
    shutil.copytree(CHECKOUT, app, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    environment = {**quiet_ray(tmp_path), "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(port)}
    with Processes(tmp_path, environment) as processes:
        # `flwr run` would start this itself, and leave it running.
        link = ["flower-superlink", "--insecure", "--simulation", "--host=127.0.0.1"]
        processes.start("superlink", *link, f"--port={port}")
        wait_until(lambda: is_up(port))
        assert processes.start("flwr", "flwr", "run", app, "--stream").wait(PATIENCE) == 0
    written = list(tmp_path.glob("flwr/trefed/simulations/*/results.json"))
    assert written, processes.log("flwr").read_text()
    fit = json.loads(written[0].read_text())["analyses"]["mortality"]
    known = r_figures("examples")["mortality_age"]
    assert fit["coefficients"]["age"]["estimate"] == pytest.approx(known, rel=1e-6)
