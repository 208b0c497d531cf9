"""A parser for R-like expressions. It builds a tree; no text is ever run as code."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NoReturn

from trefed.errors import StudyError

MAX_CHARACTERS = 20_000
MAX_NESTING = 40
OF_AN_ANALYSIS = ("predict", "weights")
"""The functions whose first argument names an analysis, and not a column."""

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    | (?P<name>[^\W\d][\w.]*)
    | `(?P<quoted>[^`]+)`
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<symbol>\*\*|%in%|%%|<=|>=|==|!=|&&|\|\||[-+*/^:~<>=!&|(),\[\]])
    )""",
    re.VERBOSE,
)
# R's order of binding, loosest first.
_BINDING = {
    operator: power
    for power, operators in enumerate(
        ["~", "| || or", "& && and", "", "< <= > >= == != in", "+ -", "* /", "%% %in%", ":"], 1
    )
    for operator in operators.split()
} | {"^": 11, "**": 11}
_PREFIX_BINDING = {"!": 4, "not": 4, "-": 10, "+": 10}
_ATOM = 12
_CONSTANTS = {
    **dict.fromkeys(("TRUE", "True", "true"), "1"),
    **dict.fromkeys(("FALSE", "False", "false"), "0"),
    "Inf": "inf",
}
_WORD_OPERATORS = ("and", "or", "not", "in")
_RESERVED = {*_CONSTANTS, *_WORD_OPERATORS, "NA"}

Kind = Literal["name", "number", "text", "na", "call", "list", "codes", "prefix", "infix"]


