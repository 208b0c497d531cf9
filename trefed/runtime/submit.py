"""Running a study on a real federation, from the researcher's machine."""

import base64
import json
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import httpx

from trefed.analyses import parse_results
from trefed.errors import FederationError, StudyError, printable, with_way_back
from trefed.options.exchanges import for_airlock
from trefed.options.placement import PlacedStudy
from trefed.options.study import Study, study_text
from trefed.privacy.envelope import Post, researcher_address
from trefed.protocol import Packed
from trefed.results.study import StudyResults
from trefed.runtime.faults import is_passing
from trefed.runtime.keys import RESEARCHER_KEY, Key
from trefed.runtime.link.control import Control, in_words
from trefed.runtime.link.internals import Status, SubStatus
from trefed.runtime.link.route import Route
from trefed.runtime.project import Project
from trefed.runtime.stopping import order_stop
from trefed.runtime.submission import FAILED, PROGRESS, RESULTS, TURNED_AWAY, Submission, start_run
from trefed.strategies.loop.study_strategy import Progress
from trefed.strategies.loop.transport import Patience
from trefed.whole_files import write_whole

_MOST_CRASHES = 3
_SHORTEST_PAUSE, _BUSY_PAUSE, _LONGEST_PAUSE = 0.075, 0.25, 5.0
_FIND_EVERY = 1.0

Report = Callable[[Progress], None]


class Ticket(Packed):
    """All that is needed to find a run again. `flower_run` changes each time that it resumes."""

    format: Literal[1] = 1
    submission: Submission
    flower_run: int = 0

    @property
    def name(self) -> str:
        """The short name of the run."""
        return self.submission.run[:8]


class Researcher:
    """A listed researcher. Tickets are kept in a folder named runs, beside the key."""

    def __init__(
        self, project: Path, key: Path | None = None, keeps_open: float = Route.keeps_open
    ) -> None:
        self.project, self._keeps_open = Project.load(project), keeps_open
        key = key or project.with_name(RESEARCHER_KEY)
        self._key, self.tickets = Key.load(key), key.with_name("runs")
        if (name := self.project.researcher(self._key)) is None:
            raise StudyError(f"{project} lists no researcher with the key {key}")
        self._name, self._identity = name, self._key.identity
        self.project.named_host()
        self.post = self.project.post(researcher_address(name), self._key)

    def sign(self, study: Study, patience: Patience | None = None) -> Ticket:
        """Sign a new run of a study."""
        PlacedStudy.of(study, self.project.sites)  # Fail now if it names a site that is not there.
        study = for_airlock(study) if self.project.airlocks else study
        text, patience = study_text(study), patience or Patience()
        signed = Submission.sign(text, self.project, self._name, self._identity, patience)
        return Ticket(submission=signed)

    def submit(self, ticket: Ticket) -> None:
        """Start a run, or resume one from the coordinator's journal."""
        with self._connected() as control:
            self._submit(control, ticket)

    def ticket(self, name: str = "") -> Ticket:
        """Return the latest run whose name starts so."""
        paths = [path for path in self.tickets.glob("*.run") if path.stem.startswith(name)]
        if not paths:
            raise StudyError(f"there is no run {name + ' ' if name else ''}in {self.tickets}")
        return _read_ticket(max(paths, key=lambda path: path.stat().st_mtime_ns))

    def all_tickets(self) -> list[Ticket]:
        """Return every run, oldest first."""
        paths = sorted(self.tickets.glob("*.run"), key=lambda path: path.stat().st_mtime_ns)
        return list(map(_read_ticket, paths))

    def going(self) -> dict[str, Progress]:
        """Return how far each run has got that the host is running, by its name."""
        found = {}
        with self._connected() as control:
            for ticket in self.all_tickets():
                run = control.find(ticket.flower_run)
                if run is not None and run.status.status != Status.FINISHED:
                    reader = _Reader(ticket.submission, self.post, lambda progress: None)
                    reader.take(control.events(run))
                    found[ticket.name] = reader.latest
        return found

    def stop(self, ticket: Ticket) -> bool:
        """Stop a run, and tell whether it was still going."""
        with self._connected() as control:
            run, wait = ticket.submission.run, ticket.submission.patience.offline
            return order_stop(control, self.post, run, ticket.flower_run, max(wait, 60))

    def attach(self, ticket: Ticket, progress: Report = lambda progress: None) -> StudyResults:
        """Follow a run again. One that a fault ended, or that was stopped, resumes."""
        with self._connected() as control:
            run = control.find(ticket.flower_run)
            if run is None or run.status.status == Status.FINISHED:
                self._submit(control, ticket)
        return self.follow(ticket, progress)

    def follow(self, ticket: Ticket, progress: Report = lambda progress: None) -> StudyResults:
        """Wait for a run's results, through a dropped link and a restart of the SuperLink."""
        limit = ticket.submission.patience.offline
        reader = _Reader(ticket.submission, self.post, progress)
        crashes, last_alive = _Crashes(ticket.submission.patience.round), time.monotonic()
        run, found_at = None, 0.0
        with self._connected() as control:
            while True:
                asked_at = time.monotonic()
                try:
                    if run is None or asked_at - found_at > _FIND_EVERY:
                        run, found_at = control.find(ticket.flower_run), time.monotonic()
                    if run is not None and (text := reader.take(control.events(run))):
                        return parse_results(text)
                    if run is None or run.status.status == Status.FINISHED:
                        if run is not None and run.status.sub_status == SubStatus.STOPPED:
                            raise FederationError(f"run {ticket.name} was stopped")
                        if run is not None:
                            crashes.count(reader.latest.exchanges, run.status.details)
                        run, reader = None, _Reader(ticket.submission, self.post, progress)
                        self._submit(control, ticket)
                        last_alive = time.monotonic()
                    elif run.status.status == Status.RUNNING:
                        last_alive = time.monotonic()
                    elif time.monotonic() - last_alive > max(limit, 60):
                        raise FederationError(
                            "the SuperLink took the run, but nothing has started it; check that "
                            "`trefed coordinator` is running"
                        )
                    progress(reader.latest)
                    time.sleep(max(asked_at + reader.pause() - time.monotonic(), 0))
                except httpx.HTTPError as error:
                    if not is_passing(error) or time.monotonic() - last_alive > limit:
                        raise
                    progress(replace(reader.latest, waiting_for=["the SuperLink"], in_review=[]))
                    time.sleep(0.5)

    @contextmanager
    def _connected(self) -> Iterator[Control]:
        with in_words(self.project):
            yield self._control

    @cached_property
    def _control(self) -> Control:
        """One connection serves every call, since opening one takes two round trips."""
        control = Control(self.project, self._key, keeps_open=self._keeps_open)
        weakref.finalize(self, control.close)
        return control

    def _submit(self, control: Control, ticket: Ticket) -> None:
        ticket.flower_run = start_run(control, ticket.submission.seal(self.post))
        self.save(ticket)
        control.register()  # The run waits for any node that could not join until now.

    def save(self, ticket: Ticket) -> None:
        """Keep a ticket, by which its run can be found again."""
        write_whole(self.tickets / f"{ticket.name}.run", ticket.pack())


