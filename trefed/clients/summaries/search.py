"""A site's half of the search for order statistics: counts of rows up to candidate values."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST
from trefed.clients.declaration import Cells, Value, step
from trefed.clients.parts import Part
from trefed.clients.summaries.ordered_values import OrderedValues, SortedSeries
from trefed.clients.summaries.ranks import rank_measures
from trefed.clients.threshold import THRESHOLD, add_threshold
from trefed.errors import Reason, Refusal
from trefed.formula.syntax import Node
from trefed.options.base import Options
from trefed.options.search import Search, own_searches, searches_of
from trefed.stats.exact import FRACTION_BITS
from trefed.stats.summaries import brackets
from trefed.stats.summaries.digits import ROUNDINGS, roundings

PROBING = Reason(
    "probing", "the search for a quantile asked for more than a site answers ({subject})"
)

NEAR_QUANTILES = (
    "The counts of the search reveal to the coordinator values near each quantile, and a "
    "quantile is one person's value or lies between two."
)

_SEARCH = Value("which of the analysis's searches")
_GRID = ("brackets", "candidates")
_BRACKETS = {
    "search": _SEARCH,
    "parents": Value("which of the last round's brackets each lies in", ("brackets",)),
    "candidates": Value("candidate values in each bracket", _GRID),
}
_TAILS = {"the lower tail": ("rows", "low"), "the upper tail": ("rows",)}
_ROWS_UP_TO = Value("rows up to each candidate", _GRID, bits=0)


def _has_searches(options: Options) -> bool:
    return bool(searches_of(options))


class QuantileSearch(Part[Any]):
    """Answers the searches that the study implies, and no wider probing.

    A search gets `MAX_ROUNDS` rounds. Each round has at most one bracket for each order
    statistic, of `CANDIDATES` values that lie between two neighbours of the round before. A study
    with `few_exchanges` may have `MOST_CANDIDATES`.
    """

    @cached_property
    def sorted_series(self) -> SortedSeries:
        """The series that have been sorted so far."""
        return SortedSeries(self.rows)

    def search_guards(self, search: Search, chosen: Integers) -> Integers | None:
        """Return, for each of some series, the people in any cells that its counts rest on."""
        return None

    @step(
        takes={
            "search": _SEARCH,
            "series": Value("its variables and groups", ("searched series",)),
        },
        releases={
            "rows": Value("rows with a value", ("searched series",), bits=0),
            "people": Value("people with a value", ("searched series",), bits=0),
            **THRESHOLD,
        },
        no_cells=("threshold",),
        when=_has_searches,
    )
    def search_sizes(self, sums: Accumulator, search: Floats, series: Floats) -> None:
        """Begin a search for quantiles by counting the values."""
        key, asked = self._named_search(search)
        if f"{key}/series" in self.memory:
            raise Refusal(PROBING, "a second beginning")
        chosen = _indices(series, len(asked.series(self.rows.levels)), "(series)")
        if len(set(chosen)) < len(chosen):
            raise Refusal(BAD_REQUEST, "(series)")
        self.memory[f"{key}/series"] = chosen
        self.memory[f"{key}/owners"] = np.arange(len(chosen))
        self.memory[f"{key}/edges"] = np.tile([-np.inf, np.inf], (len(chosen), 1))
        self.memory[f"{key}/cleared"] = np.tile([np.inf, -np.inf], (len(chosen), 1))
        self.memory[f"{key}/rounds"] = np.array(0)
        found = self._begun_search(search)[2]
        sums.add("rows", np.array([len(one.rows) for one in found]))
        add_threshold(sums, self.min_count)
        people = np.array([len(one.lowest) for one in found])
        sums.add("people", people)
        guards, sizes = self.search_guards(asked, chosen), ("rows", "people")
        sums.rests_on(Cells("the values", people, sizes, steers=guards is not None))
        if guards is not None:
            self.memory[f"{key}/guards"] = np.minimum(guards, self.min_count)
            sums.rests_on(_guarded(guards, sizes, f"{key}/barred"))

    @step(
        takes={
            **_BRACKETS,
            "cleared": Value(
                "the range over which each series' counts were released", ("searched series", 2)
            ),
        },
        releases={
            "rows": _ROWS_UP_TO,
            "low": Value("zeros, withheld in the lower tail", _GRID, bits=0),
        },
        # Only between the tails that were cleared.
        no_cells=True,
        when=_has_searches,
    )
    def search_counts(
        self,
        sums: Accumulator,
        search: Floats,
        parents: Floats,
        candidates: Floats,
        cleared: Floats,
    ) -> None:
        """Count the rows up to each candidate for a quantile, unless it is near either end."""
        key, asked, found = self._begun_search(search)
        self._note_released(key)
        owners, _ = self._nest_brackets(key, asked, parents, candidates)
        if f"{key}/guards" in self.memory and self.memory[f"{key}/rounds"] == 1:
            sums.rests_on(_guarded(self.memory[f"{key}/guards"][owners], ("rows", "low")))
        else:
            self._check_unbarred(key, owners)
        if cleared.shape != (len(found), 2):
            raise Refusal(BAD_REQUEST, "(cleared)")
        ranges = np.flatnonzero(cleared[:, 0] <= cleared[:, 1])
        self._check_released(key, ranges, cleared[ranges])
        counts = _split(found, owners, candidates)
        sums.add("rows", counts[0])

        safe = (cleared[owners, :1] <= candidates) & (candidates <= cleared[owners, 1:])
        if not safe.all():
            # If 0 could be told from a few, bisection would find the minimum and the maximum.
            held = _has_values(found)[owners, None]
            tails = zip(_TAILS.items(), np.where(safe, self.min_count, counts[1:]), strict=True)
            for (tail, hides), people in tails:
                note = self._note_of(key, tail)
                sums.rests_on(
                    Cells(tail, people, hides, none_is_small=held, steers=True, noted_as=note)
                )

    @step(
        takes=_BRACKETS,
        releases={
            "rows": _ROWS_UP_TO,
            "distances": Value(
                "the sum of the distances to each candidate from the values just below it, and "
                "of their squares, which give those values if there are only one or two",
                (*_GRID, 2),
            ),
        },
        # Only between the tails that were cleared.
        no_cells=True,
        when=_has_searches,
    )
    def search_values(
        self, sums: Accumulator, search: Floats, parents: Floats, candidates: Floats
    ) -> None:
        """Only with `few_exchanges`: find the values round each quantile, away from either end."""
        if not self.study.few_exchanges:
            raise Refusal(PROBING, "values, in a study without few_exchanges")
        key, asked, found = self._begun_search(search)
        self._note_released(key)
        owners, edges = self._nest_brackets(key, asked, parents, candidates)
        if (np.diff(candidates) < 0).any():
            raise Refusal(BAD_REQUEST, "(candidates)")
        self._check_unbarred(key, owners)
        self._check_released(key, owners, edges[:, [0, -2]])
        sums.add("rows", _split(found, owners, candidates)[0])
        summed = np.zeros((*candidates.shape, 2), object)
        for owner in np.unique(owners):
            values = found[owner].rows.values()
            for k in np.flatnonzero(owners == owner):
                summed[k] = _distance_sums(values, edges[k, :-1])
        sums.add("distances", summed)

    @step(
        takes={
            "search": _SEARCH,
            "owners": Value("the series of each value", ("tail values",)),
            "values": Value("quantiles or boundary knots that lie near an end", ("tail values",)),
        },
        releases={
            "rows": Value("rows below, and above, each value", (2, "tail values"), bits=0),
            "past_tie": Value("the same, where enough share the value", (2, "tail values"), bits=0),
        },
        when=_has_searches,
    )
    def search_tails(
        self, sums: Accumulator, search: Floats, owners: Floats, values: Floats
    ) -> None:
        """Count the rows beyond a few values, once a search, to tell ties from a thin tail.

        A few beyond a value are counted only if they make `min_count` with those tied at it.
        """
        found, chosen = self._begun_search(search)[2], self._once(search, owners, "the tails")
        rows, people, with_tie = np.zeros((3, 2, len(values)), int)
        for k, (owner, value) in enumerate(zip(chosen, values, strict=True)):
            counts = found[owner].split(np.array([np.nextafter(value, -np.inf), value]))
            rows[:, k] = counts[0, 0], len(found[owner].rows) - counts[0, 1]
            people[:, k] = counts[1, 0], counts[2, 1]
            with_tie[:, k] = counts[1, 1], counts[2, 0]
        for name, cells in (("rows", people), ("past_tie", with_tie)):
            sums.add(name, rows)
            sums.rests_on(Cells("the tails", cells, (name,), steers=True))

    @step(
        takes={
            "search": _SEARCH,
            "owners": Value("the series of each value", ("found values",)),
            "values": Value("the order statistics that were found", ("found values",)),
        },
        releases={
            "people": Value(
                "people who share each value, as it is rounded ever more coarsely, up to min_count",
                ("found values", ROUNDINGS),
                bits=0,
            )
        },
        # Its counts stop at min_count, and only choose a rounding.
        no_cells=True,
        when=_has_searches,
    )
    def search_digits(
        self, sums: Accumulator, search: Floats, owners: Floats, values: Floats
    ) -> None:
        """Count the people who share the leading digits of a few values, once a search."""
        listed, chosen = self._begun_series(search), self._once(search, owners, "the digits")
        rounded, steps = roundings(values)
        people = np.zeros(rounded.shape, int)
        for owner in np.unique(chosen):
            mine = chosen == owner
            low, high = (rounded[mine] + side * steps[mine] for side in (-0.5, 0.5))
            people[mine] = self.sorted_series.people_between(
                listed[owner], low, high, self.min_count
            )
        sums.add("people", people)

    @step(
        takes={
            "search": _SEARCH,
            "owners": Value("the series of each value", ("shown values",)),
            "values": Value("the quantiles that few people share", ("shown values",)),
        },
        releases={},
        when=lambda options: bool(own_searches(options)),
        no_cells=True,
    )
    def search_shown(
        self, sums: Accumulator, search: Floats, owners: Floats, values: Floats
    ) -> None:
        """Compare the quantiles' ranks with those of earlier results."""
        listed, chosen = self._begun_series(search), self._once(search, owners, "the ranks")
        cuts = {listed[owner]: np.unique(values[chosen == owner]) for owner in np.unique(chosen)}
        sums.shows(rank_measures(self.rows, self.study, self.options, cuts, self.min_count))

    def _once(self, search: Floats, owners: Floats, subject: str) -> Integers:
        """Return the series of some values, unless they are too many or were asked for before."""
        key, asked = self._named_search(search)
        chosen = _indices(owners, len(self._begun_series(search)), "(owners)")
        if f"{key}/{subject}" in self.memory or np.bincount(chosen).max() > asked.statistics:
            raise Refusal(PROBING, f"too many counts of {subject}")
        self._check_unbarred(key, chosen)
        self.memory[f"{key}/{subject}"] = np.array(True)
        return chosen

    def _nest_brackets(
        self, key: str, asked: Search, parents: Floats, candidates: Floats
    ) -> tuple[Integers, Floats]:
        """Check a round's brackets against the last round's. Return their series and edges."""
        most = brackets.MOST_CANDIDATES if self.study.few_exchanges else brackets.CANDIDATES
        if not 0 < candidates.shape[1] <= most:
            raise Refusal(BAD_REQUEST, "(candidates)")
        chosen = _indices(parents, len(self.memory[f"{key}/owners"]), "(parents)")
        owners, edges = self.memory[f"{key}/owners"][chosen], self.memory[f"{key}/edges"][chosen]
        if self.memory[f"{key}/rounds"] >= brackets.MAX_ROUNDS:
            raise Refusal(PROBING, "too many rounds")
        if np.bincount(owners).max() > asked.statistics:
            raise Refusal(PROBING, "too many brackets")
        lowest, highest = candidates.min(axis=1)[:, None], candidates.max(axis=1)[:, None]
        before, after = edges < lowest, edges > highest
        if not ((before | after).all() and before[:, 0].all() and after[:, -1].all()):
            raise Refusal(PROBING, "brackets that do not nest")
        low = np.where(before, edges, -np.inf).max(axis=1)
        high = np.where(after, edges, np.inf).min(axis=1)
        self.memory[f"{key}/owners"] = owners
        self.memory[f"{key}/edges"] = np.column_stack([low, candidates, high])
        self.memory[f"{key}/rounds"] = np.array(self.memory[f"{key}/rounds"] + 1)
        return np.asarray(owners), self.memory[f"{key}/edges"]

    def _note_of(self, key: str, tail: str) -> str:
        return f"{key}/{tail} in round {self.memory[f'{key}/rounds']}"

    def _note_released(self, key: str) -> None:
        """Widen each series' cleared range to the last round's candidates that passed the rule.

        Whatever lies between two of those has enough people on each side too.
        """
        notes = [self.memory.pop(self._note_of(key, tail), None) for tail in _TAILS]
        if notes[0] is not None and notes[1] is not None:
            owners, candidates = self.memory[f"{key}/owners"], self.memory[f"{key}/edges"][:, 1:-1]
            cleared = self.memory[f"{key}/cleared"]
            passed = ~(notes[0] | notes[1])
            self.memory[f"{key}/cleared"] = brackets.widened(cleared, owners, candidates, passed)

    def _check_released(self, key: str, owners: Integers, ranges: Floats) -> None:
        low, high = self.memory[f"{key}/cleared"][owners].T
        if (ranges[:, 0] < low).any() or (ranges[:, 1] > high).any():
            raise Refusal(PROBING, "a range that has not passed the min_count rule")

    def _check_unbarred(self, key: str, owners: Integers) -> None:
        barred = self.memory.get(f"{key}/barred")
        if f"{key}/guards" in self.memory and (barred is None or barred[owners].any()):
            raise Refusal(PROBING, "a series that has not passed the min_count rule")

    def _begun_search(self, number: Floats) -> tuple[str, Search, list[OrderedValues]]:
        """Return a search's place in memory, the search, and the series that it began with."""
        key, asked = self._named_search(number)
        if key not in self._begun:
            self._begun[key] = [self.sorted_series.get(*one) for one in self._begun_series(number)]
        return key, asked, self._begun[key]

    @cached_property
    def _begun(self) -> dict[str, list[OrderedValues]]:
        return {}

    def _begun_series(self, number: Floats) -> list[tuple[Node, Node | None, int | None]]:
        """Return the variable, the grouping and the group of each series in a search."""
        key, asked = self._named_search(number)
        if f"{key}/series" not in self.memory:
            raise Refusal(BAD_REQUEST, "(search)")
        listed = asked.series(self.rows.levels)
        chosen = [listed[k] for k in self.memory[f"{key}/series"]]
        return [(variable, asked.by, group) for variable, group in chosen]

    def _named_search(self, number: Floats) -> tuple[str, Search]:
        if float(number) not in self._searches:
            raise Refusal(BAD_REQUEST, "(search)")
        return f"search/{int(number)}", self._searches[int(number)]

    @cached_property
    def _searches(self) -> dict[int, Search]:
        return searches_of(self.options)


