"""What has left, study by study."""

import json
from collections.abc import Iterator

from starlette.responses import Response

from trefed.analyses import parse_study
from trefed.console.visit import Visit
from trefed.errors import TrefedError
from trefed.options.study import Study
from trefed.report.summary import Summary
from trefed.results.tables import Cell, Table
from trefed.site.study_log import Sent, StudyLog

_COLUMNS = [
    *("began (UTC)", "run", "researcher", "dataset", "analysis", "method", "columns", "outcome"),
    *("replies with sums", "first left (UTC)", "last left (UTC)", "categories named"),
    *("on whose word", "decisions", "epsilon", "delta"),
]


def studies(visit: Visit) -> Response:
    """List the studies, newest first, under what each dataset has spent."""
    desk = visit.checking.desk
    paging = visit.paging(desk.count_studies(visit.search))
    found = desk.studies(visit.search, paging.first, paging.size)
    return visit.page("history.html", studies=found, paging=paging, word=word, outcome=outcome)


def study(visit: Visit) -> Response:
    """Show one study: what left for each analysis, and every decision."""
    if (log := visit.checking.desk.study(visit.request.path_params["run"])) is None:
        return visit.gone("this site has had no such study")
    parsed, summary = _parsed(log), None
    if parsed:
        summary = Summary.of(parsed, visit.overview.policy, visit.checking.person_in(log.dataset))
    return visit.page("past.html", log=log, summary=summary, word=word, outcome=outcome)


def export(visit: Visit) -> Response:
    """Give a line for each analysis. No cell can be taken for a formula."""
    rows = [row for log in visit.checking.desk.studies(visit.search) for row in _lines(log)]
    return Response(
        # Excel takes a file for UTF-8 only if it starts with this mark.
        Table("history", _COLUMNS, rows).csv().encode("utf-8-sig"),
        media_type="text/csv",
        headers={"Content-Disposition": 'attachment; filename="history.csv"'},
    )


def word(log: StudyLog, name: str | None = None) -> str:
    """Say on whose word a study, or one of its analyses, went ahead or was stopped."""
    chosen = [sent for key, sent in log.analyses.items() if name in (None, key)]
    people = [
        person
        for decided in log.decisions
        if decided.choice not in ("", "first", "withdraw")
        and (
            name is None or decided.analysis == name or not (decided.analysis or chosen[0].standing)
        )
        for person in decided.by.split(" and ")
    ]
    standing = [sent.standing.removeprefix("admitted under ") for sent in chosen if sent.standing]
    by_rules = ["the rules alone"] if any(sent.first for sent in chosen) else []
    return "; ".join(dict.fromkeys([*standing, *people] or by_rules))


def outcome(log: StudyLog, name: str | None = None) -> str:
    """Say in a word what became of an analysis, or count that over a study.

    A site is not told that a result has been delivered, so it can say only what it sent.
    """
    if name is not None:
        return _outcome(log, name, log.analyses[name])
    each = [outcome(log, key) for key in log.analyses]
    if len(set(each)) == 1:
        return each[0]
    return ", ".join(f"{each.count(one)} {one}" for one in dict.fromkeys(each)) or "refused"


def _outcome(log: StudyLog, name: str, sent: Sent) -> str:
    own = [decided.choice for decided in log.decisions if decided.analysis == name]
    of_study = [decided.choice for decided in log.decisions if not decided.analysis]
    if "reject" in own or ("reject" in of_study and not sent.standing):
        return "rejected"
    if sent.refused:
        return "stopped" if sent.sums else "refused"
    if sent.is_held:
        return "lapsed" if "" in own[-1:] or (not own and "" in of_study) else "waiting"
    if "exact" in own or "blurred" in own:
        return "passed exact" if own[-1] == "exact" else "passed blurred"
    return "blurred" if sent.blurred else "answered"


def _parsed(log: StudyLog) -> Study | None:
    """A study of years ago may name a plug-in that has since been removed."""
    try:
        return parse_study(json.loads(log.study))
    except (TrefedError, ValueError):
        return None


def _lines(log: StudyLog) -> Iterator[list[Cell]]:
    parsed = _parsed(log)
    for name, sent in log.analyses.items():
        options = parsed.analyses.get(name) if parsed else None
        privacy = options.privacy if options and sent.sums else None
        decisions = (d for d in log.decisions if d.analysis in ("", name))
        yield [
            *(log.began, log.run, log.researcher, log.dataset, name),
            options.method if options else None,
            ", ".join(parsed.columns(options)) if parsed and options else None,
            *(outcome(log, name), sent.sums, sent.first, sent.last),
            " | ".join(f"{k}: {', '.join(levels)}" for k, levels in sent.levels.items() if levels),
            word(log, name),
            " | ".join(f"{decided.time} {decided.summary}" for decided in decisions),
            *((privacy.epsilon, privacy.delta) if privacy else (None, None)),
        ]