def _read_ticket(path: Path) -> Ticket:
    try:
        return Ticket.unpack(path.read_bytes())
    except ValueError:
        raise StudyError(f"{path} is damaged, or from another version of trefed") from None


class _Reader:
    """Takes the events of one Flower run, in order."""

    def __init__(self, submission: Submission, post: Post, progress: Report) -> None:
        self._submission, self._post, self._progress = submission, post, progress
        self._chunks: dict[int, bytes] = {}
        self._taken = 0
        self._began = self._last_news = time.monotonic()
        self.latest = Progress(0, [], [], [])

    def take(self, events: list[tuple[str, dict[str, Any]]]) -> bytes | None:
        """Return the results, once they are whole among all the run's events."""
        for kind, data in events[self._taken :]:
            self._taken, self._last_news = self._taken + 1, time.monotonic()
            if kind == TURNED_AWAY:
                raise FederationError(f"the SuperLink reports that {printable(data['error'])}")
            if kind not in (PROGRESS, RESULTS, FAILED) or (text := self._open(kind, data)) is None:
                continue
            if kind == FAILED:
                raise FederationError(text.decode())
            if kind == RESULTS:
                return text
            self.latest = Progress(**json.loads(text))
            self._progress(self.latest)
        return None

    def _open(self, kind: str, data: dict[str, Any]) -> bytes | None:
        # A host whose link falters may publish a chunk twice.
        self._chunks[data["start"]] = base64.b64decode(data["chunk"])
        if not data["last"]:
            return None
        sealed = b"".join(chunk for start, chunk in self._chunks.items() if start <= data["start"])
        return self._submission.told(self._post, kind, sealed)

    def pause(self) -> float:
        """Return the time from one poll to the next, which grows with age and without news."""
        age, quiet = (time.monotonic() - since for since in (self._began, self._last_news))
        return min(max(quiet / 16, min(age / 30, _BUSY_PAUSE), _SHORTEST_PAUSE), _LONGEST_PAUSE)


class _Crashes:
    """Counts the coordinator's failures since a run last got further, or waited a `long` time."""

    def __init__(self, long: float) -> None:
        self._long, self._began = long, time.monotonic()
        self._in_a_row = self._furthest = 0

    def count(self, exchanges: int, details: str) -> None:
        """Raise an error if resuming is of no use."""
        if exchanges > self._furthest or time.monotonic() - self._began > self._long:
            self._in_a_row = 0
        self._in_a_row, self._began = self._in_a_row + 1, time.monotonic()
        self._furthest = max(self._furthest, exchanges)
        if self._in_a_row >= _MOST_CRASHES:
            raise FederationError(
                f"the coordinator failed {_MOST_CRASHES} times running: {details}"
            )


class Remote:
    """Runs studies one after another, on one connection for as long as the files stay the same.

    `key` defaults to researcher.key.
    """

    def __init__(
        self, project: Path, key: Path | None = None, keeps_open: float = Route.keeps_open
    ) -> None:
        self._load = partial(Researcher, project, key, keeps_open)
        self._researcher = self._load()

    def run_study(self, study: Study, progress: Report = lambda progress: None) -> StudyResults:
        """Run a study to its end. An interrupt stops the run."""
        researcher, now = self._researcher, self._load()
        if (now.project, now.post.address) != (researcher.project, researcher.post.address):
            self._researcher = researcher = now
        ticket = researcher.sign(study)
        researcher.submit(ticket)
        try:
            return researcher.follow(ticket, progress)
        except FederationError as error:
            raise FederationError(with_way_back(error, ticket.name)) from None
        except KeyboardInterrupt:
            researcher.stop(ticket)
            raise
