"""The way from a Strategy's result to the researcher. No result goes round it."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trefed.arrays import Floats
from trefed.errors import AnalysisError
from trefed.formula.inputs import DROPPED, MADE_CELLS, SUMS_BY_LEVEL, UNITS
from trefed.privacy.hashing import digest
from trefed.privacy.masking import Totals
from trefed.protocol import Blurring, Consent, Greeting, Part, Task
from trefed.results import gate
from trefed.results.base import Result
from trefed.results.noise import (
    FEWEST,
    SHORT_OF_REGULAR,
    WITH_A_THIRD_VALUE,
    WITH_MORE_PLACES,
    Noise,
)
from trefed.strategies.loop.findings import Findings
from trefed.strategies.loop.for_sign_off import for_sign_off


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
    min_count = max(greeting.min_count for greeting in greetings)
    step = max(greeting.round_counts_to for greeting in greetings)

    def leaving(whole: Result) -> Result:
        return whole if whole.options.privacy else gate.rounded(whole.for_release(), step)

    gated = _Gated(result, result)
    if not result.options.privacy:
        gated = yield from _gated(result, findings, scales, min_count, beside_lost_row)
    chosen = gated.shown
    if sign_off or gated.may_be_exact:
        parts = yield Task(finished=for_sign_off(leaving(chosen), may_be_exact=gated.may_be_exact))
        wishes = {site: part.release for site, part in parts.items()}
        if gated.may_be_exact and "blurred" not in wishes.values():
            if all(wishes[site] == "exact" for site in gated.asked):
                findings.clear(gated.withdrawn)
                chosen = gated.exact
        elif "blurred" in wishes.values() and not (chosen.blurred or result.options.privacy):
            findings.withdraw(range(len(findings.labels)))
            answers = yield Task(blurring=Blurring(found=[], by_itself=False, at_sign_off=True))
            noise = _noise(_consents(answers), findings, scales, min_count, {""})
            chosen = gate.blurred(chosen, noise, gate.BY_CHOICE)
    if findings.has_news:
        yield Task()
    return Released(leaving(chosen), chosen)


class _Gated(NamedTuple):
    """A result as the gate would have it `shown`, and `exact`.

    It `may_be_exact` if the checkers of the sites that `asked` to see it all say so.
    """

    shown: Result
    exact: Result
    may_be_exact: bool = False
    asked: Sequence[str] = ()
    withdrawn: Sequence[int] = ()


def _gated(
    result: Result,
    findings: Findings,
    scales: Mapping[str, Floats],
    min_count: int,
    beside_lost_row: bool,
) -> Generator[Task, Mapping[str, Part], _Gated]:
    def within(parts: set[str]) -> list[int]:
        return [k for k, part in enumerate(findings.parts) if parts & {"", part}]

    parts = {findings.parts[k] for k in findings.found}
    if result.dropped is None and DROPPED in parts:
        parts.remove(DROPPED)
        findings.withdraw(within({DROPPED}))
    if in_cells := parts & {SUMS_BY_LEVEL, MADE_CELLS}:
        parts -= in_cells
        if FEWEST in scales:
            # The noise for its small cells already allows for each level's people and events.
            findings.withdraw(within(in_cells))
        else:
            parts.add("")
    by_itself = _small_parts(result, min_count) if min_count > 1 else set()
    for_cells = scales.get(FEWEST, np.inf) == np.inf and not (parts or by_itself or beside_lost_row)
    by_itself |= {
        key.removeprefix(WITH_MORE_PLACES)
        for key, people in scales.items()
        if key.startswith(WITH_MORE_PLACES) and people < min_count
    }
    if FEWEST in scales:
        by_itself.add("")
    if "" not in parts | by_itself and _counts_missed_rows(result, scales, min_count):
        by_itself.add(UNITS)
    result = result.without_small(min_count) if min_count > 1 else result
    with_others = (bool(parts - by_itself) and findings.has_history) or beside_lost_row
    if beside_lost_row:
        parts.add("")
    if not (parts := parts | by_itself):
        return _Gated(result, result)
    if not for_cells:
        findings.withdraw(within(parts))
    call = Blurring(
        found=findings.found, by_itself=bool(by_itself), beside_lost_row=beside_lost_row
    )
    answers = yield Task(blurring=call)
    consents = _consents(answers)
    if all(consent.exact for consent in consents):
        findings.clear(within(parts))
        return _Gated(result, result)
    noise = replace(_noise(consents, findings, scales, min_count, parts), for_cells=bool(for_cells))
    if for_cells and FEWEST not in scales:
        # It need only hide some last digits, so no estimate has a cell to allow for.
        noise = replace(noise, behind=dict.fromkeys(noise.behind, np.inf))
    blurred = gate.blurred(result, noise, gate.WITH_OTHERS if with_others else gate.BY_ITSELF)
    asked = [site for site, part in answers.items() if part.sign_off]
    may_be_exact = len(asked) + sum(consent.exact for consent in consents) == len(consents)
    return _Gated(blurred, result, may_be_exact, asked, within(parts))


def _small_parts(result: Result, min_count: int) -> set[str]:
    """Name the parts whose own figures would count a few people."""
    # The gap counts the repeats among singles, or the exceptions among pairs.
    gaps = (abs(rows - each * units) for rows, units in result.units() for each in (1, 2))
    return result.small_parts(min_count) | {"" for gap in gaps if 0 < gap < min_count}


def _counts_missed_rows(result: Result, scales: Mapping[str, Floats], min_count: int) -> bool:
    """Tell whether its people or clusters, times their usual size, are a few from its rows."""
    return any(
        gap < min_count and (rows, units) in result.units()
        for rows, units, gap in scales.get(SHORT_OF_REGULAR, ())
    )


def _consents(answers: Mapping[str, Part]) -> list[Consent]:
    consents = [part.consent for part in answers.values() if part.consent]
    if len(consents) < len(answers):
        raise AnalysisError("a site did not say whether the result may be released")
    return consents


def _noise(
    consents: list[Consent],
    findings: Findings,
    scales: Mapping[str, Floats],
    min_count: int,
    parts: set[str],
) -> Noise:
    totals = Totals.of([consent.people for consent in consents])
    behind = dict(zip(findings.labels, _people(totals), strict=True))
    whole = [k for k in findings.found if not findings.parts[k]]
    # No one estimate answers for a product, so all allow for the few who are behind it.
    overlaps = [behind[findings.labels[k]] for k in whole if findings.tails[k]]
    if np.min(scales.get(WITH_A_THIRD_VALUE, np.inf), initial=np.inf) < min_count:
        # Each of them moves a variance several times as far as anyone else does.
        overlaps.append(float(totals["everyone"]) / 8)
    return Noise(
        key=digest("noise", [consent.key for consent in consents]),
        cohort_key=digest("cohort", [consent.cohort_key for consent in consents]),
        people=int(totals["everyone"]),
        min_count=min_count,
        behind=behind,
        scales=scales,
        parts=frozenset(parts),
        fewest=min([float(scales.get(FEWEST, np.inf)), *overlaps]),
    )


def _people(totals: Totals) -> list[float]:
    """Return the effective number of people behind each vector, or infinity if it adds nothing."""
    with np.errstate(all="ignore"):
        people = np.fmin(totals["squares"] ** 2 / totals["fourth"], totals["people"])
    return [max(float(count), 1.0) if count else np.inf for count in people]
