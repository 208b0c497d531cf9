"""A study in a minute, for someone who does not program. It needs no data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from trefed.analyses import analysis_for, find_analysis
from trefed.options.base import FormulaOptions, Options
from trefed.options.study import Study
from trefed.privacy.policy import Policy
from trefed.report.phrases import Phrase, code, phrase
from trefed.report.unusual import Remark, filters, unusual

_IF_TELLING = {
    "blur": "is blurred",
    "ask": "is blurred, unless every site's checker chooses the exact figures",
    "refuse": "is stopped",
}
_MARKS = {"refused": "**Refused.** ", "look": "**Look.** ", "note": ""}


@dataclass(frozen=True)
class Plainly:
    """What one analysis `does`, and what the researcher `gets`. Its `formula` is as written."""

    name: str
    does: Phrase
    gets: str
    formula: str | None
    epsilon: float | None

    @classmethod
    def of(cls, study: Study, name: str) -> Self:
        """Put an analysis into words."""
        options = study.analyses[name]
        method = find_analysis(options.method)
        does = phrase(method.does, **_roles(options))
        shared = set(study.cohort.conditions())
        if own := [node.text for node in filters(study, options) if node not in shared]:
            does += phrase("Only people with {tests}.", tests=own)
        if weights := getattr(options, "weights", None):
            does += phrase("People are weighted by {weights}.", weights=str(weights))
        if imputation := study.imputed_by(options):
            does += phrase("Missing values are filled in by {name}.", name=imputation)
        gets = f"{method.gives}, all with privacy noise" if options.privacy else method.gives
        formula = " ".join(options.formula.split()) if isinstance(options, FormulaOptions) else None
        return cls(
            name, does, f"{gets}.", formula, options.privacy.epsilon if options.privacy else None
        )


@dataclass(frozen=True)
class Summary:
    """`columns` are all that it reads, `linked` tables included. It has `made` others from them."""

    dataset: str | None
    linked: list[str]
    columns: list[str]
    made: dict[str, str]
    people: Phrase
    analyses: list[Plainly]
    unusual: list[Remark]
    leaves: list[str]

    @classmethod
    def of(cls, study: Study, policy: Policy, person: str | None = None) -> Self:
        """Sum a study up. `person` is the column of the site's ids, if that is known."""
        tests = [node.text for node in study.cohort.conditions()]
        people = phrase("Those with {tests}." if tests else "Everyone in it.", tests=tests)
        if complete := study.cohort.complete:
            people += phrase("No one who lacks any of {columns}.", columns=complete)
        every = study.analyses.values()
        used = {name for options in every for name in study.names(options)}
        return cls(
            dataset=study.cohort.dataset,
            linked=sorted({k for options in every for k in study.linked_tables(options)}),
            columns=sorted(study.all_columns().union(*map(study.linked_columns, every))),
            made={name: str(how) for name, how in study.derive.items() if name in used},
            people=people,
            analyses=[Plainly.of(study, name) for name in study.analyses],
            unusual=unusual(study, policy, person),
            leaves=list(_leaves(study, policy)),
        )

    def markdown(self, *, formulas: bool = False) -> str:
        """Write the summary, and if asked each formula as it was written."""
        return "\n".join(self._lines(formulas))

    def _lines(self, formulas: bool) -> Iterator[str]:
        yield "# This study in brief\n"
        dataset = code(self.dataset) if self.dataset else "the one that each site holds"
        yield f"- Dataset: {dataset}."
        if self.linked:
            yield f"- Also each person's records in: {', '.join(map(code, self.linked))}."
        yield f"- People: {self.people.markdown()}"
        yield f"- Columns: {', '.join(map(code, self.columns)) or 'none by name'}."
        yield from (f"- {code(name)} is made as {code(text)}." for name, text in self.made.items())
        yield "\n## What is unusual\n"
        for level, words, analyses in self.unusual:
            where = f" {phrase('In {names}.', names=analyses).markdown()}" if analyses else ""
            yield f"- {_MARKS[level]}{words.markdown()}{where}"
        if not self.unusual:
            yield "- Nothing was found."
        yield "\n## What it does\n"
        for one in self.analyses:
            yield f"- {code(one.name)}: {one.does.markdown()} It gives {one.gets}"
            if formulas and one.formula:
                yield f"  As written: {code(one.formula)}"
        yield "\n## What would leave\n"
        yield from (f"- {line}" for line in self.leaves)
        yield ""


def _roles(options: Options) -> dict[str, list[str]]:
    """Name what a method's `does` may mention."""
    read = [name for item in options.inputs() for name in item.node.columns()]
    outcome, predictors = [], read
    if isinstance(options, FormulaOptions):
        outcome = options.model.response.columns()
        predictors = [name for part in options.model.predictors.parts for name in part.columns()]
    models = [*filter(None, [options.follows()]), *options.needs()]
    return {
        "method": [options.method],
        "variables": read,
        "outcome": outcome,
        "predictors": predictors,
        "model": models[:1] or read,
    }


def _leaves(study: Study, policy: Policy) -> Iterator[str]:
    every, fewest = study.analyses.values(), policy.min_count
    exact = [options for options in every if not options.privacy]
    if study.secure_aggregation:
        yield "No one's record. Only sums, masked so that just all the sites' total can be read."
    else:
        yield "No one's record. Only sums, but the coordinator can read this site's own."
    if any(o.at_each_site(study.analyses, "") or len(study.sites_of(o) or ()) == 1 for o in every):
        yield "For an analysis of one site alone, that total is the site's own."
    if exact and fewest > 1:
        yield f"The names of categories that at least {fewest} people have."
        yield f"No group of under {fewest} people: it is left blank, or stops its analysis."
    elif exact:
        yield "Groups of any size, even of one person, since this policy's rules are off."
    if exact and policy.protects_differences:
        yield f"A result that could single someone out {_IF_TELLING[policy.on_finding]}."
    if len(exact) < len(every):
        yield "Under differential privacy, noise that hides whether anyone took part."
    if policy.sign_off:
        yield "A checker sees the results before the researcher does."
    elif any(analysis_for(options).client.disclosure.is_large_model for options in exact):
        yield "A checker sees each large model first. Other results go straight to the researcher."
    else:
        yield "The results go straight to the researcher, with no sign-off."
