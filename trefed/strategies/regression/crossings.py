"""Finding the small cells that a regression would give away, while it is fitted."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from trefed.arrays import Flags, Floats
from trefed.formula.crossings import crossings, numbers_in, sizes_in, variables_of
from trefed.formula.inputs import Levels
from trefed.formula.layout import Layout
from trefed.formula.syntax import Node
from trefed.options.base import WeightedOptions
from trefed.options.computed import event_of, is_linear, may_be_matched, outcomes_of
from trefed.options.study import Study
from trefed.options.survival import HazardsOptions
from trefed.privacy.masking import Totals
from trefed.results.left_out import SmallTable
from trefed.results.noise import FEWEST_BEHIND
from trefed.strategies.quantile_search import threshold
from trefed.strategies.rounds import Rounds, ask, each

# The SD that continuous terms must give a linear predictor to keep a table from being solved for.
_LEAST_SPREAD = 0.25
# A table with more small cells than this is a panel's, as of states and years. It stays exact,
# and whatever would give its margins is blurred.
_MOST_SMALL_CELLS = 8


@dataclass
class SmallCells:
    """`tables` of two terms are left out of the covariance. Only noise hides the other kinds.

    `fewest` is then the number of people that it must allow for, and `events` has the number behind
    each column's estimate. `few` counts, for every table, the cells that hold a few and not just
    none. They may be solved for, unless the `continuous` columns prevent it.
    """

    tables: list[SmallTable] = field(default_factory=list)
    fewest: float | None = None
    events: dict[str, float] = field(default_factory=dict)
    few: Floats = field(default_factory=lambda: np.zeros(0))
    continuous: list[str] = field(default_factory=list)

    def is_solvable(self, options: WeightedOptions, spread: float) -> bool:
        """Tell whether the estimates count a cell, given the SD of the continuous terms' part.

        They solve Σ μ = Σ y in each level, and a Table 1 gives the right side. The left is linear
        in the cells' counts if μ is linear in the terms, or all but constant within a cell. In a
        partial likelihood, μ depends on each person's time.
        """
        is_table = is_linear(options) or spread < _LEAST_SPREAD
        holds_a_few = bool(((self.few > 0) & (self.few <= _MOST_SMALL_CELLS)).any())
        return holds_a_few and is_table


def small_cells(
    study: Study, options: WeightedOptions, levels: Levels, keep: Callable[..., None]
) -> Rounds[SmallCells]:
    """Find the tables that have a cell of under `min_count` people, in two rounds.

    A level's d events are in its error, which is about 1/√d, and exactly in Σ μ.
    """
    terms, outcomes = options.model.predictors, outcomes_of(options, levels)
    steps = ["numbers", "matched_strata"] if may_be_matched(options) else ["numbers"]
    totals, *matched = yield from each(list(map(ask, steps)))
    min_count, event = threshold(totals), event_of(options)
    behind = [people for sets in matched for people in _behind_matched(sets, min_count)]
    made = np.where(totals["varied"] == 0, 2, 2 * totals["zeros"] >= min_count)
    numbers = dict(zip(numbers_in(terms, outcomes, levels), made.tolist(), strict=True))
    tables = crossings(terms, levels, numbers, outcomes, between_terms=options.covaries())
    if min_count == 1 or not tables:
        return SmallCells(fewest=min(behind, default=None))
    # A mean lies between a number's two values, whatever they are. Everyone may have an event.
    cuts = totals["sums"] / max(float(totals["rows"]), 1.0)
    cuts[[node == event for node in numbers]] = 0.5
    keep(number_cells=np.column_stack([list(numbers.values()), cuts]))
    totals = yield from ask("crossings")

    sizes, layout = sizes_in(tables), Layout(terms, levels)
    margins = dict(zip(sizes, _pieces(totals["margins"], sizes.values()), strict=True))
    cells = _pieces(totals["people"], (math.prod(table.values()) for table in tables))
    varying = {node for node, count in numbers.items() if count < 2}
    found = SmallCells(
        few=np.zeros(len(tables)),
        continuous=[
            name
            for name, column in zip(layout.names, layout.columns, strict=True)
            if not varying.isdisjoint(variables_of(tuple(piece.part for piece in column)))
        ],
    )
    hidden: list[frozenset[Node]] = []
    for table, people in sorted(zip(tables, cells, strict=True), key=lambda pair: len(pair[0])):
        people, last = people.reshape(*table.values()), list(table)[-1]
        counted = _counted(study, table, people, margins)
        if last in outcomes:
            counted &= people.any(axis=-1, keepdims=True) | (table[last] == 1)
            if last == event:
                # Only an exact count of events gives the censored, and there need be none.
                counted[..., 0] &= (people[..., 0] > 0) & (not isinstance(options, HazardsOptions))
            # One more censored is one event fewer, so it is the events that size that noise.
            fewest = np.where(counted, people, np.inf)[..., int(last == event) :].min(axis=-1)
            for name, count in _by_column(layout, levels, list(table)[:-1], fewest):
                found.events[name] = min(found.events.get(name, math.inf), count)
        if not (small := counted & (people < min_count)).any():
            continue
        if last in outcomes:
            # The estimates give the sum of a few people's outcomes, or else their number.
            behind.append(
                math.inf if options.covaries() else max(people[small].min(), FEWEST_BEHIND)
            )
            continue
        if not isinstance(options, HazardsOptions):
            found.few[tables.index(table)] = np.count_nonzero(people[small])
        if not any(known < table.keys() for known in hidden):
            hidden.append(frozenset(table))
            step = _step(small, [margins[node] for node in table], min_count)
            found.tables.append(SmallTable(variables=[n.label for n in table], step=step))
    found.fewest = min(behind, default=None)
    return found


def _behind_matched(totals: Totals, min_count: int) -> list[float]:
    """Return the people that noise must allow for, if a Cox model's strata are matched sets."""
    sizes, discordant = totals["sizes"], totals["discordant"]
    if sizes[1:].sum() < min_count:
        return []
    sizes, discordant = (x[(x > 0) & (x < min_count)] for x in (sizes, discordant))
    return [*np.maximum(discordant, FEWEST_BEHIND), *np.full(len(sizes), np.inf)]


