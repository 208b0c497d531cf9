"""What an imputation and the analyses that use it ask of one another.

An imputation that leaves out a variable of the analysis, above all its outcome, biases that
variable's associations towards none. So the study adds them all.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from trefed.errors import did_you_mean, nearest
from trefed.formula.bases import basis_of
from trefed.formula.factors import source_of, values_of
from trefed.formula.grammar import MISSINGNESS, conjuncts, learned_calls, parse_condition
from trefed.formula.inputs import SITE
from trefed.formula.syntax import Node, call, column, infix
from trefed.formula.terms import term_label
from trefed.options.base import FormulaOptions, Options
from trefed.options.glm import FamilyOptions
from trefed.options.impute import ImputeOptions, ModelName
from trefed.options.survival import FineGrayOptions, HazardsOptions, SurvOptions

if TYPE_CHECKING:
    from trefed.options.study import Setting, Study

_LOGS = ("log", "log2", "log10")


def reads(setting: "Setting", nodes: Iterable[Node], names: Iterable[str]) -> bool:
    """Tell whether some expressions use any of some variables, however indirectly."""
    return not set(names).isdisjoint(setting.needed(nodes))


def users_of(study: "Study", imputation: ImputeOptions) -> list[Options]:
    """Return the analyses that run on an imputation's tables."""
    return [user for user in study.analyses.values() if study.imputation(user) is imputation]


def fault_in(study: "Study", options: Options) -> str | None:
    """Say what is wrong with an analysis's part in an imputation, if anything is."""
    if isinstance(options, ImputeOptions):
        for name in set(options.columns).intersection(study.cohort.complete):
            return f"'{name}' cannot be imputed, since the cohort's `complete` lists it"
        for name in filter(study.summary, study.derive):
            if reads(study, study.made_from(name), options.columns) or {
                *options.columns
            }.intersection(study.summaries[name].columns(name, study.derive)) - {name}:
                return f"the summary '{name}' uses a column that is imputed; leave one of them out"
    by, imputation = study.imputed_by(options), study.imputation(options)
    each = options.at_each_site(study.analyses, "")
    if each and any(refit and refit.imputed for refit in (each.own, each.without)):
        return "imputed values come from all the sites, so no site's fit would be its own"
    if not imputation:
        return None if by is None else f"imputed must name an 'impute' analysis, not '{by}'"
    if refusal := options.cannot_be_imputed():
        return f"it takes the rows of an analysis that is imputed, but {refusal}"
    among, own = study.sites_of(imputation), study.sites_of(options)
    if among and not (own and set(own) <= set(among)):
        return f"its sites must be among those of '{by}'"
    written = study.cohort.conditions() + _own_conditions(options)
    for test in (part for condition in written for part in condition.walk()):
        if test.calls(*MISSINGNESS) and reads(study, test.args, imputation.columns):
            return f"{test.text} tests a value that is imputed; leave out the test, or the column"
    return None


def widened(study: "Study", imputation: ImputeOptions) -> ImputeOptions:
    """Add the predictors that its analyses call for, and the models that their terms imply."""
    predictors, models = list(imputation.predictors), dict[str, ModelName]()
    for user in users_of(study, imputation):
        for node in _variables(user):
            if (inner := _bare(node)).kind == "name" and inner.value in imputation.columns:
                models = _implied(user, node, inner.value) | models
            else:
                # A prediction may come from a model that needs the imputation first.
                later = [*imputation.columns, *study.predictions(user)]
                whole = [] if reads(study, [node], study.predictions(user)) else [node]
                predictors += [part.text for part in [*whole, *_apart(study, node, later)]]
    for text in set(imputation.exclude).difference(predictors):
        if users_of(study, imputation):
            near = did_you_mean(nearest(text, predictors))
            raise ValueError(f"exclude: {text} is not a variable of its analyses{near}")
    kept = [text for text in dict.fromkeys(predictors) if text not in imputation.exclude]
    given = imputation.model_dump(exclude_none=True)
    return ImputeOptions.model_validate(
        given | {"predictors": kept, "models": models | imputation.models}
    )


def conditions_before(setting: "Setting", imputation: ImputeOptions) -> list[Node]:
    """Return what chooses the rows to impute.

    The cohort's conditions on the columns wait until those are complete. The imputation's own
    `where` cannot, and lets in a row for which it is missing.
    """
    found = [c for c in setting.cohort.conditions() if not reads(setting, [c], imputation.columns)]
    for own in _own_conditions(imputation):
        is_open = reads(setting, [own], imputation.columns)
        found.append(infix("|", call("is_missing", own), own) if is_open else own)
    return found


