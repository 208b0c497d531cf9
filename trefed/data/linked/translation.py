"""The grammar of expressions, as SQL that means the same on every engine and cannot fail.

It follows `data.expressions`, except that what is undefined or infinite for a record is missing.
A refusal here rests on the study and the columns' types, and never on the records chosen.
"""

import math
from dataclasses import replace
from typing import Protocol

from sqlglot import exp

from trefed.data.codes import is_whole, spellings
from trefed.data.expressions import CODE_OR_NUMBER, NOT_A_CONDITION, NOT_A_DATE, OTHER_CODING
from trefed.data.linked.sql import FARTHEST, HELD_TO, Dialect, Sql, Value, any_of, held, sql
from trefed.errors import Reason, Refusal
from trefed.formula import grammar
from trefed.formula.inputs import TEXT_IN_NUMBERS
from trefed.formula.literals import constant, day_of, is_code, level_name, level_number
from trefed.formula.syntax import Node

TOO_LONG = Reason("too_long", "'{subject}' is too long for a summary; simplify it")
TEXT_AND_NUMBERS = Reason(
    "text_and_numbers", "'{subject}' mixes text with numbers; use quoted text throughout"
)

_MOST_NODES = 20_000
_YEARS_1_TO_9999 = "CASE WHEN x >= -719162 AND x < 2932897 THEN x END"
_FLOOR = "CASE WHEN ABS(x) < 4e15 THEN CAST(FLOOR(x) AS DOUBLE) ELSE x END"
_LOG = "LN(NULLIF(GREATEST(x, 0), 0))"
# Adding this leaves no bits for a fraction, and so rounds half to even.
ROUNDER = 1.5 * 2.0**52
_OF_ONE = {
    "log": _LOG,
    "log2": f"{_LOG} / LN(CAST(2 AS DOUBLE))",
    "log10": "LOG10_(NULLIF(GREATEST(x, 0), 0))",
    "log1p": "LN(NULLIF(GREATEST(1 + x, 0), 0))",
    "exp": "CASE WHEN x < -92 THEN 0 WHEN x < 92 THEN EXP(x) END",
    "sqrt": "CASE WHEN x >= 0 THEN SQRT(x) END",
    "abs": "ABS(x)",
    "floor": _FLOOR,
    "ceiling": "CASE WHEN ABS(x) < 4e15 THEN CAST(CEIL(x) AS DOUBLE) ELSE x END",
    "round": "CASE WHEN ABS(x) < 2e15 THEN (x + rounder) - rounder ELSE x END",
    "+": "x",
    "-": "0 - x",
}
_POWER = """CASE
    WHEN x = 0 THEN CASE WHEN y > 0 THEN 0 WHEN y = 0 THEN 1 END
    WHEN x < 0 AND y <> whole THEN NULL
    WHEN y * LN(NULLIF(ABS(x), 0)) < -92 THEN 0
    WHEN y * LN(NULLIF(ABS(x), 0)) < 92 THEN POWER(x, y) END"""
_OF_TWO = {
    "+": "x + y",
    "-": "x - y",
    "*": "x * y",
    "/": "x / NULLIF(y, 0)",
    "pmin": "CASE WHEN x <= y THEN x WHEN x > y THEN y END",
    "pmax": "CASE WHEN x >= y THEN x WHEN x < y THEN y END",
}
_ORDERINGS = {"<": "x < y", "<=": "x <= y", ">": "x > y", ">=": "x >= y"}


class Scope(Protocol):
    """What the names in an expression stand for."""

    def column(self, node: Node, *, as_written: bool = False) -> Value:
        """Return a column of the records or of the cohort."""

    def listed(self, test: Node) -> Value:
        """Return `x in LIST` or `category(x, LIST)`."""


