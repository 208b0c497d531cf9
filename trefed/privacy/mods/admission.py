"""The policy's lists of what is allowed, applied again if a site restarts with others."""

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from trefed.errors import Refusal
from trefed.privacy.admission import METHOD_NOT_ALLOWED, objections
from trefed.site.turn import Answer, Turn, current_turn


def admission_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Refuse a method, dataset or column that the policy does not allow, before any is read."""
    current_turn.get().each(_check)
    return call_next(message, context)


def _check(turn: Turn, answer: Answer) -> None:
    site, analysis = turn.site, answer.analysis
    if analysis.allowed_by is site.policy:
        return
    if site.policy.methods is None and not site.simulated:
        raise Refusal(METHOD_NOT_ALLOWED, analysis.options.method)
    # A simulated site's one dataset answers to the study's name for it.
    dataset = analysis.study.cohort.dataset if site.simulated else analysis.dataset_name
    disclosure = analysis.client_type.disclosure
    for refusal in objections(
        site.policy,
        analysis.study,
        analysis.options,
        disclosure,
        dataset,
        analysis.dataset.table.has,
    ):
        raise refusal
    analysis.allowed_by = site.policy
