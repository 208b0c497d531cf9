"""Exact order statistics and quantiles, from pooled counts of the rows up to candidate values.

The k-th smallest value is the lowest v with count(x ≤ v) ≥ k. Each round narrows a bracket
(low, high] round it, until one double is left. A count with fewer than `min_count` people on
either side stays sealed; it shows only which side, and that steers the search inward.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.formula.inputs import Levels
from trefed.options.computed import bounds_of, ranked_column
from trefed.options.search import Search
from trefed.options.study import Study
from trefed.privacy.masking import Totals
from trefed.stats.exact import FRACTION_BITS
from trefed.stats.summaries import brackets
from trefed.stats.summaries.digits import roundings
from trefed.stats.summaries.ranks import crowded
from trefed.strategies.rounds import Rounds, ask, each, together

# With `few_exchanges`, the candidates of a whole round: the first, a later one, and one that
# also sums distances. Each comes to a few megabytes a site.
_FIRST_CANDIDATES, _COUNTED_CANDIDATES, _SUMMED_CANDIDATES = 2**16, 2**17, 2**16
# With so many candidates for each row of a bracket, three rows seldom share a part.
_CANDIDATES_A_ROW = 80


@dataclass(frozen=True)
class Answers:
    """A round's brackets: their candidates, the counts, and which are sealed in the lower tail."""

    candidates: Floats
    counts: Floats
    in_lower_tail: Flags
    distances: AnyArray | None = None


@dataclass
class _Brackets:
    """For each rank, the `ends` round it and their `counts`.

    Those that are still `live` lie in the `gap` of a bracket that was `asked` in the last round.
    Those that are `solved` were closed by their distances, between ends that were no candidates.
    """

    owners: Integers
    ranks: Floats
    ends: Floats
    counts: Floats
    live: Integers
    asked: Integers
    gap: Integers
    solved: list[int] = field(default_factory=list)

    def take(self, answers: Answers, asked: Integers) -> None:
        """Narrow the live ones by a round's answers."""
        live, seen = self.live, answers.counts[asked]
        reached = (seen >= self.ranks[live, None]) | (
            np.isnan(seen) & ~answers.in_lower_tail[asked]
        )
        gap = np.column_stack([reached, np.ones(len(live), bool)]).argmax(axis=1)
        for known, new in ((self.ends, answers.candidates[asked]), (self.counts, seen)):
            merged = np.hstack([known[live, :1], new, known[live, 1:]])
            known[live] = np.take_along_axis(merged, gap[:, None] + [0, 1], axis=1)
        if answers.distances is not None:
            summed = (gap < seen.shape[1]) & brackets.is_summed(*self.ends[live].T)
            for k, sums in zip(
                live[summed], answers.distances[asked[summed], gap[summed]], strict=True
            ):
                self._solve(k, *(sums >> FRACTION_BITS))
        going = ~brackets.is_closed(*self.ends[live].T)
        self.live, self.asked, self.gap = live[going], asked[going], gap[going]

    def _solve(self, k: int, total: int, squares: int) -> None:
        before, after = map(int, self.counts[k])
        rank = int(self.ranks[k]) - before
        if found := brackets.value_in_part(self.ends[k, 1], after - before, total, squares, rank):
            value, below, up_to = found
            self.ends[k] = np.nextafter(value, -np.inf), value
            self.counts[k] = before + below, before + up_to
            self.solved.append(k)


@dataclass(frozen=True)
class Quantiles:
    """Values shaped (series, quantiles), with NaN where too few people lie beyond one.

    `below` and `up_to` count the rows under each value, and those not over it. An
    `approximate` value is not R's.
    """

    values: Floats
    below: Floats
    up_to: Floats
    approximate: Flags


