"""The calls that make a factor: `factor()`, `relevel()` and `interaction()`."""

import math
from collections.abc import Callable
from itertools import product

from trefed.errors import StudyError
from trefed.formula.cuts import Cut
from trefed.formula.literals import constant, constants, flag, level_name, level_number
from trefed.formula.syntax import Node
from trefed.formula.time_scales import BANDS, TimeScale

MAX_LEVELS = 2_000
FACTOR_FUNCTIONS = ("C", "factor", "as.factor", "relevel")


def _arguments(call: Node) -> dict[str, Node]:
    """Name a call's arguments after the first, as R matches them."""
    names = ("ref",) if call.calls("relevel") else ("levels", "labels", "ref")
    given = dict(zip(names[:2], call.args[1:], strict=False)) | call.keywords
    if len(given) != len(call.args) - 1 + len(call.keywords) or given.keys() - set(names):
        extra = "" if call.calls("relevel") else f", or {call.value}(x, levels=c('a', 'b'))"
        raise StudyError(f"write {call.value}(x, ref='level'){extra}")
    if call.calls("relevel") and not given:
        raise StudyError("write relevel(x, ref='level')")
    if "labels" in given and "levels" not in given:
        raise StudyError(f"{call.text} needs levels=c(...) too, to say what each label stands for")
    if {"levels", "ref"} <= given.keys():
        raise StudyError(f"the first level in {call.text} is the reference; leave out ref")
    return given


def recoding(node: Node) -> list[tuple[Node, str]]:
    """Return each level that `factor(x, levels=)` keeps, with its name. Others are missing."""
    given = _arguments(node) if node.calls(*FACTOR_FUNCTIONS) else {}
    if "levels" not in given:
        return []
    levels = list(map(level_name, constants(given["levels"])))
    names = list(map(level_name, constants(given.get("labels", given["levels"]))))
    if len(set(levels)) < len(levels) or len(levels) > MAX_LEVELS:
        raise StudyError(f"{node.value}() takes up to {MAX_LEVELS:,} levels, each listed once")
    if len(names) != len(levels):
        raise StudyError(f"{node.value}() needs {len(levels)} labels, one for each level")
    return list(zip(given["levels"].args, names, strict=True))


def values_of(node: Node) -> Node:
    """Return the expression inside `C()` or `relevel()`, which change no value, or the node."""
    while node.calls(*FACTOR_FUNCTIONS) and not recoding(node):
        node = node.args[0]
    return node


def source_of(node: Node) -> Node:
    """Return the expression that a factor is made of, though its levels be chosen or renamed."""
    while node.calls(*FACTOR_FUNCTIONS):
        node = node.args[0]
    return node


def references_of(node: Node) -> list[str]:
    """Return the levels that a term moves to the front, in the order in which it moves them."""
    found: list[str] = []
    while node.calls(*FACTOR_FUNCTIONS):
        if reference := _arguments(node).get("ref"):
            found.insert(0, level_name(constant(reference)))
        node = node.args[0]
    return found


def separator_of(call: Node) -> str:
    """Check the options of `interaction()`, and return what joins its levels' names."""
    separator = call.keywords.get("sep")
    is_text = separator is None or (separator.kind == "text" and separator.value)
    if len(call.args) < 2 or call.keywords.keys() - {"sep", "drop"} or not is_text:
        raise StudyError("write interaction(a, b), optionally with sep='_'")
    flag(call.keywords.get("drop"), default=True)
    return separator.value if separator else "."


def stated_levels(node: Node, of_other: Callable[[Node], list[str] | None]) -> list[str] | None:
    """Return the levels that follow from a call's own text, and from those `of_other` parts."""
    if node.calls("cut"):
        return list(dict.fromkeys(Cut.of(node).labels))
    if node.calls(*BANDS):
        return TimeScale.of(node).levels
    if kept := recoding(node):
        return list(dict.fromkeys(name for _, name in kept))
    if not node.calls("interaction"):
        return of_other(node)
    parts = [stated_levels(values_of(part), of_other) or [] for part in node.args]
    if math.prod(map(len, parts)) > MAX_LEVELS:
        raise StudyError(f"{node.text} has more than the limit of {MAX_LEVELS:,} levels")
    crossed = (separator_of(node).join(names[::-1]) for names in product(*parts[::-1]))
    return list(dict.fromkeys(crossed)) or None


def in_crossed_order(
    call: Node, names: list[str], of_part: Callable[[Node], list[str] | None]
) -> list[str]:
    """Order an interaction's levels as R does, with the first variable varying fastest."""
    orders, separator = [of_part(values_of(part)) or [] for part in call.args], separator_of(call)

    def key(name: str) -> list[tuple[float, str]]:
        places: list[tuple[float, str]] = []
        for order in orders[::-1]:
            # A level's own name may hold the separator.
            known = [level for level in order if (separator + name).endswith(separator + level)]
            is_first = len(places) == len(orders) - 1
            last = name if is_first else max(known, key=len, default=name.split(separator)[-1])
            place = order.index(last) if last in order else level_number(last)
            places.append((math.inf if place is None else place, last))
            name = name.removesuffix(last).removesuffix(separator)
        return places

    return sorted(names, key=key)
