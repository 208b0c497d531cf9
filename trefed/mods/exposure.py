"""The site's part in the release gate: it measures what a result shows, and hears the ruling."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from trefed.arrays import AnyArray
from trefed.clients.base import BAD_REQUEST
from trefed.clients.measures import Measure
from trefed.data.rows import Rows
from trefed.errors import Reason, Refusal
from trefed.formula.inputs import CELLS_APART
from trefed.privacy.checks import Finding, finding
from trefed.privacy.hashing import derive, digest
from trefed.privacy.masking import mask_all
from trefed.privacy.rules.predictions import prediction_measures
from trefed.privacy.rules.products import products_of
from trefed.privacy.rules.subexpressions import subexpression_measures
from trefed.privacy.sealing import seal, unseal
from trefed.protocol import Blurring, Consent, Measured, Refused, Ruling, Sealed
from trefed.site.blurs import Blurs
from trefed.site.cohorts_apart import cells_apart, members
from trefed.site.exposure import Combinations, Exposure, Sketched
from trefed.site.imputed import sketched_over_tables
from trefed.site.products import unlike_products, with_summaries
from trefed.site.record import AnalysisRecord
from trefed.site.turn import Answer, Turn, current_turn

ISOLATES = Reason(
    "isolates",
    "the exact figures could single out a few people, by themselves or with earlier results (the "
    "differencing rule); use exactly the earlier rows, or rows and groups that differ from them by "
    "at least min_count people",
)
ISOLATES_THROUGH = Reason("isolates_through", "'{subject}' could single out a few people")
TOO_MANY_BLURRED = Reason(
    "too_many_blurred",
    "this researcher has had so many blurred results that their noise could be averaged away (the "
    "max_blurred rule); ask the output checker, or put the analyses on one cohort with "
    "[cohort] complete = [...]",
)
ABANDONED = Reason("abandoned", "the coordinator ended the analysis with no result")


def ruling_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Take rulings first and whatever the analysis is waiting for, so that all sites agree."""
    turn = current_turn.get()
    for answer in turn.answers.values():
        if answer.task.ruling and answer.task.ruling.abandoned and not answer.part.refused:
            answer.refuse(Refused(code=ABANDONED.code))
    turn.each(_record_ruling)
    turn.each(_try_combinations)
    reply = call_next(message, context)
    for answer in turn.answers.values():
        if not answer.part.refused:
            answer.part.tried = answer.tried
    return reply


def exposure_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Measure what is new in each reply, in the study's order, and answer a call to blur."""
    reply = call_next(message, context)
    turn = current_turn.get()
    with np.errstate(all="ignore"):
        turn.each(_consent)
        turn.each(_measure)
    return reply


def _exposure(turn: Turn, answer: Answer) -> Exposure:
    return Exposure(answer.analysis, turn.run.keys.highest_min_count)


def _record_ruling(turn: Turn, answer: Answer) -> None:
    if ruling := answer.task.ruling:
        turn.site.history.settle(answer.analysis.names_of(ruling.cleared))
        turn.site.history.withdraw(answer.analysis.names_of(ruling.withdrawn))
        if not set(ruling.aside) <= turn.run.study.analyses.keys():
            raise Refusal(BAD_REQUEST, "(ruling)")
        for other in map(turn.run.analysis, ruling.aside):
            turn.site.history.withdraw(other.names_of(range(len(other.record.measured))))


def _try_combinations(turn: Turn, answer: Answer) -> None:
    ruling, record = answer.task.ruling or Ruling(), answer.analysis.record
    if not ruling.doubtful:
        return
    if ruling.batch >= len(record.batches) or len(ruling.doubtful) > len(record.measured):
        raise Refusal(BAD_REQUEST, "(ruling)")
    site, keys = turn.site, turn.run.keys
    opened = unseal(ruling.relay, site.roster, keys.group, record.batches[ruling.batch])
    with np.errstate(all="ignore"):
        numbers = _exposure(turn, answer).try_combinations(
            ruling.doubtful, list(map(Combinations.unpack, opened))
        )
    answer.tried = mask_all(numbers, site.name, keys.pairs, digest("tried", answer.question))


def _measure(turn: Turn, answer: Answer) -> None:
    analysis, record = answer.analysis, answer.analysis.record
    if answer.task.ruling and answer.task.ruling.again:
        _measure_again(turn, answer)
    if not answer.sums or analysis.options.privacy:
        return
    has_new_terms = not record.measured or answer.task.learned or answer.task.levels is not None
    if not has_new_terms and not any(sums.measures for sums in answer.sums):
        return

    def measures(table: int) -> Iterator[Measure]:
        if has_new_terms:
            client = turn.client(answer, table)
            yield from chain(
                client.measures(), subexpression_measures(client), prediction_measures(client)
            )
        for ask, sums in zip(answer.task.asks, answer.sums, strict=True):
            yield from chain(*sums.measures) if ask.table == table else ()

    def rows(table: int) -> Rows:
        return turn.client(answer, table).rows

    if has_new_terms or any(ask.step == "open_tables" for ask in answer.task.asks):
        products = products_of(turn.client(answer), analysis.unfiltered_rows)
        turn.site.history.note_products(analysis.owner, with_summaries(products, analysis))
        if not record.measured and (products.crossed or products.splits):
            turn.site.history.note_members(analysis.owner, members(analysis))
    if new := sketched_over_tables(_exposure(turn, answer), analysis, measures, rows):
        answer.exposure, sealed = _batch(turn, answer, new)
        answer.part.measured = Measured(
            labels=[item.label for item in new],
            parts=[item.part for item in new],
            tails=[item.tail for item in new],
            sealed=sealed,
        )


