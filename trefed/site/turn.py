"""One request at one site, as the mods see it.

Unmasked sums live here and never in a Message, so no mod can send them by mistake.
"""

import logging
import sqlite3
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from trefed.arrays import AnyArray, Flags
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import SumClient
from trefed.errors import AnalysisError, Reason, Refusal
from trefed.privacy.checks import Check, Finding
from trefed.privacy.hashing import digest
from trefed.protocol import Greeting, Part, Refused, Request, Share, Task
from trefed.site.analysis import SiteAnalysis
from trefed.site.checker_view import Shown
from trefed.site.run import SiteRun
from trefed.site.store_faults import StoreError

INTERNAL = Reason("internal", "it failed; the site's operator can see why in the site's log")
OUT_OF_MEMORY = Reason("out_of_memory", "it ran out of memory; use fewer rows or terms")

# All that may escape a turn: the operator's stop, after which nothing is stored and nothing leaves.
# Catching `Exception` is not enough, since a Rust library's panic is not one.
STOPS = (KeyboardInterrupt, SystemExit)

log = logging.getLogger("trefed.site")
log.addHandler(logging.NullHandler())
log.propagate = False


@dataclass
class Answer:
    """One analysis's reply in the making. `sums` has an accumulator for each ask of the task.

    `opens` marks the reply that carries the offers. `withheld` names the sums that the rules
    blanked, `shown` is for the output checker, and `decisions` are for the audit log. `exposure`
    and `tried` are for the release gate.
    """

    analysis: SiteAnalysis
    task: Task
    question: bytes
    sums: list[Accumulator] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    part: Part = field(default_factory=Part)
    opens: bool = False
    was_pending: bool = False
    exposure: dict[str, AnyArray] = field(default_factory=dict)
    tried: Share | None = None
    findings: list[Finding] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)
    blanks: dict[str, Flags] = field(default_factory=dict)
    shown: list[Shown] = field(default_factory=list)
    decisions: list[str] = field(default_factory=list)

    def refuse(self, refused: Refused) -> None:
        """Replace the reply with a refusal."""
        self.analysis.refuse(refused)
        self.part = Part(status="refused", refused=refused)


class Turn:
    """`transcript` is a digest of every request of the run so far, this one included.

    A turn that is taken `again`, for some analyses, only calls for the replies that they hold.
    """

    def __init__(
        self, run: SiteRun, request: Request, transcript: bytes, again: Sequence[str] = ()
    ) -> None:
        self.site, self.run, self.request, self.transcript = run.site, run, request, transcript
        self.is_opening, self.is_again = request.round == 0 and not again, bool(again)
        self.greeting: Greeting | None = None
        tasks = dict.fromkeys(run.study.analyses, Task()) if self.is_opening else request.tasks
        tasks = dict.fromkeys(again, Task()) or tasks
        self.answers = {
            name: Answer(run.analysis(name), task, digest("question", transcript, name))
            for name, task in tasks.items()
        }
        for answer in self.answers.values():
            answer.was_pending = answer.analysis.record.held is not None
            if refused := answer.analysis.record.refused:
                answer.part = Part(status="refused", refused=refused)

    def client(self, answer: Answer, table: int = 0) -> SumClient[Any]:
        """Return an analysis's client, or that for one of its imputed tables."""
        return answer.analysis.client(self.run.keys.highest_min_count, table)

    def each(self, work: Callable[["Turn", Answer], None]) -> None:
        """Work on every answer that is not refused or in review. A failure refuses it alone."""
        for name, answer in self.answers.items():
            if answer.part.status in ("refused", "review"):
                continue
            try:
                work(self, answer)
            except (sqlite3.Error, *STOPS):
                # SQLite may have undone the whole transaction, with another analysis's charge.
                raise
            except BaseException as error:
                refused = refusal_for(error, f"{self.site.name}, analysis {name!r}")
                if not self.site.policy.allows_column(refused.near):
                    refused.near = ""
                answer.refuse(refused)


def refusal_for(error: BaseException, where: str) -> Refused:
    """Log a failure at the site, and return the fixed code that may leave in its place."""
    expected = isinstance(error, Refusal | AnalysisError | StoreError) and not error.__cause__
    log.warning("%s: %s", where, error, exc_info=None if expected else error)
    reason = OUT_OF_MEMORY if isinstance(error, MemoryError) else INTERNAL
    return Refused.of(error if isinstance(error, Refusal) else Refusal(reason))


current_turn: ContextVar[Turn] = ContextVar("current_turn")
