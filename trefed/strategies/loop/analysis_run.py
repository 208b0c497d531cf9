"""One analysis's progress through the round loop: from the sites' parts to its next task."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, Protocol, runtime_checkable

import numpy as np

from trefed.arrays import Floats
from trefed.errors import AnalysisError, DominatedError, Refusal
from trefed.options.base import Options
from trefed.options.placement import PlacedStudy
from trefed.options.study import Study
from trefed.privacy.checks import DOMINATED_WEIGHTS, SMALL_CELL
from trefed.privacy.masking import Totals
from trefed.protocol import (
    EXPOSURE,
    Ask,
    Greeting,
    Measured,
    Part,
    Refused,
    Ruling,
    Sealed,
    Task,
    sum_name,
)
from trefed.results.base import Failure, Result
from trefed.strategies.loop.findings import Findings, total_of
from trefed.strategies.loop.precedence import Precedence, Stage
from trefed.strategies.loop.release import Closing, release
from trefed.strategies.opening.levels import Offers
from trefed.strategies.opening.naming import NamingRounds
from trefed.strategies.rounds import Rounds

# An honest search steps back from this many dominated trials at most.
_OVERSHOOTS = 6


class Algorithm(Protocol):
    """What the loop needs of an analysis's Strategy."""

    scales: dict[str, Floats]
    needed: Mapping[str, Result]
    at_sites: Mapping[str, Result | Failure]

    def branch(self, options: Options, study: Study, coded_as: Any) -> "Algorithm":
        """Return an algorithm of the same method for other options, such as one site's."""

    def predictions(self) -> Task:
        """Return the task from which the sites make the variables that other analyses give."""

    def complete(self, offers: Offers) -> NamingRounds:
        """Add to the opening's offers the levels that no site could name alone."""

    def rounds(self, offers: Offers) -> Rounds[Result]:
        """Run the whole analysis."""

    def task(self, asks: list[Ask]) -> Task:
        """Wrap a round's asks."""


@runtime_checkable
class ReadsUnabridged(Protocol):
    """A Strategy that also takes what `for_release` cut from the results that it needs.

    Whatever it makes from that must be blurred.
    """

    unabridged: dict[str, Result]


class _Dominated(Totals):
    """Totals that the sites have withheld so often that the Strategy must stop asking."""

    def __init__(self, totals: Totals) -> None:
        vars(self).update(vars(totals))

    def __getitem__(self, name: str) -> Floats:
        total = super().__getitem__(name)
        if np.isnan(total).all():
            raise DominatedError(str(Refusal(DOMINATED_WEIGHTS, "the fit")))
        return total


