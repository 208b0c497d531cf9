"""One item's page, and the decision on it."""

import json
import threading
from typing import NamedTuple, cast, get_args

from starlette.responses import Response

from trefed.analyses import parse_study
from trefed.console.visit import Visit, whole_number
from trefed.errors import TrefedError
from trefed.extras import install_command, is_installed
from trefed.report.layout import ShownTable
from trefed.report.plan import statement
from trefed.report.review import outcome, table_of
from trefed.report.sign_off import SignOff, figures_of, plain_findings
from trefed.report.summary import Plainly, Summary
from trefed.runtime.checking import Terms
from trefed.site.votes import Choice

_MOST_ROWS = 60
# A drawing styles itself, and can do nothing else even if it is opened alone.
_FOR_DRAWINGS = "default-src 'none'; style-src 'unsafe-inline'; sandbox"
# matplotlib's style is the whole process's.
_drawing = threading.Lock()


class Offered(NamedTuple):
    """A choice, as the form words it."""

    choice: Choice
    label: str
    hint: str


_WORDS = {
    ("study", "approve"): ("Approve", "This study runs, under the site's rules."),
    ("study", "standing"): ("Approve, and others like it", "Grant a standing approval."),
    ("study", "reject"): ("Reject", "No data is read for what waits."),
    ("reply", "approve"): ("Approve this round", "You are asked again if the policy says so."),
    ("reply", "rest"): ("Approve the rest of this fit", "You are asked again only for a finding."),
    ("reply", "reject"): ("Reject", "This analysis ends. The others go on."),
    ("results", "approve"): ("Release", "The researcher gets what you see."),
    ("results", "exact"): ("Release exact", "If the other sites agree."),
    ("results", "blurred"): (
        "Release blurred",
        "With noise that hides any one person. What it takes from results already passed stays.",
    ),
    ("results", "reject"): ("Withhold", "The researcher gets none of this."),
}


def show(visit: Visit, fault: TrefedError | None = None) -> Response:
    """Show an item, and any fault in the decision that was just tried."""
    try:
        item, seen = visit.checking.desk.item(visit.number)
    except TrefedError:
        return visit.gone(f"item {visit.number} has been decided, or has lapsed")
    for queued, agreed in visit.queue.decided:
        if queued.number == visit.number:
            return visit.gone(f"{agreed.by} has already decided item {visit.number}")
    kind = "results" if item.kind == "blurring" else item.kind
    log = visit.checking.desk.study(item.run)
    study = parse_study(json.loads(item.study or (log.study if log else "{}")))
    values: dict[str, object] = {
        "item": item,
        "seen": seen.hex(),
        "queued": next((one for one in visit.queue.waiting if one.number == visit.number), None),
        "offered": [Offered(choice, *_WORDS[kind, choice]) for choice in item.choices],
        "fault": fault,
    }
    if item.kind == "study":
        policy, person = visit.overview.policy, visit.checking.person_in(item.dataset)
        values["summary"] = Summary.of(study, policy, person)
        values["statement"] = statement(study, policy)
        values["earlier"] = visit.checking.desk.studies_before(log) if log else 0
        values["started"] = [k for k, sent in log.analyses.items() if sent.standing] if log else []
        values["methods"] = sorted({options.method for options in study.analyses.values()})
    else:
        values["plainly"] = Plainly.of(study, item.parent or item.analysis)
        blanks = [found for found in item.findings if found.refused.code == "blanked"]
        values["findings"] = plain_findings(f for f in item.findings if f not in blanks)
        values["blanks"] = plain_findings(blanks)
        values["laid_out"] = lambda array: ShownTable.of(table_of(array, _MOST_ROWS))
        values["sign_off"] = SignOff.of(item, item.finished) if item.finished else None
        values["to_draw"] = "" if is_installed("report") else install_command("report")
    page = {"study": "study.html", "results": "results.html"}.get(item.kind, "reply.html")
    return visit.page(page, 400 if fault else 200, **values)


def decide(visit: Visit) -> Response:
    """Take a checker's choice and reason."""
    form = visit.form
    try:
        if form.get("choice") not in get_args(Choice):
            raise TrefedError("choose what is to happen")
        choice, terms = cast("Choice", form["choice"]), Terms()
        if choice == "standing":
            terms = Terms(whole_number(form.get("days", "")), "any_column" in form)
        _, seen = visit.checking.desk.item(visit.number)
        if form.get("seen") != seen.hex():
            form.clear()  # Or the page would offer that choice, ready made, for this item.
            raise TrefedError("this is not the item that you read; read it again")
        checker, why = visit.session.checker, form.get("why", "")
        agreed = visit.checking.decide(checker, visit.number, seen, choice, why, terms)
    except TrefedError as error:
        return show(visit, error)
    return visit.done(outcome(visit.number, agreed), "/")


def figure(visit: Visit) -> Response:
    """Draw one of a result's figures."""
    if not is_installed("report"):
        return visit.gone(f"figures need: {install_command('report')}")
    from trefed.report.drawing.files import files_of

    try:
        item, _ = visit.checking.desk.item(visit.number)
        chosen = figures_of(item.finished)[visit.request.path_params["position"]]
    except (TrefedError, IndexError):
        return visit.gone("there is no such figure")
    with _drawing:
        (drawn,) = files_of([chosen], [])
    headers = {"Content-Security-Policy": _FOR_DRAWINGS}
    return Response(drawn["svg"], media_type="image/svg+xml", headers=headers)