def _measure_again(turn: Turn, answer: Answer) -> None:
    record = answer.analysis.record
    if answer.sums or answer.tried or record.held or record.finished or not record.measured:
        raise Refusal(BAD_REQUEST, "(ruling)")
    numbers, sealed = _batch(turn, answer, _exposure(turn, answer).taken_back())
    question = digest("again", answer.question)
    answer.tried = mask_all(numbers, turn.site.name, turn.run.keys.pairs, question)
    answer.part.measured = Measured(labels=[], parts=[], sealed=sealed)


def _batch(turn: Turn, answer: Answer, new: list[Sketched]) -> tuple[dict[str, AnyArray], Sealed]:
    """Return the numbers for the host, and the combinations for the other sites."""
    site, group, question = turn.site, turn.run.keys.group, digest("combinations", answer.question)
    numbers, found = _exposure(turn, answer).measure(new, derive(group, "marks", question))
    enough = turn.run.keys.highest_min_count
    numbers["unlike"] = unlike_products(site.history, answer.analysis.owner, enough)
    if any(item.label == CELLS_APART for item in new):
        numbers["apart"] = cells_apart(answer.analysis, turn.client(answer))
    answer.analysis.record.batches.append(question)
    few = np.maximum(numbers["people"], numbers["one"] > 0).tolist()
    answer.analysis.record.few |= {item.label: n for item, n in zip(new, few, strict=True)}
    return numbers, seal(found.pack(), site.name, site.identity, group, question)


def _consent(turn: Turn, answer: Answer) -> None:
    asked, record, policy = answer.task.blurring, answer.analysis.record, turn.site.policy
    if not asked:
        return
    if answer.task.asks or record.held or not record.measured:
        raise Refusal(BAD_REQUEST, "(blurring)")
    exposure = _exposure(turn, answer)
    question = digest("blurring", answer.question)
    people = mask_all(exposure.effective_people(), turn.site.name, turn.run.keys.pairs, question)
    blurred = Consent(key=exposure.noise_key(), cohort_key=exposure.cohort_key(), people=people)
    exact = blurred.model_copy(update={"exact": True})
    if asked.at_sign_off:
        answer.part.consent = blurred
        answer.decisions.append("the result is to be blurred, by a checker's choice")
        return
    record.telling = _telling(asked, record)
    if not (policy.protects_differences or (asked.by_itself and policy.has_findings)):
        answer.part.consent, record.telling = exact, []
    elif policy.on_finding == "ask":
        # The checker sees it blurred, so no other TRE is sent figures that this one has not passed.
        answer.part.consent, answer.part.sign_off, record.may_be_exact = blurred, True, True
    elif policy.on_finding == "blur":
        answer.part.consent = blurred
        answer.decisions.append("the result is to be blurred")
        # An analysis's branches are one question, however many sites there are.
        branch = answer.analysis.branch
        key = (
            digest("branches", turn.run.record.opening.study, branch.parent)
            if branch
            else blurred.key
        )
        if Blurs(turn.site.store).count(turn.run.researcher, key) > policy.max_blurred:
            answer.findings.append(
                finding(TOO_MANY_BLURRED, detail="approving releases it blurred")
            )
    else:
        answer.part.consent = exact
        detail = f"{_cause(asked, record.measured)}, and approving releases the exact figures"
        answer.findings.append(finding(ISOLATES, detail=detail))


def _telling(asked: Blurring, record: AnalysisRecord) -> list[Finding]:
    """Say, for a checker at sign-off, what could single people out and how many are here."""
    labels = [record.measured[k] for k in asked.found if 0 <= k < len(record.measured)]
    here = {label: f"it rests on {n} of this site's people" for label, n in record.few.items() if n}
    found = [finding(ISOLATES_THROUGH, label, here.get(label, "")) for label in labels]
    return found or [finding(ISOLATES, detail=_cause(asked, record.measured))]


def _cause(asked: Blurring, labels: list[str]) -> str:
    found = ", ".join(f"'{labels[k]}'" for k in asked.found if 0 <= k < len(labels))
    cause = f"a few people can be found through {found}" if found else "it has a small cell"
    if asked.beside_lost_row:
        cause = "with the pooled result it would give the figures of a site that cannot pass alone"
    return cause
