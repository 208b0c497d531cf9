"""The round loop as a state machine: the next request's bytes out, the replies' bytes in.

It has no connection and never waits, so anything can carry a round: Flower, or a file.
"""

import logging
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from graphlib import TopologicalSorter
from typing import Protocol

from trefed import __version__
from trefed.errors import FederationError, PassingError
from trefed.options.placement import PlacedStudy
from trefed.options.study import Study, study_text
from trefed.privacy.envelope import REPLY, REQUEST, EnvelopeError, Post, site_address
from trefed.privacy.hashing import digest
from trefed.protocol import Envelope, Greeting, Open, Packed, Reply, Request
from trefed.results.base import Failure
from trefed.results.study import Provenance, StudyResults
from trefed.strategies.loop.analysis_run import Algorithm, AnalysisRun, describe_refusals
from trefed.strategies.loop.checkpoints import Resumable, State

# Refusals of a whole request that a site's operator can mend with no change to the study.
_MENDABLE = {
    *("internal", "out_of_memory", "restored", "new_extract", "no_dataset"),
    *("no_file", "unreadable", "no_database", "no_table"),
    *("not_from_host", "not_listed", "other_roster", "bad_signature"),
}

log = logging.getLogger("trefed.coordinator")
log.addHandler(logging.NullHandler())
log.propagate = False


class FinishedRound(Packed):
    """One finished round: a digest of its request, and the sites' masked replies."""

    request: bytes
    replies: dict[str, Reply]


class Journal(Protocol):
    """Where finished rounds are kept. Strategies are deterministic, so replaying them resumes."""

    def entries(self) -> Iterable[FinishedRound]:
        """Yield the rounds so far, in order, without the parts that a checkpoint stands for."""

    def append(self, entry: FinishedRound) -> None:
        """Keep a round durably."""

    def saved(self, name: str) -> State | None:
        """Return an analysis's latest checkpoint."""

    def save(self, name: str, state: State) -> None:
        """Keep a checkpoint in place of an analysis's parts since its last one."""


