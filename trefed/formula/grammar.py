"""The operators and functions that an expression may use."""

import math

from trefed.errors import StudyError, did_you_mean, nearest
from trefed.formula.bases import BASES
from trefed.formula.cuts import Cut
from trefed.formula.factors import FACTOR_FUNCTIONS, recoding, separator_of, values_of
from trefed.formula.literals import constants, day_of
from trefed.formula.predictions import prediction_of
from trefed.formula.syntax import OF_AN_ANALYSIS, Node, parse
from trefed.formula.time_scales import SINCE, TIME_SCALES, TimeScale, refuse_time_scales, varies

MAX_DEPTH = 100

ARITHMETIC = ("+", "-", "*", "/", "^", "**", "%%")
ORDERINGS = ("<", "<=", ">", ">=")
EQUALITIES = ("==", "!=")
MEMBERSHIPS = ("in", "%in%")
CONJUNCTIONS = ("&", "&&", "and")
DISJUNCTIONS = ("|", "||", "or")
NEGATIONS = ("!", "not")
MISSINGNESS = ("is_missing", "is.na")
_CONDITIONS = ORDERINGS + EQUALITIES + MEMBERSHIPS + CONJUNCTIONS + DISJUNCTIONS
TESTS = (*_CONDITIONS, *NEGATIONS, *MISSINGNESS, SINCE)
_OF_ONE_DATE = ("date", "as.Date", "year", "month")
_OF_TWO_DATES = ("days_between", "years_between", "age_at")
DATE_FUNCTIONS = _OF_ONE_DATE + _OF_TWO_DATES

