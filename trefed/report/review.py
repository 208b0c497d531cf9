"""What an output checker reads."""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from textwrap import shorten

import numpy as np

from trefed.analyses import parse_study
from trefed.errors import printable
from trefed.privacy.policy import Policy
from trefed.report.plan import statement
from trefed.report.sign_off import ModelRisk, plain_findings
from trefed.report.summary import Summary
from trefed.results.tables import Cell, Table, format_cell
from trefed.site.checker_view import Labelled
from trefed.site.desk import Queued
from trefed.site.reviews import Item
from trefed.site.standing import Granted
from trefed.site.votes import Agreement

_DONE = {
    "reject": "rejected",
    "blurred": "approved, to leave blurred",
    "approve": "approved",
    "exact": "approved, to leave exact",
    "rest": "approved, with the rest of its fit",
    "standing": "approved, with a standing approval",
}
_WIDEST = 12
_ASKS = {
    "study": "asks to begin. No data has been read for it.",
    "reply": "has this reply ready. Its sums leave masked, unless the study says otherwise.",
    "blurring": "has finished, and its exact figures could single out a few people.",
    "results": "has finished. The researcher gets these tables, pooled over all the sites.",
}


def queue(
    items: Sequence[Queued],
    is_alive: Callable[[Queued], bool],
    decided: int,
    granted: list[Granted],
) -> str:
    """List what is waiting, and the standing approvals that checkers have given."""
    columns = ["item", "kind", "researcher", "run", "analysis", "findings", "since", "state"]
    rows: list[list[Cell]] = [
        [
            *(one.number, one.kind, one.researcher, one.run[:8]),
            shorten(one.analysis, 40, placeholder=" ...") if one.kind == "study" else one.analysis,
            one.findings,
            moment(one.since),
            "running" if is_alive(one) else _quiet(one),
        ]
        for one in items
    ]
    lines = [Table("", columns, rows).text() if rows else "Nothing is waiting for review."]
    notes = [f"Item {one.number} has {vote.by}'s approval." for one in items for vote in one.votes]
    if decided:
        notes.append(f"Decisions that the node has yet to take in: {decided}.")
    notes += [
        f"Item {one.item} gave {one.terms.researcher} a standing approval to {moment(one.until)}."
        for one in granted
    ]
    return "\n".join([*lines, *map(printable, notes)])


def _quiet(one: Queued) -> str:
    return f"quiet since {moment(one.heard)}" if one.heard else "ended"


def moment(seconds: float) -> str:
    """Write a time by this machine's clock."""
    return f"{datetime.fromtimestamp(seconds):%d %b %Y, %H:%M}".removeprefix("0")


def outcome(number: int, agreed: Agreement | None) -> str:
    """Say what a vote came to."""
    if agreed is None:
        return f"Item {number} has your approval, and needs another checker's."
    return f"Item {number} is {_DONE[agreed.choice]}."


def describe(
    number: int, item: Item, policy: Policy, person: str | None, most_rows: int | None
) -> str:
    """Show one item, with its values unmasked and the rules' findings."""
    choices = ", ".join(f"--{choice}" for choice in item.choices)
    return "\n\n".join([*_paragraphs(number, item, policy, person, most_rows), f"Give: {choices}"])


def _paragraphs(
    number: int, item: Item, policy: Policy, person: str | None, most_rows: int | None
) -> Iterator[str]:
    what = f"Analysis '{item.analysis}'" if item.analysis else "A study"
    yield printable(
        f"Item {number}: run {item.run}, round {item.round}, dataset '{item.dataset}', "
        f"researcher {item.researcher or 'not known'}."
    )
    yield printable(f"{what} {_ASKS[item.kind]}")
    if item.kind == "study":
        study = parse_study(json.loads(item.study))
        yield Summary.of(study, policy, person).markdown(formulas=True)
        yield "--full gives all the detail." if most_rows else statement(study, policy)
        return
    yield printable(f"Options: {item.options}")
    for words, detail in plain_findings(item.findings):
        own = f" For you alone: {detail}." if detail else ""
        yield printable(f"FINDING: {words.markdown()}{own}")
    if item.own:
        yield f"For you alone: {item.own.people:,} of its people are at this site."
        if item.own.is_model:
            risk = ModelRisk.of(item.own)
            yield f"Does the model give away who it learned from? {' '.join(risk[1:])}"
    if item.finished:
        yield printable(item.finished.title)
        for name, lines in item.finished.tables.items():
            table = Table(name, lines[0], [[*line] for line in lines[1:]])
            yield f"{printable(name)}\n{table.text(most_rows)}"
        single = [f"{name}: {value}" for name, value in item.finished.statistics.items()]
        yield "\n".join(map(printable, [*single, *item.finished.remarks]))
        return
    if not item.findings:
        releases = f"Approving releases it {item.choices[0]}."
        yield releases if item.kind == "blurring" else "The rules find nothing wrong."
    for label, offer in item.offers.items():
        levels = f", with levels {', '.join(offer.levels)}" if offer.levels else ""
        rare = ", and has levels too rare to name" if offer.has_rare else ""
        yield printable(f"Goes out unmasked: '{label}' is {offer.kind}{levels}{rare}")
    for shown in item.shown:
        yield f"Question: {shown.meaning}"
        yield from (_array("Came in", array, most_rows) for array in shown.parameters)
        for array in shown.sums:
            blanked = " (the rules blank some or all of it)" * (array.name in item.withheld)
            yield _array(f"Goes out{blanked}", array, most_rows)


def _array(direction: str, array: Labelled, most_rows: int | None) -> str:
    heading, table = f"{direction}: {array.meaning}", table_of(array)
    if not np.ndim(array.values):
        return f"{heading} = {format_cell(table.rows[0][1])}"
    return f"{heading}\n{table.text(most_rows)}"


def table_of(array: Labelled, most_rows: int | None = None) -> Table:
    """Lay out a parameter or a sum, or its first rows."""
    values = np.asarray(array.values, float)
    axes = [
        labels or [str(k + 1) for k in range(size)]
        for labels, size in zip(array.labels, values.shape, strict=True)
    ]
    columns = axes.pop() if values.ndim > 1 and values.shape[-1] <= _WIDEST else ["value"]
    places, lines = np.ndindex(*map(len, axes)), values.reshape(-1, len(columns) or 1)
    rows: list[list[Cell]] = [
        [", ".join(axis[k] for axis, k in zip(axes, place, strict=True)), *map(_number, line)]
        for place, line in zip(places, lines[:most_rows].tolist(), strict=False)
    ]
    return Table(array.meaning, ["", *columns], rows)


def _number(value: float) -> Cell:
    return int(value) if value.is_integer() and abs(value) < 1e15 else value
