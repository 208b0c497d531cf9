"""Exact order statistics and quantiles, from pooled counts of the rows up to candidate values.

The k-th smallest value is the lowest v with count(x ≤ v) ≥ k. Each round narrows a bracket
(low, high] round it, until one double is left. A count with fewer than `min_count` people on
either side stays sealed; it shows only which side, and that steers the search inward.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.formula.inputs import Levels
from trefed.formula.syntax import Node
from trefed.options.search import Search
from trefed.options.study import Study
from trefed.privacy.masking import Totals
from trefed.stats import brackets
from trefed.strategies.rounds import Rounds, ask, together


@dataclass(frozen=True)
class Answers:
    """A round's brackets: their candidates, the counts, and which are sealed in the lower tail."""

    candidates: Floats
    counts: Floats
    in_lower_tail: Flags


@dataclass(frozen=True)
class Quantiles:
    """Values shaped (series, quantiles), with NaN where too few people lie beyond one.

    `below` and `up_to` count the rows under each value, and those not over it.
    """

    values: Floats
    below: Floats
    up_to: Floats


class Searcher:
    """One search, in all of its series or the chosen ones. Call `begin`, then `quantiles` once.

    `sizes` then count each series' values, and are NaN where too few people have one.
    """

    sizes: Floats
    min_count: int
    _first: Answers

    def __init__(
        self,
        study: Study,
        number: int,
        search: Search,
        levels: Levels | None = None,
        series: Sequence[int] | None = None,
    ) -> None:
        listed = search.series(levels or {})
        self._number = number
        self._series = np.array(range(len(listed)) if series is None else series)
        ends = np.array([bounds_of(study, listed[k][0]) or (-np.inf, np.inf) for k in self._series])
        self._ends = np.column_stack([np.nextafter(ends[:, 0], -np.inf), ends[:, 1]])
        self._released = np.tile([np.inf, -np.inf], (len(ends), 1))

    def begin(self) -> Rounds[None]:
        """Count each series' values, and its rows up to the first candidates."""
        each = np.arange(len(self._series))
        totals, self._first = yield from together(
            ask("search_sizes", search=self._number, series=self._series),
            self._count(each, each, brackets.first_candidates(*self._ends.T)),
        )
        self.sizes = totals["rows"]
        self.min_count = threshold(totals)

    def places(self, probabilities: Sequence[float] | Floats) -> Floats:
        """Return the ranks of R's type 7 quantiles in each series: 1 + (n - 1)p."""
        return np.asarray(1 + np.outer(self.sizes - 1, probabilities))

    def allows(self, places: Floats) -> Flags:
        """Tell whether ranks have `min_count` rows on each side."""
        beyond = np.minimum(np.ceil(places) - 1, self.sizes[:, None] - np.floor(places))
        return np.asarray(beyond >= self.min_count)

    def quantiles(self, places: Floats) -> Rounds[Quantiles]:
        """Find the values at some ranks, interpolating as R's type 7 does.

        The rank must be allowed, and the people strictly beyond the value must number
        `min_count`, or none if it is tied with the end.
        """
        ranks = np.stack([np.floor(places), np.ceil(places)], axis=-1)
        wanted = self.allows(places)
        owners, ranks = np.nonzero(wanted)[0], ranks[wanted]
        ends, counts = yield from self._narrow(np.repeat(owners, 2), ranks.ravel())
        pairs, counts = ends[:, 1].reshape(-1, 2), counts.reshape(-1, 2, 2)

        share = places[wanted] - ranks[:, 0]
        apart = pairs[:, 0] != pairs[:, 1]
        values = np.where(apart, (1 - share) * pairs[:, 0] + share * pairs[:, 1], pairs[:, 0])
        below, up_to = np.where(apart, counts[:, 0, 1], counts[:, 0].T)
        if (sealed := np.isnan(below + up_to) & ~apart).any():
            below[sealed], above = yield from self.tails(owners[sealed], values[sealed])
            up_to[sealed] = self.sizes[owners[sealed]] - above
        # A search that was steered inward has ended on another rank.
        exact = np.where(
            apart,
            (counts[:, 0, 1] == ranks[:, 0]) & (counts[:, 1, 0] == ranks[:, 0]),
            (below < ranks[:, 0]) & (up_to >= ranks[:, 1]),
        )
        found = np.full((3, *places.shape), np.nan)
        found[:, wanted] = np.where(exact, [values, below, up_to], np.nan)
        return Quantiles(*found)

    def _narrow(self, owners: Integers, ranks: Floats) -> Rounds[tuple[Floats, Floats]]:
        """Bracket some ranks, each in its owner's series. Return the ends and their counts."""
        ends = self._ends[owners]
        counts = np.column_stack([np.zeros(len(owners)), self.sizes[owners]])
        live, asked, answers = np.arange(len(owners)), owners, self._first
        while True:
            seen = answers.counts[asked]
            reached = (seen >= ranks[live, None]) | (np.isnan(seen) & ~answers.in_lower_tail[asked])
            gap = np.column_stack([reached, np.ones(len(live), bool)]).argmax(axis=1)
            for known, new in ((ends, answers.candidates[asked]), (counts, seen)):
                merged = np.hstack([known[live, :1], new, known[live, 1:]])
                known[live] = np.take_along_axis(merged, gap[:, None] + [0, 1], axis=1)
            going = ~brackets.is_closed(*ends[live].T)
            if not going.any():
                return ends, counts
            # Ranks that share a bracket share its candidates.
            live, parents = live[going], asked[going]
            names = parents * (brackets.CANDIDATES + 1) + gap[going]
            _, first, asked = np.unique(names, return_index=True, return_inverse=True)
            candidates = brackets.next_candidates(*ends[live[first]].T)
            answers = yield from self._count(owners[live[first]], parents[first], candidates)

    def tails(self, owners: Integers, values: Floats) -> Rounds[Floats]:
        """Count the rows below, and above, some values. A site answers this once a search."""
        totals = yield from ask("search_tails", search=self._number, owners=owners, values=values)
        return totals["rows"].copy()

    def _count(self, owners: Integers, parents: Integers, candidates: Floats) -> Rounds[Answers]:
        cleared = np.where(np.isinf(self._released), [1.0, -1.0], self._released)
        totals = yield from ask(
            "search_counts",
            search=self._number,
            parents=parents,
            candidates=candidates,
            cleared=cleared,
        )
        released = totals["rows"] > 0
        lowest = candidates.min(axis=1, where=released, initial=np.inf)
        highest = candidates.max(axis=1, where=released, initial=-np.inf)
        np.minimum.at(self._released[:, 0], owners, lowest)
        np.maximum.at(self._released[:, 1], owners, highest)
        return Answers(candidates, totals["rows"], np.isnan(totals["low"]))


def threshold(totals: Totals) -> int:
    """Return the sites' highest `min_count`, from a step that releases it."""
    summed, sites = totals["threshold"]
    return int(summed / sites)


def bounds_of(study: Study, node: Node) -> tuple[float, float] | None:
    """Return the bounds that the study gives a bare column."""
    variable = study.variables.get(node.value) if node.kind == "name" else None
    return variable.bounds if variable else None
