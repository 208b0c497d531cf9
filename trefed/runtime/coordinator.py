"""`trefed coordinator`: in place of Flower's SuperExec, it starts each run's ServerApp.

SuperExec starts a new Python for each run, and runs whatever bundle the researcher sent. This
forks from a process that is already warm, and runs only the installed trefed.
"""

import logging
import multiprocessing
import signal
import time
from contextlib import closing
from typing import NoReturn

import httpx

from trefed.analyses import find_analysis
from trefed.runtime.faults import describe_fault
from trefed.runtime.link.control import Control
from trefed.runtime.link.route import Route
from trefed.runtime.link.tasks import WaitingRuns, carry_out
from trefed.runtime.project import Project
from trefed.runtime.server_app import run_submission

_POLL, _RETRY = 0.2, 0.5

log = logging.getLogger("trefed.coordinator")


def coordinate(project: Project) -> NoReturn:
    """Run until interrupted. The project's address must be the SuperLink's own, not the proxy's."""
    # Most of what any method imports, so that no study waits for it.
    _ = find_analysis("glm").strategy
    link, reported = Route.to(project.superlink), ""
    waiting = WaitingRuns(link)
    while True:
        try:
            with closing(Control(project, None)) as control:
                control.register()
            log.info("the SuperLink at %s admits %s", link.address, ", ".join(project.sites))
            reported = ""
            _start_runs(waiting, link)
        except httpx.HTTPError as error:
            if (fault := describe_fault(error, link.address)) != reported:
                log.warning("%s; trying again", fault)
            reported = fault
            time.sleep(_RETRY)


def _start_runs(waiting: WaitingRuns, link: Route) -> NoReturn:
    forks = multiprocessing.get_context("fork")
    while True:
        if token := waiting.take():
            forks.Process(target=_run, args=(link, token), daemon=True).start()
        else:
            forks.active_children()  # This reaps those that have ended.
            time.sleep(_POLL)


def _run(link: Route, token: str) -> None:
    # Flower raises SIGINT once a run is stopped or forgotten. The journal survives any ending.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    carry_out(link, token, run_submission)
