"""What a researcher is told of a refusal.

A study can compute many variables that each trip on one value of one person. So which of them
tripped, and at which site, stays with the site's checker. The researcher gets the rule, and a list
of the variables that it might be, which follows from the study alone.
"""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from trefed.data.variables import study_rows
from trefed.errors import Refusal
from trefed.formula import grammar
from trefed.formula.factors import values_of
from trefed.formula.syntax import Node, column
from trefed.options.base import FormulaOptions, unless_zero
from trefed.protocol import Refused
from trefed.site.analysis import SiteAnalysis

# No one's values decide these.
OF_THE_STUDY = frozenset(
    [
        "abandoned",
        "ambiguous_name",
        "bad_request",
        "bad_study",
        "bounded_date",
        "no_cells_named",
        "no_link",
        "no_model",
        "reads_person",
        "too_intricate",
        "too_long",
        "wrong_unit",
    ]
)
# These rest on a few people, whatever they name.
OF_A_FEW = frozenset(
    [
        "dominated",
        "dominated_weights",
        "few_rows",
        "isolates",
        "overflow",
        "rejected_finding",
        "small_cell",
        "too_many_blurred",
        "too_many_refusals",
    ]
)
# These can only be about one part of a model, such as its outcome, so its name tells nothing.
OF_ONE_PART = frozenset(
    [
        "crossed_effects",
        "empty_interval",
        "event_coding",
        "fractional_frequency",
        "negative_counts",
        "negative_time",
        "negative_weights",
        "not_binary",
        "not_counts",
        "not_two_classes",
        "out_of_range",
        "rejected_finding",
        "repeated_time",
        "reversed_interval",
        "stop_before_start",
        "zero_time",
    ]
)
_COMPARISONS = (*grammar.ORDERINGS, *grammar.EQUALITIES, *grammar.MEMBERSHIPS)
_MOST_LISTED = 6


class Discretion:
    """Tells an analysis's raw columns from what its study computes."""

    def __init__(self, analysis: SiteAnalysis) -> None:
        self._analysis, study, options = analysis, analysis.study, analysis.options
        self._conditions = study.conditions(options)
        self._variables = [n for item in study.inputs(options) for n in item.made_of or [item.node]]
        if isinstance(options, FormulaOptions):
            self._variables += options.model.predictors.parts
        self._variables += options.learned()

    def told(self, refused: Refused) -> Refused:
        """Return a refusal as the researcher may see it."""
        analysis = self._analysis
        if analysis.options.privacy or analysis.awaits_predictions or refused.code in OF_THE_STUDY:
            return refused
        subject, is_finding = refused.subject, refused.code in OF_A_FEW
        raw = None if is_finding else self._raw_column(subject)
        suspects = self._chosen_with(raw) if raw else self.computed_behind(subject)
        if not suspects and not is_finding:
            return refused
        if suspects and refused.code not in OF_ONE_PART:
            more = ["..."] if len(suspects) > _MOST_LISTED else []
            return Refused(code=refused.code, among=suspects[:_MOST_LISTED] + more, anonymous=True)
        return Refused(code=refused.code, subject=subject, anonymous=True)

    def computed_behind(self, subject: str) -> list[str]:
        """If some words name anything computed, list all the variables, or filters, that are."""
        study = self._analysis.study
        derived = [name for name in study.names(self._analysis.options) if name in study.derive]
        variables = [*self._variables, *map(column, derived)]
        if not self._names_computed(subject, variables):
            variables = self._conditions if self._names_computed(subject, self._conditions) else []
        return list(dict.fromkeys(node.label for node in variables if self._is_computed(node)))

    def written(self) -> list[str]:
        """Return all that the study computes for the analysis, as it wrote it."""
        nodes = self._within([*self._variables, *self._conditions])
        study = self._analysis.study
        summaries = filter(study.summary, study.names(self._analysis.options))
        texts = {node.text for node in nodes if self._is_computed(node)}
        listed = study.codes_in([*self._variables, *self._conditions])
        return sorted({*texts, *(str(study.derive[name]) for name in summaries), *listed})

    def _names_computed(self, subject: str, nodes: list[Node]) -> bool:
        return any(
            re.search(rf"(?<![\w.]){re.escape(node.label)}(?![\w.])", subject)
            for node in self._within(nodes)
            if node.label in subject and self._is_computed(node)
        )

    def _within(self, nodes: list[Node]) -> Iterable[Node]:
        study = self._analysis.study
        whole = [*nodes, *(node for name in study.needed(nodes) for node in study.made_from(name))]
        return (part for node in whole for part in node.walk())

    def _is_computed(self, node: Node) -> bool:
        node = values_of(node)
        if node.kind == "name":
            return node.value in self._analysis.study.derive
        return bool(node.columns())

    def _raw_column(self, subject: str) -> str | None:
        """Return the column that a subject is, or that it compares with constants."""
        for node in self._within([*self._variables, *self._conditions]):
            if node.label == subject and len(node.columns()) == 1:
                is_test = node.kind == "infix" and node.value in _COMPARISONS
                if not any(map(self._is_computed, node.args if is_test else [node])):
                    return node.columns()[0]
        return None

    def _chosen_with(self, name: str) -> list[str]:
        """List the columns that a fault might be in, if the filters could have aimed it at a few.

        They could if they leave a few people here, or if they choose rows by that column.
        """
        analysis = self._analysis
        study, options, dataset = analysis.study, analysis.options, analysis.dataset
        used: list[Node] = []
        left = None
        # The fault may come up again here, and then only the filters before it count.
        with suppress(Refusal):
            names, site = study.names(options), analysis.site.name
            rows = study_rows(
                dataset.table, study, names, site, analysis.predictors, links=dataset.links
            )
            rows.people = dataset.people(dataset.person_in(study))
            required = [item.node for item in study.inputs(options) if item.required]
            # The test that leaves out a weight of zero is none of the study's own.
            implied = [unless_zero(node) for node in required]
            for condition in self._conditions:
                passes = rows.holds(condition)
                used += [] if condition in implied and passes.all() else [condition]
                if not passes.all():
                    left = rows = rows.take(np.flatnonzero(passes))
            for node in required:
                if (values := rows.values(node)).has_nulls():
                    left = rows = rows.take(values.is_not_null().arg_true().to_numpy())
        fewest = analysis.site.policy.min_count
        if left is not None and left.count_people(np.ones(len(left), bool)) < fewest:
            return study.columns(options)
        read = study.needed(used)
        return [other for other in study.columns(options) if other in read] if name in read else []