class AnalysisRun:
    """`task` is what to send next, until there is an `outcome`.

    After its opening it `is_held`, and is sent nothing, until it has the results that it `needs`
    and its branches have ended. It is held again before its release, until no earlier analysis can
    overrule it and, for a site's own branch, until it is known whether another site's is lost.
    If other analyses give some of its variables, the sites have its rows, and make their offers,
    only once they are sent those predictors.
    """

    def __init__(self, study: PlacedStudy, name: str, algorithm: Algorithm) -> None:
        options, self._branch = study.analyses[name], study.branches.get(name)
        self._name, self._method, self._algorithm = name, options.method, algorithm
        self._is_private = options.privacy is not None
        self._sites, self._own = study.taking_part(name), study.own_branches(name)
        self._peers = study.own_branches(self._branch.parent) if self._branch else {}
        self._needs = study.needs(options)
        if self._branch and self._branch.coded_as:
            self._needs = [*self._needs, self._branch.coded_as]
        self.waits_for = [*self._needs, *self._own.values()]
        self.is_held = False
        self._predicted_by = {asked.analysis for asked in study.predictions(options).values()}
        self._solved: Result | None = None
        self._was_refused = self._with_checkers = False
        self.task = Task()
        self.outcome: Result | Failure | None = None
        self.in_review: list[str] = []
        self._naming: NamingRounds | None = None
        self._rounds: Rounds[Result] | None = None
        self._asks = self._dominated_rounds = 0
        self._needs_sign_off = self._is_dummy = False
        self._greetings: list[Greeting] = []
        self._findings = Findings(1)
        self._measured: dict[str, Measured] = {}
        self._closing: Closing | None = None
        self._unabridged: Result | None = None
        self._failure: Failure | None = None
        self._answers: dict[str, Part] = {}
        self._sealed: dict[str, Sealed] = {}
        self._owed: list[Sealed] = []

    def greet(self, greetings: list[Greeting]) -> None:
        """Take the sites' greetings, which say how strict the gate is to be."""
        self._greetings = greetings
        self._findings = Findings(max(greeting.min_count for greeting in greetings))

    @property
    def is_unmeasured(self) -> bool:
        """Whether the sites may hold measures of it that the host has yet to judge."""
        may_come = self.in_review and not self._closing
        return bool(self._measured or may_come) and self._failure is None

    def receive(self, parts: Mapping[str, Part], *, may_try: bool = True) -> None:
        """Take every site's part of a round. Its doubts wait unless it `may_try` combinations."""
        if self._failure:
            self.outcome = self._failure
            return
        with self._failing():
            self._receive(parts)
            if not self.is_held:
                self.task.ruling = self._findings.next_ruling(may_try=may_try)

    def go_on(self, others: Mapping[str, "AnalysisRun"]) -> None:
        """Go on from being held, or fail, if the study's other analyses now allow."""
        with self._failing():
            if not self._solved:
                self._start(others)
            if self._solved:
                self._conclude(others)

    def stop_waiting(self) -> None:
        """Release a result that waits only for earlier analyses, which will now have none."""
        is_judged = not (self._findings.is_aside or self._findings.in_doubt)
        if self._stage is Stage.SOLVED and is_judged and not self._branch:
            with self._failing():
                self._release(beside_lost_row=False)

    @property
    def _stage(self) -> Stage:
        if self.outcome or self._failure or self._is_private:
            return Stage.ENDED
        return Stage.CLOSING if self._closing else Stage.SOLVED if self._solved else Stage.SOLVING

    def _start(self, others: Mapping[str, "AnalysisRun"]) -> None:
        parent = [self._branch.parent] if self._branch else []
        for name in [*self._needs, *parent]:
            if isinstance(failure := others[name].outcome, Failure):
                if name in self._needs and (refit := others[name]._branch):
                    raise AnalysisError(f"the fit without {refit.site} failed: {failure.error}")
                raise AnalysisError(f"it needs the analysis '{name}', which failed")
        is_approved = all(others[name]._rounds for name in parent)
        ended = {name: outcome for name in self.waits_for if (outcome := others[name].outcome)}
        self._algorithm.needed = {
            k: v for k in self._needs if isinstance(v := ended.get(k), Result)
        }
        if isinstance(self._algorithm, ReadsUnabridged):
            self._algorithm.unabridged = {
                k: whole for k in self._needs if (whole := others[k]._unabridged)
            }
        if self._predicted_by:
            if self._predicted_by <= ended.keys():
                self.is_held, self._predicted_by = False, set()
                self.task = self._algorithm.predictions()
        elif is_approved and ended.keys() == set(self.waits_for):
            self._algorithm.at_sites = {site: ended[name] for site, name in self._own.items()}
            self.is_held = False
            self._advance(None)

    def _conclude(self, others: Mapping[str, "AnalysisRun"]) -> None:
        """Settle what is in doubt, wait for its turn, and then begin its release."""
        findings, is_own = self._findings, bool(self._branch and self._branch.is_own)
        peers = [others[name] for name in self._peers.values() if is_own]
        place = Precedence(self._name, {k: (v._stage, v._findings) for k, v in others.items()})
        is_needed = any(self._name in other.waits_for for other in others.values())
        self.is_held, self.task = False, Task()
        if findings.in_doubt:
            pass
        elif not all(peer._solved or peer._failure or peer.outcome for peer in peers) or (
            findings.labels and place.must_wait(is_needed=is_needed)
        ):
            # A ruling that it kept back would cost an exchange at the end.
            self.is_held = not findings.has_news
        elif findings.is_aside or place.may_appeal:
            findings.ask_again(place.unreleased)
            for name in place.unreleased:
                others[name]._forget_ruling()
        else:
            # A fit that failed on sums which had passed the rules has nothing to hide.
            lost = any(peer._was_refused or not peer._findings.labels for peer in peers)
            self._release(beside_lost_row=lost)
        before = others if is_own else takewhile(lambda name: name != self._name, others)
        may_try = not any(others[name].is_unmeasured for name in before)
        self.task.ruling = findings.next_ruling(may_try=may_try)
        # With nothing to ask, it would keep the rounds spinning for as long as a checker takes.
        self.is_held |= findings.in_doubt and self.task.ruling is None

    def _forget_ruling(self) -> None:
        if self.task.ruling and not self.task.ruling.again:
            self.task.ruling = None

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except AnalysisError as error:
            self._failure, self.is_held = Failure(method=self._method, error=str(error)), False
            if self._measured or self._findings.labels or self._with_checkers:
                # Every site must forget it, or their histories would differ, and an item that
                # waits for a checker would stay in their queue.
                self.task, self.in_review = Task(ruling=Ruling(abandoned=True)), []
            else:
                self.outcome = self._failure

    def _receive(self, parts: Mapping[str, Part]) -> None:
        self._measured |= {site: part.measured for site, part in parts.items() if part.measured}
        self._with_checkers = any(part.status == "review" for part in parts.values())
        self._is_dummy |= any(part.dummy for part in parts.values())
        refusals = {site: part.refused for site, part in parts.items() if part.refused}
        if refusals:
            self._was_refused = True
            # Naming the sites behind a pooled refusal would say where the few people are.
            pooled = bool(self.task.relay) and not refusals.keys() & set(self.in_review)
            if self.task.asks:
                pooled &= any(refused.code == SMALL_CELL.code for refused in refusals.values())
            raise AnalysisError(describe_refusals(refusals, name_sites=not pooled))
        if self.task.ruling and self.task.ruling.doubtful:
            self._findings.take_trials([part.tried for part in parts.values()])
        if self.task.ruling and self.task.ruling.again:
            self._findings.take(self._measured, total_of([part.tried for part in parts.values()]))
            self._measured = {}
        self.in_review = [site for site, part in parts.items() if part.status == "review"]
        self._answers = {s: p for s, p in parts.items() if p.status == "ok"} | self._answers
        self._sealed |= {site: part.sealed for site, part in parts.items() if part.sealed}
        sealed = [self._sealed[site] for site in sorted(self._sealed)]
        if any(part.is_owed for part in parts.values()):
            self._owed = sealed
        if any(part.status != "ok" for part in parts.values()):
            pending = any(part.status == "pending" for part in parts.values())
            self.task = Task(relay=sealed if pending else [])
            return
        answers, self._answers, self._sealed = dict(sorted(self._answers.items())), {}, {}
        if self._closing:
            self._close(answers)
        elif self._solved or self._predicted_by:
            self.is_held = True
        elif self._rounds is None:
            self._open(answers)
        else:
            self._advance(self._totals(answers))

    def _open(self, answers: Mapping[str, Part]) -> None:
        try:
            if self._naming is None:
                # Only its parent's tables show anything of a branch.
                is_asked = any(part.sign_off for part in answers.values())
                self._needs_sign_off = is_asked and not self._branch
                self._naming = self._algorithm.complete({s: answers[s].offers for s in self._sites})
                self.task = Task(naming=next(self._naming))
            else:
                self.task = Task(naming=self._naming.send(answers))
        except StopIteration as completed:
            self._rounds = self._algorithm.rounds(completed.value)
            if self.waits_for or self._branch:
                self.is_held = True
            else:
                self._advance(None)

    def _totals(self, answers: Mapping[str, Part]) -> list[Totals]:
        if missing := [site for site, part in answers.items() if not part.share]:
            raise AnalysisError(f"site {', '.join(missing)} sent no sums")
        totals = Totals.of([part.share for part in answers.values() if part.share])
        if self._measured:
            self._findings.take(self._measured, totals.within(EXPOSURE))
            self._measured = {}
        by_ask = [totals.within(sum_name(position, "")) for position in range(self._asks)]
        if not any(part.dominated for part in answers.values()):
            return by_ask
        self._dominated_rounds += 1
        return by_ask if self._dominated_rounds <= _OVERSHOOTS else list(map(_Dominated, by_ask))

    def _advance(self, totals: Any) -> None:
        assert self._rounds is not None
        try:
            asks = self._rounds.send(totals)
            self.task, self._asks = self._algorithm.task(asks), len(asks)
            self.task.relay, self._owed = self._owed, []
        except StopIteration as finished:
            self._solved = finished.value.model_copy(update={"dummy": self._is_dummy})
            self.is_held = True

    def _release(self, *, beside_lost_row: bool) -> None:
        assert self._solved is not None
        self._closing = release(
            self._solved,
            self._findings,
            self._greetings,
            self._algorithm.scales,
            sign_off=self._needs_sign_off,
            beside_lost_row=beside_lost_row,
        )
        self._close(None)

    def _close(self, answers: Any) -> None:
        assert self._closing is not None
        try:
            self.task = self._closing.send(answers)
            self.task.relay, self._owed = self._owed, []
        except StopIteration as released:
            self.outcome, self._unabridged = released.value


def describe_refusals(refusals: Mapping[str, Refused], *, name_sites: bool = True) -> str:
    """Give each distinct refusal once, with the sites that made it.

    An anonymous one stands alone, since the others would show which site it was not.
    """
    if anonymous := [str(refused) for refused in refusals.values() if refused.anonymous]:
        return min(anonymous)
    sites: dict[str, list[str]] = {}
    for site, refused in sorted(refusals.items()):
        sites.setdefault(str(refused), []).append(site)
    return ". ".join(
        f"{'sites' if len(names) > 1 else 'site'} {', '.join(names)}: {reason}"
        if name_sites
        else reason
        for reason, names in sites.items()
    )
