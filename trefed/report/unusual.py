"""What in a study a checker should look at twice. It needs no data, and refuses nothing."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from trefed.analyses import analysis_for
from trefed.errors import Refusal
from trefed.formula import grammar
from trefed.formula.literals import day_of
from trefed.formula.names import folded
from trefed.formula.syntax import Node
from trefed.mods.opening import MASKING_REQUIRED
from trefed.options.base import Options
from trefed.options.study import Study
from trefed.privacy.admission import objections
from trefed.privacy.policy import Policy
from trefed.report.phrases import Phrase, phrase

Level = Literal["refused", "look", "note"]

_IDENTIFYING = re.compile(
    r"(.*[^a-z])?(id|pid|uid|nhs|chi|mrn|ssn|dob|postcode|zip|zipcode|address|surname|name|email"
    r"|phone|birth.?date|date.?of.?birth)(.?(no|num|number))?"
)
# Codes and grades are small whole numbers, and years are in this range.
_LARGEST_CODE, _YEARS = 20, range(1900, 2101)
_MOST_CONDITIONS, _MOST_ANALYSES = 5, 20
_HUGE = 1e6
# Of their own size, how near two limits lie when they close in on a value.
_NARROW = 0.01


class Remark(NamedTuple):
    """One thing, and the `analyses` that it is true of. With none, it is of the whole study."""

    level: Level
    words: Phrase
    analyses: tuple[str, ...] = ()


def unusual(study: Study, policy: Policy, person: str | None = None) -> list[Remark]:
    """Return the remarks, gravest first. `person` is the column of the site's ids, if known."""
    where: dict[tuple[Level, Phrase], list[str]] = {key: [] for key in _of_study(study, policy)}
    for name, options in study.analyses.items():
        for key in dict.fromkeys(_of_analysis(study, options, policy, person)):
            where.setdefault(key, []).append(name)
    remarks = [Remark(level, words, tuple(names)) for (level, words), names in where.items()]
    return sorted(remarks, key=lambda remark: ("refused", "look", "note").index(remark.level))


def _of_study(study: Study, policy: Policy) -> Iterator[tuple[Level, Phrase]]:
    if not study.secure_aggregation:
        yield "look", phrase("Its sums are not masked, so the coordinator reads this site's own.")
        if policy.require_masking:
            yield "refused", _refused(Refusal(MASKING_REQUIRED))
    if len(study.analyses) > _MOST_ANALYSES:
        yield "note", phrase(f"It has {len(study.analyses)} analyses, which is a great many.")
    exact = [options for options in study.analyses.values() if not options.privacy]
    groups = {frozenset(node.text for node in filters(study, options)) for options in exact}
    if len(groups) > 1 and not policy.protects_differences:
        words = "Its analyses are of different groups, and this policy lets them be subtracted."
        yield "look", phrase(words)


def _of_analysis(
    study: Study, options: Options, policy: Policy, person: str | None
) -> Iterator[tuple[Level, Phrase]]:
    disclosure = analysis_for(options).client.disclosure
    for refusal in objections(policy, study, options, disclosure, study.cohort.dataset):
        yield "refused", _refused(refusal)
    valued = [item.node for item in study.inputs(options) if item.role != "group"]
    written = [*valued, *filters(study, options)]
    names = study.needed(written)
    ids = {folded(name) for name in (person, study.cohort.person) if name}
    for name in [*(k for k in names if k not in study.derive), *study.linked_columns(options)]:
        if folded(name) in ids:
            yield "look", phrase("It uses {name}, the column that identifies people.", name=name)
        elif _IDENTIFYING.fullmatch(name.casefold()):
            yield "look", phrase("It uses {name}, which may identify people.", name=name)
    written += [node for name in names for node in study.made_from(name)]
    written += [node for name in names if (one := study.summary(name)) for node in one.nodes]
    yield from (("look", words) for words in _aimed([p for n in written for p in n.walk()]))
    if (count := len(filters(study, options))) > _MOST_CONDITIONS:
        yield "look", phrase(f"It chooses people by {count} conditions, which few may meet.")
    if disclosure.is_large_model and not options.privacy:
        words = "It trains a large model, which can remember the people that it learned from."
        yield "look", phrase(f"{words} You will be asked to sign it off.")
        if getattr(options, "holdout", None) == 0:
            yield "look", phrase("It holds no one out, so what it remembers cannot be measured.")
    if options.at_each_site(study.analyses, ""):
        yield "look", phrase("It gives each site's own figures, by the site's name.")
    if sites := study.sites_of(options):
        level: Level = "look" if len(sites) == 1 else "note"
        yield level, phrase("It is only of the people at {sites}.", sites=sorted(sites))
    if options.privacy:
        yield "note", phrase(f"It spends ε = {options.privacy.epsilon:g} of the privacy budget.")


def filters(study: Study, options: Options) -> list[Node]:
    """Return the conditions that the study wrote, without those that its method adds."""
    implied = set(options.conditions()) - set(Options.conditions(options))
    return [node for node in study.conditions(options) if node not in implied]


def _refused(refusal: Refusal) -> Phrase:
    return phrase(
        "The site's rules stop it, since {reason}.", reason=str(refusal).partition("; ")[0]
    )


def _aimed(parts: list[Node]) -> Iterator[Phrase]:
    """Find the ways in which an expression can be aimed at someone whose values are known."""
    for part in (part for part in parts if part.kind == "infix"):
        if part.value in grammar.EQUALITIES + grammar.MEMBERSHIPS:
            sides = (item for side in part.args for item in _items(side))
            if any(map(_is_particular, sides)):
                yield phrase("{test} picks people by an exact value.", test=part.text)
        elif part.value in ("*", "/", "^", "**"):
            size = max(abs(_number(side) or 0) for side in part.args)
            if size >= (10 if part.value in ("^", "**") else _HUGE):
                words = "{part} magnifies some values so much that a few people may stand out."
                yield phrase(words, part=part.text)
    limits = dict.fromkeys(_limits(parts))
    for (subject, low, test), (other, high, second) in (
        (one, two) for one in limits if ">" in one[2].value for two in limits if "<" in two[2].value
    ):
        is_near = 0 < high - low <= _NARROW * abs(high) and not (low in _YEARS and high in _YEARS)
        if subject == other and is_near:
            yield phrase("{tests} leave a very narrow range.", tests=[test.text, second.text])


def _limits(parts: Iterable[Node]) -> Iterator[tuple[str, float, Node]]:
    for part in parts:
        is_ordering = part.kind == "infix" and part.value in grammar.ORDERINGS
        if is_ordering and (limit := _number(part.args[1])) is not None:
            yield part.args[0].text, limit, part


def _items(node: Node) -> Iterable[Node]:
    return node.args if node.kind == "list" or node.calls("c") else [node]


def _number(node: Node) -> float | None:
    if node.kind == "prefix" and node.value == "-" and (size := _number(node.args[0])):
        return -size
    return float(node.value) if node.kind == "number" else None


def _is_particular(node: Node) -> bool:
    if (value := _number(node)) is None:
        return day_of(node) is not None
    return not value.is_integer() or (abs(value) > _LARGEST_CODE and value not in _YEARS)