def _counted(
    study: Study, table: dict[Node, int], people: Floats, margins: dict[Node, Floats]
) -> Flags:
    """Flag the cells that must not be small.

    An empty one must not, or the result would tell none from a few, unless two variables come from
    one column, as `age > 50` and `age > 70` do. The rows where a number is not zero are a cell only
    in a level where at least half are zero.
    """
    counted = np.ones(people.shape, bool)
    if 1 in table.values():
        for size in np.ix_(*(margins[node] for node in table)):
            counted &= ((2 * people <= size) | (size.size == 1)) & (size > 0)
        if sum(size > 1 for size in table.values()) > 1:
            # The margins do not say whether anyone at all has two levels.
            counted &= people > 0
    if not people.all() and _share_a_column(study, list(table)):
        counted &= people > 0
    return counted


def _by_column(
    layout: Layout, levels: Levels, variables: list[Node], people: Floats
) -> Iterator[tuple[str, float]]:
    """Yield the fewest people in the cells that each column of some variables compares."""
    for name, column in zip(layout.names, layout.columns, strict=True):
        if set(variables) & set(variables_of(tuple(piece.part for piece in column))):
            own = {p.part: [0, p.index or 0] for p in column if p.part.label in levels}
            sizes = zip(variables, people.shape, strict=True)
            compared = np.ix_(*(own.get(node, range(size)) for node, size in sizes))
            yield name, max(float(people[compared].min()), FEWEST_BEHIND)


def _pieces(values: Floats, sizes: Iterable[int]) -> list[Floats]:
    return np.split(values, np.cumsum(list(sizes))[:-1])


def _share_a_column(study: Study, variables: list[Node]) -> bool:
    apart = sum(len(study.needed([node])) for node in variables)
    return len(study.needed(variables)) < apart


def _step(small: Flags, margins: list[Floats], min_count: int) -> float:
    """Return how far `min_count` people in a small cell would move a correlation.

    For levels of m and n people, each person whom they share adds about 1/√(mn). A power of two
    says little of m and n.
    """
    behind = np.sort([m[at] for m, at in zip(margins, np.nonzero(small), strict=True)], axis=0)
    fewest = max(float((behind[0] * behind[1]).min()), 1.0)
    return float(2.0 ** math.ceil(math.log2(min_count / math.sqrt(fewest))))
