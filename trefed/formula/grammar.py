"""The operators and functions that an expression may use."""

import math

from trefed.errors import StudyError, did_you_mean, nearest
from trefed.formula.bases import BASES
from trefed.formula.syntax import Node, parse

MAX_DEPTH = 100

ARITHMETIC = ("+", "-", "*", "/", "^", "**", "%%")
ORDERINGS = ("<", "<=", ">", ">=")
EQUALITIES = ("==", "!=")
MEMBERSHIPS = ("in", "%in%")
CONJUNCTIONS = ("&", "&&", "and")
DISJUNCTIONS = ("|", "||", "or")
NEGATIONS = ("!", "not")
_CONDITIONS = ORDERINGS + EQUALITIES + MEMBERSHIPS + CONJUNCTIONS + DISJUNCTIONS

# Each function, and how many arguments it takes.
FUNCTIONS = dict.fromkeys(
    ("I", "log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "floor", "ceiling", "scale"), 1
) | {"is_missing": 1, "is.na": 1, "pmin": 2, "pmax": 2, "ifelse": 3}
FACTOR_FUNCTIONS = ("C", "factor", "as.factor")


def check_expression(node: Node, depth: int = 0) -> Node:
    """Return the expression if it computes one value a row from the allowed pieces alone."""
    if depth > MAX_DEPTH:
        raise StudyError(f"an expression chains more than {MAX_DEPTH} operations")
    operands = node.args
    if node.kind == "call":
        _check_call(node)
    elif node.kind == "number" and not math.isfinite(float(node.value)):
        raise StudyError(f"the number {node.text} is too large")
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
    """Parse a filter."""
    node = check_expression(parse(source))
    if learned_calls(node):
        raise StudyError("scale() cannot be used in a filter")
    return node


def learned_calls(node: Node) -> list[Node]:
    """Return the calls in an expression whose values depend on pooled state."""
    return [part for part in node.walk() if part.calls("scale", *BASES)]


def constant(node: Node) -> float | str:
    """Return the value of a literal number or text."""
    if node.kind == "text":
        return node.value
    if node.kind == "number":
        return float(node.value)
    if node.kind == "prefix" and node.value == "-" and node.args[0].kind == "number":
        return -float(node.args[0].value)
    raise StudyError(f"{node.text} must be a number or quoted text")


def constants(node: Node) -> list[float | str]:
    """Return the values of a literal list."""
    if node.kind != "list" or node.keywords or not node.args:
        raise StudyError(f"{node.text} must be a list such as c(1, 2) or ['a', 'b']")
    return [constant(item) for item in node.args]


def _check_call(call: Node) -> None:
    name = call.value
    if name in (*BASES, *FACTOR_FUNCTIONS, "offset"):
        raise StudyError(f"{name}() must be a term of its own, not part of an expression")
    if name not in FUNCTIONS:
        near = nearest(name, [*FUNCTIONS, *BASES, *FACTOR_FUNCTIONS, "offset"])
        raise StudyError(f"{name}() is not one of the allowed functions{did_you_mean(near)}")
    if call.keywords or len(call.args) != FUNCTIONS[name]:
        raise StudyError(f"{name}() takes {FUNCTIONS[name]} unnamed argument(s)")
    if name == "scale" and learned_calls(call.args[0]):
        raise StudyError("scale() cannot be nested")