class Searcher:
    """One search, in all of its series or the chosen ones. Call `begin`, then `quantiles` once.

    A result that lists the quantiles then needs `show` and `scales`.
    `sizes` count each series' values, and are NaN where too few people have one.
    """

    sizes: Floats
    min_count: int
    _first: Answers
    _repeats: Flags
    _places: Floats
    _spacing: Floats
    _own_values: Floats

    def __init__(
        self,
        study: Study,
        number: int,
        search: Search,
        levels: Levels | None = None,
        series: Sequence[int] | None = None,
    ) -> None:
        listed = search.series(levels or {})
        self._number, self._is_wide = number, bool(study.few_exchanges)
        self._series = np.array(range(len(listed)) if series is None else series)
        ends = np.array([bounds_of(study, listed[k][0]) or (-np.inf, np.inf) for k in self._series])
        self._ends = np.column_stack([np.nextafter(ends[:, 0], -np.inf), ends[:, 1]])
        self._released = np.tile([np.inf, -np.inf], (len(ends), 1))
        self._computed = np.array([not ranked_column(study, listed[k][0]) for k in self._series])
        self._labels = [search.label(*listed[k], levels or {}) for k in self._series]
        self._answers: list[tuple[Integers, Answers]] = []

    def begin(self) -> Rounds[None]:
        """Count each series' values, and its rows up to the first candidates."""
        every = np.arange(len(self._series))
        most = (
            min(_FIRST_CANDIDATES // len(every), brackets.MOST_CANDIDATES) if self._is_wide else 0
        )
        totals, self._first = yield from together(
            ask("search_sizes", search=self._number, series=self._series),
            self._count(
                every, every, brackets.first_candidates(self._ends[:, 0], self._ends[:, 1], most)
            ),
        )
        self.sizes = totals["rows"]
        self._repeats = totals["people"] < self.sizes
        self.min_count = threshold(totals)

    def places(self, probabilities: Sequence[float] | Floats) -> Floats:
        """Return the ranks of R's type 7 quantiles in each series: 1 + (n - 1)p."""
        return np.asarray(1 + np.outer(self.sizes - 1, probabilities))

    def allows(self, places: Floats) -> Flags:
        """Tell whether ranks have `min_count` rows on each side."""
        beyond = np.minimum(np.ceil(places) - 1, self.sizes[:, None] - np.floor(places))
        return np.asarray(beyond >= self.min_count)

    def quantiles(self, places: Floats) -> Rounds[Quantiles]:
        """Find the values at some ranks, interpolating as R's type 7 does, as fit for release.

        A rank must be allowed, and `min_count` people must lie at or beyond its value. Ranks stay
        `min_count` apart unless as many people share the value: one that is nearer to another is
        interpolated between its neighbours, and so tells nothing more.
        """
        exact, pairs, below, up_to = yield from self._exact(places)
        tied = up_to - below
        pairs, people = yield from self._sharing(pairs, tied)
        values = _between(pairs, places)
        self._places, self._spacing = places, np.zeros(len(places))
        alone = people < self.min_count
        for k in np.flatnonzero(~np.isnan(exact).all(axis=1)):
            line, own = places[k], alone[k]
            # Where a person's rows share one value, it takes more rows to hold as many people.
            rows_each = max(tied[k, own].sum() / max(people[k, own].sum(), 1), 1)
            self._spacing[k] = self.min_count * rows_each
            near = np.zeros(len(line), bool)
            # A small tie can leave fewer people between two values than between their ranks.
            for ranks in (line, up_to[k]):
                near[own & ~near] = crowded(ranks[own & ~near], self._spacing[k])
            kept = np.flatnonzero(~np.isnan(exact[k]) & ~near)
            kept = kept[np.argsort(line[kept])]
            # Values that were rounded to different steps may have changed places.
            values[k, kept] = np.sort(values[k, kept])
            values[k, near] = np.interp(line[near], line[kept], values[k, kept])
            alone[k, near] = False
        self._own_values = np.where(alone & ~self._computed[:, None], pairs[0], np.nan)
        return Quantiles(values, below, up_to, (values != exact) & ~np.isnan(exact))

    def show(self) -> Rounds[None]:
        """Have the sites compare with earlier results each quantile that is a few people's own.

        That takes a round if there are any.
        """
        shown = ~np.isnan(self._own_values)
        if shown.any() and self.min_count > 1:
            owners, values = np.nonzero(shown)[0], self._own_values[shown]
            yield from ask("search_shown", search=self._number, owners=owners, values=values)

    def scales(self) -> dict[str, Floats]:
        """Return what the gate needs to find the width that holds `min_count` people at a rank."""
        return {
            f"{kind} of {self._labels[k]}": np.asarray(figures)
            for k, curve in self._curves().items()
            for kind, figures in (
                ("counts", curve),
                ("places", self._places[k]),
                ("spacing", self._spacing[k]),
            )
        }

    def _exact(self, places: Floats) -> Rounds[tuple[Floats, Floats, Floats, Floats]]:
        """Return the quantiles, the two order statistics of each, and the rows below and up to."""
        ranks = np.stack([np.floor(places), np.ceil(places)], axis=-1)
        wanted = self.allows(places)
        owners, ranks = np.nonzero(wanted)[0], ranks[wanted]
        search = self._first_brackets(np.repeat(owners, 2), ranks.ravel())
        pairs, counts = search.ends.reshape(-1, 2, 2)[..., 1], search.counts.reshape(-1, 2, 2)
        # A bracket between the cleared tails can have no sealed end, so the tails need not wait.
        while not self._is_cleared(search):
            yield from self._narrow(search)
        sealed = np.isnan(counts[:, 0]).any(axis=1) & (pairs[:, 0] == pairs[:, 1])
        tails = [self.tails(owners[sealed], pairs[sealed, 0])] if sealed.any() else []
        _, beyond = yield from together(self._close(search), each(tails))
        if solved := search.solved:
            # Blurring knows a tie by the counts on each side of it, however they were found.
            no_tail = np.zeros((len(solved), 2), bool)
            ends = Answers(search.ends[solved], search.counts[solved], no_tail)
            self._answers.append((search.owners[solved], ends))

        apart = pairs[:, 0] != pairs[:, 1]
        below, up_to = np.where(apart, counts[:, 0, 1], counts[:, 0].T)
        if beyond:
            below[sealed], above = beyond[0]
            up_to[sealed] = self.sizes[owners[sealed]] - above
        # A search that was steered inward has ended on another rank.
        proved = np.where(
            apart,
            (counts[:, 0, 1] == ranks[:, 0]) & (counts[:, 1, 0] == ranks[:, 0]),
            (below < ranks[:, 0]) & (up_to >= ranks[:, 1]),
        )
        found = np.full((4, *places.shape), np.nan)
        found[:, wanted] = np.where(proved, [*pairs.T, below, up_to], np.nan)
        return _between(found[:2], places), found[:2], found[2], found[3]

    def _sharing(self, statistics: Floats, tied: Floats) -> Rounds[tuple[Floats, Floats]]:
        """Round a computed variable's order statistics until `min_count` people share each.

        Also count the people among the `tied` rows of each quantile, up to `min_count`.
        """
        statistics, people = statistics.copy(), np.stack([tied, tied])
        chosen = (self._computed | self._repeats)[:, None] & ~np.isnan(statistics)
        if chosen.any():
            owners, values = np.nonzero(chosen)[1], statistics[chosen]
            totals = yield from ask(
                "search_digits", search=self._number, owners=owners, values=values
            )
            people[chosen] = totals["people"][:, 0]
            shared = totals["people"] >= self.min_count
            shared[:, -1] = True
            coarseness = shared.argmax(axis=1) * self._computed[owners]
            statistics[chosen] = roundings(values)[0][np.arange(len(values)), coarseness]
        return statistics, np.minimum(people[0], tied)

    def _curves(self) -> dict[int, tuple[Floats, Floats]]:
        """Return the candidates in order, and the rows up to each, for the series with a spacing.

        A sealed count is taken to be as near the middle as it can be.
        """
        few, points = self.min_count - 1, []
        for owners, answers in self._answers:
            sealed = np.where(answers.in_lower_tail, few, self.sizes[owners, None] - few)
            counts = np.where(np.isnan(answers.counts), sealed, answers.counts)
            points.append(
                [owners.repeat(counts.shape[1]), answers.candidates.ravel(), counts.ravel()]
            )
        # Declared bounds are never candidates.
        bounded, side = np.nonzero(np.isfinite(self._ends))
        outer = np.where(side, self.sizes[bounded] - few, few)
        owners, cuts, counts = map(
            np.concatenate, zip(*points, [bounded, self._ends[bounded, side], outer], strict=True)
        )
        order = np.argsort(owners, kind="stable")
        members = np.split(order, owners[order].searchsorted(np.arange(1, len(self.sizes))))
        curves = {}
        for k in np.flatnonzero(self._spacing).tolist():
            distinct, first = np.unique(cuts[members[k]], return_index=True)
            curves[k] = distinct, np.minimum.accumulate(counts[members[k][first]][::-1])[::-1]
        return curves

    def _first_brackets(self, owners: Integers, ranks: Floats) -> _Brackets:
        """Bracket some ranks, each in its owner's series, by the first round's counts."""
        counts, every = np.column_stack([0 * ranks, self.sizes[owners]]), np.arange(len(owners))
        search = _Brackets(owners, ranks, self._ends[owners], counts, every, owners, 0 * every)
        search.take(self._first, owners)
        return search

    def _is_cleared(self, search: _Brackets) -> bool:
        ends, released = search.ends[search.live], self._released[search.owners[search.live]]
        return bool(((released[:, 0] <= ends[:, 0]) & (ends[:, 1] <= released[:, 1])).all())

    def _close(self, search: _Brackets) -> Rounds[None]:
        while len(search.live):
            yield from self._narrow(search)

    def _narrow(self, search: _Brackets) -> Rounds[None]:
        """Take a round. Ranks that share a bracket share its candidates."""
        names = search.asked * (brackets.MOST_CANDIDATES + 1) + search.gap
        _, first, asked = np.unique(names, return_index=True, return_inverse=True)
        chosen, parents = search.live[first], search.asked[first]
        owners, (low, high) = search.owners[chosen], search.ends[chosen].T
        needed = _CANDIDATES_A_ROW * np.diff(search.counts[chosen]).max()
        most = _SUMMED_CANDIDATES / len(chosen)
        # After two rounds, what is left of a full bracket is mostly ties.
        is_sparse = needed <= min(most, brackets.MOST_CANDIDATES) or len(self._answers) > 1
        if self._is_wide and self._is_cleared(search) and is_sparse:
            bits = max(brackets.bits_for(min(needed, most)), brackets.BITS_A_ROUND + 1)
            candidates = brackets.next_candidates(low, high, bits)
            # No sums come for what lies above the last candidate, so leave only the top there.
            candidates[:, -1] = np.nextafter(high, -np.inf)
            answers = yield from self._values(owners, parents, candidates)
        else:
            bits = brackets.bits_for(_COUNTED_CANDIDATES / len(chosen) if self._is_wide else 0)
            candidates = brackets.next_candidates(low, high, bits)
            answers = yield from self._count(owners, parents, candidates)
        search.take(answers, asked)

    def tails(self, owners: Integers, values: Floats) -> Rounds[Floats]:
        """Count the rows below, and above, some values. A site answers this once a search."""
        totals = yield from ask("search_tails", search=self._number, owners=owners, values=values)
        return np.asarray(np.fmin(totals["rows"], totals["past_tie"]))

    def _count(self, owners: Integers, parents: Integers, candidates: Floats) -> Rounds[Answers]:
        cleared = np.where(np.isinf(self._released), [1.0, -1.0], self._released)
        totals = yield from ask(
            "search_counts",
            search=self._number,
            parents=parents,
            candidates=candidates,
            cleared=cleared,
        )
        self._released = brackets.widened(self._released, owners, candidates, totals["rows"] > 0)
        answers = Answers(candidates, totals["rows"], np.isnan(totals["low"]))
        self._answers.append((owners, answers))
        return answers

    def _values(self, owners: Integers, parents: Integers, candidates: Floats) -> Rounds[Answers]:
        totals = yield from ask(
            "search_values", search=self._number, parents=parents, candidates=candidates
        )
        no_tail = np.zeros(candidates.shape, bool)
        answers = Answers(candidates, totals["rows"], no_tail, totals.exact("distances"))
        self._answers.append((owners, answers))
        return answers


def _between(pairs: Floats, places: Floats) -> Floats:
    """Interpolate between the order statistics on each side of some ranks, as R does."""
    (low, high), share = pairs, places - np.floor(places)
    return np.asarray(np.where(low == high, low, (1 - share) * low + share * high))


def threshold(totals: Totals) -> int:
    """Return the sites' highest `min_count`, from a step that releases it."""
    summed, sites = totals["threshold"]
    return int(summed / sites)
