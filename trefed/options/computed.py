"""Which variables only rescale one column, and which are the study's own making."""

from collections.abc import Iterable, Sequence

from trefed.formula.bases import basis_of
from trefed.formula.crossings import variables_of
from trefed.formula.factors import values_of
from trefed.formula.grammar import TESTS
from trefed.formula.inputs import Levels
from trefed.formula.syntax import Node
from trefed.options.base import Options, WeightedOptions
from trefed.options.glm import FamilyOptions
from trefed.options.study import Setting
from trefed.options.survival import HazardsOptions, SurvivalModelOptions
from trefed.options.weights import RowWeights

_KEEP_ORDER = {
    *("+", "-", "*", "/", "pmin", "pmax", "days_between", "years_between", "age_at"),
    *("I", "log", "log2", "log10", "log1p", "exp", "sqrt", "scale", "floor", "ceiling", "round"),
    *("as.numeric", "date", "as.Date", "year"),
}
_STRAIGHT = {"+", "-", "*", "/", "I", "scale"}
_BENT = {"/", "^", "**", "log", "log2", "log10", "log1p", "sqrt"}


def is_computed(part: Node, setting: Setting) -> bool:
    """Tell whether the study makes a variable, and does not just read it."""
    node = values_of(part)
    return node.kind != "name" or node.value in setting.derive


def ranked_column(setting: Setting, node: Node) -> Node | None:
    """Return the column that a variable only rescales in order, or makes missing, if there is one.

    Any other variable is computed. It can pack several of a person's values into its digits, or
    fold a column so that its maximum lies at the median.
    """
    while node.kind != "name" or node.value in setting.derive:
        if node.kind == "name":
            # A summary chooses among a person's values as the study pleases.
            if not (definition := setting.definition(node.value)):
                return None
            node = definition
            continue
        if node.calls("ifelse"):
            varying = [branch for branch in node.args[1:] if branch.kind != "na"]
        elif node.value in _KEEP_ORDER and not (node.value == "/" and node.args[1].columns()):
            varying = [operand for operand in node.args if operand.columns()]
        else:
            return None
        if len(varying) != 1:
            return None
        (node,) = varying
    return node


def plain_source(setting: Setting, node: Node) -> Node | None:
    """Return the column or condition that a variable rescales, with at most one log or power.

    Any other variable is *made*. It can be shaped at will, for instance so that it overlaps another
    in one person, though each is spread over many.
    """
    bends = 0
    while node.kind != "name" or node.value in setting.derive:
        if node.kind == "name":
            if summary := setting.summary(node.value):
                return node if summary.take == "any" else None
            node = setting.definition(node.value) or node
            continue
        varying = [operand for operand in node.args if operand.columns()]
        if node.value in TESTS or (node.calls("ifelse") and varying == [node.args[0]]):
            return node
        if len(varying) != 1:
            return None
        on_the_right = varying[0] != node.args[0]
        if node.value not in _STRAIGHT or (node.value == "/" and on_the_right):
            bends += 1
            if bends > 1 or node.value not in _BENT or (on_the_right and node.value != "/"):
                return None
        (node,) = varying
    return node


def summands(setting: Setting, nodes: Iterable[Node]) -> list[Node]:
    """Return some variables, and the parts of them whose last digits would reach their sums."""
    found = list(dict.fromkeys(nodes))
    for node in found:
        inner: Sequence[Node] = ()
        if node.kind == "name":
            definition = None if setting.prediction(node.value) else setting.definition(node.value)
            inner = [definition] if definition else ()
        elif node.calls("ifelse"):
            inner = node.args[1:]
        elif node.value in _STRAIGHT or node.calls("pmin", "pmax", "abs") or basis_of(node):
            inner = node.args
        found += [part for part in dict.fromkeys(inner) if part.columns() and part not in found]
    return found


def is_curved(setting: Setting, node: Node) -> bool:
    """Tell whether a variable adds up a log, a power, or a product or ratio of things that vary."""
    for part in summands(setting, [node]):
        varies = [bool(operand.columns()) for operand in part.args]
        by_operands = {"*": all(varies), "/": any(varies[1:])}
        if varies and by_operands.get(part.value, part.value in (*_BENT, "exp")):
            return True
    return False


def exposures(setting: Setting, options: Options) -> dict[Node, Node]:
    """Return, by offset, what a log-linear model takes the log of. Its rates give that sum."""
    if not (isinstance(options, FamilyOptions) and options.link_name == "log"):
        return {}
    return {
        offset: logged.args[0]
        for offset in options.model.predictors.offsets
        for logged in summands(setting, [offset])
        if logged.calls("log")
    }


def summands_by_input(setting: Setting, options: Options) -> list[tuple[Node, Node]]:
    """Pair each input that may be a number with each of its `summands`.

    A derived weight is left out, since trimming may change a few by a constant.
    """
    numbers = [item.node for item in options.inputs() if item.role in ("number", "either")]
    if isinstance(options, RowWeights) and options.weights in setting.derive:
        numbers = [node for node in numbers if node.label != options.weights]
    logged = exposures(setting, options)
    return [
        (node, part)
        for node in dict.fromkeys(numbers)
        for part in summands(setting, [node, logged.get(node, node)])
    ]


def is_linear(options: Options) -> bool:
    """Tell whether a model's mean is linear in its terms."""
    is_identity = isinstance(options, FamilyOptions) and options.link_name == "identity"
    return is_identity or options.method == "lmm"


def parting_strata(options: HazardsOptions) -> list[Node]:
    """Return the strata that can part a risk set. Bands of follow-up are the same for everyone."""
    return [node for node in options.strata if not (node.calls("time_band") and len(node.args) < 2)]


def sums_outcome_by_level(options: Options) -> bool:
    """Tell whether a model's estimates and covariance give Σ xy for each column x."""
    return is_linear(options) or (isinstance(options, FamilyOptions) and options.link_name == "log")


def may_be_matched(options: Options) -> bool:
    """Tell whether a model's strata could be matched sets. Those of `clogit` face the rules."""
    is_stratified = isinstance(options, HazardsOptions) and bool(parting_strata(options))
    return is_stratified and options.method != "clogit"


def outcomes_of(options: WeightedOptions, levels: Levels) -> list[Node]:
    """Return what a regression multiplies with its design: outcomes, events and offsets.

    Survival times are ranked or logged instead, and an ordinal outcome's levels share their terms.
    """
    model = options.model
    apart = set(variables_of(tuple(model.predictors.parts)))
    if model.response.calls("Surv"):
        outcomes = [event_of(options), *model.predictors.offsets]
        return [node for node in outcomes if node and node not in apart]
    counted = [model.response] if options.method != "ordinal" else []
    return [
        node
        for node in dict.fromkeys(item.node for item in options.inputs() if item.role != "group")
        if node not in apart
        and node.label != options.weights
        and (node.label not in levels or node in counted)
    ]


def event_of(options: WeightedOptions) -> Node | None:
    """Return the 0/1 variable that marks a survival model's events."""
    return options.surv.event if isinstance(options, SurvivalModelOptions) else None


def bounds_of(study: Setting, node: Node) -> tuple[float, float] | None:
    """Return the bounds that the study gives a bare column."""
    variable = study.variables.get(node.value) if node.kind == "name" else None
    return variable.bounds if variable else None
