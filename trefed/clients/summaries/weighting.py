"""The client of `weighting`: sums of the weights, and a histogram of the scores."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST, SumClient
from trefed.clients.declaration import Cells, Disclosure, Summed, Value, step
from trefed.clients.measures import Measure
from trefed.errors import Reason, Refusal
from trefed.formula.syntax import column
from trefed.options.weighting import OVERLAP, SCORE_ENDS, SIZES, WeightingOptions

NOT_A_CHANCE = Reason(
    "not_a_chance", "the score '{subject}' must lie from 0 to 1; predict it on the response's scale"
)
NO_CHANCE = Reason(
    "no_chance",
    "the score '{subject}' gives some rows no chance of the treatment that they had, so their "
    "weights are infinite; set trim, or use estimand 'overlap'",
)

_BINS = len(SCORE_ENDS)
_TABLE = (2, _BINS)


class WeightingClient(SumClient[WeightingOptions]):
    """Group 0 is the untreated, and group 1 the treated."""

    disclosure = Disclosure(rounds="2")

    @step(
        releases={
            "rows": Value("each group's rows that are not trimmed", (2,), bits=0),
            "scores": Value("the sum of all its scores", (2,)),
            "weights": Value("the sum of its weights, and of their squares", (2, 2)),
        },
    )
    def weight_sums(self, sums: Accumulator) -> None:
        """Sum the weights in each group."""
        groups, weights = self._groups, self._weights
        sums.binned("rows", groups[weights > 0])
        sums.binned("scores", groups, self._score)
        sums.add("weights", np.array([np.bincount(groups, weights**k, 2) for k in (1, 2)]).T)
        kept = np.where(weights > 0, groups, -1)
        sums.rests_on(Cells("the rows that are not trimmed", self.rows.people_by(kept, 2)))
        sums.sums_values(Summed("the weights", weights, kept, 2, hides=("weights",)))

    @step(releases={"rows": Value("each group's rows up to each of some scores", _TABLE, bits=0)})
    def running_counts(self, sums: Accumulator) -> None:
        """Find where a histogram of the scores can be cut, leaving enough people in each bar."""
        cells = self._groups * _BINS + self._bins
        sums.add("rows", np.bincount(cells, minlength=2 * _BINS).reshape(_TABLE).cumsum(axis=1))
        people = self.rows.people_by(cells, 2 * _BINS).reshape(_TABLE)
        sums.rests_on(Cells("the scores", people, hides=("rows",), merges=True, steers=True))

    @step(
        takes={"cuts": Value("1 where each group's histogram is cut", _TABLE)},
        releases={"rows": Value("each group's rows in each bar", _TABLE, bits=0)},
    )
    def histogram(self, sums: Accumulator, cuts: Floats) -> None:
        """Count the rows between the cuts."""
        is_cut = cuts > 0
        bars: Integers = (np.cumsum(is_cut, axis=1) - is_cut)[self._groups, self._bins]
        cells = self._groups * _BINS + bars
        sums.binned("rows", cells)
        people = self.rows.people_by(cells, 2 * _BINS).reshape(_TABLE)
        sums.rests_on(Cells("the bars of scores", people, hides=("rows",), known_margin=True))
        sums.shows(self._bar_measures(is_cut, bars))

    def term_measures(self) -> Iterator[Measure]:
        yield from super().term_measures()
        groups = [f"{self.options.treatment} is {level}" for level in self._levels]
        shown = {self.options.score: self._score, "the weights": self._weights}
        if self.options.trim:
            shown["not trimmed"] = (self._weights > 0).astype(float)
        for name, values in shown.items():
            yield Measure([f"{name} where {group}" for group in groups], values, self._groups)
        squares = [f"the squared weights where {group}" for group in groups]
        yield Measure(squares, self._weights**2, self._groups, part=SIZES)

    def _bar_measures(self, is_cut: Flags, bars: Integers) -> Iterator[Measure]:
        for group, level in enumerate(self._levels):
            ends = SCORE_ENDS[np.append(np.flatnonzero(is_cut[group, :-1]), -1)]
            labels = [f"scores of {level} to {end:.4g}" for end in ends]
            yield Measure(labels, groups=np.where(self._groups == group, bars, -1), part=OVERLAP)

    @property
    def _levels(self) -> list[str]:
        levels = self.rows.levels[self.options.treatment]
        if len(levels) != 2:
            raise Refusal(BAD_REQUEST, "(levels)")
        return levels

    @cached_property
    def _groups(self) -> Integers:
        codes = self.rows.codes(column(self.options.treatment))
        return np.asarray(codes == len(self._levels) - 1, np.int64)

    @cached_property
    def _score(self) -> Floats:
        score = self.rows.number(column(self.options.score))
        if ((score < 0) | (score > 1)).any():
            raise Refusal(NOT_A_CHANCE, self.options.score)
        return score

    @cached_property
    def _bins(self) -> Integers:
        return np.searchsorted(SCORE_ENDS, self._score)

    @cached_property
    def _weights(self) -> Floats:
        weights = self.options.weights_of(self._groups == 1, self._score)
        if not np.isfinite(weights).all():
            raise Refusal(NO_CHANCE, self.options.score)
        return weights
