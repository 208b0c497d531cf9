"""The statement that a governance board signs. It comes from declarations, and needs no data."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping

from trefed import __version__
from trefed.analyses import analysis_for
from trefed.clients.declaration import Value, applicable
from trefed.errors import Refusal, printable
from trefed.formula.syntax import column
from trefed.formula.terms import term_label
from trefed.mods.opening import MASKING_REQUIRED
from trefed.options.base import FormulaOptions, Options
from trefed.options.placement import OWN_FIGURES
from trefed.options.pooling import MIN_SITES_TO_POOL, pools_counts
from trefed.options.privacy import NOT_COVERED
from trefed.options.study import Study, study_text
from trefed.privacy.admission import objections
from trefed.privacy.policy import Policy
from trefed.report import transfers
from trefed.report.phrases import code

_REVIEW = {
    "automated": "The rules decide, and a reply that breaks one is refused.",
    "semi-automated": "A person approves the study, and then any reply that breaks a rule.",
    "manual": "A person approves the study, and then every reply.",
}
_CODES_SHOWN = 20
_ON_FINDING = {
    "blur": "is blurred",
    "ask": "is blurred, unless a person releases the exact figures",
    "refuse": "breaks the rule",
}
_MEASURES = (
    "**For the release gate.** For each term, outcome and set of rows: roughly how much of it "
    "earlier results leave unexplained, and how many people hold that if they are few. If the "
    "result is to be blurred, a key for its noise."
)
_INGRESS = {
    "statistics": "pooled statistics and coefficients",
    "trees": "trees, whose splits and leaves describe groups of other sites' people",
    "network": "a network's weights, which can hold traces of other sites' rows",
}
_RISKS = (
    "The coordinator sees every round's totals, and not just the result. It must be trusted like "
    "a TRE, since the differences between rounds can be one person's values.",
    "Whether a result is refused or blurred is a yes-or-no answer about the data, so a person "
    "should look for conditions that pick people out.",
    "A refusal, a withheld total or a wait for pooled counts shows that some group is small, and "
    "the coordinator sees at which site.",
    "Other sites learn the pooled values that enter, and the pooled numbers behind each check.",
    "All the other sites together with the coordinator can unmask one site's sums.",
)


def refusals(study: Study, policy: Policy) -> Iterator[str]:
    """Yield each reason for which the policy would refuse part of the study."""
    if policy.require_masking and not study.secure_aggregation:
        yield f"The study: {Refusal(MASKING_REQUIRED)}."
    for name, options in study.analyses.items():
        disclosure = analysis_for(options).client.disclosure
        for refusal in objections(policy, study, options, disclosure, study.cohort.dataset):
            yield f"Analysis {code(name)}: {printable(str(refusal))}."


def statement(study: Study, policy: Policy) -> str:
    """Return what a study moves, under which rules and at what risk, as Markdown."""
    return "\n".join(_statement(study, policy))


def signature_block(study: Study) -> str:
    """Return the place where a board signs for exactly this study."""
    digest = hashlib.sha256(study_text(study).encode()).hexdigest()
    return (
        f"## Approval\n\nFor the study with SHA-256 `{digest}`, under trefed {__version__}.\n\n"
        "| Site | Name and role | Signature | Date |\n| --- | --- | --- | --- |\n| | | | |\n"
    )


def _statement(study: Study, policy: Policy) -> Iterator[str]:
    yield "# What this study moves between sites\n"
    if study.secure_aggregation:
        yield (
            "No row leaves a site. Each sum leaves masked, so that the coordinator can read only "
            "its total over all the sites.\n"
        )
    else:
        yield "No row leaves a site. **Sums are not masked: the coordinator reads each site's.**\n"
    if refused := list(refusals(study, policy)):
        yield from _section("## This policy refuses", refused)
    yield from _section("## The data", _data(study))
    yield from _section("## The rules", _rules(policy))
    yield from _section("## Transfers, if a site has an airlock", transfers.facts(study, policy))
    for name, options in study.analyses.items():
        yield from _analysis(study, name, options)
    yield from _section("## Risks that remain in every analysis", _RISKS)


def _data(study: Study) -> Iterator[str]:
    cohort = study.cohort
    yield f"Dataset: {code(cohort.dataset) if cohort.dataset else 'the one that each site holds'}."
    analyses = study.analyses.values()
    if linked := sorted({name for options in analyses for name in study.linked_tables(options)}):
        yield f"Linked to it by person, and summarised inside the site: {_codes(linked)}."
    read = {
        k for options in analyses for k in study.columns(options) + study.linked_columns(options)
    }
    yield f"Columns read: {_codes(sorted(read))}."
    for name, listed in study.codelists.items():
        kind = "prefixes" if listed.match == "prefix" else "codes"
        more = ", and others" if len(listed.codes) > _CODES_SHOWN else ""
        yield (
            f"The code list {code(name)} has {len(listed.codes):,} {kind}: "
            f"{_codes(listed.codes[:_CODES_SHOWN])}{more}."
        )
    for name, definition in study.derive.items():
        yield f"{code(name)} is derived as {code(str(definition))}."
        if study.prediction(name):
            behind = study.sources([column(name)])
            yield f"So {code(name)} reads {_codes(behind) or 'nothing'}, and stays at the site."
    if cohort.complete:
        yield f"Every analysis uses only rows that have {_codes(cohort.complete)}."


def _rules(policy: Policy) -> Iterator[str]:
    yield (
        f"Small cells: each level, outcome, event count or written condition holds at least "
        f"{policy.min_count} people, or none."
    )
    if policy.max_dominance < 1:
        yield (
            f"Dominance: a few people hold under {policy.max_dominance:.0%} of each summed "
            "column's squares and of each round's weights."
        )
    if policy.protects_differences:
        yield (
            f"Differencing: a result that could isolate fewer than {policy.min_count} people, by "
            f"itself or with earlier results, {_ON_FINDING[policy.on_finding]}."
        )
    if policy.round_counts_to > 1:
        yield f"Every count is rounded to the nearest {policy.round_counts_to}."
    yield (
        f"Size: at most {policy.max_parameters_per_row} parameters a person, and "
        f"{policy.max_levels} levels a factor."
    )
    yield (
        f"Limits for one analysis: {policy.max_rounds:,} rounds, {policy.max_asks:,} questions, "
        f"{policy.max_bytes_in:,} bytes in and {policy.max_bytes_out:,} bytes out."
    )
    yield f"Review: {_REVIEW[policy.review]}"
    if policy.min_checkers > 1:
        yield f"Each approval needs {policy.min_checkers} checkers."
    if policy.sign_off:
        yield "A person signs off the finished tables before the researcher gets them."
    yield "Audit: each site logs every ingress, decision and egress before its reply leaves."


def _analysis(study: Study, name: str, options: Options) -> Iterator[str]:
    client = analysis_for(options).client
    steps, disclosure = client.steps(options).values(), client.disclosure
    given = options.model_dump(exclude_defaults=True, exclude={"method", "sites"}, by_alias=True)
    filters = [condition.text for condition in study.conditions(options)]
    is_all_own_figures = not steps and options.at_each_site(study.analyses, "") is not None
    alone = is_all_own_figures or not pools_counts(study, options, MIN_SITES_TO_POOL)
    rules = [
        f"The rules look at {_codes(_checked(options)) or 'the rows used'}.",
        "Each site must pass them alone."
        if alone
        else "With three or more sites they apply to the pooled data; with fewer, to each site.",
    ]
    if options.privacy:
        rules = [
            "Each person's part in each sum is clipped, and the site adds noise and charges the "
            f"dataset's budget. That takes the place of the rules on the data. {NOT_COVERED}"
        ]
    elif disclosure.is_large_model:
        rules.append("A person at each real site must sign off the finished model.")
    facts = [
        f"Method: {code(options.method)}.",
        *(f"{key}: {code(str(value))}" for key, value in given.items()),
        f"Rows: {'those with ' + _codes(filters) if filters else 'all'}.",
        *_sites(study, options),
        *_tables(study, options),
        f"Rounds after the opening: {disclosure.rounds}. A pooled check or a review adds to them.",
        *rules,
    ]
    yield from _section(f"## Analysis {code(name)}", facts)

    factors = [item.node.label for item in options.inputs() if item.role in ("factor", "either")]
    leaving = [f"**{step.meaning}** {_values(step.releases, options)}" for step in steps]
    if factors and not options.privacy:
        leaving.insert(
            0,
            f"**At the opening, unmasked.** The type of {_codes(factors)}, and for a factor the "
            "names of the levels that enough people at the site have, and whether it has others. "
            "For those, a masked token a person, which shows no name; the site then names any "
            "that enough people have over all the sites.",
        )
    if steps and not options.privacy:
        leaving.append(_MEASURES)
    if each := options.at_each_site(study.analyses, name):
        leaving.append(
            f"**For each site alone.** All that the method {code(each.own.method)} sends. The "
            "other sites add zeros, so the coordinator reads that site's own sums."
        )
        if each.without:
            method = code(each.without.method)
            leaving.append(f"**For all the sites but one, in turn.** All that {method} sends.")
    yield from _section("### What leaves each site", leaving)

    entering = [f"In kind: {_INGRESS[disclosure.ingress]}."]
    if factors:
        entering.append(f"**Once.** The pooled levels of any factor among {_codes(factors)}.")
    if learned := [call.text for call in options.learned()]:
        entering.append(f"**Once.** The pooled scaling, polynomials or knots of {_codes(learned)}.")
    if needs := study.needs(options):
        entering.append(
            f"**Once.** It waits for {_codes(needs)}, and may be sent the model that each released."
        )
    if kept := _values(client.keeps, options):
        entering.append(f"**To keep.** {kept}")
    entering += [f"**{s.meaning}** {text}" for s in steps if (text := _values(s.takes, options))]
    yield from _section("### What enters each site", entering)
    if disclosure.risks:
        yield from _section("### Risks that remain", disclosure.risks)


def _sites(study: Study, options: Options) -> Iterator[str]:
    if chosen := study.sites_of(options):
        own = " The coordinator reads that site's own sums." if len(chosen) == 1 else ""
        yield (
            f"Sites: only {_codes(sorted(chosen))}. The others read nothing and add zeros. This "
            f"result less one for all the sites gives their figures, which the gate measures.{own}"
        )
    if options.at_each_site(study.analyses, ""):
        yield (
            "**Each site's own figures** reach the researcher by the site's name, and the other "
            f"sites see its fitted values, if every site's policy lists {code(OWN_FIGURES)}. A "
            "site that cannot pass the rules alone has no row, and the other rows are then blurred."
        )


def _tables(study: Study, options: Options) -> Iterator[str]:
    if imputation := study.imputation(options):
        name = code(study.imputed_by(options) or "")
        yield (
            f"It runs on each of the {imputation.m} tables of {name}, in the same rounds, and the "
            "rules apply to each. Only the combined result is released."
        )


def _checked(options: Options) -> list[str]:
    labels = [item.node.label for item in options.inputs() if item.role != "group"]
    if isinstance(options, FormulaOptions):
        labels += map(term_label, options.model.predictors.terms)
    return list(dict.fromkeys(labels))


def _values(values: Mapping[str, Value], options: Options) -> str:
    text = "; ".join(
        value.meaning + (f" ({' × '.join(map(str, value.shape))})" if value.shape else "")
        for value in applicable(values, options).values()
    )
    return f"{text[0].upper()}{text[1:]}." if text else ""


def _section(heading: str, items: Iterable[str]) -> Iterator[str]:
    yield heading + "\n"
    yield from (f"- {item}" for item in items)
    yield ""


def _codes(texts: Iterable[str]) -> str:
    return ", ".join(map(code, texts))
