"""Drawing values again until rows are valid, filters keep enough, and no case is rare."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from trefed.arrays import Flags, Integers
from trefed.data.rows import Rows
from trefed.dummy.population import Population, Sample
from trefed.dummy.uses import Uses
from trefed.formula import grammar
from trefed.formula.factors import values_of
from trefed.formula.inputs import SITE
from trefed.formula.syntax import Node, call, column, infix, parse
from trefed.formula.time_scales import varies
from trefed.options.impute import ImputeOptions
from trefed.options.study import Study

_TRIES, _LAST_TRIES = 15, 8
# Trying stops when this share of the rows is left. Those that still break a rule are dropped.
_FEW_LEFT = 0.02
# The shares of rows that are left to chance in the cohort's conditions, and in missing values.
_EXCLUDED, _INCOMPLETE = 0.3, 0.2
# A filter or a case is helped if it has less than this share of the cohort.
_FILTERED, _RARE = 0.3, 0.1
_MOST_HELPED = 0.8
_MOST_LEVELS_HELPED = 40


@dataclass(frozen=True)
class Goal:
    """The `rows` should meet a `condition`.

    A rule has `filters`. It is broken only where those hold, and the condition is false.
    """

    condition: Node
    rows: Flags
    filters: Sequence[Node] | None = None

    def unmet(self, rows: Rows, among: Integers) -> Flags:
        """Tell which of some rows miss it."""
        if self.filters is None:
            return self.rows[among] & ~rows.holds(self.condition)
        broken: Flags = (rows.values(self.condition) == 0).fill_null(False).to_numpy()
        for condition in self.filters:
            broken = broken & rows.holds(condition) if broken.any() else broken
        return broken


def settle(population: Population, uses: Mapping[str, Uses]) -> dict[Node, Flags]:
    """Pursue every goal for a while, and then the rules alone. Return those still broken."""
    everyone = np.arange(population.size)
    rules = list(_rules(population, uses))
    goals = [*rules, *_of_most_rows(population)]
    _pursue(population, goals, _TRIES)
    if rare := _of_rare_cases(population, uses):
        _pursue(population, goals + rare, _TRIES)
    _pursue(population, rules, _LAST_TRIES, with_records=False)
    rows = population.sample(everyone).variables(_nodes(rules))
    broken: dict[Node, Flags] = {}
    for rule in rules:
        broken[rule.condition] = broken.get(rule.condition, False) | rule.unmet(rows, everyone)
    return broken


def _nodes(goals: Sequence[Goal]) -> list[Node]:
    return [node for goal in goals for node in (goal.condition, *(goal.filters or ()))]


def _pursue(
    population: Population, goals: Sequence[Goal], tries: int, *, with_records: bool = True
) -> None:
    """Each try looks only at the people who were changed by the one before."""
    study, among = population.design.study, np.arange(population.size)
    behind = [study.sources([goal.condition]) for goal in goals]
    for _ in range(tries):
        sample = population.sample(among)
        rows = sample.variables(_nodes(goals))
        changed = _mend_records(population, sample) if with_records else np.zeros(len(among), bool)
        for goal, names in zip(goals, behind, strict=True):
            if (unmet := goal.unmet(rows, among)).any():
                population.redraw(_some_of(names, population), among[unmet])
                changed = changed | unmet
        among = among[np.isin(population.persons[among], population.persons[among[changed]])]
        if len(among) <= _FEW_LEFT * population.size:
            return


def _some_of(names: list[str], population: Population) -> list[str]:
    """To draw all of them again would undo other goals each time, such as having an index date."""
    return [name for name in names if population.random.random() < max(0.5, 1 / len(names))]


def _mend_records(population: Population, sample: Sample) -> Flags:
    """Make the records that are meant for a summary meet its conditions."""
    changed = np.zeros(len(sample.rows), bool)
    for table, slots in population.slots.items():
        at, slot = sample.cells[table]
        for name in filter(None, dict.fromkeys(slots)):
            pairs, record, row = sample.records(name)
            is_own = (np.array(slots)[slot[record]] == name) & (at[record] == row)
            for condition in population.design.study.summaries[name].conditions:
                missed = record[is_own & (pairs.values(condition) == 0).fill_null(False).to_numpy()]
                cells = sample.rows[at[missed]], slot[missed]
                population.redraw_records(name, condition.columns(), *cells)
                changed[at[missed]] = True
    return changed


def _can_be_judged(study: Study, node: Node) -> bool:
    """What an analysis will predict is not known yet, nor what changes during follow-up."""
    names = study.needed([node])
    is_known = not any(map(study.prediction, names)) and not varies(node)
    return is_known and bool(set(names) - {SITE}) and not grammar.learned_calls(node)


def _rules(population: Population, uses: Mapping[str, Uses]) -> Iterator[Goal]:
    study, seen = population.design.study, set()
    for name, options in study.analyses.items():
        rules = list(uses[name].rules)
        for item in study.inputs(options):
            if item.role in ("number", "either") and _may_overflow(study, item.node):
                # It is missing where it is NaN, as a comparison with NaN is.
                is_finite = infix("<", call("abs", item.node), parse("1e100"))
                rules.append(call("coalesce", is_finite, call("is_missing", item.node)))
        for derived in study.derive.keys() & study.names(options):
            rules += _within_declared(study, derived)
        filters = tuple(node for node in study.conditions(options) if _can_be_judged(study, node))
        for rule in sorted(set(rules), key=lambda node: node.text):
            is_new = (rule, filters) not in seen
            seen.add((rule, filters))
            if is_new and _can_be_judged(study, rule) and _suits_types(population, rule):
                yield Goal(rule, np.ones(population.size, bool), filters)


def _suits_types(population: Population, rule: Node) -> bool:
    """An outcome with two levels in words need not be 0 or 1."""
    if rule.value != "in" or rule.args[1].text != "[0, 1]":
        return True
    rows = population.sample(np.arange(0)).variables([rule])
    declared = population.design.study.declared_levels(rule.args[0])
    return rows.values(rule.args[0]).dtype != pl.String and not declared


def _may_overflow(study: Study, node: Node) -> bool:
    definitions = filter(None, map(study.definition, study.needed([node])))
    parts = (part for whole in (node, *definitions) for part in whole.walk())
    risky = ("log", "log2", "log10", "log1p", "sqrt", "exp", "/", "^", "**")
    is_number = not study.declared_levels(values_of(node))
    return is_number and any(part.args and part.value in risky for part in parts)


def _within_declared(study: Study, name: str) -> list[Node]:
    variable = study.variables.get(name)
    if variable and variable.bounds:
        low, high = (parse(repr(end)) for end in variable.bounds)
        return [infix(">=", column(name), low), infix("<=", column(name), high)]
    if variable and variable.levels:
        return [_is_among(column(name), [*variable.levels, *filter(None, [variable.missing])])]
    return []


def _is_among(node: Node, levels: Sequence[str]) -> Node:
    items = tuple(Node(repr(level), "text", level) for level in levels)
    return infix("in", node, Node(repr(list(levels)), "list", "c", items))


def _of_most_rows(population: Population) -> Iterator[Goal]:
    """Most rows should be in the cohort, and have what the analyses require."""
    study = population.design.study
    imputations = [one for one in study.analyses.values() if isinstance(one, ImputeOptions)]
    imputed = {name for one in imputations for name in one.columns}
    required = dict.fromkeys(
        infix("==", call("is_missing", values_of(item.node)), parse("0"))
        for options in study.analyses.values()
        for item in study.inputs(options)
        if item.required and imputed.isdisjoint(study.needed([item.node]))
    )
    for nodes, share in ((study.cohort.conditions(), _EXCLUDED), (required, _INCOMPLETE)):
        known = [node for node in nodes if _can_be_judged(study, node)]
        for node in known:
            yield Goal(node, population.random.random(population.size) > share / len(known))


def _of_rare_cases(population: Population, uses: Mapping[str, Uses]) -> list[Goal]:
    """Set some rows aside for each filter and case that chance has left with too few."""
    study = population.design.study
    cases = {
        nodes: share
        for nodes, share in _cases(study, uses)
        if nodes and all(_can_be_judged(study, node) for node in nodes)
    }
    cohort = [node for node in study.cohort.conditions() if _can_be_judged(study, node)]
    read = [*cohort, *(node for nodes in cases for node in nodes)]
    rows = population.sample(np.arange(population.size)).variables(read)
    inside = np.logical_and.reduce([np.ones(len(rows), bool), *map(rows.holds, cohort)])
    rare = {
        nodes: share
        for nodes, share in cases.items()
        if np.logical_and.reduce([inside, *map(rows.holds, nodes)]).sum() < share * inside.sum()
    }
    ends = np.cumsum(list(rare.values())) * _MOST_HELPED / max(sum(rare.values()), _MOST_HELPED)
    lot = np.searchsorted(ends, population.random.random(population.size))
    return [Goal(node, lot == k) for k, nodes in enumerate(rare) for node in nodes]


def _cases(study: Study, uses: Mapping[str, Uses]) -> Iterator[tuple[tuple[Node, ...], float]]:
    """Yield what should be true together of many rows, and of what share."""
    shared = study.cohort.conditions()
    for name, options in study.analyses.items():
        inputs = [values_of(item.node) for item in study.inputs(options)]
        names = study.needed(inputs)
        definitions = list(filter(None, map(study.definition, names)))
        tests = [p for node in inputs + definitions for p in node.walk() if _is_a_test(p)]
        tests += [infix(">", column(k), parse("0")) for k in names if _counts(study, k)]
        for test in [*tests, *uses[name].cases]:
            yield tuple(grammar.conjuncts(test)), _RARE
            yield (infix("==", test, parse("0")),), _RARE
        for node in inputs:
            levels = study.declared_levels(node) or []
            is_made = node.kind != "name" or node.value in study.derive
            if is_made and len(levels) <= _MOST_LEVELS_HELPED:
                for level in levels:
                    yield (_is_among(node, [level]),), min(_RARE, 0.4 / len(levels))
        yield tuple(node for node in study.conditions(options) if node not in shared), _FILTERED


def _is_a_test(node: Node) -> bool:
    return bool(node.args) and node.value in grammar.TESTS


def _counts(study: Study, name: str) -> bool:
    summary = study.summary(name)
    return bool(summary and summary.counts)
