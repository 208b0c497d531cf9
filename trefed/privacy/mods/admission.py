"""The policy's lists of what is allowed, applied again if a site restarts with others."""

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from trefed.errors import Reason, Refusal
from trefed.privacy.admission import METHOD_NOT_ALLOWED, NO_BUDGET, objections
from trefed.site.refusals import Refusals
from trefed.site.turn import Answer, Turn, current_turn

TOO_MANY_REFUSALS = Reason(
    "too_many_refusals",
    "it has refused too many of this researcher's analyses in the last day (the "
    "max_refusals_a_day rule); rehearse in a simulation, and try again later",
)


def admission_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Refuse a method, dataset or column that the policy does not allow, before any is read."""
    turn = current_turn.get()
    turn.each(_check)
    turn.each(_ration)
    allowed = [answer for answer in turn.answers.values() if not answer.part.refused]
    reply = call_next(message, context)
    for answer in allowed:
        if answer.part.refused:
            Refusals(turn.site.store).add(turn.run.researcher)
    return reply


def _ration(turn: Turn, answer: Answer) -> None:
    """Each refusal gives a bit of the data away, and enough of them would spell out a value."""
    if not answer.analysis.record.released and (turn.is_opening or answer.task.asks):
        refused = Refusals(turn.site.store).in_last_day(turn.run.researcher)
        if refused >= turn.site.policy.max_refusals_a_day:
            raise Refusal(TOO_MANY_REFUSALS)


def _check(turn: Turn, answer: Answer) -> None:
    site, analysis = turn.site, answer.analysis
    if analysis.allowed_by is site.policy:
        return
    if site.policy.methods is None and not site.simulated:
        raise Refusal(METHOD_NOT_ALLOWED, analysis.options.method)
    if analysis.options.privacy and site.policy.budget is None and not site.simulated:
        raise Refusal(NO_BUDGET)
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
