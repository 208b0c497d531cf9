"""What the tests of real processes share. Waits are long, since the machine may be busy."""

import shlex
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress

import httpx
import numpy as np
import polars as pl
import psutil
import pytest
from typer.testing import CliRunner

from benchmarks.walk import RATE
from trefed.analyses import parse_study
from trefed.cli import app
from trefed.polling import polls
from trefed.protocol import PIECE_BYTES
from trefed.runtime.link.control import connect
from trefed.runtime.link.fleet import Fleet
from trefed.runtime.link.route import Route
from trefed.runtime.site_file import SiteFile

SITES = ("cardiff", "dundee", "leeds")
ROUNDS = 8
MAX_REQUEST_MIB = 2
PATIENCE = 240
X = np.random.default_rng(1).uniform(10, 20, 300)
TREFED = [sys.executable, "-m", "trefed"]


def write_sites(folder, sites=SITES):
    files = {site: folder / f"{site}.csv" for site in sites}
    for file, x in zip(files.values(), np.array_split(X, len(sites)), strict=True):
        pl.DataFrame({"x": x}).write_csv(file)
    return files


def walk(rounds=ROUNDS, **options):
    return parse_study({"analyses": {"main": {"method": "gated", "rounds": rounds, **options}}})


def undisturbed(rounds=ROUNDS):
    """Return where a walk ends, by its closed form."""
    return pytest.approx(X.mean() * (1 - (1 - RATE) ** rounds), rel=1e-12)


def wait_until(condition):
    for _ in polls(PATIENCE):
        if value := condition():
            return value
    raise TimeoutError


def in_background(work, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def trefed(*arguments, cwd=None):
    command = [*TREFED, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE)


def init(*arguments):
    done = CliRunner().invoke(app, ["init", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output


def start_unit(processes, path):
    """Start a systemd unit's command in its environment."""
    pairs = [line.split("=", 1) for line in path.read_text().splitlines() if "=" in line]
    words = [word for key, value in pairs if key == "Environment" for word in shlex.split(value)]
    environment = dict(word.split("=", 1) for word in words)
    name = f"{path.parent.name}-{path.stem}"
    processes.start(name, *shlex.split(dict(pairs)["ExecStart"]), environment=environment)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Gate:
    """Holds every site in the middle round of a walk, until it is opened."""

    def __init__(self, folder):
        self.path = folder / "gate"
        self.path.touch()

    def await_sites(self):
        wait_until(lambda: len(list(self.path.parent.glob("gate.*"))) >= len(SITES))

    def open(self):
        self.path.unlink(missing_ok=True)


def start_held(researcher, gate, patience=None, progress=lambda progress: None, **options):
    """Start a walk, and return once every site is in the middle of it."""
    ticket = researcher.sign(walk(gate=str(gate.path), **options), patience)
    researcher.submit(ticket)
    results = in_background(researcher.follow, ticket, progress)
    gate.await_sites()
    return ticket, results


def start_nodes(federation, *sites):
    """Return once each has connected. The SuperLink lists a killed node as online for a while."""

    def connections(site):
        return federation.log(federation.process_of(site)).read_text().count("is connected to")

    before = {site: connections(site) for site in sites}
    for site in sites:
        federation.start_site(site)
    wait_until(lambda: federation.check() or all(connections(s) > before[s] for s in sites))


@contextmanager
def standing_in(federation, site, link=None):
    """Yield a connection in place of a site's node. It leaves when the block ends."""
    project = federation.project.at(link.address) if link else federation.project
    key = SiteFile(federation.folders.sites[site]).key
    with closing(Fleet(Route.to(project.superlink), key, PIECE_BYTES)) as fleet:
        with connect(federation.project) as control:
            fleet.node_id = control.register()[site].node_id
        yield fleet


def join(fleet):
    """Try again as a node does, since a heartbeat that was on its way may put it back online."""

    def joined():
        with suppress(httpx.HTTPStatusError):
            fleet.join()
            return True

    wait_until(joined)


@contextmanager
def relayed(federation, site, link):
    """Have a site's node connect through a link."""
    path = federation.folders.sites[site]
    settings = path.read_text()
    federation.project.at(link.address).save(path.with_name("relayed.toml"))
    path.write_text(settings.replace("../project.toml", "relayed.toml"))
    try:
        federation.kill(federation.process_of(site))
        start_nodes(federation, site)
        yield
    finally:
        path.write_text(settings)
        federation.kill(federation.process_of(site))
