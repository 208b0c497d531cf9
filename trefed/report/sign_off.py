"""A finished result as its checker reads it, with each finding beside the figures that it is of."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from pydantic import TypeAdapter, ValidationError

from trefed.privacy.checks import Finding
from trefed.protocol import Finished
from trefed.report.layout import ShownTable
from trefed.report.phrases import Phrase, phrase
from trefed.results.figures import Figure
from trefed.results.tables import Table
from trefed.site.own_part import FALSE_ALARMS, OwnPart
from trefed.site.reviews import Item

_TELLING = "could single out a few people, alone or with earlier results."
# By a finding's code: its words, and those that go beside a row.
_PLAINLY = {
    "small_cell": ("One group of {subject} has too few people.", "Too few people"),
    "few_rows": ("Too few people are left in it.", ""),
    "too_many_parameters": ("The model has so many parameters that it could echo its people.", ""),
    "dominated": ("A few people make up most of {subject}.", "A few people dominate"),
    "dominated_weights": ("A few people carry nearly all the weight in {subject}.", ""),
    "isolates": (f"Exact figures {_TELLING}", ""),
    "isolates_through": (f"Exact figures for {{subject}} {_TELLING}", "Could single people out"),
    "blanked": (
        "The rules have blanked or merged what rests on too few people in {subject}.",
        "Has blanks",
    ),
    "too_many_blurred": ("This researcher's many blurred results could be averaged together.", ""),
}
_NUMBER = re.compile(r"[-−<]?[\d,]*\.?\d+(e[-+]?\d+)?( \(.*\))?|–|")
# Of the area under the curve: where a model starts to remember, and where it plainly does.
_SOME, _MUCH = 0.55, 0.65
_CAUTION = (
    "This is the simplest test, on this site's people. A cleverer one may do better, and so may "
    "many like models together."
)

Explained = tuple[Phrase, str]


def plain_findings(findings: Iterable[Finding]) -> list[Explained]:
    """Put findings into a checker's words, without the advice that is for the researcher.

    One difference between two cohorts shows in every term, so those are told as one.
    """
    alike: dict[tuple[str, str], list[Finding]] = {}
    for found in findings:
        code = found.refused.code
        is_merged = code in ("isolates_through", "blanked")
        alike.setdefault((code, "" if is_merged else str(found.refused)), []).append(found)
    explained = []
    for (code, whole), same in alike.items():
        words = _PLAINLY.get(code, ("{subject}.", ""))[0]
        subjects = [one.refused.subject for one in same]
        quoted = subjects if code in _PLAINLY else whole.partition("; ")[0]
        detail = next((one.detail for one in same if one.detail), "")
        explained.append((phrase(words, subject=quoted), detail))
    return explained


class ModelRisk(NamedTuple):
    """What a large model gives away, in words."""

    level: Literal["good", "look", "bad"]
    verdict: str
    evidence: str
    caution: str = _CAUTION

    @classmethod
    def of(cls, own: OwnPart) -> Self:
        """Judge a model. It passes only if the test had enough people to have shown a fault."""
        if (recall := own.recall) is None:
            why = "None of this site's people were held out, or the model was not sent."
            return cls("bad", "That cannot be measured.", why, "Assume that it does.")
        doubt = 1.96 * recall.error
        evidence = (
            f"Given one of the {recall.trained:,} people here that it learned from, and one of the "
            f"{recall.held_out:,} that it never saw, its errors tell which is which "
            f"{recall.auc:.0%} of the time, give or take {100 * doubt:.0f} points. A test that "
            f"wrongly names {FALSE_ALARMS:.0%} of the unseen finds {recall.caught:.0%} of those "
            "that it learned from."
        )
        is_beyond_chance = recall.auc - doubt > 0.5
        if is_beyond_chance and (recall.auc >= _MUCH or recall.caught >= 5 * FALSE_ALARMS):
            return cls("bad", "Yes, clearly.", evidence)
        if is_beyond_chance and recall.auc >= _SOME:
            return cls("look", "Somewhat.", evidence)
        if recall.auc + doubt >= _MUCH:
            return cls("look", "Too few people are here to tell.", evidence)
        return cls("good", "Little or not at all, by this test.", evidence)


@dataclass(frozen=True)
class SignOff:
    """Each table has a few words on the findings of its rows, by position, with their details."""

    tables: list[tuple[ShownTable, dict[int, list[tuple[str, str]]]]]
    figures: list[Figure]
    model: ModelRisk | None

    @classmethod
    def of(cls, item: Item, finished: Finished) -> Self:
        """Lay a result out. A finding goes beside the first row that it is about."""
        tables = [_shown(name, finished) for name in finished.tables]
        beside: list[dict[int, list[tuple[str, str]]]] = [{} for _ in tables]
        rows = [(k, *row) for k, table in enumerate(tables) for row in enumerate(_row_names(table))]
        for found in item.findings:
            mark = _PLAINLY.get(found.refused.code, ("", ""))[1] or "See above"
            for k, position, names in rows:
                if _is_about(found.refused.subject, names):
                    beside[k].setdefault(position, []).append((mark, found.detail))
                    break
        model = ModelRisk.of(item.own) if item.own and item.own.is_model else None
        return cls(list(zip(tables, beside, strict=True)), figures_of(finished), model)


def figures_of(finished: Finished | None) -> list[Figure]:
    """Read a result's figures, which came from outside. If they make no sense there are none."""
    try:
        return TypeAdapter(list[Figure]).validate_json(finished.figures) if finished else []
    except ValidationError:
        return []


def _shown(name: str, finished: Finished) -> ShownTable:
    columns, *rows = finished.tables[name]
    table = Table(name, columns, [[*row] for row in rows], minor=name in finished.minor)
    is_text = [not all(_NUMBER.fullmatch(row[k]) for row in rows) for k in range(len(columns))]
    return replace(ShownTable.of(table), is_text=is_text)


def _row_names(table: ShownTable) -> list[list[str]]:
    """Return each row's first two cells. A row that goes on from the one above takes its name."""
    names, heading = [], ""
    for row in table.rows:
        heading = row[0] or heading
        names.append([heading, *row[1:2]])
    return names


def _is_about(subject: str, names: list[str]) -> bool:
    """A term is written `x`, `x[T.level]` or `x, mean (SD)`, and a level's measure `x[level]`."""
    variable, _, level = subject.removesuffix("]").partition("[")
    first, *rest = (name.replace("[T.", "[") for name in names)
    if not subject or first == subject.replace("[T.", "["):
        return bool(subject)
    if level:
        return first.partition(",")[0] == variable and level.removeprefix("T.") in rest
    return re.split(r"[\[,]", first)[0] == variable
