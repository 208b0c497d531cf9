"""A run on a SuperLink, in which some sites are connected and the others take part by files."""

import time
from collections.abc import Callable
from contextlib import closing, suppress

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from trefed.protocol import from_content, to_content
from trefed.runtime.airlock.host_end import HostEnd
from trefed.runtime.airlock.hosted_run import HostedRun
from trefed.runtime.airlock.trays import Announcer
from trefed.runtime.host import Host
from trefed.strategies.loop.study_run import log, malformed_reply
from trefed.strategies.loop.study_strategy import Progress
from trefed.strategies.loop.transport import Courier, Patience

# The ServerApp of a run that was stopped goes on until its next heartbeat.
_WAIT_FOR_LOCK = 60
_LOOK_EVERY, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 2.0, 60.0


class _StoppedError(Exception):
    """The host's operator has stopped a run while it waits for a connected site."""


def run_mixed(host: Host, study: bytes, grid: Grid, progress: Callable[[Progress], None]) -> bytes:
    """Run or resume a sealed study, and return its outcome sealed for the researcher."""
    end = HostEnd(host)
    with closing(HostedRun(host, end.begin(study), end.trays, _WAIT_FOR_LOCK)) as run:
        outcome = _MixedRun(host, end, run, grid, progress).finish()
        run.retire()
        return outcome


class _MixedRun:
    """A connected site is waited for as long as a carried one, since giving up saves nothing."""

    def __init__(
        self,
        host: Host,
        end: HostEnd,
        run: HostedRun,
        grid: Grid,
        progress: Callable[[Progress], None],
    ) -> None:
        self._end, self._run, self._grid, self._progress = end, run, grid, progress
        self._longest = longest = host.project.keeps_runs_for
        self._patience = Patience(offline=longest, round=longest)
        nodes = host.deployment(run.submission).node_keys
        self._courier = Courier(list(host.project.connected), nodes, self._look)
        self._announce, self._announce_files = Announcer(log), Announcer(log)
        self._looked = self._next_call = 0.0

    def finish(self) -> bytes:
        run, by_file = self._run, self._end.by_file
        while True:
            self._announce(run.advance(by_file))
            if run.outcome:
                return run.outcome
            if run.folder.idle_for > self._longest:
                silent = ", ".join(run.awaited)
                run.rounds.abandon(f"site {silent} did not answer", may_resume=False)
                continue
            connected = [site for site in run.awaited if site not in by_file]
            is_new = not run.folder.standing.in_review
            if connected and (is_new or time.monotonic() > self._next_call):
                with suppress(_StoppedError):
                    self._call(connected)
            else:
                self._look([])
                time.sleep(_LOOK_EVERY)

    def _call(self, sites: list[str]) -> None:
        """Send the request in hand to some connected sites, and keep the replies that are whole."""
        run, courier = self._run, self._courier
        content, group = to_content(run.rounds.request()), str(run.rounds.exchanges + 1)
        messages = [
            Message(content, node, MessageType.TRAIN, group_id=group)
            for node in courier.nodes(self._grid, self._patience)
            if courier.site_of[node] in sites
        ]
        in_review = []
        for reply in courier.exchange(self._grid, messages, self._patience):
            site = courier.site_of[reply.metadata.src_node_id]
            try:
                sealed = from_content(reply.content)
            except ValueError:
                raise malformed_reply(site) from None
            if not run.keep(site, sealed):
                in_review.append(site)
        run.folder.note(run.folder.standing.model_copy(update={"in_review": sorted(in_review)}))
        pause = min(max(run.folder.idle_for / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._next_call = time.monotonic() + pause

    def _look(self, waiting_for: list[str]) -> None:
        """Take in any files, and say what the run is waiting for."""
        if time.monotonic() - self._looked < _LOOK_EVERY:
            return
        self._looked, run = time.monotonic(), self._run
        if waiting_for and run.folder.stop_file.exists():
            raise _StoppedError
        self._announce_files(self._end.take_files())
        files_from = [site for site in run.awaited if site in self._end.by_file]
        running, in_review = list(run.rounds.running), run.folder.standing.in_review
        self._progress(Progress(run.rounds.exchanges, running, waiting_for, in_review, files_from))