@dataclass(frozen=True)
class Node:
    """One expression. Two nodes are equal when their `text`, spaced as formulaic does, is."""

    text: str
    kind: Kind
    value: str = field(compare=False)
    args: tuple[Node, ...] = field(default=(), compare=False, repr=False)
    keywords: dict[str, Node] = field(default_factory=dict, compare=False, repr=False)
    binding: int = field(default=_ATOM, compare=False, repr=False)

    def __hash__(self) -> int:
        return hash(self.text)

    @property
    def label(self) -> str:
        """The name that results and messages use."""
        return self.value if self.kind == "name" else self.text

    def calls(self, *functions: str) -> bool:
        """Tell whether this is a call of one of the functions."""
        return self.kind == "call" and self.value in functions

    def walk(self) -> Iterator[Node]:
        """Yield this node and all below it, left to right."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += reversed((*node.args, *node.keywords.values()))

    def columns(self) -> list[str]:
        """Return the columns that the expression reads."""
        if self.kind == "name":
            return [self.value]
        return list(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))


@lru_cache(maxsize=4096)
def column(name: str) -> Node:
    """Return the expression that reads one column, whatever its name holds."""
    is_plain = re.fullmatch(r"[^\W\d][\w.]*", name) and name not in _RESERVED
    return Node(name if is_plain else f"`{name}`", "name", name)


def call(function: str, *args: Node) -> Node:
    """Return the call of a function."""
    return Node(f"{function}({', '.join(arg.text for arg in args)})", "call", function, args)


def infix(operator: str, left: Node, right: Node) -> Node:
    """Join two expressions."""
    binding = _BINDING[operator]
    to_the_right = operator in ("^", "**")
    sides = _bracket(left, binding + to_the_right), _bracket(right, binding + (not to_the_right))
    return Node(f" {operator} ".join(sides), "infix", operator, (left, right), binding=binding)


@lru_cache(maxsize=256)
def parse(source: str) -> Node:
    """Parse a formula or a filter. The caller checks which operators and functions it allows."""
    if len(source) > MAX_CHARACTERS:
        raise StudyError(f"it is longer than the limit of {MAX_CHARACTERS:,} characters")
    return _Parser(source).whole()


def _as_codes(node: Node) -> Node:
    """Take a name for a code list's, and not a column's."""
    return Node(node.text, "codes", node.value) if node.kind == "name" else node


def _bracket(node: Node, binding: int) -> str:
    return node.text if node.binding >= binding else f"({node.text})"


def _tokens(source: str) -> Iterator[tuple[str, str]]:
    position, end = 0, len(source.rstrip())
    while position < end:
        match = _TOKEN.match(source, position)
        if match is None or match.lastgroup is None:
            rest = source[position:].strip()
            hint = "; name each term in place of '.', as in y ~ a + b" if rest[0] == "." else ""
            raise StudyError(f"cannot read it from {rest[:20]!r}{hint}")
        kind, value = match.lastgroup, match[match.lastgroup]
        is_word_operator = kind == "name" and value in _WORD_OPERATORS
        yield ("symbol" if is_word_operator else kind), value
        position = match.end()
    yield "end", ""


class _Parser:
    """Precedence climbing."""

    def __init__(self, source: str) -> None:
        self._tokens = list(_tokens(source))[::-1]
        self._nesting = 0

    def whole(self) -> Node:
        node = self._expression(0)
        if self._tokens[-1][0] != "end":
            self._unexpected()
        return node

    def _expression(self, loosest: int) -> Node:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise StudyError(f"it is nested deeper than the limit of {MAX_NESTING}")
        left = self._operand()
        while True:
            kind, operator = self._tokens[-1]
            binding = _BINDING.get(operator, 0) if kind == "symbol" else 0
            if binding <= loosest:
                self._nesting -= 1
                return left
            self._tokens.pop()
            right = self._expression(binding - (operator in ("^", "**")))
            left = infix(operator, left, _as_codes(right) if operator in ("in", "%in%") else right)

    def _operand(self) -> Node:
        kind, value = self._tokens[-1]
        if kind == "end" or (kind == "symbol" and value not in ("(", "[", *_PREFIX_BINDING)):
            self._unexpected()
        self._tokens.pop()
        if kind == "number":
            return Node(value, "number", value)
        if kind == "text":
            quote = '"' if "'" in value[1:-1] else "'"
            return Node(quote + value[1:-1] + quote, "text", value[1:-1])
        if kind == "name" and value in _CONSTANTS:
            return Node(value, "number", _CONSTANTS[value])
        if kind == "name" and value == "NA":
            return Node(value, "na", value)
        if kind == "name" and self._take("("):
            return self._arguments(value, f"{value}(", ")")
        if kind != "symbol":
            return column(value)
        if value == "[":
            return self._arguments("c", "[", "]")
        if value == "(":
            inner = self._expression(0)
            return inner if self._take(")") else self._unexpected()
        binding = _PREFIX_BINDING[value]
        operand = self._expression(binding)
        text = value + " " * (value == "not") + _bracket(operand, binding)
        return Node(text, "prefix", value, (operand,), binding=binding)

    def _arguments(self, function: str, opening: str, closing: str) -> Node:
        args: list[Node] = []
        keywords: dict[str, Node] = {}
        while not self._take(closing):
            if (args or keywords) and not self._take(","):
                self._unexpected()
            argument = self._expression(0)
            if argument.kind == "name" and argument.value not in keywords and self._take("="):
                keywords[argument.value] = self._expression(0)
            else:
                args.append(argument)
        if function in OF_AN_ANALYSIS and args and args[0].kind == "name":
            args[0] = Node(args[0].text, "text", args[0].value)
        if function == "category" and args:
            args[-1] = _as_codes(args[-1])
        written = [arg.text for arg in args] + [f"{k}={v.text}" for k, v in keywords.items()]
        kind: Kind = "list" if function == "c" else "call"
        return Node(opening + ", ".join(written) + closing, kind, function, tuple(args), keywords)

    def _take(self, symbol: str) -> bool:
        found = self._tokens[-1] == ("symbol", symbol)
        if found:
            self._tokens.pop()
        return found

    def _unexpected(self) -> NoReturn:
        kind, value = self._tokens[-1]
        if kind == "end":
            raise StudyError("it ends too soon")
        hint = "; write == to compare" if value == "=" else ""
        raise StudyError(f"{value!r} is out of place{hint}")
