"""The opening exchange, in which a site admits a study and the sites agree keys."""

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from trefed.errors import Reason, Refusal
from trefed.site.turn import current_turn

MASKING_REQUIRED = Reason("masking_required", "its policy requires secure aggregation")


def opening_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Greet in the first round, and check every site's greeting in the second."""
    turn = current_turn.get()
    site, run = turn.site, turn.run
    if turn.is_opening:
        if site.policy.require_masking and not run.study.secure_aggregation:
            raise Refusal(MASKING_REQUIRED)
        policy = site.policy
        turn.greeting = run.handshake.greet(
            policy.min_count, policy.honest_sites, policy.round_counts_to
        )
    elif run.record.keys is None and not turn.is_again:
        run.record.keys = run.handshake.finish(turn.request.greetings)
        run.save()
    return call_next(message, context)
