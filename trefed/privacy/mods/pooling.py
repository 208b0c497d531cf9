"""The sites' own check of pooled counts, which the coordinator relays but cannot read or forge."""

from collections.abc import Iterable, Sequence

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from trefed.arrays import AnyArray
from trefed.privacy.checks import Check, Held, check_slots
from trefed.privacy.hashing import digest
from trefed.privacy.masking import mask, withhold
from trefed.privacy.sealing import seal, unseal
from trefed.protocol import Share
from trefed.site.turn import Answer, Turn, current_turn


def pooling_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Hold a share that the site cannot clear alone, which leaves the whole total sealed."""
    reply = call_next(message, context)
    current_turn.get().each(_settle)
    return reply


def _settle(turn: Turn, answer: Answer) -> None:
    part, record, checks = answer.part, answer.analysis.record, answer.checks
    if record.held:
        held, record.held = record.held, None
        pooled = unseal(answer.task.relay, turn.site.roster, turn.run.keys.group, held.question)
        part.share = _judged(held.share, held.checks, pooled.values())
    elif part.share and checks and not answer.analysis.pools_counts:
        part.share = _judged(part.share, checks, (check.numbers for check in checks))
    elif part.share and checks:
        site, keys = turn.site, turn.run.keys
        question = digest("checks", answer.question)
        numbers = {str(position): check.numbers for position, check in enumerate(checks)}
        counts = mask(check_slots(checks), numbers, site.name, keys.pairs, question)
        part.sealed = seal(counts, site.name, site.identity, keys.group, question)
        if not all(check.passes_alone() for check in checks):
            record.held = Held(share=part.share, checks=checks, question=question)
            part.status, part.share = "pending", None


def _judged(share: Share, checks: Sequence[Check], numbers: Iterable[AnyArray]) -> Share:
    for check, pooled in zip(checks, numbers, strict=True):
        share = withhold(share, check.judge(pooled))
    return share