def _guarded(people: Integers, hides: tuple[str, ...], noted_as: str = "") -> Cells:
    return Cells("the columns", people, hides, steers=True, jointly=True, noted_as=noted_as)


def _split(found: list[OrderedValues], owners: Integers, candidates: Floats) -> Integers:
    counts = np.zeros((3, *candidates.shape), int)
    starts = np.flatnonzero(np.diff(owners, prepend=-1)).tolist()
    for start, stop in pairwise([*starts, len(owners)]):
        counts[:, start:stop] = found[owners[start]].split(candidates[start:stop])
    return counts


def _distance_sums(values: Floats, edges: Floats) -> AnyArray:
    """Return Σd and Σd² in fixed point, for the values between each edge and the next."""
    values, ties = np.unique(
        values[(edges[0] < values) & (values <= edges[-1])], return_counts=True
    )
    parts = edges.searchsorted(values) - 1
    summed = brackets.is_summed(edges[:-1], edges[1:])[parts]
    distances = brackets.distances(values, edges[parts + 1])[summed].astype(object)
    terms = np.column_stack([distances, distances**2]) * ties[summed, None].astype(object)
    totals = np.zeros((len(edges) - 1, 2), object)
    np.add.at(totals, parts[summed], terms << FRACTION_BITS)
    return totals


def _has_values(found: list[OrderedValues]) -> Flags:
    return np.array([len(one.rows) > 0 for one in found])


def _indices(given: Floats, size: int, name: str) -> Integers:
    indices = given.astype(np.int64)
    if not len(given) or (indices != given).any() or indices.min() < 0 or indices.max() >= size:
        raise Refusal(BAD_REQUEST, name)
    return indices