class StudyRun:
    """All of a study's analyses, in one request a round that is the same for every site.

    `run` is an id that the sites have not seen, and `opening` is the signed study. With the
    host's `post`, requests and replies are in envelopes. If it `waits_for_review`, no round is
    spent on a reply that is in review: the same request must be sent until none is.
    """

    def __init__(
        self,
        study: Study,
        algorithms: Mapping[str, Algorithm],
        sites: Sequence[str],
        run: str,
        opening: Open | None = None,
        post: Post | None = None,
        *,
        waits_for_review: bool = False,
    ) -> None:
        self._study, self._run, self._opening, self._post = study, run, opening, post
        self.sites, self._waits_for_review = sorted(sites), waits_for_review
        self.exchanges = 0
        self._placed = placed = PlacedStudy.of(study, sites)
        every = {**algorithms, **_branches(study, placed, algorithms)}
        self._analyses = {
            name: AnalysisRun(placed, name, every[name])
            for name in placed.analyses
            if name in every
        }
        needs = {name: analysis.waits_for for name, analysis in self._analyses.items()}
        self._in_order_of_need = list(TopologicalSorter(needs).static_order())
        self._resumable = {k: a for k, a in algorithms.items() if isinstance(a, Resumable)}
        self._greetings: list[Greeting] = []
        self._journal: Journal | None = None
        self._sent = self._sealed = b""

    @property
    def running(self) -> dict[str, AnalysisRun]:
        """The analyses that have not ended."""
        return {
            name: analysis for name, analysis in self._analyses.items() if analysis.outcome is None
        }

    @property
    def asking(self) -> dict[str, AnalysisRun]:
        """Those of them that are not held for another's result."""
        return {name: analysis for name, analysis in self.running.items() if not analysis.is_held}

    def resume(self, journal: Journal) -> None:
        """Replay the rounds that a journal holds, and keep the later ones there."""
        self._journal = journal
        for name, algorithm in self._resumable.items():
            algorithm.saved = journal.saved(name)
        for entry in journal.entries():
            answered = next(iter(entry.replies.values())).parts.keys()
            is_whole = self._resumable.keys() & self.asking.keys() <= answered
            if is_whole and entry.request != digest("request", self._plain_request()):
                raise FederationError(
                    "the run cannot be resumed, because the coordinator's software has changed "
                    "since it began; start the study again"
                )
            self._advance(entry.replies)

    def request(self) -> bytes:
        """Return the next request. It stays the same until its replies are received."""
        if self._post is None:
            return self._plain_request()
        if not self._sealed:
            plain, sites = self._plain_request(), map(site_address, self.sites)
            self._sealed = self._post.seal(REQUEST, self._run, self.exchanges, plain, sites)
        return self._sealed

    def next_request(self) -> Request:
        """Return what the next request holds."""
        request = Request(version=__version__, run=self._run, round=self.exchanges)
        request.waits_for_review = self._waits_for_review
        if self.exchanges == 0:
            request.open = self._opening or Open(study=study_text(self._study), sites=self.sites)
        else:
            request.tasks = {name: analysis.task for name, analysis in self.asking.items()}
            request.greetings = self._greetings if self.exchanges == 1 else []
        return request

    def _plain_request(self) -> bytes:
        self._sent = self.next_request().pack()
        return self._sent

    def receive(self, replies: Mapping[str, bytes]) -> None:
        """Advance by a round, given every site's reply by the site's name.

        If one is missing, misplaced, malformed or a refusal, raise `FederationError` and change
        nothing.
        """
        by_site = {site: self.read(site, payload) for site, payload in replies.items()}
        if refusals := {site: reply.refused for site, reply in by_site.items() if reply.refused}:
            can_mend = all(refused.code in _MENDABLE for refused in refusals.values())
            raise (PassingError if can_mend else FederationError)(describe_refusals(refusals))
        if silent := [site for site in self.sites if site not in by_site]:
            raise FederationError(f"site {', '.join(silent)} did not answer")
        by_site = {site: by_site[site] for site in self.sites}
        if self._waits_for_review and (held := [k for k, v in by_site.items() if v.in_review]):
            raise FederationError(f"the reply of site {', '.join(held)} is still in review")
        if self._journal:
            request = digest("request", self._sent or self._plain_request())
            self._journal.append(FinishedRound(request=request, replies=by_site))
        self._advance(by_site)

    def abandon(self, error: str, *, may_resume: bool) -> None:
        """Fail every analysis that has not ended, and needs the sites in order to.

        If the run `may_resume`, so does one that an earlier analysis could then still overrule.
        """
        for analysis in () if may_resume else self.running.values():
            analysis.stop_waiting()
        for name in self.running:
            self._fail(name, error)

    def results(self, seconds: float = 0.0) -> StudyResults:
        """Return the outcome of each analysis that has ended, and the caller's timing."""
        return StudyResults(
            exchanges=self.exchanges,
            seconds=seconds,
            sites=self.sites,
            simulated=self._opening is None,
            provenance=Provenance.now(study_text(self._study)),
            analyses={
                name: analysis.outcome
                for name, analysis in self._analyses.items()
                if analysis.outcome is not None and name in self._study.analyses
            },
        )

    def sender(self, payload: bytes) -> str:
        """Return the site that a reply claims to be from, raising `ValueError` if it names none."""
        if self._post is None:
            return Reply.unpack(payload).site
        addresses = list(map(site_address, self.sites))
        return self.sites[addresses.index(Envelope.unpack(payload).sender)]

    def _opened(self, site: str, payload: bytes) -> bytes:
        if self._post is None:
            return payload
        try:
            letter = self._post.open(payload, REPLY, sender=site_address(site))
        except EnvelopeError as error:
            if error.fault == "damaged":
                raise malformed_reply(site) from None
            if error.fault == "misplaced":
                raise self._misplaced(site) from None
            raise PassingError(f"the reply of site {site} cannot be opened: {error}") from None
        # A site that could not open the request does not know its run, and can only refuse.
        if (letter.run, letter.round) not in ((self._run, self.exchanges), ("", 0)):
            raise self._misplaced(site)
        return letter.content

    def _misplaced(self, site: str) -> FederationError:
        return FederationError(
            f"the reply given for site {site} is not its answer to round {self.exchanges} "
            "of this run"
        )

    def read(self, site: str, payload: bytes) -> Reply:
        """Open a site's reply, or raise `FederationError` if it is not one to the round in hand."""
        try:
            reply = Reply.unpack(self._opened(site, payload))
        except ValueError:
            raise malformed_reply(site) from None
        if reply.refused:
            return reply
        # Masks cancel in any whole round, so an old one would add up to a plausible total.
        if (reply.site, reply.run, reply.round) != (site, self._run, self.exchanges):
            raise self._misplaced(site)
        if reply.parts.keys() != self.asking.keys():
            raise malformed_reply(site)
        return reply

    def _advance(self, by_site: Mapping[str, Reply]) -> None:
        if self.exchanges == 0:
            self._greetings = [reply.greeting for reply in by_site.values() if reply.greeting]
            for analysis in self._analyses.values():
                analysis.greet(self._greetings)
        self.exchanges, self._sent, self._sealed = self.exchanges + 1, b"", b""
        # A later analysis may repeat an earlier one's measures, which must be settled first.
        may_try = True
        for name, analysis in self.asking.items():
            if any(name not in reply.parts for reply in by_site.values()):
                continue  # A checkpoint has already taken it past this round.
            with self._alone(name):
                parts = {site: reply.parts[name] for site, reply in by_site.items()}
                analysis.receive(parts, may_try=may_try)
                may_try &= not analysis.is_unmeasured
        self._start_held()
        for name, algorithm in self._resumable.items():
            if algorithm.offered and self._journal:
                self._journal.save(name, algorithm.offered)
            algorithm.offered = None

    def _start_held(self) -> None:
        for name in self._in_order_of_need:
            analysis = self._analyses.get(name)
            if analysis and analysis.is_held and analysis.outcome is None:
                with self._alone(name):
                    analysis.go_on(self._analyses)

    @contextmanager
    def _alone(self, name: str) -> Iterator[None]:
        """Let a fault in one analysis end only that one."""
        try:
            yield
        except Exception as error:
            # An error's words have not passed the gate, and may quote a total.
            if self._post:
                log_fault("an analysis", error)
            else:
                log.exception("analysis %r failed", name)
            words = type(error).__name__ if self._post else repr(error)
            self._fail(name, f"the coordinator met an unexpected {words}")

    def _fail(self, name: str, error: str) -> None:
        self._analyses[name].outcome = Failure(
            method=self._placed.analyses[name].method, error=error
        )


def _branches(
    study: Study, placed: PlacedStudy, algorithms: Mapping[str, Algorithm]
) -> dict[str, Algorithm]:
    """A branch has the method of one of the study's own analyses, whose algorithm makes its own."""
    by_method = {study.analyses[name].method: algorithm for name, algorithm in algorithms.items()}
    return {
        name: by_method[placed.analyses[name].method].branch(
            placed.analyses[name], placed, algorithms[branch.coded_as] if branch.coded_as else None
        )
        for name, branch in placed.branches.items()
    }


def log_fault(what: str, error: Exception) -> None:
    """Log where a fault arose, but not its words."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s met an unexpected %s at\n%s", what, type(error).__name__, frames)


def malformed_reply(site: str) -> FederationError:
    """Return the error for a reply that cannot be read."""
    return FederationError(
        f"site {site} sent a malformed reply; check that it runs trefed {__version__}"
    )
