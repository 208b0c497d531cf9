"""What a study asks of a value, and how that passes down an expression to the columns in it."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from trefed.formula import grammar
from trefed.formula.bases import Spline, basis_of
from trefed.formula.cuts import Cut
from trefed.formula.factors import FACTOR_FUNCTIONS, recoding, references_of
from trefed.formula.inputs import SITE
from trefed.formula.literals import constant, day_of, is_code, level_number
from trefed.formula.syntax import Node
from trefed.formula.time_scales import TIME_SCALES
from trefed.options.codelists import CodeList
from trefed.options.study import Study

Kind = Literal[
    "number", "count", "date", "factor", "classes", "closed", "id", "gaps", "often_missing"
]
"""A `closed` value is one of those mentioned. `classes` is a factor of three levels or more."""

YEAR = 365.25
_CODES_A_GROUP = 6
_KEPT_BY_ARITHMETIC = frozenset[Kind](["closed", "gaps", "often_missing"])
_INVERSES: dict[str, Callable[[float], float]] = {
    "log": math.exp,
    "log2": lambda y: 2**y,
    "log10": lambda y: 10**y,
    "log1p": math.expm1,
    "sqrt": lambda y: y * abs(y),
    "exp": math.log,
    "year": lambda y: (y - 1970) * YEAR,
}
_LEAST_ARGUMENT = {"log": 0.0, "log2": 0.0, "log10": 0.0, "sqrt": 0.0, "log1p": -1.0}


class Column(NamedTuple):
    """A real column of a linked `table`, or of the cohort's own if that is empty."""

    table: str
    name: str


@dataclass(frozen=True)
class Need:
    """It should fall on each side of the `marks`, and take the `values` and some of each `codes`.

    Without marks it spans those that are `usual`. It lies between `low` and `high`, and gathers
    round any `centres`.
    """

    kinds: frozenset[Kind] = frozenset()
    marks: tuple[float, ...] = ()
    usual: tuple[float, ...] = ()
    centres: tuple[float, ...] = ()
    values: tuple[float | str, ...] = ()
    codes: tuple[tuple[str, ...], ...] = ()
    low: float = -math.inf
    high: float = math.inf

    def __or__(self, other: "Need") -> "Need":
        return Need(
            self.kinds | other.kinds,
            self.marks + other.marks,
            self.usual + other.usual,
            self.centres or other.centres,
            tuple(dict.fromkeys(self.values + other.values)),
            tuple(dict.fromkeys(self.codes + other.codes)),
            max(self.low, other.low),
            min(self.high, other.high),
        )

    def through(self, inverse: Callable[[float], float]) -> "Need":
        """Return what this asks of x, if it is asked of a monotone function with that inverse."""

        def each(points: Collection[float]) -> tuple[float, ...]:
            found = []
            for point in points:
                with suppress(ArithmeticError, ValueError):
                    found.append(round(inverse(point), 9))
            return tuple(filter(math.isfinite, found))

        ends = [each([self.low]), each([self.high])]
        if (probes := each([1.0, 2.0])) != tuple(sorted(probes)):
            ends.reverse()
        low, high = max(ends[0], default=-math.inf), min(ends[1], default=math.inf)
        values = each(self.numbers)
        if "closed" in self.kinds:
            values = tuple(x for x in values if x.is_integer()) or values
        kinds = self.kinds & _KEPT_BY_ARITHMETIC | a("number").kinds
        marks, usual, centres = map(each, (self.marks, self.usual, self.centres))
        return Need(kinds, marks, usual, centres, values, (), low, high)

    @property
    def numbers(self) -> tuple[float, ...]:
        """Those of its `values` that are not words."""
        return tuple(value for value in self.values if not isinstance(value, str))


def a(*kinds: Kind) -> Need:
    """Return the need to be of some kinds."""
    return Need(frozenset(kinds))


def one_of(*values: float | str) -> Need:
    """Return the need to take these values and no others."""
    return replace(a("closed"), values=values)


