"""One pass over a table that computes many summaries, and returns a row for each cohort row.

SELECT row, AGGREGATE(value) FILTER (WHERE condition), ...
FROM (
    SELECT cohort.row, each value and condition
    FROM records LEFT JOIN codes JOIN cohort WHERE some summary may want the record
) GROUP BY row
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from sqlglot import exp

from trefed.data.codes import categories, check_numbered
from trefed.data.dates import MOST_DAYS, from_days
from trefed.data.linked.lookups import Lookups
from trefed.data.linked.records import SOURCE, Records, ids_like, uploaded
from trefed.data.linked.sql import Sql, Value, all_of, any_of, columns_of, filtered, named, sql
from trefed.data.linked.translation import ROUNDER, Translator
from trefed.data.text import tidy
from trefed.errors import Reason, Refusal
from trefed.formula.syntax import Node
from trefed.options.codelists import CodeList
from trefed.options.linked import Summary

SUM_OF_DATES = Reason("sum_of_dates", "'{subject}' adds up dates; take their mean, or days between")

COHORT, _RECORDS = "trefed_cohort", "r"
_ROW, _PERSON = "row", "person"
# PostgreSQL selects at most 1,664 columns.
MOST_COLUMNS = 1_000
_CANCELLED = 1e-9

Finish = Callable[[pl.DataFrame], pl.Series]


@dataclass(frozen=True)
class Names:
    """What the names in one summary stand for: a column of the records, or the cohort's values."""

    records: Mapping[str, str]
    cohort: Mapping[str, pl.Series]