# Each function, and how many arguments it takes.
FUNCTIONS = {
    **dict.fromkeys(("I", "log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "scale"), 1),
    **dict.fromkeys(("floor", "ceiling", "round", "as.numeric"), 1),
    **dict.fromkeys((*_OF_ONE_DATE, *MISSINGNESS), 1),
    **dict.fromkeys(("pmin", "pmax", "coalesce", *_OF_TWO_DATES), 2),
    "ifelse": 3,
}
_SPLINE = "write ns(x, 4), a natural spline with 4 degrees of freedom"
# What to write in place of R's functions that are not offered.
_INSTEAD = {
    **dict.fromkeys(("pspline", "rcs", "s"), _SPLINE),
    **dict.fromkeys(
        ("frailty", "frailty.gamma", "frailty.gaussian"),
        "write cluster(id) for errors that allow for a group, or strata(id) for a baseline each",
    ),
    **dict.fromkeys(
        ("lag", "lead", "diff", "cumsum", "rank"),
        "an expression sees one row, so have the sites prepare that column",
    ),
    **dict.fromkeys(("mean", "sd"), "write scale(x), or scale(x, scale=FALSE) to centre only"),
    "tt": "write x:time_band(c(365, 730)) for an effect in each span of follow-up, or since(t)",
    "ordered": "write factor(x, levels=c(...)), which compares each level with the first",
    "as.integer": "write as.numeric(x) or floor(x)",
    "cluster": "add cluster(id) once, as a term of its own, to a model that takes `cluster`",
}


def check_expression(node: Node, depth: int = 0) -> Node:
    """Return the expression if it computes one value a row from the allowed pieces alone."""
    if depth > MAX_DEPTH:
        raise StudyError(f"an expression chains more than {MAX_DEPTH} operations")
    operands = node.args
    if node.calls("cut"):
        Cut.of(node)
        operands = node.args[:1]
        if learned_calls(node):
            raise StudyError("scale() cannot be used in cut()")
    elif node.calls(*TIME_SCALES):
        origin = TimeScale.of(node).origin
        operands = (origin,) if origin else ()
        if learned_calls(node):
            raise StudyError(f"scale() cannot be used in {node.value}()")
    elif recoding(node) or node.calls("interaction"):
        operands = tuple(map(values_of, node.args[:1] if recoding(node) else node.args))
        _check_factor(node)
    elif node.calls("category") or (operands and operands[-1].kind == "codes"):
        operands = ()
        if [arg.kind for arg in node.args] != ["name", "codes"] or node.keywords:
            raise StudyError(
                f"{node.text} needs a column and a code list, as in `code in diabetes` or "
                "`category(code, diabetes)`"
            )
    elif node.kind == "call":
        _check_call(node)
    elif node.kind == "number" and not math.isfinite(float(node.value)):
        raise StudyError(f"the number {node.text} is too large")
    elif node.kind == "infix" and any(arg.kind == "na" for arg in operands):
        raise StudyError(f"{node.text} is always missing; use is_missing()")
    elif node.kind == "list":
        raise StudyError(f"the list {node.text} can only follow 'in'")
    elif node.kind == "infix" and node.value in MEMBERSHIPS:
        operands = node.args[:1]
        constants(node.args[1])
    elif node.kind == "infix" and node.value not in ARITHMETIC + _CONDITIONS:
        raise StudyError(f"'{node.value}' cannot be used inside an expression")
    for operand in operands:
        check_expression(operand, depth + 1)
    return node


def parse_condition(source: str) -> Node:
    """Parse a filter, or the definition of a derived variable."""
    node = parse(source)
    if prediction_of(node):
        return node
    check_expression(node)
    if learned_calls(node):
        raise StudyError("scale() can be used only in a formula")
    refuse_time_scales([node])
    return node


def conjuncts(node: Node) -> list[Node]:
    """Split `a & b & c` into the conditions that must all hold."""
    if node.kind == "infix" and node.value in CONJUNCTIONS:
        return conjuncts(node.args[0]) + conjuncts(node.args[1])
    return [node]


def learned_calls(node: Node) -> list[Node]:
    """Return the calls in an expression whose values depend on pooled state."""
    return [part for part in node.walk() if part.calls("scale", *BASES)]


def _check_factor(call: Node) -> None:
    if learned_calls(call):
        raise StudyError(f"scale() cannot be used in {call.value}()")
    if call.calls("interaction"):
        separator_of(call)
        if any(part.calls("relevel") or "ref" in part.keywords for part in call.walk()):
            raise StudyError("choose the reference outside: relevel(interaction(a, b), ref='x.y')")


def _check_scale(call: Node) -> None:
    stated = {name: node.value for name, node in call.keywords.items() if node.text.isalpha()}
    is_known = call.keywords.keys() <= stated.keys() & {"center", "scale"}
    is_flag = stated.get("center", "1") == "1" and stated.get("scale", "1") in ("0", "1")
    if len(call.args) != 1 or not is_known or not is_flag:
        raise StudyError(
            "write scale(x) or scale(x, scale=FALSE), or your own numbers as in I((x - 50) / 10)"
        )
    if learned_calls(call.args[0]):
        raise StudyError("scale() cannot be nested")
    if varies(call):
        raise StudyError("scale() cannot be used on what changes during follow-up")


def _check_call(call: Node) -> None:
    name = call.value
    if name in _INSTEAD:
        raise StudyError(f"{name}() cannot be used here; {_INSTEAD[name]}")
    if name in FACTOR_FUNCTIONS:
        raise StudyError(
            f"{name}() must be a term of its own; inside an expression, list the levels in order, "
            "as in factor(x, levels=c('low', 'high'))"
        )
    if name in (*BASES, "offset"):
        raise StudyError(f"{name}() must be a term of its own, not part of an expression")
    if name in OF_AN_ANALYSIS:
        raise StudyError(
            f'{call.text} must be a variable of its own under [derive], as in p = "{call.text}"'
        )
    if name not in FUNCTIONS:
        terms = [*BASES, *FACTOR_FUNCTIONS, "offset", "cut", "category", "interaction", "cluster"]
        near = nearest(name, [*FUNCTIONS, *OF_AN_ANALYSIS, *TIME_SCALES, *terms])
        raise StudyError(f"{name}() is not one of the allowed functions{did_you_mean(near)}")
    if name == "scale":
        _check_scale(call)
    elif call.keywords or len(call.args) != FUNCTIONS[name]:
        raise StudyError(f"{name}() takes {FUNCTIONS[name]} unnamed argument(s)")
    if name in ("date", "as.Date") and not call.columns() and day_of(call.args[0]) is None:
        raise StudyError(f"{call.text} must hold a date such as '2020-01-31'")