def about(*marks: float) -> Need:
    """Return the need to be a number on each side of some marks."""
    return replace(a("number"), marks=tuple(filter(math.isfinite, marks)))


def mentioned(level: float | str) -> float | str:
    """Return a level as a column would hold it."""
    number = level_number(level) if isinstance(level, str) and not is_code(level) else None
    return level if number is None else float(number)


BINARY = one_of(0.0, 1.0)
POSITIVE = replace(a("number"), low=0.0)


def code_groups(codelist: CodeList) -> tuple[tuple[str, ...], ...]:
    """Choose a few of each category's codes, so that none is rare. A prefix gains an ending."""
    groups = defaultdict(list)
    for code in codelist.codes:
        groups[(codelist.categories or {}).get(code)].append(code)
    chosen = (codes[:: math.ceil(len(codes) / _CODES_A_GROUP)] for codes in groups.values())
    endings = ("", "0") if codelist.match == "prefix" else ("",)
    return tuple(tuple(code + end for code in codes for end in endings) for codes in chosen)


class Needs:
    """Gathers each column's needs, and those of the `gaps` by which one exceeds another.

    Some depend on others, so it is filled in more than once. `dates` and `middles` are what the
    time before found. `places` says whose column each name in a summary is.
    """

    def __init__(
        self,
        study: Study,
        places: Mapping[tuple[str, str], Column],
        dates: Collection[Column],
        middles: Mapping[Column, float],
    ) -> None:
        self.study, self._places, self._dates, self._middles = study, places, dates, middles
        self.columns: dict[Column, Need] = defaultdict(Need)
        self.gaps: dict[tuple[Column, Column], Need] = defaultdict(Need)
        self.counts: dict[str, float] = defaultdict(float)
        self._seen: set[tuple[Node, Need, str]] = set()

    def want(self, node: Node, need: Need, within: str = "") -> None:
        """Pass a need down an expression, which may be `within` a summary."""
        if (node, need, within) in self._seen:
            return
        self._seen.add((node, need, within))
        if node.kind == "name":
            self._of_name(node, need, within)
        elif node.kind in ("call", "infix", "prefix"):
            for part, inner in self._of_parts(node, need, within):
                self.want(part, inner, within)

    def is_date(self, node: Node, within: str = "") -> bool:
        """Tell whether an expression is known to give dates."""
        return day_of(node) is not None or any(
            source in self._dates for source, _ in self._carriers(node, within)
        )

    def _place(self, node: Node, within: str) -> Column:
        return self._places[within, node.value] if within else Column("", node.value)

    def _of_name(self, node: Node, need: Need, within: str) -> None:
        place = self._place(node, within)
        if place.table or place.name not in self.study.derive:
            self.columns[place] |= need
            return
        name, variable = place.name, self.study.variables.get(place.name)
        if variable and variable.bounds:
            need |= Need(usual=variable.bounds, low=variable.bounds[0], high=variable.bounds[1])
        elif variable and variable.levels:
            need |= one_of(*map(mentioned, variable.levels))
        if summary := self.study.summary(name):
            for condition in summary.conditions:
                self.want(condition, BINARY, name)
            for rank in summary.ranking[:-1]:
                self.want(rank, Need(), name)
            if summary.counts:
                self.counts[name] = max([self.counts[name], *need.marks, *need.numbers])
                return
            need = replace(need, kinds=need.kinds - {"gaps", "often_missing"})
            if summary.take in ("sum", "mean"):
                need = need.through(lambda y: y / 2 if summary.take == "sum" else y)
            self.want(summary.ranking[-1], need, name)
        elif (definition := self.study.definition(name)) and not self.study.prediction(name):
            self.want(definition, need)

    def _of_parts(self, node: Node, need: Need, within: str) -> Iterator[tuple[Node, Need]]:
        name, args = node.value, node.args
        if basis := basis_of(node):
            knots = (basis.knots or []) if isinstance(basis, Spline) else []
            low, high = (isinstance(basis, Spline) and basis.boundary) or (-math.inf, math.inf)
            yield args[0], replace(about(*knots, low, high), low=low, high=high)
        elif node.calls("cut"):
            breaks = Cut.of(node).breaks
            yield args[0], replace(about(*breaks), low=breaks[0], high=breaks[-1])
        elif node.calls(*FACTOR_FUNCTIONS):
            kept = [constant(level) for level, _ in recoding(node)]
            levels = Need(values=tuple(map(mentioned, kept or references_of(node))))
            yield args[0], levels | (a("closed") if kept else need | a("factor"))
        elif node.calls("interaction"):
            yield from ((part, a("factor")) for part in args)
        elif node.calls("category"):
            yield args[0], Need(codes=code_groups(self.study.codelists[args[1].value]))
        elif node.calls(*TIME_SCALES):
            yield from ((part, Need()) for part in args if part.kind != "list")
        elif name in grammar.MISSINGNESS:
            yield args[0], a("often_missing")
        elif name in (*grammar.CONJUNCTIONS, *grammar.DISJUNCTIONS, *grammar.NEGATIONS):
            yield from ((part, BINARY) for part in args)
        elif name in grammar.TESTS:
            yield from self._of_test(node, within)
        elif name in ("ifelse", "coalesce", "pmin", "pmax"):
            yield from self._of_choice(node, need, within)
        elif name in grammar.DATE_FUNCTIONS:
            yield from self._of_dates(node, need, within)
        elif name in _INVERSES:
            inner = need.through(_INVERSES[name]) | Need(low=_LEAST_ARGUMENT.get(name, -math.inf))
            yield args[0], inner | Need(usual=(-1.0, 1.0) if name == "exp" else ())
        elif name == "I" or (name == "+" and len(args) == 1):
            yield args[0], need
        elif name == "scale":
            yield args[0], a("number")
        elif len(args) == 1:
            inner = need.through(lambda y: -y if name == "-" else y)
            if name in ("floor", "ceiling", "round"):
                inner = replace(inner, kinds=inner.kinds - {"closed"}, values=())
                inner |= about(*need.numbers)
            yield args[0], replace(inner, low=-math.inf) if name == "abs" else inner
        else:
            yield from self._of_arithmetic(node, need, within)

    def _of_test(self, node: Node, within: str) -> Iterator[tuple[Node, Need]]:
        (left, right), name = node.args, node.value
        if right.kind == "codes":
            yield left, Need(codes=code_groups(self.study.codelists[right.value]))
            return
        if not left.columns() and right.columns():
            left, right, name = right, left, name.translate(str.maketrans("<>", "><"))
        items = right.args if right.kind == "list" else [right]
        if right.columns():
            yield from ((side, Need()) for side in (left, right))
            if name in grammar.ORDERINGS:
                yield from self._apart(left, right, about(0.0), within)
        elif any(map(_is_a_day, items)):
            yield left, a("date") | about(*(self._typical(item, within) for item in items))
        elif name not in grammar.ORDERINGS:
            values = (k.value if k.kind == "text" else self._typical(k, within) for k in items)
            yield left, Need(values=tuple(map(mentioned, values)))
        elif (mark := self._typical(right, within)) == 0 and name == ">":
            # Most likely a count or an amount, which may be zero but is never less.
            yield left, a("number") | Need(values=(0.0,))
        else:
            yield left, about(mark)

    def _of_choice(self, node: Node, need: Need, within: str) -> Iterator[tuple[Node, Need]]:
        first, second = node.args[-2:]
        if node.calls("ifelse"):
            yield node.args[0], BINARY
        if self.is_date(first, within) or self.is_date(second, within):
            need |= a("date")
        for own, other in ((first, second), (second, first)):
            inner = need | a("often_missing") if node.calls("coalesce") and own is first else need
            if node.calls("pmin", "pmax"):
                inner |= about() if other.columns() else about(self._typical(other, within))
            elif other.kind == "text" and day_of(other) is None:
                inner |= Need(values=(mentioned(other.value),))
            yield own, inner
        if node.calls("pmin", "pmax") and first.columns() and second.columns():
            # They are only alike in type and size, so the gap has no marks.
            yield from self._apart(first, second, Need(), within)

    def _of_dates(self, node: Node, need: Need, within: str) -> Iterator[tuple[Node, Need]]:
        yield from ((part, a("date")) for part in node.args)
        if node.calls("year"):
            inner = need.through(_INVERSES["year"])
            yield node.args[0], about(*inner.marks, *inner.numbers)
        elif node.calls("date", "as.Date"):
            yield node.args[0], need
        elif len(node.args) == 2:
            days = need.through(lambda y: y if node.calls("days_between") else y * YEAR)
            if node.calls("age_at"):
                days |= Need(usual=(20 * YEAR, 90 * YEAR), low=0.0)
            yield from self._apart(node.args[1], node.args[0], days, within)

    def _of_arithmetic(self, node: Node, need: Need, within: str) -> Iterator[tuple[Node, Need]]:
        (left, right), name = node.args, node.value
        x, y = (self._typical(side, within) for side in node.args)
        kept = Need(need.kinds & ({"count", "date"} if name in "+-" else set()))
        if name == "%%":
            yield from ((side, a("number", "count")) for side in node.args)
        elif name == "-" and "date" not in need.kinds and (_is_a_day(right) or _is_a_day(left)):
            yield from ((side, a("date")) for side in node.args)
            yield from self._apart(left, right, need, within)
        elif not right.columns():
            inverses = {"+": lambda z: z - y, "-": lambda z: z + y, "*": lambda z: z / y}
            inverses["/"] = lambda z: z * y
            yield left, need.through(inverses.get(name, lambda z: math.pow(z, 1 / y))) | kept
        elif not left.columns():
            inverses = {"+": lambda z: z - x, "-": lambda z: x - z, "*": lambda z: z / x}
            inverses["/"] = lambda z: x / z
            inner = need.through(inverses.get(name, lambda z: math.log(z, x)))
            yield right, inner | Need(kept.kinds - {"date"}, low=0.0 if name == "/" else -math.inf)
        elif "date" in need.kinds or (name == "+" and self.is_date(left, within)):
            yield from ((left, need), (right, POSITIVE | Need(usual=(0.0, YEAR))))
        elif name == "-":
            yield from ((side, a("number") | kept) for side in node.args)
            yield from self._apart(left, right, need, within)
        elif name == "+":
            # Each gives its share of the terms. Limits on the sum are left to the check of rows.
            whole = replace(need, kinds=need.kinds - {"closed"}, values=(), centres=())
            for side in node.args:
                share = len(side.columns()) / (len(left.columns()) + len(right.columns()))
                yield side, replace(whole.through(share.__mul__), high=math.inf) | kept
        elif name in "*/":
            whole = replace(need, kinds=need.kinds - {"closed"}, values=())
            yield left, whole.through(lambda z: z / y if name == "*" else z * y)
            yield right, POSITIVE | Need(usual=(1.0, 2.0)) if name == "/" else a("number")
        else:
            yield from ((left, POSITIVE), (right, a("number") | Need(usual=(0.0, 1.0))))

    def _apart(
        self, left: Node, right: Node, gap: Need, within: str
    ) -> Iterator[tuple[Node, Need]]:
        """Ask something of `left` less `right`."""
        if "gaps" in gap.kinds or "often_missing" in gap.kinds:
            yield left, Need(gap.kinds & {"gaps", "often_missing"})
        gap = replace(gap, kinds=frozenset(), marks=gap.marks + gap.numbers, values=())
        if self.is_date(left, within) or self.is_date(right, within):
            yield from ((side, a("date")) for side in (left, right) if not self._is_number(side))
        if not right.columns():
            yield left, gap.through(self._typical(right, within).__add__)
        elif not left.columns():
            yield right, gap.through(self._typical(left, within).__sub__)
        for later, more in self._carriers(left, within):
            for earlier, less in self._carriers(right, within):
                if later != earlier:
                    self.gaps[later, earlier] |= gap.through((less - more).__add__)

    def _is_number(self, node: Node) -> bool:
        variable = self.study.variables.get(node.value) if node.kind == "name" else None
        return bool(variable and variable.bounds) or not node.columns()

    def _meaning(self, node: Node, within: str) -> Column | tuple[Node, str] | None:
        """Return the column that a name is, or the expression that gives its values."""
        place = self._place(node, within)
        if place.table or place.name not in self.study.derive:
            return place
        if summary := self.study.summary(place.name):
            return None if summary.counts else (summary.ranking[-1], place.name)
        definition = self.study.definition(place.name)
        return (definition, "") if definition and not self.study.prediction(place.name) else None

    def _carriers(self, node: Node, within: str) -> list[tuple[Column, float]]:
        """Return the columns whose values an expression may take, each with a shift."""
        if node.kind == "name":
            found = self._meaning(node, within)
            if isinstance(found, Column):
                return [(found, 0.0)]
            return self._carriers(*found) if found else []
        if node.calls("I", "date", "as.Date", "pmin", "pmax", "coalesce", "ifelse"):
            return [found for part in node.args[-2:] for found in self._carriers(part, within)]
        if node.kind != "infix" or node.value not in ("+", "-"):
            return []
        left, right = node.args
        if node.value == "-" and (right.columns() or _is_a_day(right)):
            return []
        shift = 0.0 if right.columns() else self._typical(right, within)
        shift *= -1 if node.value == "-" else 1
        return [(source, own + shift) for source, own in self._carriers(left, within)]

    def _typical(self, node: Node, within: str) -> float:
        """Work out a constant, or else roughly how large an expression is."""
        if node.kind == "number" or (day := day_of(node)) is not None:
            return float(node.value if node.kind == "number" else day or 0)
        if node.kind == "name":
            found = self._meaning(node, within)
            if isinstance(found, Column):
                return self._middles.get(found, 1.0)
            return self._typical(*found) if found else 1.0
        x, y = [*(self._typical(part, within) for part in node.args[-2:]), 1.0, 1.0][:2]
        if node.kind == "prefix":
            return -x if node.value == "-" else x
        with suppress(ArithmeticError, ValueError):
            match node.value:
                case "+" | "-" | "*":
                    return {"+": x + y, "-": x - y, "*": x * y}[node.value]
                case "/":
                    return x / y
                case "^" | "**":
                    return math.pow(x, y)
                case "log" | "log2" | "log10" | "log1p" | "sqrt" | "exp":
                    return float(getattr(math, node.value)(x))
        return x


def _is_a_day(node: Node) -> bool:
    return not node.columns() and any(day_of(part) is not None for part in node.walk())


def places_in(study: Study, known: Collection[str]) -> dict[tuple[str, str], Column]:
    """Say whose column each name in each summary is, given those `known` to be the cohort's.

    A name that summaries only ever compare a record's value with is the cohort's too.
    """
    parts = [p for summary in study.summaries.values() for n in summary.nodes for p in n.walk()]
    uses = [part.value for part in parts if part.kind == "name"]
    for part in parts:
        if part.value in grammar.ORDERINGS and part.kind == "infix" and part.args[0].columns():
            for other in (p.value for p in part.args[1].walk() if p.kind == "name"):
                if other in uses:
                    uses.remove(other)
    places = {}
    for own, summary in study.summaries.items():
        derived = summary.variables(own, study.derive)
        for written in summary.names:
            owner, name = summary.owner(written)
            is_guessed = owner == "either" and (name in (*known, SITE) or name not in uses)
            is_theirs = written not in derived and owner != "cohort" and not is_guessed
            is_theirs &= summary.table != study.cohort.dataset
            places[own, written] = Column(summary.table if is_theirs else "", name)
    return places