class Scan:
    """Summaries of one table for the cohort's rows, whose people are `ids`."""

    def __init__(
        self,
        records: Records,
        person: str,
        ids: pl.Series,
        codelists: Mapping[str, CodeList],
        *,
        lenient: bool,
    ) -> None:
        self._records, self._codelists, self._lenient = records, codelists, lenient
        self._ids, self._person = ids_like(
            ids, records.column(person), records.engine.dialect, lenient=lenient
        )
        self._lookups = Lookups()
        self._cohort: dict[str, pl.Series] = {}
        self._sent: dict[str, Value] = {}
        self._gates: list[Sql] = []
        self._each: dict[Sql, str] = {named(_ROW, COHORT): _ROW}
        self._aggregates: dict[Sql, str] = {}
        self._finishes: dict[str, Finish] = {}
        self._names = Names({}, {})
        self._translator = Translator(self, records.engine.dialect, lenient=lenient)
        self.found_any = False

    @property
    def is_full(self) -> bool:
        """Whether further summaries need a scan of their own."""
        return max(len(self._each), len(self._aggregates)) >= MOST_COLUMNS

    def add(self, name: str, summary: Summary, names: Names) -> None:
        """Add a summary, and the hidden variables that go with it. A refusal adds neither."""
        self._names = names
        conditions = {node: self._holds(node) for node in summary.conditions}
        self._finishes |= self._flag(name, summary, conditions) or self._any_other(
            name, summary, conditions
        )
        self._gates += self._gate(conditions)

    def _flag(
        self, name: str, summary: Summary, conditions: Mapping[Node, Sql]
    ) -> dict[str, Finish]:
        """Find who has any of a list's codes. Lists with the same conditions share an aggregate."""
        listed = next(filter(self._looks_up, conditions), None)
        if summary.take != "any" or listed is None:
            return {}
        where = self._of_each(all_of(tree for node, tree in conditions.items() if node != listed))
        code, codes = self.column(listed.args[0], as_written=True), listed.args[1].value
        found = (
            pl.col(self._aggregate(filtered(sql("BIT_OR_(x)", x=self._of_each(mask)), where))) & bit
            for mask, bit in self._lookups.bits(listed.text, code, codes, self._codelists[codes])
        )
        return {name: _evaluated((pl.sum_horizontal(found) > 0).cast(pl.Int8))}

    def _any_other(
        self, name: str, summary: Summary, conditions: Mapping[Node, Sql]
    ) -> dict[str, Finish]:
        translator = self._translator
        keys = [translator.number(node) for node in summary.ranking[:-1]]
        if summary.value:
            read = translator.taken if summary.order_by else translator.number
            keys.append(read(summary.ranking[-1]))
        if summary.take == "sum" and keys[0].kind == "date":
            raise Refusal(SUM_OF_DATES, name)
        pieces = {k.value: self._piece(node) for k, node in summary.pieces(name).items()}
        totals = {k.value: self._piece(node) for k, node in summary.totals(name).items()}
        present = [sql("x IS NOT NULL", x=key.sql) for key in keys]
        where = self._of_each(all_of([*conditions.values(), *present]))
        keys = [replace(key, sql=self._of_each(key.sql)) for key in keys]
        hidden = {k: self._as_taken(summary, keys, piece, where) for k, piece in pieces.items()}
        hidden |= {k: self._total(piece, where) for k, piece in totals.items()}
        return {name: self._summarised(summary, keys, where), **hidden}

    def run(self) -> dict[str, pl.Series]:
        """Return each variable, in the cohort's order."""
        if not self._finishes:
            return {}
        rows = pl.DataFrame({_ROW: np.arange(len(self._ids))})
        cohort = rows.with_columns(**{_PERSON: self._ids}, **self._cohort).drop_nulls(_PERSON)
        uploads = {COHORT: cohort, **self._lookups.tables()}
        found = self._records.engine.fetch(self._query(), uploads)
        self.found_any = found.height > 0
        places = pl.repeat(None, rows.height, dtype=pl.Int64, eager=True)
        places = places.scatter(found[_ROW].cast(pl.Int64), np.arange(found.height))
        found = pl.DataFrame([found.drop_in_place(k).gather(places) for k in found.columns])
        return {name: finish(found).alias(name) for name, finish in self._finishes.items()}

    def links_anyone(self) -> bool:
        """Tell whether any record is of a person in the cohort, or else there is none."""
        people = exp.select(named(_PERSON, COHORT)).from_(exp.table_(COHORT, quoted=True))
        is_linked = exp.In(this=sql("x", x=self._person), query=people.subquery())
        uploads = {COHORT: pl.DataFrame({_PERSON: self._ids}).drop_nulls()}
        return self._records.any(is_linked, uploads) or not self._records.any(exp.true(), {})

    def column(self, node: Node, *, as_written: bool = False) -> Value:
        """Return a column of the records or of the cohort."""
        if node.value in self._names.records:
            return self._records.column(self._names.records[node.value], as_written=as_written)
        values = self._names.cohort[node.value]
        return self._send(values.name, lambda: values)

    def listed(self, test: Node) -> Value:
        """Return `x in LIST` or `category(x, LIST)`."""
        subject, name = test.args[0], test.args[1].value
        codelist = self._codelists[name]
        if subject.value in self._names.cohort:
            values = self._names.cohort[subject.value]
            if values.dtype.is_numeric() and values.count() and not self._lenient:
                check_numbered(codelist, test.text)
            found = self._send(f"{values.name} in {name}", partial(categories, values, codelist))
            if test.kind == "call":
                return found
            holds = sql("x IS NOT NULL", x=found.sql)
        else:
            code = self.column(subject, as_written=True)
            if test.kind == "call":
                return Value("text", self._lookups.category(test.text, code, name, codelist))
            holds = self._lookups.holds(test.text, code, name, codelist)
        template = "CASE WHEN x IS NOT NULL THEN COALESCE(holds, FALSE) END"
        code = self.column(subject, as_written=True)
        return Value("condition", sql(template, x=code.sql, holds=holds))

    def _looks_up(self, node: Node) -> bool:
        is_listed = node.kind == "infix" and node.args[1].kind == "codes"
        return is_listed and node.args[0].value in self._names.records

    def _gate(self, conditions: Mapping[Node, Sql]) -> list[Sql]:
        """Return tests of a record alone. One that passes none need not be joined to the cohort."""
        for node in filter(self._looks_up, conditions):
            code = self.column(node.args[0], as_written=True)
            return self._lookups.may_hold(node.text, code, self._codelists[node.args[1].value])
        cohort = self._names.cohort.keys()
        return [all_of(tree for node, tree in conditions.items() if not cohort & node.columns())]

    def _holds(self, node: Node) -> Sql:
        """Where false and missing are alike, a list's test need not look at the code again."""
        if not self._looks_up(node):
            return self._translator.condition(node)
        code, name = self.column(node.args[0], as_written=True), node.args[1].value
        return self._lookups.holds(node.text, code, name, self._codelists[name])

    def _send(self, key: str, values: Callable[[], pl.Series]) -> Value:
        if key not in self._sent:
            own = f"c{len(self._sent)}"
            tree = named(own, COHORT)
            self._cohort[own], self._sent[key] = uploaded(values(), tree, lenient=self._lenient)
        return self._sent[key]

    def _of_each(self, tree: Sql) -> Sql:
        """Have the inner query compute something once for each record."""
        return named(self._each.setdefault(tree, f"r{len(self._each)}"), _RECORDS)

    def _aggregate(self, tree: Sql) -> str:
        return self._aggregates.setdefault(tree, f"a{len(self._aggregates)}")

    def _of(self, template: str, x: Sql, where: Sql) -> pl.Expr:
        return pl.col(self._aggregate(filtered(sql(template, x=x), where))).cast(pl.Float64)

    def _summarised(self, summary: Summary, keys: list[Value], where: Sql) -> Finish:
        take = summary.take
        if summary.counts:
            count = self._of("COUNT(*)", exp.null(), where).fill_null(0)
            return _evaluated((count > 0).cast(pl.Int8) if take == "any" else count.cast(pl.Int64))
        value = keys[-1]
        if take in ("sum", "mean"):
            result = self._sum(value, where)
            if take == "mean":
                result = result / self._of("COUNT(*)", exp.null(), where)
        elif take in ("min", "max"):
            result = self._of("MIN(x)" if take == "min" else "MAX(x)", value.sql, where)
        else:
            is_text, extreme = value.kind == "text", self._records.engine.dialect.extreme
            tree = extreme([key.sql for key in keys], take == "last", where, is_text)
            chosen = self._aggregate(tree)
            if is_text:
                return lambda found: tidy(found[chosen].cast(pl.String), [""])
            result = pl.col(chosen).cast(pl.Float64)
        # Engines differ on which of -0.0 and 0.0 is the less.
        numbers = _evaluated(pl.when(result == 0).then(0.0).otherwise(result))
        if value.kind != "date":
            return numbers
        return lambda found: from_days(numbers(found).clip(-MOST_DAYS, MOST_DAYS))

    def _sum(self, value: Value, where: Sql) -> pl.Expr:
        """Add so that the order of the records changes no digit, as Demmel and Nguyen do.

        Each value is cut into a whole number, a multiple of 2⁻³³ and a multiple of 2⁻⁶⁶, and each
        of those adds up without rounding.
        """
        if value.is_integer:
            return self._of("SUM(x)", value.sql, where)
        rest, sums = value.sql, []
        for unit in (1.0, 2.0**-33, 2.0**-66):
            piece = sql("(x + rounder) - rounder", x=rest, rounder=ROUNDER * unit)
            sums.append(self._of("SUM(x)", piece, where))
            rest = sql("x - piece", x=rest, piece=piece)
        return sums[0] + (sums[1] + sums[2])

    def _piece(self, node: Node) -> Value | None:
        """Return a piece's numbers. Text has none, and under privacy no rule looks at any."""
        if self._lenient:
            return None
        value = self._translator.value(node)
        if value.kind == "text" and not (value.spells and value.spells() != "text"):
            return None
        return self._translator.as_number(node, value)

    def _as_taken(
        self, summary: Summary, keys: list[Value], piece: Value | None, where: Sql
    ) -> Finish:
        """Return a piece in the record that a summary takes, or its mean in those that it adds.

        A piece may be common among the records, yet reach the summary for one person alone.
        """
        if piece is None:
            return _nothing
        x = self._of_each(piece.sql)
        if summary.take in ("sum", "mean"):
            least, most = self._of("MIN(x)", x, where), self._of("MAX(x)", x, where)
            mean = self._sum(replace(piece, sql=x), where) / self._of("COUNT(x)", x, where)
            # Rounding must not make a constant vary, nor what cancels out.
            mean = pl.when(mean.abs() < _CANCELLED * (most - least)).then(0.0).otherwise(mean)
            return _evaluated(pl.when(least == most).then(least).otherwise(mean))
        is_last, extreme = summary.take in ("max", "last"), self._records.engine.dialect.extreme
        # PostgreSQL ranks by an array of numbers, so text does not break ties here.
        ranking = [key.sql for key in keys if key.kind != "text"]
        chosen = extreme([*ranking, x], is_last, where, False)
        return _evaluated(pl.col(self._aggregate(chosen)).cast(pl.Float64))

    def _total(self, piece: Value | None, where: Sql) -> Finish:
        if piece is None:
            return _nothing
        return _evaluated(self._sum(replace(piece, sql=self._of_each(piece.sql)), where))

    def _query(self) -> exp.Select:
        is_theirs = sql("x = y", x=self._person, y=named(_PERSON, COHORT))
        each = columns_of({name: tree for tree, name in self._each.items()})
        wanted = any_of(dict.fromkeys(self._gates))
        source = self._with_keys([*self._each, is_theirs, wanted])
        records = (
            self._lookups.joined(exp.select(*each).from_(source, copy=False), SOURCE)
            .join(exp.table_(COHORT, quoted=True), on=is_theirs, copy=False)
            .where(wanted, copy=False)
            .subquery(exp.to_identifier(_RECORDS, quoted=True), copy=False)
        )
        row = named(_ROW, _RECORDS)
        totals = columns_of({_ROW: row, **{name: tree for tree, name in self._aggregates.items()}})
        return exp.select(*totals).from_(records, copy=False).group_by(row, copy=False)

    def _with_keys(self, readers: list[Sql]) -> Sql:
        """Before any join, DuckDB makes a key once for each code, and not once for each record."""
        read = (column for tree in readers for column in tree.find_all(exp.Column))
        columns = {c.name: named(c.name, SOURCE) for c in read if c.table == SOURCE}
        table = exp.alias_(self._records.engine.source, SOURCE, table=True, quoted=True)
        query = exp.select(*columns_of(columns | self._lookups.key_columns())).from_(
            table, copy=False
        )
        return query.subquery(exp.to_identifier(SOURCE, quoted=True), copy=False)


def _nothing(found: pl.DataFrame) -> pl.Series:
    return pl.repeat(None, found.height, dtype=pl.Int8, eager=True)


def _evaluated(expression: pl.Expr) -> Finish:
    return lambda found: found.select(expression).to_series()
