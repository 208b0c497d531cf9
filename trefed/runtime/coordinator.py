"""`trefed coordinator`: in place of Flower's SuperExec, it starts each run's ServerApp.

SuperExec starts a new Python for each run, and runs whatever bundle the researcher sent. This
forks from a process that is already warm, and runs only the installed trefed.
"""

import gc
import logging
import multiprocessing
import signal
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from multiprocessing.connection import wait
from typing import NoReturn

import httpx
from pydantic import BaseModel

from trefed import __version__
from trefed.analyses import find_analysis
from trefed.options.settings import Settings
from trefed.polling import next_pause
from trefed.protocol import Packed
from trefed.results.base import Record
from trefed.results.study import software_versions
from trefed.runtime.airlock.host_end import HostEnd
from trefed.runtime.attempts import tidy_attempts
from trefed.runtime.checks import Check, CheckLog, Level, attempt, lapses
from trefed.runtime.faults import describe_fault
from trefed.runtime.host import Host
from trefed.runtime.hub_folder import HubFolder
from trefed.runtime.hub_health import hub_checks, served_certificate
from trefed.runtime.journal import tidy_journals
from trefed.runtime.link.control import Control, route_for
from trefed.runtime.link.route import Route
from trefed.runtime.link.tasks import WaitingRuns, carry_out
from trefed.runtime.monitor import Metric, monitoring
from trefed.runtime.project import Project
from trefed.runtime.proxy import ProxySettings
from trefed.runtime.roll import call_roll
from trefed.runtime.server_app import run_submission

_RETRY = 0.5
# Seconds between polls for a new run. While one is going, they would only slow it.
_ON_ALERT, _WHILE_BUSY = 0.04, 0.25
_LOOK_EVERY, _STUCK_AFTER, _TIDY_EVERY = 5.0, 300.0, 3600.0

log = logging.getLogger("trefed.coordinator")


class Coordinator:
    """`load` reads the host, whose project has the SuperLink's own address or a relay's.

    It is read again every few seconds. A run keeps the project with which it began.
    """

    def __init__(
        self, folder: HubFolder, load: Callable[[], Host], proxy: ProxySettings | None = None
    ) -> None:
        self._folder, self._load, self._proxy = folder, load, proxy
        self._host, self._pinned = load(), Project.load(folder.project_file)
        self._former_keys: set[bytes] = set()
        self._log = CheckLog(log)
        self._checks = [Check("link", Level.FAULT, "it has not connected yet")]
        self._looked, self._started, self._going = time.monotonic(), 0, 0

    def serve(self, monitor: str | None = None) -> NoReturn:
        """Run until interrupted."""
        _warm_up()
        with self._folder.showing_coordinator(), monitoring(monitor, self._reading):
            while True:
                try:
                    self._start_runs()
                except httpx.HTTPError as error:
                    fault = describe_fault(error, self._host.project.superlink.address)
                    self._look([Check("link", Level.FAULT, f"{fault}; trying again")])
                    time.sleep(_RETRY)

    def _start_runs(self) -> None:
        """Return once the project or the key has changed."""
        host, forks = self._host, multiprocessing.get_context("fork")
        link = route_for(host.project, host.key, self._proxy)
        with closing(Control(host.project, host.key, self._proxy)) as control:
            control.register()
            control.expel(self._former_keys - _node_keys(host.project))
            log.info("the SuperLink at %s admits %s", link.address, ", ".join(host.project.sites))
            waiting, look_at, tidy_at = WaitingRuns(link), 0.0, 0.0
            last_run = time.monotonic()
            while self._host is host:
                if time.monotonic() >= tidy_at:
                    _tidy(host)
                    tidy_at = time.monotonic() + _TIDY_EVERY
                if time.monotonic() >= look_at:
                    roll = call_roll(control, self._pinned)
                    sites = [presence.check(site) for site, presence in roll.items()]
                    self._look([Check("link", Level.OK, "the SuperLink answers"), *sites])
                    look_at = time.monotonic() + _LOOK_EVERY
                elif token := waiting.take():
                    # The study may be from someone who has just joined, or just been removed.
                    attempt("project", self._reload)
                    given = link, token, self._host, self._proxy
                    forks.Process(target=_run, args=given, daemon=True).start()
                    self._started += 1
                else:
                    going = [run.sentinel for run in forks.active_children()]  # This reaps too.
                    self._going = len(going)
                    if going:
                        wait(going, _WHILE_BUSY)
                        last_run = time.monotonic()
                    else:
                        idle = time.monotonic() - last_run
                        time.sleep(next_pause(idle, shortest=_ON_ALERT, longest=_ON_ALERT))

    def _look(self, found: list[Check]) -> None:
        project = attempt("project", self._reload)
        if project.level == Level.FAULT:
            project = Check("project", Level.WARNING, f"it keeps the last one: {project.words}")
        self._checks = [*found, project, *hub_checks(self._folder.path, self._pinned)]
        self._looked = time.monotonic()
        self._log(self._checks)

    def _reload(self) -> str:
        host, pinned = self._load(), Project.load(self._folder.project_file)
        if host.project != self._host.project:
            log.info("the project is now %s", pinned.fingerprint)
            self._former_keys |= _node_keys(self._pinned)
            self._host, self._pinned = host, pinned
        return f"its fingerprint is {pinned.fingerprint}"

    def _reading(self) -> tuple[list[Check], list[Metric]]:
        is_stuck = time.monotonic() - self._looked > _STUCK_AFTER
        own = Check("coordinator", Level.FAULT if is_stuck else Level.OK, "")
        about = {"project": self._pinned.fingerprint, "version": __version__}
        lapse = lapses(served_certificate(self._folder.path, self._pinned)).timestamp()
        return [own, *self._checks], [
            Metric("coordinator_info", "What the host runs and pins.", 1, about),
            Metric("runs_total", "Runs started or resumed since it started.", self._started),
            Metric("runs_going", "Runs in progress.", self._going),
            Metric("certificate_expiry_timestamp_seconds", "When the hub's lapses.", lapse),
        ]


def _warm_up() -> None:
    """Do once most of what any run needs first, since each starts from a copy of this process."""

    def build(model: type[BaseModel]) -> None:
        model.model_rebuild()
        for kind in model.__subclasses__():
            build(kind)

    _ = find_analysis("glm").strategy, find_analysis("glm").client, software_versions()
    for base in (Packed, Record, Settings):
        build(base)
    gc.freeze()  # A collection in the copy would otherwise touch, and so copy, every page.


def _tidy(host: Host) -> None:
    kept = tidy_journals()
    if host.project.airlocks:
        end = HostEnd(host)
        for notice in end.tidy():
            log.warning("%s", notice.text)
        kept |= {folder.run for folder in end.folders()}
    tidy_attempts(kept)


def _node_keys(project: Project) -> set[bytes]:
    return {card.node_pem for card in project.sites.values()}


def _run(link: Route, token: str, host: Host, proxy: ProxySettings | None) -> None:
    # Flower raises SIGINT once a run is stopped or forgotten. The journal survives any ending.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    carry_out(link, token, partial(run_submission, host, proxy=proxy))
