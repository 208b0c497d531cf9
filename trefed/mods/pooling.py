"""The sites' own check of pooled counts, which the coordinator relays but cannot read or forge."""

from collections.abc import Iterable

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from trefed.arrays import AnyArray
from trefed.errors import Refusal
from trefed.privacy.checks import (
    DOMINATED_WEIGHTS,
    SMALL_CELL,
    CellCheck,
    Check,
    DominanceCheck,
    Verdict,
)
from trefed.privacy.hashing import digest
from trefed.privacy.masking import Totals, mask_all, withhold
from trefed.privacy.sealing import seal, unseal
from trefed.protocol import Sealed, Share
from trefed.site.record import Held, Owed
from trefed.site.turn import Answer, Turn, current_turn

_HAVE_LEFT = "the last sums, which have already left, rested on a small cell"


def pooling_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Hold a share that the site cannot clear alone, which leaves the whole total sealed."""
    reply = call_next(message, context)
    current_turn.get().each(_settle)
    return reply


def owed_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Judge the checks that the last reply left open, before anything else is given."""
    current_turn.get().each(_judge_owed)
    return call_next(message, context)


def _judge_owed(turn: Turn, answer: Answer) -> None:
    task, record = answer.task, answer.analysis.record
    if record.owed and (task.asks or task.blurring or task.finished):
        owed, record.owed = record.owed, None
        pooled = zip(owed.checks, _pooled(turn, answer, owed.question), strict=True)
        verdicts = (check.judge(numbers) for check, numbers in pooled if _can_wait(check))
        for found in (found for verdict in verdicts for found in verdict.findings):
            found.detail += f"; {_HAVE_LEFT}"
            answer.findings.append(found)
        answer.decisions.append(_HAVE_LEFT if answer.findings else "the pooled counts have passed")
        if answer.findings and not task.asks:
            raise Refusal(SMALL_CELL, answer.findings[0].refused.subject)


def _can_wait(check: Check) -> bool:
    return isinstance(check, CellCheck) and check.can_wait and not check.hides


def _settle(turn: Turn, answer: Answer) -> None:
    part, record = answer.part, answer.analysis.record
    if record.held:
        held, record.held = record.held, None
        _judge(turn, answer, held, _pooled(turn, answer, held.question))
    elif part.share and answer.checks:
        held = Held(
            share=part.share,
            checks=answer.checks,
            question=digest("checks", answer.question),
            shown=answer.shown,
        )
        if not answer.analysis.is_chosen:
            part.sealed = _sealed(turn, held) if answer.analysis.pools_counts else None
        elif not answer.analysis.pools_counts:
            _judge(turn, answer, held, (check.shared() for check in held.checks))
            return
        else:
            part.sealed = _sealed(turn, held)
            doubtful = [check for check in held.checks if not check.passes_alone()]
            if not all(map(_can_wait, doubtful)):
                record.held, part.status, part.share = held, "pending", None
                return
            if doubtful:
                record.owed, part.is_owed = Owed(checks=held.checks, question=held.question), True
        for check in held.checks:
            _note(turn, answer, check, Verdict())


def _note(turn: Turn, answer: Answer, check: Check, verdict: Verdict) -> None:
    """Tell a client what was withheld, so that it need not have the same cells pooled again."""
    if isinstance(check, CellCheck) and check.noted_as:
        turn.client(answer, check.table).memory[check.noted_as] = check.withheld_by(verdict)


def _sealed(turn: Turn, held: Held) -> Sealed:
    site, keys = turn.site, turn.run.keys
    numbers = {str(position): check.shared() for position, check in enumerate(held.checks)}
    share = mask_all(numbers, site.name, keys.pairs, held.question)
    return seal(share.pack(), site.name, site.identity, keys.group, held.question)


def _pooled(turn: Turn, answer: Answer, question: bytes) -> Iterable[AnyArray]:
    everyone = unseal(answer.task.relay, turn.site.roster, turn.run.keys.group, question)
    return Totals.of(list(map(Share.unpack, everyone))).values()


def _judge(turn: Turn, answer: Answer, held: Held, numbers: Iterable[AnyArray]) -> None:
    verdicts = [check.judge(pooled) for check, pooled in zip(held.checks, numbers, strict=True)]
    dominated = {
        check.hides[0]
        for check, verdict in zip(held.checks, verdicts, strict=True)
        if isinstance(check, DominanceCheck) and check.of_weights and verdict.hidden
    }
    # Each withheld trial tells the coordinator one bit about a few people.
    answer.analysis.record.withheld += len(dominated)
    if answer.analysis.record.withheld > turn.site.policy.max_withheld:
        raise Refusal(DOMINATED_WEIGHTS, "too many rounds")
    share = held.share
    for check, verdict in zip(held.checks, verdicts, strict=True):
        _note(turn, answer, check, verdict)
        share = withhold(share, verdict.hidden)
        answer.findings += verdict.findings
        answer.blanks = verdict.blanks | answer.blanks
        answer.withheld += [name for name, flags in verdict.hidden.items() if flags.any()]
    answer.part.share, answer.part.dominated, answer.shown = share, bool(dominated), held.shown