def may_lack(study: "Study", options: Options) -> set[str]:
    """Return the columns that a site need not have, since they are read only to be imputed."""
    imputation = study.imputation(options) or options
    imputed = imputation.columns if isinstance(imputation, ImputeOptions) else []
    behind = set(study.needed(map(column, imputed))) - {SITE}
    nodes = [item.node for item in study.inputs(options)] + study.conditions(options)
    waiting = [name for node in nodes for name in node.columns()]
    for name in waiting:
        if name not in imputed:
            behind.discard(name)
            waiting += {k for node in study.made_from(name) for k in node.columns()} - {*waiting}
    return behind - study.derive.keys()


def never_negative(study: "Study", imputation: ImputeOptions) -> set[str]:
    """Return the variables behind what its analyses take a log or root of, or treat as a size."""
    nodes = []
    for user in users_of(study, imputation):
        inputs = [item.node for item in user.inputs()]
        derived = list(filter(None, map(study.definition, study.names(user))))
        parts = (part for node in inputs + derived for part in node.walk())
        nodes += [part for part in parts if part.calls(*_LOGS, "log1p", "sqrt")]
        is_size = isinstance(user, FamilyOptions) and user.family != "gaussian"
        if isinstance(user, FormulaOptions) and (is_size or isinstance(user, SurvOptions)):
            nodes.append(user.model.response)
    return set(study.needed(nodes))


def unmodelled(study: "Study", user: Options, incomplete: list[str]) -> list[str]:
    """Name what an analysis allows for, and the models of the `incomplete` columns do not."""
    imputation = study.imputation(user)
    if not imputation or not reads(study, map(column, study.names(user)), incomplete):
        return []
    modelled = study.needed(item.node for item in imputation.inputs())
    found = [node.text for node in _variables(user) if node.text in imputation.exclude]
    own = [c for c in _own_conditions(user) if c not in _own_conditions(imputation)]
    found += [name for condition in own for name in condition.columns() if name not in modelled]
    for term in user.model.predictors.terms if isinstance(user, FormulaOptions) else ():
        has_power = any(n.kind == "infix" and n.value in ("^", "**") for n in term[0].walk())
        if (len(term) > 1 or basis_of(term[0]) or has_power) and reads(study, term, incomplete):
            found.append(term_label(term))
    groups = [i.node for i in user.inputs() if i.role == "group" and not i.made_of]
    strata = user.strata if isinstance(user, HazardsOptions) else []
    found += [f"clustering by {node.label}" for node in groups if node not in strata]
    return list(dict.fromkeys(found))


def _own_conditions(options: Options) -> list[Node]:
    return conjuncts(parse_condition(options.where)) if options.where else []


def _variables(user: Options) -> Iterator[Node]:
    """Yield what an analysis relates to its other variables, as a predictor would be written."""
    inputs = [item for item in user.inputs() if item.role != "group"]
    if isinstance(user, FineGrayOptions):
        # Each kind of event brings its own indicator and cumulative hazard.
        ends = [item.node for item in user.surv.inputs()] + [user.competing]
        yield from (call("Surv", user.surv.time, event) for event in ends[1:])
        inputs = [item for item in inputs if item.node not in ends]
    elif isinstance(user, SurvOptions) and user.surv.censoring in ("right", "counting"):
        yield user.model.response
        inputs = [item for item in inputs if item not in user.surv.inputs()]
    elif isinstance(user, SurvOptions) and user.surv.start:
        yield from (user.surv.inputs()[0].node, call("is_missing", user.surv.time))
    for item in inputs:
        node = item.node.args[0] if item.node.calls("scale") else source_of(item.node)
        if learned_calls(node):
            yield from map(column, node.columns())
        elif node.calls("interaction"):
            yield from (call("C", source_of(part)) for part in node.args)
            yield node
        else:
            yield call("C", node) if item.role == "factor" else node
    if isinstance(user, HazardsOptions):
        yield from (call("C", node) for node in user.strata)


def _bare(node: Node) -> Node:
    return node.args[0] if node.calls(*_LOGS) else values_of(node)


def _implied(user: Options, node: Node, name: str) -> dict[str, ModelName]:
    if node.calls(*_LOGS):
        return {name: "lognormal"}
    if not node.calls("C"):
        return {}
    is_outcome = isinstance(user, FormulaOptions) and values_of(user.model.response).label == name
    return {name: "ordinal" if is_outcome and user.method == "ordinal" else "multinomial"}


def _apart(study: "Study", node: Node, imputed: list[str]) -> Iterator[Node]:
    """Yield the largest parts of an expression that use no imputed variable, if it uses one."""
    if node.calls("Surv") or not reads(study, [node], imputed):
        return
    is_open = node.kind == "name" and (node.value not in imputed or study.prediction(node.value))
    for part in study.made_from(node.value) if is_open else node.args:
        if reads(study, [part], imputed):
            yield from _apart(study, part, imputed)
        elif part.columns() and not learned_calls(part):
            yield part
