"""Evaluating a checked expression on a frame. A missing operand gives a missing result, as in R."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import polars as pl

from trefed.arrays import AnyArray
from trefed.data.codes import categories, check_numbered
from trefed.data.codings import Coding, coding_of
from trefed.data.columns import as_text
from trefed.data.dates import DATE, MOST_DAYS, from_days, to_days
from trefed.data.functions import ARITHMETIC, FUNCTIONS, OF_DATES, ORDERINGS, bands, choose
from trefed.data.text import as_numbers, plain_numbers
from trefed.errors import Reason, Refusal
from trefed.formula import grammar
from trefed.formula.cuts import Cut
from trefed.formula.factors import recoding, separator_of, stated_levels, values_of
from trefed.formula.inputs import TEXT_IN_NUMBERS, Levels
from trefed.formula.literals import constant, day_of, flag, is_code, level_name, level_number
from trefed.formula.syntax import Node
from trefed.formula.time_scales import SINCE, TIME_SCALES, TimeScale
from trefed.options.codelists import CodeList

NOT_A_CONDITION = Reason(
    "not_a_condition", "'{subject}' must be a comparison, or hold only 0 and 1"
)
NOT_A_DATE = Reason(
    "not_a_date",
    "'{subject}' is used as a date but is not one; write a date as '2020-01-31', or have the "
    "site state the column's date_format",
)
BEYOND_CALENDAR = Reason(
    "beyond_calendar",
    "'{subject}' gives dates beyond the calendar for some rows; check that what it adds is in days",
)
OTHER_CODING = Reason(
    "other_coding",
    "'{subject}' compares numbers with text, so it is never true; check how the site codes it",
)
HAS_LABELS = Reason(
    "has_labels",
    "'{subject}' holds labels where numbers are needed; compare it with a label in quotes, or "
    "declare its codes as its levels under [variables]",
)
CODE_OR_NUMBER = Reason(
    "code_or_number",
    "'{subject}' cannot tell a code such as '007' from the number 7; compare text with quoted "
    "text and numbers with numbers, or have the site set the column's text = true",
)
OTHER_SPELLING = Reason(
    "other_spelling",
    "'{subject}' misses values that differ only in case; list the levels under [variables], and "
    "use that spelling",
)


class Evaluator:
    """`learned` holds pooled state by the call's text, `declared` the study's own levels, and
    `codings` the data's.

    When `lenient`, no value is refused and none affects how another row is read.
    """

    def __init__(
        self,
        frame: pl.DataFrame,
        learned: Mapping[str, AnyArray],
        declared: Levels,
        codings: Mapping[str, Coding],
        *,
        codelists: Mapping[str, CodeList],
        lenient: bool = False,
    ) -> None:
        self._codings, self._codelists, self._lenient = codings, codelists, lenient
        self._frame, self._learned, self._declared = frame, learned, declared

    def values(self, node: Node) -> pl.Series:
        """Return an expression's numbers, dates or text."""
        values = self._any(node).alias(node.label)
        return values.cast(pl.Int8) if values.dtype == pl.Boolean else values

    def holds(self, node: Node) -> pl.Series:
        """Return whether a condition is true of each row. A missing one is not."""
        return self._condition(node).fill_null(False)

    def as_number(self, node: Node, values: pl.Series) -> pl.Series:
        """Return an expression's values as floats. Text will do if all of it spells numbers."""
        if values.dtype != pl.String:
            return to_days(values) if values.dtype == DATE else values.cast(pl.Float64)
        if self._lenient or not node.columns():
            raise Refusal(TEXT_IN_NUMBERS, node.label)
        self._refuse_labels(node)
        return as_numbers(values, node.label)

    def _refuse_labels(self, node: Node) -> None:
        coding = coding_of(node, self._codings)
        if coding and all(level_number(level) is None for level in coding.levels):
            raise Refusal(HAS_LABELS, node.label)

    def _repeat(self, value: float | str) -> pl.Series:
        return pl.Series([value]).new_from_index(0, self._frame.height)

    def _any(self, node: Node) -> pl.Series:
        if node.kind == "name":
            return self._frame.get_column(node.value)
        if node.kind in ("number", "text"):
            return self._repeat(constant(node))
        if node.kind == "na":
            return pl.repeat(None, self._frame.height, dtype=pl.Int8, eager=True)
        name, args = node.value, node.args
        if args[-1].kind == "codes":
            return self._listed(node)
        if name == "I":
            return self._any(args[0])
        if name in grammar.MISSINGNESS:
            return self._any(args[0]).is_null()
        if name == "ifelse":
            return choose(self._condition(args[0]), *self._alike(*args[1:]))
        if name == "coalesce":
            first, second = self._alike(*args)
            return choose(first.is_null(), second, first)
        if name == "cut":
            return bands(self._number(args[0]), Cut.of(node))
        if name in TIME_SCALES:
            return self._band(TimeScale.of(node))
        if name == "scale":
            mean, sd = self._learned.get(node.text, (0.0, 1.0))
            divisor = float(sd) if flag(node.keywords.get("scale"), default=True) else 1.0
            return (self._number(args[0]) - float(mean)) / divisor
        if kept := recoding(node):
            return self._recoded(node, kept)
        if name == "interaction":
            parts = [self._named(values_of(arg)) for arg in args]
            return reduce(lambda left, right: left + separator_of(node) + right, parts)
        if name == "as.numeric" and (levels := self._ranked_levels(args[0])):
            ranks = {level: rank for rank, level in enumerate(levels, 1)}
            return self._named(args[0]).replace_strict(ranks, default=None, return_dtype=pl.Float64)
        if name in OF_DATES:
            return OF_DATES[name](*(self._date(arg, self._any(arg)) for arg in args))
        if len(args) == 1 and name in FUNCTIONS:
            return FUNCTIONS[name](self._number(args[0]))
        return self._arithmetic(node) if name in ARITHMETIC else self._logical(node)

    def _listed(self, node: Node) -> pl.Series:
        """Evaluate `x in LIST` or `category(x, LIST)`."""
        values, codelist = self._any(node.args[0]), self._codelists[node.args[1].value]
        if values.dtype.is_numeric() and values.count() and not self._lenient:
            check_numbered(codelist, node.text)
        found = categories(values, codelist)
        return found if node.kind == "call" else found.is_not_null().set(values.is_null(), None)

    def _band(self, scale: TimeScale) -> pl.Series:
        """Until follow-up is split, a row is in the first band, or in none if it has no origin."""
        if scale.column in self._frame.columns:
            return self._frame.get_column(scale.column)
        if scale.call.calls(SINCE):
            return pl.repeat(False, self._frame.height, eager=True)
        first = self._repeat(scale.levels[0])
        if scale.origin is None:
            return first
        return first.set(self._number(scale.origin).fill_nan(None).is_null(), None)

    def _recoded(self, call: Node, kept: list[tuple[Node, str]]) -> pl.Series:
        """Match levels as `in` does, with its checks on the site's coding."""
        test = replace(call, args=(values_of(call.args[0]),))
        values, names = (
            self.values(test.args[0]),
            pl.repeat(None, self._frame.height, dtype=pl.String, eager=True),
        )
        for level, name in kept:
            names = self._repeat(name).zip_with(
                self._equal(test, values, level).fill_null(False), names
            )
        return names

    def _named(self, node: Node) -> pl.Series:
        """Return the names of an expression's levels, in the study's spelling."""
        values = self.values(node)
        if values.dtype == pl.String:
            return values
        numbers = ((level_number(name), name) for name in self._declared.get(node.label, ()))
        spelled = {level_name(number): name for number, name in numbers if number is not None}
        text = as_text(values.fill_nan(None) if values.dtype.is_float() else values)
        return text.replace(spelled) if spelled else text

    def _ranked_levels(self, node: Node) -> list[str]:
        """Return the levels that `as.numeric` counts from 1. Declared numbers stay as they are."""
        levels = stated_levels(node, lambda part: self._declared.get(part.label)) or []
        return levels if recoding(node) or all(level_number(k) is None for k in levels) else []

    def _arithmetic(self, node: Node) -> pl.Series:
        """A date plus or less some days is a date, and one date less another is days."""
        name, operands = node.value, [self._any(arg) for arg in node.args]
        dated = [values.dtype == DATE for values in operands]
        both = name in ("pmin", "pmax") or (name == "-" and (dated[1] or day_of(node.args[1])))
        if any(dated) and both:
            operands = list(map(self._date, node.args, operands))
        result = ARITHMETIC[name](*map(self.as_number, node.args, operands))
        shifts = name in ("+", "-") and sum(dated) == 1 and not both
        is_date = shifts or (any(dated) and node.kind == "call")
        return self._on_calendar(node, result) if is_date else result

    def _on_calendar(self, node: Node, days: pl.Series) -> pl.Series:
        beyond = (days.fill_nan(None).abs() > MOST_DAYS).fill_null(False)
        if beyond.any() and not self._lenient:
            raise Refusal(BEYOND_CALENDAR, node.label)
        return from_days(days.set(beyond, None))

    def _logical(self, node: Node) -> pl.Series:
        name, args = node.value, node.args
        if name in grammar.NEGATIONS:
            return ~self._condition(args[0])
        if name in grammar.CONJUNCTIONS:
            return self._condition(args[0]) & self._condition(args[1])
        if name in grammar.DISJUNCTIONS:
            return self._condition(args[0]) | self._condition(args[1])
        left = self._any(args[0])
        if name in grammar.MEMBERSHIPS:
            tests = (self._equal(node, left, item) for item in args[1].args)
            return reduce(operator.or_, tests)
        if name in grammar.EQUALITIES:
            equal = self._equal(node, left, args[1])
            return equal if name == "==" else ~equal
        operands = [left, self._any(args[1])]
        if any(values.dtype == DATE for values in operands):
            operands = list(map(self._date, args, operands))
        # Polars ranks NaN above every number; in R its comparisons are missing.
        return ORDERINGS[name](*(x.fill_nan(None) for x in map(self.as_number, args, operands)))

    def _equal(self, test: Node, left: pl.Series, other: Node) -> pl.Series:
        nodes, operands = (test.args[0], other), (left, self._any(other))
        for side in (0, 1):
            if not self._lenient and nodes[side].columns() and not nodes[1 - side].columns():
                self._check_match(test, nodes[side], operands[side], operands[1 - side])
        for side in (0, 1):
            is_mixed = operands[side].dtype == pl.String and operands[1 - side].dtype.is_numeric()
            if is_mixed and nodes[side].columns() and not self._lenient:
                # Beside a number, '01' and '1.0' are 1.
                equal = operands[side].cast(pl.Float64, strict=False) == operands[1 - side]
                both = operands[0].is_not_null() & operands[1].is_not_null()
                return equal.fill_null(False).set(~both, None)
        first, second = self._unify(nodes, operands)
        if first.dtype.is_float():
            first, second = first.fill_nan(None), second.fill_nan(None)
        return first == second

    def _check_match(self, test: Node, node: Node, values: pl.Series, literal: pl.Series) -> None:
        """Refuse a comparison that this site's coding would make false without a word."""
        if not values.count() or not literal.count() or DATE in (values.dtype, literal.dtype):
            return
        wanted = as_text(literal.head(1))[0]
        if wanted in self._declared.get(node.label, ()):
            return
        if values.dtype != pl.String:
            # '3+' may be a level beside 1 and 2 that this site does not have.
            if level_number(wanted) is None and not any(map(str.isdigit, wanted)):
                raise Refusal(OTHER_CODING, test.text)
            if is_code(wanted) and (values == float(wanted)).any():
                raise Refusal(CODE_OR_NUMBER, test.text)
            return
        distinct = values.drop_nulls().unique()
        if literal.dtype != pl.String:
            self._refuse_labels(node)
            if not distinct.str.contains("[0-9]").any():
                raise Refusal(OTHER_CODING, test.text)
            alike = distinct.filter(distinct.cast(pl.Float64, strict=False) == literal[0])
            if len(alike) > 1 and any(map(is_code, alike)):
                raise Refusal(CODE_OR_NUMBER, test.text)
        if ((distinct.str.to_lowercase() == wanted.lower()) & (distinct != wanted)).any():
            raise Refusal(OTHER_SPELLING, test.text)

    def _alike(self, *nodes: Node) -> list[pl.Series]:
        return self._unify(nodes, tuple(map(self._any, nodes)))

    def _unify(self, nodes: tuple[Node, ...], operands: tuple[pl.Series, ...]) -> list[pl.Series]:
        """Give operands one type. Beside text, a number stands for its level's name."""
        if any(values.dtype == DATE for values in operands):
            return list(map(self._date, nodes, operands))
        pairs = zip(nodes, operands, strict=True)
        if any(values.dtype != pl.String and self._has_values(n, values) for n, values in pairs):
            operands = tuple(map(self._as_stored, nodes, operands))
        if all(values.dtype != pl.String for values in operands):
            return [values.cast(pl.Float64) for values in operands]
        return list(map(as_text, operands))

    def _has_values(self, node: Node, values: pl.Series) -> bool:
        """A column that is missing throughout could be of any type."""
        return node.kind != "na" if self._lenient else values.count() > 0

    def _as_stored(self, node: Node, values: pl.Series) -> pl.Series:
        """Read '01' or 'TRUE' as the number that a column holding it has become."""
        number = level_number(node.value) if node.kind == "text" else None
        return values if number is None else self._repeat(float(number))

    def _date(self, node: Node, values: pl.Series) -> pl.Series:
        if (day := day_of(node)) is not None:
            return from_days(self._repeat(float(day)))
        if values.dtype != DATE and self._has_values(node, values):
            raise Refusal(NOT_A_DATE, node.label)
        return values.cast(DATE) if values.dtype == DATE else from_days(values.cast(pl.Float64))

    def _number(self, node: Node) -> pl.Series:
        return self.as_number(node, self._any(node))

    def _condition(self, node: Node) -> pl.Series:
        values = self._any(node)
        if values.dtype == pl.Boolean:
            return values
        if values.dtype == pl.String and not self._lenient:
            self._refuse_labels(node)
            values = values if (numbers := plain_numbers(values)) is None else numbers
        if self._lenient and values.dtype.is_numeric():
            return (values == 1).set(((values != 0) & (values != 1)).fill_null(False), None)
        if not values.dtype.is_numeric() or not ((values == 0) | (values == 1)).all():
            raise Refusal(NOT_A_CONDITION, node.label)
        return values == 1