class Translator:
    """When `lenient`, text is read a value at a time, so no record affects how another is read."""

    def __init__(self, scope: Scope, dialect: Dialect, *, lenient: bool) -> None:
        self._scope, self._dialect, self._lenient = scope, dialect, lenient

    def value(self, node: Node) -> Value:
        """Return an expression's numbers, dates, text or truth."""
        found = self._value(node)
        if found.reach > FARTHEST:
            found = replace(held(found.sql), kind=found.kind)
        if node.args and sum(1 for _ in found.sql.walk()) > _MOST_NODES:
            raise Refusal(TOO_LONG, node.label[:80])
        return found

    def condition(self, node: Node) -> Sql:
        """Return a condition. A number other than 0 and 1 is missing."""
        value = self.value(node)
        if value.kind == "condition":
            return value.sql
        number = self.as_number(node, value, NOT_A_CONDITION)
        if number.kind == "date":
            raise Refusal(NOT_A_CONDITION, node.label)
        return sql("CASE x WHEN 1 THEN TRUE WHEN 0 THEN FALSE END", x=number.sql)

    def number(self, node: Node) -> Value:
        """Return an expression's numbers or dates."""
        return self.as_number(node, self.value(node))

    def taken(self, node: Node) -> Value:
        """Return an expression as `first` and `last` give it. Text that spells dates is dates."""
        value = self.value(node)
        is_dates = not self._lenient and value.spells and value.spells() == "date"
        return value if value.kind == "text" and not is_dates else self.as_number(node, value)

    def as_number(self, node: Node, value: Value, reason: Reason = TEXT_IN_NUMBERS) -> Value:
        """Read a value as numbers or dates. Text will do if all of its column spells them."""
        if value.kind == "condition":
            return Value(
                "number", sql("CAST(CAST(x AS INT) AS DOUBLE)", x=value.sql), 0, is_integer=True
            )
        if value.kind != "text":
            return value
        if (day := day_of(node)) is not None:
            return Value("date", sql("x", x=float(day)))
        if not node.columns():
            raise Refusal(reason, node.label)
        number, date = self._dialect.number_in(value.sql), self._dialect.date_in(value.sql)
        if self._lenient:
            return Value("number", sql("COALESCE(x, y)", x=number, y=date), FARTHEST)
        spelled = value.spells() if value.spells else "text"
        if spelled == "text":
            raise Refusal(reason, node.label)
        return Value(spelled, date) if spelled == "date" else Value(spelled, number, FARTHEST)

    def _value(self, node: Node) -> Value:
        if node.kind == "name":
            return self._scope.column(node)
        if node.kind == "text":
            return Value("text", sql("x", x=spellings(node.value)[0].replace("\0", "")))
        if node.kind == "number":
            return _constant(float(node.value))
        if node.kind == "na":
            return Value("missing", sql("CAST(NULL AS DOUBLE)"))
        name, args = node.value, node.args
        if args[-1].kind == "codes":
            return self._scope.listed(node)
        if name == "I":
            return self.value(args[0])
        if name == "ifelse":
            template = "CASE test WHEN TRUE THEN x WHEN FALSE THEN y END"
            return self._choice(node, template, test=self.condition(args[0]))
        if name == "coalesce":
            return self._choice(node, "COALESCE(x, y)")
        if name in grammar.TESTS:
            return Value("condition", self._test(node))
        if name in grammar.DATE_FUNCTIONS:
            return self._of_dates(name, [self._date(arg) for arg in args])
        if name == "as.numeric":
            value = self.value(args[0])
            if value.kind == "text":
                return Value("number", self._dialect.number_in(value.sql), FARTHEST)
            return replace(self.as_number(args[0], value), kind="number")
        if len(args) == 1:
            x = self.number(args[0])
            reach = HELD_TO if name == "exp" or "log" in name else x.reach
            return Value("number", sql(_OF_ONE[name], x=x.sql, rounder=ROUNDER), reach)
        return self._arithmetic(node)

    def _arithmetic(self, node: Node) -> Value:
        """A date plus or less some days is a date, and one date less another is days."""
        name, (x, y) = node.value, map(self.number, node.args)
        if name in ("^", "**"):
            tree = sql(_POWER, x=x.sql, y=y.sql, whole=sql(_FLOOR, x=y.sql))
            return Value("number", tree, HELD_TO)
        if name == "%%":
            times = sql(_FLOOR, x=held(sql(_OF_TWO["/"], x=x.sql, y=y.sql)).sql)
            return held(sql("x - y * times", x=x.sql, y=y.sql, times=times))
        dates = [x.kind, y.kind].count("date")
        if name in ("pmin", "pmax"):
            self._check_dates(node.args, [x, y])
        is_date = (name in ("+", "-") and dates == 1) or (node.kind == "call" and dates > 0)
        # Subtraction can cancel all but the last digit.
        reach = x.reach + y.reach if name in ("*", "/") else max(x.reach, y.reach) + 17
        is_integer = x.is_integer and y.is_integer and name != "/"
        tree = sql(_OF_TWO[name], x=x.sql, y=y.sql)
        return Value("date" if is_date else "number", tree, reach, is_integer=is_integer)

    def _choice(self, node: Node, template: str, **parts: Sql) -> Value:
        nodes = node.args[-2:]
        values = list(map(self.value, nodes))
        kinds = {value.kind for value in values}
        if "text" in kinds and "date" not in kinds and not self._spell_numbers(nodes, values):
            x, y = (self._as_text(node, *pair) for pair in zip(nodes, values, strict=True))
            return Value("text", sql(template, x=x, y=y, **parts))
        first, second = map(self.as_number, nodes, values)
        self._check_dates(nodes, [first, second])
        return Value(
            "date" if "date" in (first.kind, second.kind) else "number",
            sql(template, x=first.sql, y=second.sql, **parts),
            max(first.reach, second.reach),
        )

    def _spell_numbers(self, nodes: tuple[Node, ...], values: list[Value]) -> bool:
        """Tell whether columns of text are to be chosen between as numbers or dates."""
        texts = [(n, v) for n, v in zip(nodes, values, strict=True) if v.kind == "text"]
        if self._lenient:
            is_mixed = any(value.kind in ("number", "condition") for value in values)
            return is_mixed and all(node.columns() for node, _ in texts)
        return any(v.spells for _, v in texts) and all(
            v.spells() != "text" if v.spells else day_of(n) is not None for n, v in texts
        )

    def _as_text(self, whole: Node, node: Node, value: Value) -> Sql:
        if value.kind == "text":
            return value.sql
        if value.kind == "missing":
            return sql("CAST(NULL AS TEXT)")
        if node.kind == "number":
            return sql("x", x=level_name(constant(node)))
        raise Refusal(TEXT_AND_NUMBERS, whole.label)

    def _test(self, node: Node) -> Sql:
        name, args = node.value, node.args
        if name in grammar.MISSINGNESS:
            return sql("x IS NULL", x=self.value(args[0]).sql)
        if name in grammar.NEGATIONS:
            return sql("NOT x", x=self.condition(args[0]))
        if name in grammar.CONJUNCTIONS + grammar.DISJUNCTIONS:
            template = "x AND y" if name in grammar.CONJUNCTIONS else "x OR y"
            return sql(template, x=self.condition(args[0]), y=self.condition(args[1]))
        if name in grammar.MEMBERSHIPS:
            return self._among(node, args[0], args[1].args)
        if name in grammar.EQUALITIES:
            equal = self._equal(node)
            return equal if name == "==" else sql("NOT x", x=equal)
        x, y = map(self.number, args)
        self._check_dates(args, [x, y])
        return sql(_ORDERINGS[name], x=x.sql, y=y.sql)

    def _equal(self, test: Node) -> Sql:
        for subject, other in (test.args, test.args[::-1]):
            if other.kind in ("text", "number"):
                return self._among(test, subject, (other,))
        x, y = map(self.value, test.args)
        if x.is_integer and y.is_integer and x.whole is not None and y.whole is not None:
            return sql("x = y", x=x.whole, y=y.whole)
        if not x.kind == y.kind == "text":
            x, y = map(self.as_number, test.args, (x, y))
            self._check_dates(test.args, [x, y])
        return sql("x = y", x=x.sql, y=y.sql)

    def _among(self, test: Node, subject: Node, items: tuple[Node, ...]) -> Sql:
        """Compare with constants. Quoted text is matched to a file's text as it is written."""
        is_quoted = all(item.kind == "text" and day_of(item) is None for item in items)
        is_numbered = all(level_number(item.value) is not None for item in items)
        if subject.kind == "name" and is_quoted and not (is_numbered and _are_truths(items)):
            value = self._scope.column(subject, as_written=True)
        else:
            value = self.value(subject)
        if value.kind == "text" and any(day_of(item) is not None for item in items):
            value = self.as_number(subject, value, NOT_A_DATE)
        if value.kind != "text":
            return self._among_numbers(test, self.as_number(subject, value), items)
        wanted = [constant(item) for item in items]
        texts = [k for text in wanted if isinstance(text, str) for k in spellings(text)]
        tests = [_is_in(value.sql, [k.replace("\0", "") for k in texts])] if texts else []
        if numbers := [number for number in wanted if isinstance(number, float)]:
            # Beside a number, '01' and '1.0' are 1, and a word is not.
            found = _is_in(self._dialect.number_in(value.sql), numbers)
            template = "CASE WHEN x IS NOT NULL THEN COALESCE(found, FALSE) END"
            tests.append(sql(template, x=value.sql, found=found))
        return any_of(tests)

    def _among_numbers(self, test: Node, value: Value, items: tuple[Node, ...]) -> Sql:
        numbers = [self._compared(test, value, item) for item in items]
        exact = [item.value for item in items if item.args == () and is_whole(item.value)]
        if value.whole is not None and value.is_integer and len(exact) == len(items):
            # A double cannot tell apart codes of 17 digits.
            return _is_in(value.whole, list(map(int, exact)))
        return _is_in(value.sql, numbers)

    def _compared(self, test: Node, value: Value, item: Node) -> float:
        wanted = constant(item)
        if (day := day_of(item)) is not None and (value.kind != "number" or self._lenient):
            return float(day)
        if value.kind == "date" or day is not None:
            raise Refusal(NOT_A_DATE, item.label if day is None else test.args[0].label)
        if isinstance(wanted, float):
            return wanted if math.isfinite(wanted) else 1e300
        number = level_number(wanted)
        if value.kind != "missing" and (number is None or is_code(wanted)):
            raise Refusal(OTHER_CODING if number is None else CODE_OR_NUMBER, test.text)
        return min(max(float(number or 0), -1e300), 1e300)

    def _check_dates(self, nodes: tuple[Node, ...], values: list[Value]) -> None:
        """Refuse a number beside a date."""
        kinds = [value.kind for value in values]
        if "date" in kinds and "number" in kinds and not self._lenient:
            raise Refusal(NOT_A_DATE, nodes[kinds.index("number")].label)

    def _date(self, node: Node) -> Sql:
        value = self.as_number(node, self.value(node), NOT_A_DATE)
        if value.kind == "number" and not self._lenient:
            raise Refusal(NOT_A_DATE, node.label)
        return value.sql

    def _of_dates(self, name: str, days: list[Sql]) -> Value:
        if name in ("date", "as.Date"):
            return Value("date", sql(_FLOOR, x=days[0]), FARTHEST)
        if name in ("days_between", "years_between"):
            template = "y - x" if name == "days_between" else "(y - x) / a_year"
            return held(sql(template, x=days[0], y=days[1], a_year=365.25))
        dialect = self._dialect
        dates = [sql(dialect.date_of_days, x=sql(_YEARS_1_TO_9999, x=x)) for x in days]
        if name == "age_at":
            digits = "EXTRACT(YEAR FROM x) * 10000 + EXTRACT(MONTH FROM x) * 100"
            born, then = (sql(f"{digits} + EXTRACT(DAY FROM x)", x=date) for date in dates)
            tree = sql("FLOOR(CAST(y - x AS DOUBLE) / 10000)", x=born, y=then)
        else:
            template = "EXTRACT(YEAR FROM x)" if name == "year" else "EXTRACT(MONTH FROM x)"
            tree = sql(template, x=dates[0])
        return Value("number", sql("CAST(x AS DOUBLE)", x=tree), 4, is_integer=True)


def _constant(number: float) -> Value:
    reach = math.ceil(abs(math.log10(abs(number)))) if number else 0
    return Value("number", sql("x", x=number), reach, is_integer=number.is_integer())


def _are_truths(items: tuple[Node, ...]) -> bool:
    return all(item.value.lower() in ("true", "false") for item in items)


def _is_in(subject: Sql, items: list[float] | list[int] | list[str]) -> Sql:
    return exp.In(this=sql("x", x=subject), expressions=[sql("x", x=item) for item in items])
