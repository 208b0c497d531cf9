"""Building SQL as a tree from fixed templates. All text goes to an engine as a bound parameter."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal

import sqlglot
from sqlglot import exp

Sql = exp.Expr
Kind = Literal["number", "date", "text", "condition", "missing"]

# Each engine raises its own errors on overflow, so none is let near it.
FARTHEST = 140
HELD_TO = 60

_NUMBER = r"^[-+]?([0-9]{1,20}[.]?[0-9]{0,20}|[.][0-9]{1,20})([eE][-+]?[0-9]{1,2})?$"
_LEAP_YEAR = "([0-9]{2}(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
_YEAR = "([0-9]{3}[1-9]|[0-9]{2}[1-9]0|[0-9][1-9]00|[1-9]000)"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_CLOCK = "([ T]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]{1,6})?)?"
_DATE = f"^({_YEAR}-{_DAY}|{_LEAP_YEAR}-02-29){_CLOCK}$"


@cache
def _parsed(template: str) -> Sql:
    tree = sqlglot.parse_one(template)
    for function in tree.find_all(exp.Anonymous):
        function.set("this", function.name.removesuffix("_"))
    return tree


def sql(template: str, /, **parts: Sql | float | str) -> Sql:
    """Fill the names in a template with trees, numbers or text.

    A function whose name ends with _ is called by the rest of its name, and is not translated.
    Trees share their parts, so none may be changed in place.
    """

    def filled(node: Sql) -> Sql:
        if isinstance(node, exp.Column) and node.name in parts:
            return _bracketed(parts[node.name])
        return node

    return _parsed(template).transform(filled)


def _bracketed(part: Sql | float | str) -> Sql:
    if isinstance(part, str):
        return exp.Literal.string(part)
    if isinstance(part, int):
        return exp.Paren(this=exp.Literal.number(part))
    if isinstance(part, float):
        # With an exponent, every engine reads it as the nearest double.
        return exp.Cast(this=exp.Literal.number(f"{part:.17e}"), to=exp.DataType.build("double"))
    return part if isinstance(part, exp.Column) else exp.Paren(this=part)


def table_named(name: str) -> Sql:
    """Return a table, whose name may follow those of its schema and catalogue."""
    catalogue, schema, table = ["", "", *name.split(".", 2)][-3:]
    return exp.table_(table, schema, catalogue, quoted=True)


def named(name: str, table: str) -> Sql:
    """Return a column of one of a query's own tables."""
    return exp.column(name, table, quoted=True)


@dataclass(frozen=True)
class Dialect:
    """What SQLGlot does not translate, or not with the same meaning, in an engine's own SQL.

    Each template works on `x`. A date is its days since 1970, as a double.
    """

    name: str
    parameter: str
    plain_text: str
    trimmed: str
    matches: str
    days_of_date: str
    days_of_time: str
    time_of_text: str
    on_clock: str
    date_of_days: str
    extreme: Callable[[list[Sql], bool, Sql, bool], Sql]
    """The last key of the record that ranks first. It takes (keys, is_last, where, is_text)."""

    def number_in(self, text: Sql) -> Sql:
        """Return the number that text spells, or null."""
        return sql(
            "CASE WHEN fits THEN TRY_CAST(x AS DOUBLE) WHEN LOWER(x) = 'true' THEN 1"
            " WHEN LOWER(x) = 'false' THEN 0 END",
            fits=sql(self.matches, x=text, pattern=_NUMBER),
            x=text,
        )

    def date_in(self, text: Sql) -> Sql:
        """Return the days of the date that text spells as 2020-01-31, or null."""
        days = sql(self.days_of_time, x=sql(self.time_of_text, x=text))
        fits = sql(self.matches, x=text, pattern=_DATE)
        return sql("CASE WHEN fits THEN days END", fits=fits, days=days)

    def written(self, query: Sql) -> tuple[str, list[str]]:
        """Return a query with no quoted text in it, and the text to bind to it."""
        texts: dict[str, int] = {}

        def bound(node: Sql) -> Sql:
            if not (isinstance(node, exp.Literal) and node.is_string):
                return node
            number = texts.setdefault(node.this, len(texts) + 1)
            return exp.Var(this=self.parameter.format(number))

        return query.transform(bound).sql(self.name, copy=False), list(texts)


@dataclass(frozen=True)
class Value:
    """One expression's value for each record.

    A number is a double, and is zero or within `reach` powers of ten of 1. Where a column holds
    only whole numbers, `whole` gives it as an integer. `code` is a cheaper form of some text, in
    which missing may be empty. `spells` finds out whether all of a column's
    text is numbers or dates.
    """

    kind: Kind
    sql: Sql
    reach: int = 20
    whole: Sql | None = None
    code: Sql | None = None
    is_integer: bool = False
    spells: Callable[[], Kind] | None = None


def held(number: Sql) -> Value:
    """Return a number that is missing if it is undefined or vast, and zero if it is minute."""
    tree = sql(
        "CASE WHEN ABS(x) < 1e-40 THEN 0 WHEN ABS(x) < 1e40 THEN CAST(x AS DOUBLE) END", x=number
    )
    return Value("number", tree, HELD_TO)


def all_of(conditions: Iterable[Sql]) -> Sql:
    """Join conditions with AND."""
    return _joined("x AND y", list(conditions) or [exp.true()])


def any_of(conditions: Iterable[Sql]) -> Sql:
    """Join conditions with OR."""
    return _joined("x OR y", list(conditions) or [exp.false()])


def _joined(template: str, parts: list[Sql]) -> Sql:
    """Halve them, so that a long list makes no deep tree."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return sql(template, x=_joined(template, parts[:half]), y=_joined(template, parts[half:]))


def filtered(aggregate: Sql, condition: Sql) -> Sql:
    """Return an aggregate of only the records that meet a condition."""
    return exp.Filter(this=aggregate, expression=exp.Where(this=condition))


def columns_of(trees: Mapping[str, Sql]) -> list[Sql]:
    """Return the list of a SELECT."""
    return [
        exp.Alias(this=tree, alias=exp.to_identifier(name, quoted=True))
        for name, tree in trees.items()
    ]
