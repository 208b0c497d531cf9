"""Agreeing column types and levels from what the sites offer."""

from collections import Counter
from collections.abc import Mapping

from trefed.errors import AnalysisError, Refusal, did_you_mean, nearest
from trefed.formula.factors import in_crossed_order, references_of, values_of
from trefed.formula.inputs import (
    LIMITS_IN_NUMBERS,
    NUMBERS_AS_TEXT,
    TEXT_IN_NUMBERS,
    Input,
    Levels,
    has_limits,
    one_level,
)
from trefed.formula.literals import is_code, level_number
from trefed.options.base import FormulaOptions, Options
from trefed.options.study import Study
from trefed.privacy.checks import FEW_ROWS
from trefed.protocol import Offer
from trefed.strategies.opening.codings import in_declared_order
from trefed.strategies.rounds import Rounds, ask

Offers = Mapping[str, Mapping[str, Offer]]
"""Each site's offers, by the label of the input."""


def agree_levels(study: Study, options: Options, offers: Offers) -> Levels:
    """Return the levels of every input that is a factor. Those given no order are sorted."""
    agreed = {}
    for item in options.inputs():
        if item.role in ("factor", "either"):
            by_site = {site: offered[item.node.label] for site, offered in offers.items()}
            levels = _levels(study, item, by_site)
            if levels is not None:
                _check_enough(options, item, levels)
                agreed[item.node.label] = _reference_first(item, levels)
    return agreed


def drop_empty_levels(levels: Levels, offers: Offers) -> Rounds[Levels]:
    """Drop declared levels that no row has, as R does. It costs a round only if some may be."""
    seen = {
        (label, level)
        for site, offered in offers.items()
        for label, offer in offered.items()
        for level in ([site] if offer.kind == "site" else offer.levels)
    }
    if all((label, level) in seen for label, names in levels.items() for level in names):
        return levels
    counts = iter((yield from ask("level_counts"))["rows"])
    return {label: [name for name in names if next(counts) != 0] for label, names in levels.items()}


def drop_empty_outcomes(options: Options, levels: Levels, offers: Offers) -> Rounds[Levels]:
    """Of another fit's levels, drop just those of a categorical outcome that no row has.

    A term's empty level is just aliased, but an outcome's would have no finite estimate.
    """
    outcome = options.model.response.label if isinstance(options, FormulaOptions) else ""
    if len(levels.get(outcome, ())) <= 2:
        return levels
    held = yield from drop_empty_levels(levels, offers)
    return {**levels, outcome: held[outcome] or levels[outcome]}


def _levels(study: Study, item: Input, offers: Mapping[str, Offer]) -> list[str] | None:
    label = item.node.label
    kinds = {offer.kind for offer in offers.values()} - {"empty"}
    if item.required and not kinds:
        raise AnalysisError(FEW_ROWS.wording)
    if "site" in kinds and len(kinds) > 1:
        raise AnalysisError("only some sites have a column named 'site'; have them rename it")
    if declared := study.declared_levels(values_of(item.node)):
        return declared
    if kinds == {"site"}:
        return sorted(site for site, offer in offers.items() if offer.kind == "site")
    if "date" in kinds and len(kinds) > 1:
        sites = ", ".join(site for site, offer in offers.items() if offer.kind == "date")
        raise AnalysisError(
            f"'{label}' holds dates only at site {sites}; have the others state its date_format"
        )
    named = named_levels(label, offers)
    if "text" not in kinds:
        if item.role == "either" and not _all_declare_a_factor(label, offers):
            return None
        return in_declared_order(label, sorted(named, key=float), offers)
    if "number" in kinds and item.role == "either" and not _look_like_levels(named, offers):
        # To list the others too would show which sites have no rows.
        texts = ", ".join(site for site, offer in offers.items() if offer.kind == "text")
        reason = LIMITS_IN_NUMBERS if has_limits(named) else TEXT_IN_NUMBERS
        if all(level_number(name) is not None for name in named):
            if not any(offer.has_rare for offer in offers.values() if offer.kind == "text"):
                reason = NUMBERS_AS_TEXT
            elif _are_codes(offers):
                raise AnalysisError(
                    f"site {texts}: '{label}' holds text among its numbers, too rare to be named "
                    "(the min_count rule). If that is a level, merge it with another or leave "
                    "those rows out with `where`; if not, ask the site to list it as missing"
                )
        raise AnalysisError(f"site {texts}: {Refusal(reason, label)} (it holds numbers elsewhere)")
    missing = study.missing_level(values_of(item.node))
    others = named - {missing}
    are_numbers = all(level_number(name) is not None for name in others)
    ordered = sorted(others, key=lambda name: (are_numbers and level_number(name), name))
    made = values_of(item.node)
    made = study.definition(made.label) or made
    if made.calls("interaction"):
        ordered = in_crossed_order(made, ordered, study.declared_levels)
    return in_declared_order(label, ordered + sorted(named - others), offers)


