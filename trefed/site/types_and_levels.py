"""What a site says about its columns before any sum: types and common levels only."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

import polars as pl

from trefed.data.codings import Coding
from trefed.data.episodes import rows_with_every_value
from trefed.data.rows import NOT_FINITE, Rows, level_codes
from trefed.errors import Reason, Refusal
from trefed.formula.factors import values_of
from trefed.formula.inputs import (
    LIMITS_IN_NUMBERS,
    NUMBERS_AS_TEXT,
    SITE,
    TEXT_IN_NUMBERS,
    Input,
    has_limits,
)
from trefed.formula.literals import level_name
from trefed.options.variables import VariablesOptions
from trefed.protocol import Offer
from trefed.site.analysis import SiteAnalysis
from trefed.site.catalogue import catalogue
from trefed.site.declared_types import private_offers

TOO_MANY_LEVELS = Reason(
    "too_many_levels",
    "'{subject}' has more levels than its policy allows a factor (the max_levels rule), as an id "
    "or free text would; group them, or leave it out",
)

# A text column with more distinct numbers than this is a number with stray text in it.
_MAX_NUMERIC_LEVELS = 10
# So is one with more values than this that start with a number, as '12 kg' and '12,5' do.
_MAX_MEASUREMENTS = 40


def make_offers(analysis: SiteAnalysis) -> dict[str, Offer]:
    """Describe each input that is, or may be, a factor. Check that the others are numbers."""
    if not analysis.is_chosen:
        return {}
    if analysis.awaits_predictions:
        return {}
    if isinstance(analysis.options, VariablesOptions):
        return catalogue(analysis, analysis.options)
    if analysis.options.privacy:
        return private_offers(analysis)
    offers = {}
    for item in analysis.options.inputs():
        if item.role in ("factor", "either"):
            offers[item.node.label] = _offer(analysis, item)
        elif item.role == "number":
            analysis.rows.number(item.node)
            if analysis.rows.is_coded(item.node):
                offers.setdefault(item.node.label, _offer(analysis, item))
    return offers


def is_site_factor(analysis: SiteAnalysis, item: Input) -> bool:
    """Tell whether an input is the name of the site, and not a column called `site`."""
    return values_of(item.node).text == SITE and not analysis.dataset.table.has(SITE)


def undeclared_factors(analysis: SiteAnalysis) -> dict[str, Input]:
    """Return the inputs whose levels, if they have any, come from the data."""
    return {
        item.node.label: item
        for item in analysis.options.inputs()
        if item.role in ("factor", "either")
        and not analysis.options.privacy
        and not analysis.study.declared_levels(values_of(item.node))
    }


@dataclass(frozen=True)
class HeldFactor:
    """A factor at this site. `people` counts those with each of its levels, in their order."""

    analysis: SiteAnalysis
    item: Input
    rows: Rows
    values: pl.Series
    people: dict[str, int]

    @classmethod
    def of(cls, analysis: SiteAnalysis, item: Input, *, as_factor: bool = False) -> Self | None:
        """Return None for an input with no levels. `as_factor` takes a few numbers for levels."""
        rows = rows_with_every_value(analysis.rows, analysis.options.clock(), item.node)
        values, coding = rows.values(item.node), rows.coding(item.node)
        if not values.count() or is_site_factor(analysis, item):
            return None
        names = analysis.study.declared_levels(values_of(item.node))
        if not names and not coding and item.role == "either" and values.dtype != pl.String:
            if not as_factor or rows.is_date(item.node):
                return None
            if values.drop_nulls().n_unique() > _MAX_NUMERIC_LEVELS:
                return None
        names = names or _own_levels(values, item, coding, analysis.site.policy.max_levels)
        codes = rows.with_levels({item.node.label: names}).codes(item.node)
        people = rows.people_by(codes, len(names)).tolist()
        return cls(analysis, item, rows, values, dict(zip(names, people, strict=True)))

    def offer(self, proven: Collection[str] = ()) -> Offer:
        """Name the levels that are common here, and those `proven` to be common in total."""
        analysis, node = self.analysis, self.item.node
        enough, coding = analysis.site.policy.min_count, analysis.rows.coding(node)
        named = [name for name, count in self.people.items() if count >= enough or name in proven]
        known = {name.casefold(): code for name, code in coding.codes.items()} if coding else {}
        is_declared = analysis.study.declared_levels(values_of(node))
        return Offer(
            kind="text" if self.values.dtype == pl.String else "number",
            levels=named,
            has_rare=not is_declared and bool(self._outside(named)),
            ordered=bool(coding),
            codes={name: known[name.casefold()] for name in named if name.casefold() in known},
        )

    def unnamed(self, known: Iterable[str]) -> dict[str, int]:
        """Count the people in each level that is rare here and not `known`, spelled as is usual."""
        named = list(dict.fromkeys([*known, *self.offer().levels]))
        by_people = sorted(self._outside(named), key=self.people.__getitem__)
        names = list({name.casefold(): name for name in by_people}.values())
        codes = level_codes(self.values, named + names, padding=True).fill_null(-1).to_numpy()
        people = self.rows.people_by(codes, len(named + names))[len(named) :]
        return dict(zip(names, people.tolist(), strict=True))

    def _outside(self, levels: list[str]) -> list[str]:
        """Return this site's levels that match none of some others."""
        others = pl.Series(sorted(self.people.keys() - set(levels)), dtype=pl.String)
        unmatched = level_codes(others, levels, padding=True).is_null()
        return others.filter(unmatched).to_list()


def _offer(analysis: SiteAnalysis, item: Input) -> Offer:
    if holding := HeldFactor.of(analysis, item):
        return holding.offer()
    rows = analysis.rows
    if is_site_factor(analysis, item) and (len(rows) or analysis.must_have_rows):
        return Offer(kind="site")
    if not rows.values(item.node).count():
        return Offer(kind="empty")
    return Offer(kind="date" if rows.is_date(item.node) else "number")


def _own_levels(
    values: pl.Series, item: Input, coding: Coding | None, max_levels: int
) -> list[str]:
    distinct = values.drop_nulls().unique()
    numbers = distinct.cast(pl.Float64, strict=False).count()
    may_be_number = item.role == "either" and not coding
    if may_be_number and numbers > _MAX_NUMERIC_LEVELS:
        all_numbers = numbers == len(distinct)
        raise Refusal(NUMBERS_AS_TEXT if all_numbers else TEXT_IN_NUMBERS, item.node.label)
    is_text = may_be_number and values.dtype == pl.String
    if is_text and distinct.str.contains(r"^\W?[0-9]").sum() > _MAX_MEASUREMENTS:
        raise Refusal(TEXT_IN_NUMBERS, item.node.label)
    if is_text and numbers and has_limits(distinct):
        raise Refusal(LIMITS_IN_NUMBERS, item.node.label)
    if len(distinct) > max_levels:
        raise Refusal(TOO_MANY_LEVELS, item.node.label)
    if distinct.dtype.is_float() and not distinct.is_finite().all():
        raise Refusal(NOT_FINITE, item.node.label)
    names = sorted(map(level_name, distinct))
    return coding.in_order(names) if coding else names
