"""Who decides: the rules alone, a person where the rules object, or a person every time."""

import time
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from trefed.clients.base import BAD_REQUEST
from trefed.errors import Reason, Refusal
from trefed.formula.inputs import DUMMY
from trefed.privacy.checks import Finding, finding
from trefed.protocol import Finished, Part
from trefed.site.discretion import Discretion
from trefed.site.own_part import own_part
from trefed.site.record import Waiting
from trefed.site.reviews import Decision, Item, Kind, Reviews
from trefed.site.standing import Standing
from trefed.site.study_log import UNDER_STANDING_APPROVAL
from trefed.site.turn import Answer, Turn, current_turn
from trefed.site.types_and_levels import make_offers
from trefed.site.votes import Choice

REJECTED = Reason("rejected", "its output checker rejected {subject}")
REJECTED_FINDING = Reason(
    "rejected_finding", "an output checker rejected a reply, because {subject}"
)
BLANKED = Reason("blanked", "some figures for '{subject}' rest on a few people, and are blank")


def review_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Keep an analysis still while a person has to decide, and let nothing out before they do."""
    turn = current_turn.get()
    if turn.site.clerk:
        turn.site.clerk.hear(turn.run.id)
        turn.site.clerk.take_votes()
    turn.each(_resume)
    reply = call_next(message, context)
    turn.each(_decide)
    if turn.site.store.folder or any(answer.part.refused for answer in turn.answers.values()):
        _clear_moot(turn)
    return reply


def _clear_moot(turn: Turn) -> None:
    """Take from the queue what no analysis waits for any more."""
    reviews, answers = Reviews(turn.site.store), turn.answers.values()
    waiting = [number for number, run in reviews.runs_by_item().items() if run == turn.run.id]
    has_news = any(answer.opens or answer.part.refused for answer in answers)
    for number in waiting if has_news else ():
        item = reviews.item(number)
        if item.kind != "study":
            if turn.run.analysis(item.analysis).record.refused:
                reviews.lapse(number, "its analysis has ended")
        elif all(a.analysis.record.admitted or a.analysis.record.refused for a in answers):
            is_covered = any(answer.opens for answer in answers)
            reviews.lapse(number, "it has a standing approval" if is_covered else "it has ended")


def _resume(turn: Turn, answer: Answer) -> None:
    record, task = answer.analysis.record, answer.task
    # Once a result is signed off, all that is left is to blur it, if a checker has so chosen.
    is_late = bool(task.blurring and task.blurring.at_sign_off and not task.finished)
    is_over = record.finished != is_late or (is_late and (task.asks or task.naming))
    is_still = record.waiting or not record.admitted or is_over
    if (task.asks or task.naming or task.blurring or task.finished) and is_still:
        raise Refusal(BAD_REQUEST, "(it is not waiting for a request)")
    if not record.admitted:
        _admit(turn, answer)
    elif record.waiting:
        _collect(turn, answer, record.waiting)
    elif task.finished:
        if task.asks or record.held:
            raise Refusal(BAD_REQUEST, "(results)")
        record.finished = True
        if answer.analysis.needs_sign_off or (record.may_be_exact and task.finished.may_be_exact):
            _hold_results(turn, answer, task.finished)


def _hold_results(turn: Turn, answer: Answer, finished: Finished) -> None:
    analysis, record = answer.analysis, answer.analysis.record
    has_rows = record.levels is not None and not analysis.options.privacy
    own = own_part(turn.client(answer), finished.model) if has_rows else None
    choices: list[Choice] = ["exact", "blurred"]
    # Noise cannot mend a large model, and a private result has its own.
    if not record.measured or analysis.client_type.disclosure.is_large_model:
        choices = ["approve"]
    elif finished.blurred:
        choices = ["blurred", "exact"] if finished.may_be_exact else ["blurred"]
    blanks = [finding(BLANKED, subject) for subject in record.blanked]
    approved = [found for found in record.approved if found.refused.code != "isolates"]
    findings = [*approved, *record.telling, *blanks]
    shown = finished.model_copy(update={"model": None})
    _hold(turn, answer, "results", [*choices, "reject"], finished=shown, findings=findings, own=own)


def _admit(turn: Turn, answer: Answer) -> None:
    """No data is read for a study until it is approved."""
    site, run, analysis = turn.site, turn.run, answer.analysis
    if site.policy.review != "automated":
        # A standing approval of a method does not stretch to its branches at each site.
        options = run.study.analyses[analysis.branch.parent if analysis.branch else analysis.name]
        datasets = [run.dataset_name, *run.study.linked_tables(options)]
        columns = run.study.columns(options) + run.study.linked_columns(options)
        asked = run.researcher, datasets, options.method, columns
        granted = [
            one
            for one in Standing(site.store).in_force()
            if one.checkers >= site.policy.min_checkers
            and one.covers(run.researcher, run.dataset_name, run.study, options)
        ]
        reviews = Reviews(site.store)
        number = reviews.of_study(run.id)
        is_decided = number is not None and reviews.decision(number) is not None
        if not is_decided and any(one.covers(*asked) for one in site.policy.standing_approvals):
            answer.decisions.append(UNDER_STANDING_APPROVAL)
        elif not is_decided and granted:
            answer.decisions.append(
                f"{UNDER_STANDING_APPROVAL}, which {granted[0].by} gave with item {granted[0].item}"
            )
        else:
            if number is None:
                lasting: list[Choice] = ["standing"] if run.researcher else []
                number = reviews.add(_item(turn, "study", ["approve", *lasting, "reject"]))
                answer.decisions.append(f"the study is held as item {number}")
            if not _approval(turn, answer, number, "the study"):
                return
    analysis.record.admitted = answer.opens = True
    answer.part.dummy = analysis.dataset.table.has(DUMMY)
    if not turn.is_opening:
        answer.part.offers = make_offers(analysis)


def _collect(turn: Turn, answer: Answer, waiting: Waiting) -> None:
    record = answer.analysis.record
    what = "the results" if record.finished else "a reply"
    if decision := _approval(turn, answer, waiting.item, what):
        record.approved += record.findings
        answer.part, record.findings, record.waiting = waiting.part, [], None
        record.released |= answer.part.share is not None
        if decision.choice == "rest":
            record.rest_approved = f"{decision.by}'s approval of the rest, with item {waiting.item}"
        elif record.finished and decision.choice in ("exact", "blurred"):
            answer.part.release = decision.choice


def _approval(turn: Turn, answer: Answer, number: int, what: str) -> Decision | None:
    """Return an item's approval, or leave the analysis waiting for it. A rejection refuses."""
    decision = Reviews(turn.site.store).decision(number)
    if decision is None:
        answer.part = Part(status="review")
    elif decision.choice != "reject":
        answer.decisions.append(f"released on {decision.by}'s approval of item {number}")
    elif findings := answer.analysis.record.findings:
        told = Discretion(answer.analysis).told(findings[0].refused)
        raise Refusal(REJECTED_FINDING, str(told))
    else:
        raise Refusal(REJECTED, what)
    return decision