def needs_levels(options: Options, item: Input) -> bool:
    """Tell whether each row's level must be named. A table may just count those that are not."""
    return item.required or isinstance(options, FormulaOptions)


def _check_enough(options: Options, item: Input, levels: list[str]) -> None:
    label = item.node.label
    if needs_levels(options, item) and not levels:
        raise AnalysisError(
            f"every level of '{label}' is too rare to be named (the min_count rule), as those of "
            "an id or free text are; group them, widen the cohort or leave it out"
        )
    is_outcome = isinstance(options, FormulaOptions) and label == options.model.response.label
    if is_outcome and len(levels) == 1:
        raise AnalysisError(f"the outcome {one_level(label)}")


def _all_declare_a_factor(label: str, offers: Mapping[str, Offer]) -> bool:
    declaring = [site for site, offer in offers.items() if offer.ordered]
    if declaring and any(offer.kind != "empty" and not offer.ordered for offer in offers.values()):
        raise AnalysisError(
            f"'{label}' is categorical only at site {', '.join(declaring)}; write C({label}) for a "
            f"factor, or as.numeric({label}) for a number"
        )
    return bool(declaring)


def named_levels(label: str, offers: Mapping[str, Offer]) -> set[str]:
    """Return each level once, as most sites spell it."""
    spellings: dict[float | str, Counter[str]] = {}
    # Codes such as 250.0 and 250.00 differ, unless some site could hold them as numbers.
    all_text = all(offer.kind != "number" for offer in offers.values())
    for site, offer in offers.items():
        if len(set(map(str.casefold, offer.levels))) < len(offer.levels):
            raise AnalysisError(
                f"site {site}: '{label}' has levels that differ only in case; list its levels "
                "under [variables], once each to merge them, or in both spellings if they differ"
            )
        for level in offer.levels:
            number = level_number(level)
            key = level.casefold() if number is None or all_text or is_code(level) else number
            spellings.setdefault(key, Counter())[level] += 1
    texts = {level for offer in offers.values() if offer.kind == "text" for level in offer.levels}
    for code in filter(is_code, sorted(texts)):
        if (same := spellings.get(float(code))) and not texts & same.keys():
            raise AnalysisError(
                f"'{label}' is the text '{code}' at one site and the number {min(same)} at "
                "another; list its levels under [variables], with both if they differ"
            )
    return {max(sorted(counts), key=counts.__getitem__) for counts in spellings.values()}


def _look_like_levels(names: set[str], offers: Mapping[str, Offer]) -> bool:
    """Tell whether they are a few numbers and bands of numbers, as in 1, 2 and 3+."""
    words = [name for name in names if level_number(name) is None]
    are_bands = all(any(map(str.isdigit, word)) for word in words) and not has_limits(words)
    return _are_codes(offers) and bool(words) and are_bands


def _are_codes(offers: Mapping[str, Offer]) -> bool:
    """Tell whether each site that holds only numbers has so few that it took them for levels."""
    return all(o.levels or o.has_rare for o in offers.values() if o.kind == "number")


def _reference_first(item: Input, levels: list[str]) -> list[str]:
    for reference in references_of(item.node):
        if reference not in levels:
            near = did_you_mean(nearest(reference, levels))
            raise AnalysisError(f"'{reference}' is not a known level of {item.node.label}{near}")
        levels = [reference, *(level for level in levels if level != reference)]
    return levels
