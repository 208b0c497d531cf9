"""The ServerApp: it runs a researcher's submission, or a simulation from `flwr run`.

What it publishes is sealed for the researcher. Flower sends a stock ServerApp's output to the
SuperLink, so it prints no error that could quote the study or a total.
"""

import base64
import json
import logging
import os
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import httpx
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from trefed.analyses import strategies_for
from trefed.errors import FederationError, TrefedError
from trefed.privacy.envelope import read_envelope
from trefed.runtime.airlock.mixed import run_mixed
from trefed.runtime.attempts import begin_attempt
from trefed.runtime.host import Host
from trefed.runtime.journal import RunJournal, open_journal
from trefed.runtime.link.control import Control
from trefed.runtime.link.grid import HttpGrid, LinkGrid
from trefed.runtime.proxy import ProxySettings
from trefed.runtime.stopping import STOP, obey_stop
from trefed.runtime.submission import FAILED, PROGRESS, RESULTS, TURNED_AWAY, Submission
from trefed.runtime.superlink import HOST_FOLDER
from trefed.site.store_faults import StoreError
from trefed.strategies.loop.study_run import log, log_fault
from trefed.strategies.loop.study_strategy import Progress, StudyStrategy

_CHUNK = 2**21
_PROGRESS_EVERY = 0.5

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run one study."""
    if not isinstance(grid, HttpGrid):
        from trefed.runtime.flower_simulation import run_simulated_study

        run_simulated_study(grid, context)
        return
    try:
        host = stock_host()
    except TrefedError as error:
        LinkGrid(grid).publish(TURNED_AWAY, {"error": str(error)})
        raise
    run_submission(host, grid, str(context.run_config["submission"]))


def stock_host() -> Host:
    """Find the host from the environment of Flower's own executor, which no run can change."""
    if HOST_FOLDER not in os.environ:
        raise FederationError(
            f"it started the run itself, but {HOST_FOLDER} in its environment does not name the "
            "folder of project.toml and host.key"
        )
    return Host.load(Path(os.environ[HOST_FOLDER], "project.toml"))


def run_submission(
    host: Host, grid: HttpGrid, text: str, proxy: ProxySettings | None = None
) -> None:
    """Run, resume or stop a researcher's study, and publish its results."""
    link = LinkGrid(grid)
    try:
        sealed = base64.b64decode(text)
        if read_envelope(sealed).kind == STOP:
            with closing(Control(host.project, host.key, proxy)) as control:
                return obey_stop(control, host.post, sealed)
        submission = host.admit(sealed)
    except (FederationError, ValueError) as error:
        link.publish(TURNED_AWAY, {"error": str(error)})
        raise
    stream = _Stream(link, host, submission)
    try:
        begin_attempt(sealed)
        if host.project.airlocks:
            stream.publish(RESULTS, run_mixed(host, sealed, link, stream.report))
            return
        with open_journal(submission.run, host.key.identity) as journal:
            stream.publish(RESULTS, journal.results or _run(host, submission, journal, stream))
    except (TrefedError, OSError) as error:
        stream.publish(FAILED, host.tell(submission, FAILED, str(error).encode()))
        if isinstance(error, OSError | StoreError):
            raise
        raise FederationError("the run failed, and its researcher has been told why") from None
    except httpx.HTTPError:
        raise
    except Exception as error:
        log_fault("a run", error)
        raise FederationError(f"the run met an unexpected {type(error).__name__}") from None


class _Stream:
    """A run's events, each of which is a chunk of an envelope."""

    def __init__(self, link: LinkGrid, host: Host, submission: Submission) -> None:
        self.link, self._host, self._submission = link, host, submission
        self._last: Progress | None = None
        self._began = self._when = time.monotonic()

    def publish(self, kind: str, sealed: bytes) -> None:
        for start in range(0, len(sealed), _CHUNK):
            chunk = base64.b64encode(sealed[start : start + _CHUNK]).decode()
            is_last = start + _CHUNK >= len(sealed)
            self.link.publish(kind, {"start": start, "chunk": chunk, "last": is_last})

    def report(self, progress: Progress) -> None:
        """Publish progress less often as a run ages, since each poll fetches all of it."""
        last = self._last or Progress(0, [], [], [])
        people_wait = (progress.in_review, progress.files_from) != (last.in_review, last.files_from)
        due = time.monotonic() - self._when > max(_PROGRESS_EVERY, (self._when - self._began) / 50)
        if progress != self._last and (due or people_wait):
            text = json.dumps(asdict(progress)).encode()
            self.publish(PROGRESS, self._host.tell(self._submission, PROGRESS, text))
            self._last, self._when = progress, time.monotonic()


def _run(host: Host, submission: Submission, journal: RunJournal, stream: _Stream) -> bytes:
    own_log = logging.FileHandler(journal.folder / "coordinator.log", encoding="utf-8", delay=True)
    log.addHandler(own_log)
    study, deployment = host.study(submission), host.deployment(submission, journal)
    sites = list(host.project.sites)
    strategy = StudyStrategy(study, strategies_for(study), sites, stream.report, deployment)
    strategy.start(stream.link)
    results = strategy.results().model_dump_json(by_alias=True).encode()
    sealed = host.tell(submission, RESULTS, results)
    if not strategy.interrupted:
        journal.finish(sealed)
    return sealed
