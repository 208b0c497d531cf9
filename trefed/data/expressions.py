"""Evaluating a checked expression on a frame. A missing operand gives a missing result, as in R."""

import operator
from collections.abc import Callable, Mapping

import polars as pl

from trefed.arrays import AnyArray
from trefed.errors import Reason, Refusal
from trefed.formula import grammar
from trefed.formula.inputs import TEXT_IN_NUMBERS, level_name
from trefed.formula.syntax import Node

NOT_A_CONDITION = Reason(
    "not_a_condition", "'{subject}' must be a comparison, or hold only 0 and 1"
)

_Binary = Callable[[pl.Expr, pl.Expr], pl.Expr]
_ARITHMETIC: dict[str, _Binary] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "**": operator.pow,
    "%%": operator.mod,
    "pmin": lambda a, b: pl.when(a <= b).then(a).when(a > b).then(b),
    "pmax": lambda a, b: pl.when(a >= b).then(a).when(a < b).then(b),
}
_ORDERINGS: dict[str, _Binary] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_FUNCTIONS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "log": pl.Expr.log,
    "log2": lambda x: x.log(2),
    "log10": pl.Expr.log10,
    "log1p": pl.Expr.log1p,
    "exp": pl.Expr.exp,
    "sqrt": pl.Expr.sqrt,
    "abs": pl.Expr.abs,
    "floor": pl.Expr.floor,
    "ceiling": pl.Expr.ceil,
    "+": operator.pos,
    "-": operator.neg,
}


class Evaluator:
    """Turns expressions into polars ones. `learned` holds pooled state by the call's text."""

    def __init__(self, frame: pl.DataFrame, learned: Mapping[str, AnyArray]) -> None:
        self._frame, self._learned = frame, learned

    def values(self, node: Node) -> pl.Series:
        """Return an expression's numbers or text."""
        if node.kind == "name":
            return self._frame[node.value]
        values = self._run(self._any(node))
        return values.cast(pl.Int8) if values.dtype == pl.Boolean else values

    def holds(self, node: Node) -> pl.Series:
        """Return whether a condition is true of each row. A missing one is not."""
        return self._run(self._condition(node).fill_null(False))

    def _run(self, expression: pl.Expr) -> pl.Series:
        values = self._frame.select(expression).to_series()
        height = self._frame.height
        return values if len(values) == height else values.new_from_index(0, height)

    def _type(self, expression: pl.Expr) -> pl.DataType:
        return self._frame.lazy().select(expression).collect_schema().dtypes()[0]

    def _any(self, node: Node) -> pl.Expr:
        if node.kind == "name":
            # pl.col would read '^a.*$' and '*' as patterns.
            return pl.nth(self._frame.get_column_index(node.value))
        if node.kind in ("number", "text"):
            return pl.lit(grammar.constant(node))
        name, args = node.value, node.args
        if name == "I":
            return self._any(args[0])
        if name in ("is_missing", "is.na"):
            return self._any(args[0]).is_null()
        if name == "ifelse":
            test = self._condition(args[0])
            yes, no = self._alike(*args[1:])
            return pl.when(test).then(yes).when(~test).then(no)
        if name == "scale":
            mean, sd = self._learned.get(node.text, (0.0, 1.0))
            return (self._number(args[0]) - mean) / sd
        if len(args) == 1 and name in _FUNCTIONS:
            return _FUNCTIONS[name](self._number(args[0]))
        if name in _ARITHMETIC:
            return _ARITHMETIC[name](*map(self._number, args))
        return self._logical(node)

    def _logical(self, node: Node) -> pl.Expr:
        name, args = node.value, node.args
        if name in grammar.NEGATIONS:
            return ~self._condition(args[0])
        if name in grammar.CONJUNCTIONS:
            return self._condition(args[0]) & self._condition(args[1])
        if name in grammar.DISJUNCTIONS:
            return self._condition(args[0]) | self._condition(args[1])
        if name in grammar.MEMBERSHIPS:
            return pl.any_horizontal(self._equal(args[0], item) for item in args[1].args)
        if name in grammar.EQUALITIES:
            return self._equal(*args) if name == "==" else ~self._equal(*args)
        # Polars ranks NaN above every number; in R its comparisons are missing.
        return _ORDERINGS[name](*(self._number(arg).fill_nan(None) for arg in args))

    def _equal(self, left: Node, right: Node) -> pl.Expr:
        first, second = self._alike(left, right)
        return first == second

    def _alike(self, *nodes: Node) -> list[pl.Expr]:
        """Give operands one type. Beside text, a number stands for its level's name."""
        expressions = [self._any(node) for node in nodes]
        if all(self._type(expression) != pl.String for expression in expressions):
            return [expression.cast(pl.Float64) for expression in expressions]
        return [self._text(*pair) for pair in zip(nodes, expressions, strict=True)]

    def _text(self, node: Node, expression: pl.Expr) -> pl.Expr:
        if node.kind == "number":
            return pl.lit(level_name(grammar.constant(node)))
        if self._type(expression) == pl.String:
            return expression
        return expression.cast(pl.Float64).cast(pl.String).str.strip_suffix(".0")

    def _number(self, node: Node) -> pl.Expr:
        expression = self._any(node)
        if self._type(expression) == pl.String:
            raise Refusal(TEXT_IN_NUMBERS, node.label)
        return expression.cast(pl.Float64)

    def _condition(self, node: Node) -> pl.Expr:
        expression = self._any(node)
        kind = self._type(expression)
        if kind == pl.Boolean:
            return expression
        if kind == pl.String or not self._run((expression == 0) | (expression == 1)).all():
            raise Refusal(NOT_A_CONDITION, node.label)
        return expression == 1
