"""R's formula algebra: from `y ~ a * b + offset(z)` to a response and a list of terms."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from trefed.errors import StudyError
from trefed.formula.bases import basis_of
from trefed.formula.factors import FACTOR_FUNCTIONS, references_of, values_of
from trefed.formula.grammar import check_expression, learned_calls
from trefed.formula.inputs import Input
from trefed.formula.syntax import Node, parse
from trefed.formula.time_scales import varies

MAX_TERMS = 2_000

Term = tuple[Node, ...]
"""The parts that an interaction multiplies; a main effect has one."""


@dataclass(frozen=True)
class Terms:
    """The right-hand side of a formula. `specials` are `strata()` and `(x | group)`, unchecked."""

    intercept: bool
    terms: tuple[Term, ...]
    offsets: tuple[Node, ...] = ()
    specials: tuple[Node, ...] = ()

    @cached_property
    def parts(self) -> list[Node]:
        """Each distinct variable or call that the terms use."""
        return list(dict.fromkeys(part for term in self.terms for part in term))

    @property
    def is_saturated(self) -> bool:
        """Whether one term crosses all the parts."""
        return any(len(set(term)) == len(self.parts) for term in self.terms)

    def inputs(self, *, required: bool = True) -> list[Input]:
        """Return what the terms and offsets read."""
        offsets = [Input(node, "number") for node in self.offsets]
        return [Input.of_term(part, required=required) for part in self.parts] + offsets


@dataclass(frozen=True)
class Formula:
    """A whole formula. Each method checks the response, since each allows different ones."""

    response: Node
    predictors: Terms


def term_label(term: Term) -> str:
    """Name a term."""
    return ":".join(part.label for part in term)


@lru_cache(maxsize=256)
def parse_formula(source: str) -> Formula:
    """Parse `response ~ terms`."""
    tree = None if source.lstrip().startswith("~") else parse(source)
    if tree is None or (tree.kind, tree.value) != ("infix", "~"):
        raise StudyError("it must have the form 'outcome ~ terms'")
    return Formula(tree.args[0], expand(tree.args[1]))


def without_cluster(source: str) -> tuple[str, str | None]:
    """Take `+ cluster(id)` out of a formula. Return the rest as it was written, and the column."""
    tree = parse(source) if "cluster" in source and not source.lstrip().startswith("~") else None
    if tree is None or (tree.kind, tree.value) != ("infix", "~"):
        return source, None
    summands = _summands(tree.args[1])
    found = [node for added, node in summands if added and node.calls("cluster")]
    if len(found) != 1:
        return source, None
    if found[0].keywords or [arg.kind for arg in found[0].args] != ["name"]:
        raise StudyError("write cluster(id), with one column or derived variable")
    name = found[0].args[0].value
    written = rf"cluster\s*\(\s*`?{re.escape(name)}`?\s*\)"
    rest = re.sub(rf"\s*\+\s*{written}|(?<=~)\s*{written}\s*\+", "", source, count=1)
    return re.sub(written, "1", source, count=1) if rest == source else rest, name


def expand(side: Node) -> Terms:
    """Expand a right-hand side into terms, main effects first, as R orders them."""
    intercept = True
    terms: list[Term] = []
    for added, node in _summands(side):
        if node.kind == "number" and node.text in ("0", "1"):
            intercept = added == (node.text == "1")
        else:
            terms = _combine(terms, _expand(node, 0), added=added)
    offsets = [term[0] for term in terms if term[0].calls("offset") and len(term) == 1]
    specials = [term[0] for term in terms if _is_special(term[0]) and len(term) == 1]
    terms = [term for term in terms if len(term) > 1 or term[0] not in offsets + specials]
    if any(offset.keywords or len(offset.args) != 1 for offset in offsets):
        raise StudyError("offset() takes one argument")
    expanded = Terms(
        intercept,
        tuple(sorted(terms, key=len)),
        tuple(check_expression(offset.args[0]) for offset in offsets),
        tuple(specials),
    )
    for part in expanded.parts:
        _check_part(part)
    return expanded


def _is_special(node: Node) -> bool:
    return node.calls("strata") or (node.kind == "infix" and node.value in ("|", "||"))


def _check_part(part: Node) -> None:
    if _is_special(part):
        raise StudyError(f"{part.text} cannot be part of an interaction")
    is_factor = part.calls(*FACTOR_FUNCTIONS)
    references_of(part)
    if is_factor or basis_of(part):
        if not part.args or learned_calls(part.args[0]):
            raise StudyError(f"{part.text} needs a variable first, and cannot hold scale()")
        if varies(part) and not is_factor:
            raise StudyError(f"{part.value}() cannot be used on what changes during follow-up")
        part = values_of(part) if is_factor else part.args[0]
    if not check_expression(part).columns() and not varies(part):
        raise StudyError(f"the term {part.text} uses no column")


def _summands(node: Node) -> list[tuple[bool, Node]]:
    """Flatten `a + b - c` without recursion, since the chain may be hundreds long."""
    found = []
    while node.kind == "infix" and node.value in ("+", "-"):
        found.append((node.value == "+", node.args[1]))
        node = node.args[0]
    signed = node.kind == "prefix" and node.value in ("+", "-")
    found.append((node.value == "+", node.args[0]) if signed else (True, node))
    return found[::-1]


def _expand(node: Node, depth: int) -> list[Term]:
    if depth > 40:
        raise StudyError("a term chains more than 40 operations")
    if node.kind in ("name", "call") or _is_special(node):
        return [(node,)]
    if node.kind == "infix" and node.value in ("+", "-"):
        terms: list[Term] = []
        for added, summand in _summands(node):
            terms = _combine(terms, _expand(summand, depth + 1), added=added)
        return terms
    if node.kind != "infix" or node.value not in ("*", ":", "/", "^", "**"):
        raise StudyError(f"{node.text} is not a term; put arithmetic and comparisons inside I()")
    left = _expand(node.args[0], depth + 1)
    if node.value in ("^", "**"):
        return _power(left, node)
    right = _expand(node.args[1], depth + 1)
    if node.value == "/":
        return _distinct(left + _product([tuple(part for term in left for part in term)], right))
    return _distinct((left + right if node.value == "*" else []) + _product(left, right))


def _power(base: list[Term], node: Node) -> list[Term]:
    if len(base) == 1:
        # R reads age^2 as age, which is never what was meant.
        raise StudyError(f"{node.text} would not be raised to a power; write I({node.text})")
    if node.args[1].text not in map(str, range(1, 10)):
        raise StudyError(f"the power in {node.text} must be from 1 to 9")
    terms = base
    for _ in range(int(node.args[1].text) - 1):
        terms = _product(terms, base)
    return terms


def _combine(terms: list[Term], others: list[Term], *, added: bool) -> list[Term]:
    if added:
        return _distinct(terms + others)
    removed = set(map(frozenset, others))
    return [term for term in terms if frozenset(term) not in removed]


def _product(left: list[Term], right: list[Term]) -> list[Term]:
    return _distinct(tuple(dict.fromkeys(a + b)) for a in left for b in right)


def _distinct(terms: Iterable[Term]) -> list[Term]:
    found: dict[frozenset[Node], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
        if len(found) > MAX_TERMS:
            raise StudyError(f"it expands to more than the limit of {MAX_TERMS:,} terms")
    return list(found.values())
