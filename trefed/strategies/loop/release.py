"""The way from a Strategy's result to the researcher. No result goes round it."""

from collections.abc import Generator, Mapping
from typing import NamedTuple

import numpy as np

from trefed.arrays import Floats
from trefed.errors import AnalysisError
from trefed.formula.inputs import DROPPED
from trefed.privacy.hashing import digest
from trefed.privacy.masking import Totals
from trefed.protocol import Blurring, Finished, Greeting, Part, Task
from trefed.results import gate
from trefed.results.base import Result
from trefed.results.noise import FEWEST, Noise
from trefed.results.tables import format_cell
from trefed.strategies.loop.findings import Findings


class Released(NamedTuple):
    """A result as it leaves, and as it was with any noise but before `for_release` cut it."""

    result: Result
    unabridged: Result


Closing = Generator[Task, Mapping[str, Part], Released]


def release(
    result: Result,
    findings: Findings,
    greetings: list[Greeting],
    scales: Mapping[str, Floats],
    *,
    sign_off: bool,
    beside_lost_row: bool,
) -> Closing:
    """Blur if there are findings, and have the tables signed off if need be.

    A site's row `beside_lost_row` is blurred, or the pooled figure would give the lost one back.
    It costs no exchange unless there is something to tell the sites.
    """
    gate.check_declared(type(result))
    unabridged = result
    if not result.options.privacy:
        min_count = max(greeting.min_count for greeting in greetings)
        unabridged = yield from _blurred(result, findings, scales, min_count, beside_lost_row)
        result = gate.rounded(unabridged.for_release(), max(g.round_counts_to for g in greetings))
    if sign_off:
        yield Task(finished=_as_text(result))
    elif findings.has_news:
        yield Task()
    return Released(result, unabridged)


def _blurred(
    result: Result,
    findings: Findings,
    scales: Mapping[str, Floats],
    min_count: int,
    beside_lost_row: bool,
) -> Generator[Task, Mapping[str, Part], Result]:
    def within(parts: set[str]) -> list[int]:
        return [k for k, part in enumerate(findings.parts) if parts & {"", part}]

    parts = {findings.parts[k] for k in findings.found}
    if result.dropped is None and DROPPED in parts:
        parts.remove(DROPPED)
        findings.withdraw(within({DROPPED}))
    by_itself = result.small_parts(min_count) if min_count > 1 else set()
    if FEWEST in scales:
        by_itself.add("")
    result = result.without_small(min_count) if min_count > 1 else result
    with_others = (bool(parts - by_itself) and findings.has_history) or beside_lost_row
    if beside_lost_row:
        parts.add("")
    if not (parts := parts | by_itself):
        return result
    findings.withdraw(within(parts))
    call = Blurring(
        found=findings.found, by_itself=bool(by_itself), beside_lost_row=beside_lost_row
    )
    answers = yield Task(blurring=call)
    consents = [part.consent for part in answers.values() if part.consent]
    if len(consents) < len(answers):
        raise AnalysisError("a site did not say whether the result may be released")
    if all(consent.exact for consent in consents):
        findings.clear(within(parts))
        return result
    totals = Totals.of([consent.people for consent in consents])
    behind = dict(zip(findings.labels, _people(totals), strict=True))
    whole = [k for k in findings.found if not findings.parts[k]]
    # No one estimate answers for a product, so all allow for the few who are behind it.
    overlaps = [behind[findings.labels[k]] for k in whole if findings.tails[k]]
    noise = Noise(
        key=digest("noise", [consent.key for consent in consents]),
        cohort_key=digest("cohort", [consent.cohort_key for consent in consents]),
        people=int(totals["everyone"]),
        min_count=min_count,
        behind=behind,
        scales=scales,
        parts=frozenset(parts),
        fewest=min([float(scales.get(FEWEST, np.inf)), *overlaps]),
    )
    return gate.blurred(result, noise, with_others=with_others)


def _people(totals: Totals) -> list[float]:
    """Return the effective number of people behind each vector, or infinity if it adds nothing."""
    with np.errstate(all="ignore"):
        people = np.fmin(totals["squares"] ** 2 / totals["fourth"], totals["people"])
    return [max(float(count), 1.0) if count else np.inf for count in people]


def _as_text(result: Result) -> Finished:
    figures = [f"{name}: {format_cell(value)}" for name, value in result.statistics().items()]
    files = [
        f"a saved file, {suffix}, of {len(data):,} bytes" for suffix, data in result.files().items()
    ]
    return Finished(
        title=result.title(),
        tables={
            table.name: [table.columns, *(list(map(format_cell, row)) for row in table.rows)]
            for table in result.tables()
        },
        remarks=[*figures, *result.notes(), *files],
    )