def _decide(turn: Turn, answer: Answer) -> None:
    part, record, policy = answer.part, answer.analysis.record, turn.site.policy
    if record.finished:
        return
    if answer.opens:
        part.sign_off = answer.analysis.needs_sign_off
    elif not (answer.sums or answer.was_pending or answer.task.naming or answer.task.blurring):
        return
    record.findings = _distinct([*record.findings, *answer.findings], record.approved)
    if record.findings and policy.review == "automated":
        answer.refuse(record.findings[0].refused)
    elif part.status == "pending":
        answer.decisions.append("held for the sites' pooled counts")
    elif record.findings or (policy.review == "manual" and not _is_seen_otherwise(answer)):
        shown = {"offers": part.offers, "shown": answer.shown, "withheld": answer.withheld}
        kind: Kind = "reply"
        choices: list[Choice] = ["approve", "reject"]
        if part.consent:
            kind, choices = "blurring", ["exact" if part.consent.exact else "blurred", "reject"]
        elif policy.review == "manual" and not record.rest_approved:
            choices = ["approve", "rest", "reject"]
        _hold(turn, answer, kind, choices, findings=record.findings, **shown)
    else:
        record.released |= part.share is not None
        word = f"on {record.rest_approved}" if record.rest_approved else "by the rules"
        answer.decisions.append(f"released {word}")


def _is_seen_otherwise(answer: Answer) -> bool:
    """A call to blur needs no approval of its own if the result is then signed off."""
    analysis = answer.analysis
    is_signed_off = answer.task.blurring and analysis.needs_sign_off and not analysis.branch
    return bool(analysis.record.rest_approved or is_signed_off)


def _distinct(findings: list[Finding], approved: list[Finding]) -> list[Finding]:
    accepted = [found.refused for found in approved]
    by_words = {str(found.refused): found for found in findings if found.refused not in accepted}
    return list(by_words.values())


def _hold(turn: Turn, answer: Answer, kind: Kind, choices: list[Choice], **fields: Any) -> None:
    """Only the counts that are sealed for the other sites leave, since those may be waiting."""
    analysis, sealed = answer.analysis, answer.part.sealed
    options = analysis.options.model_dump_json(exclude_none=True, by_alias=True)
    parent = analysis.branch.parent if analysis.branch else ""
    item = _item(
        turn, kind, choices, analysis=analysis.name, parent=parent, options=options, **fields
    )
    number = Reviews(turn.site.store).add(item)
    analysis.record.waiting = Waiting(
        item=number,
        part=answer.part.model_copy(update={"sealed": None}),
    )
    answer.part = Part(status="review", sealed=sealed)
    answer.decisions += [f"held as item {number}", *(str(f.refused) for f in item.findings)]


def _item(turn: Turn, kind: Kind, choices: list[Choice], **fields: Any) -> Item:
    run = turn.run
    return Item(
        kind=kind,
        run=run.id,
        round=turn.request.round,
        researcher=run.researcher,
        dataset=run.dataset_name,
        since=time.time(),
        choices=choices,
        study=run.record.opening.study,
        **fields,
    )
