"""`trefed coordinator`: in place of Flower's SuperExec, it starts each run's ServerApp.

SuperExec starts a new Python for each run, and runs whatever bundle the researcher sent. This
forks from a process that is already warm, and runs only the installed trefed.
"""

import logging
import multiprocessing
import signal
import time
from contextlib import closing
from functools import partial
from typing import NoReturn

import httpx

from trefed.analyses import find_analysis
from trefed.runtime.faults import describe_fault
from trefed.runtime.host import Host
from trefed.runtime.journal import tidy_journals
from trefed.runtime.link.control import Control, route_for
from trefed.runtime.link.route import Route
from trefed.runtime.link.tasks import WaitingRuns, carry_out
from trefed.runtime.proxy import ProxySettings
from trefed.runtime.server_app import run_submission

_POLL, _RETRY = 0.2, 0.5
_TIDY_EVERY = 3600.0

log = logging.getLogger("trefed.coordinator")


def coordinate(host: Host, proxy: ProxySettings | None = None) -> NoReturn:
    """Run until interrupted. The project's address is the SuperLink's own, or a relay's."""
    # Most of what any method imports, so that no study waits for it.
    _ = find_analysis("glm").strategy
    project, reported = host.project, ""
    link = route_for(project, host.key, proxy)
    waiting = WaitingRuns(link)
    tidy_journals()
    while True:
        try:
            with closing(Control(project, host.key, proxy)) as control:
                control.register()
            log.info("the SuperLink at %s admits %s", link.address, ", ".join(project.sites))
            reported = ""
            _start_runs(waiting, link, host)
        except httpx.HTTPError as error:
            if (fault := describe_fault(error, link.address)) != reported:
                log.warning("%s; trying again", fault)
            reported = fault
            time.sleep(_RETRY)


def _start_runs(waiting: WaitingRuns, link: Route, host: Host) -> NoReturn:
    forks = multiprocessing.get_context("fork")
    tidied = time.monotonic()
    while True:
        if time.monotonic() - tidied > _TIDY_EVERY:
            tidy_journals()
            tidied = time.monotonic()
        if token := waiting.take():
            forks.Process(target=_run, args=(link, token, host), daemon=True).start()
        else:
            forks.active_children()  # This reaps those that have ended.
            time.sleep(_POLL)


def _run(link: Route, token: str, host: Host) -> None:
    # Flower raises SIGINT once a run is stopped or forgotten. The journal survives any ending.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    carry_out(link, token, partial(run_submission, host))
