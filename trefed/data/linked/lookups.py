"""Code lists as tables that go with a query, so that one join tests a code against every list."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import reduce

import polars as pl
from sqlglot import exp

from trefed.data.codes import check_numbered, is_whole, spellings
from trefed.data.linked.sql import Sql, Value, any_of, named, sql
from trefed.errors import Refusal
from trefed.formula.inputs import TEXT_IN_NUMBERS
from trefed.options.codelists import CodeList

_BITS = 62


@dataclass
class _Lookup:
    """The codes that one `key` is joined to. A code has a bit for each list that holds it."""

    name: str
    key: Sql
    is_text: bool
    bits: dict[str, int] = field(default_factory=dict)
    masks: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    categories: dict[str, dict[str, str]] = field(default_factory=dict)

    def bit(self, name: str, codes: dict[str, str]) -> tuple[Sql, int]:
        is_new = name not in self.bits
        word, place = divmod(self.bits.setdefault(name, len(self.bits)), _BITS)
        masks = self.masks[f"m{word}"]
        for code in codes if is_new else ():
            masks[code] = masks.get(code, 0) | 1 << place
        return named(f"m{word}", self.name), 1 << place

    def category(self, name: str, codes: dict[str, str]) -> Sql:
        self.bit(name, codes)
        self.categories[f"g{self.bits[name]}"] = codes
        return named(f"g{self.bits[name]}", self.name)

    def table(self) -> pl.DataFrame:
        codes = list(dict.fromkeys(code for masks in self.masks.values() for code in masks))
        return pl.DataFrame(
            [
                pl.Series("code", codes, pl.String).cast(pl.String if self.is_text else pl.Int64),
                *(
                    pl.Series(k, [v.get(c, 0) for c in codes], pl.Int64)
                    for k, v in self.masks.items()
                ),
                *(pl.Series(k, map(v.get, codes), pl.String) for k, v in self.categories.items()),
            ]
        )


class Lookups:
    """One table for each column of codes, and one more for each length of prefix."""

    def __init__(self) -> None:
        self._lookups: dict[Sql, _Lookup] = {}

    def holds(self, subject: str, value: Value, name: str, codelist: CodeList) -> Sql:
        """Return a test that is true where a code is in a list, and otherwise false or null."""
        bits = self.bits(subject, value, name, codelist)
        return any_of(sql("(mask & bit) <> 0", mask=mask, bit=bit) for mask, bit in bits)

    def bits(
        self, subject: str, value: Value, name: str, codelist: CodeList
    ) -> list[tuple[Sql, int]]:
        """Return each column that marks a list's codes, and the list's bit in it."""
        return [lookup.bit(name, codes) for lookup, codes in self._find(subject, value, codelist)]

    def category(self, subject: str, value: Value, name: str, codelist: CodeList) -> Sql:
        """Return the category of the longest code that matches."""
        found = [
            lookup.category(name, codes) for lookup, codes in self._find(subject, value, codelist)
        ]
        return reduce(lambda x, y: sql("COALESCE(x, y)", x=x, y=y), found)

    def may_hold(self, subject: str, value: Value, codelist: CodeList) -> list[Sql]:
        """Return cheaper tests, of which one is true wherever a code is in a list."""
        found = self._find(subject, value, codelist)
        return [sql("x IS NOT NULL", x=named("m0", lookup.name)) for lookup, _ in found]

    def key_columns(self) -> dict[str, Sql]:
        """Return what each lookup is joined to, by the name that `joined` expects it to have."""
        return {lookup.name: lookup.key for lookup in self._lookups.values()}

    def joined(self, query: exp.Select, source: str) -> exp.Select:
        """Join every lookup to the records."""
        for name in self.key_columns():
            on = sql("x = y", x=named(name, source), y=named("code", name))
            query.join(exp.table_(name, quoted=True), on=on, join_type="left", copy=False)
        return query

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables, by the names that the query gives them."""
        return {lookup.name: lookup.table() for lookup in self._lookups.values()}

    def _find(
        self, subject: str, value: Value, codelist: CodeList
    ) -> list[tuple[_Lookup, dict[str, str]]]:
        listed = codelist.categories or dict.fromkeys(codelist.codes, "")
        codes = {text: listed[code] for code in listed for text in spellings(code)}
        key = value.code or value.sql
        if value.kind == "missing":
            key = sql("CAST(NULL AS TEXT)")
        elif value.kind != "text":
            if value.whole is None:
                raise Refusal(TEXT_IN_NUMBERS, subject)
            check_numbered(codelist, subject)
            codes = {code: category for code, category in codes.items() if is_whole(code)}
            if codelist.match == "exact":
                return [(self._lookup(value.whole, is_text=False), codes)]
            key = sql("CAST(x AS TEXT)", x=value.whole)
        if codelist.match == "exact":
            return [(self._lookup(key), codes)]
        return [
            (
                self._lookup(sql("SUBSTR_(x, 1, n)", x=key, n=length)),
                {code: category for code, category in codes.items() if len(code) == length},
            )
            for length in sorted(set(map(len, codes)), reverse=True)
        ]

    def _lookup(self, key: Sql, *, is_text: bool = True) -> _Lookup:
        return self._lookups.setdefault(
            key, _Lookup(f"trefed_codes{len(self._lookups)}", key, is_text)
        )
