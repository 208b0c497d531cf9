"""The ServerApp: it runs a researcher's submission, or a simulation from `flwr run`."""

import base64
import json
import logging
import time
from dataclasses import asdict

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from trefed import __version__
from trefed.analyses import parse_study, strategies_for
from trefed.errors import FederationError, TrefedError
from trefed.runtime.journal import RunJournal, open_journal
from trefed.runtime.link.grid import LinkGrid
from trefed.runtime.link.internals import HttpGrid
from trefed.runtime.submission import FAILED, PROGRESS, RESULTS, Submission
from trefed.strategies.loop.study_run import log
from trefed.strategies.loop.study_strategy import Deployment, Progress, StudyStrategy

_CHUNK = 2**21
_PROGRESS_EVERY = 0.5

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run one study."""
    if not isinstance(grid, HttpGrid):
        from trefed.runtime.flower_simulation import run_simulated_study

        run_simulated_study(grid, context)
    else:
        run_submission(grid, str(context.run_config["submission"]))


def run_submission(grid: HttpGrid, text: str) -> None:
    """Run or resume a researcher's study, and publish its sealed results."""
    link = LinkGrid(grid)
    try:
        submission = _read(text)
        with open_journal(submission.run) as journal:
            sealed = journal.results or _run(link, submission, journal)
            for start in range(0, len(sealed), _CHUNK):
                chunk = base64.b64encode(sealed[start : start + _CHUNK]).decode()
                link.publish(RESULTS, {"chunk": chunk, "last": start + _CHUNK >= len(sealed)})
    except (TrefedError, OSError) as error:
        link.publish(FAILED, {"error": str(error)})
        raise


def _read(text: str) -> Submission:
    try:
        submission = Submission.from_text(text)
    except ValueError:
        raise FederationError(
            f"a SuperLink runs only a study sent by `trefed run` of trefed {__version__}"
        ) from None
    if submission.version != __version__:
        raise FederationError(
            f"the coordinator runs trefed {__version__}, and the study came from trefed "
            f"{submission.version}"
        )
    return submission


def _run(link: LinkGrid, submission: Submission, journal: RunJournal) -> bytes:
    # The run's own log is open to every researcher, and a traceback may quote a total.
    own_log = logging.FileHandler(journal.folder / "coordinator.log", encoding="utf-8", delay=True)
    log.addHandler(own_log)
    study = parse_study(json.loads(submission.opening.study))
    deployment = Deployment(
        submission.run, submission.opening, submission.sites_by_key(), submission.patience, journal
    )
    sites = submission.opening.sites
    strategy = StudyStrategy(study, strategies_for(study), sites, _Reporter(link), deployment)
    strategy.start(link)
    sealed = submission.seal(strategy.results().model_dump_json(by_alias=True).encode())
    if not strategy.interrupted:
        journal.finish(sealed)
    return sealed


class _Reporter:
    """Publishes progress less often as a run ages, since each poll fetches all of it."""

    def __init__(self, link: LinkGrid) -> None:
        self._link = link
        self._last: Progress | None = None
        self._began = self._when = time.monotonic()

    def __call__(self, progress: Progress) -> None:
        reviewing = progress.in_review != (self._last.in_review if self._last else [])
        due = time.monotonic() - self._when > max(_PROGRESS_EVERY, (self._when - self._began) / 50)
        if progress != self._last and (due or reviewing):
            self._link.publish(PROGRESS, asdict(progress))
            self._last, self._when = progress, time.monotonic()
