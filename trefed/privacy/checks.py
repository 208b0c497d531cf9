"""Rules that a site may be unable to settle alone, because they are about the pooled data.

A site shares each check's numbers with the other sites, masked and sealed. If it cannot pass
alone, it holds its reply until the coordinator relays theirs. The shape of those numbers must not
depend on the site's data or policy.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from trefed.arrays import AnyArray, Flags, Floats
from trefed.errors import Reason
from trefed.formula.inputs import ROWS_USED
from trefed.privacy.spreads import HUGE, Outline, apart_from_others, coarse, usual_moments
from trefed.protocol import Packed, Refused, WireArray

SMALL_CELL = Reason(
    "small_cell",
    "a small cell: too few people are in one group of '{subject}' (the min_count rule); merge "
    "levels, widen the cohort or leave the term out",
)
FEW_ROWS = Reason(
    "few_rows",
    "a small cell: too few people, or none, are left after `where` and missing values (the "
    "min_count rule); widen the cohort, and check that no column is blank",
)
TOO_MANY_PARAMETERS = Reason(
    "too_many_parameters",
    "the model has too many parameters for its people (the max_parameters_per_row rule); use "
    "fewer terms or levels",
)
DOMINATED = Reason(
    "dominated",
    "a few people dominate the sums of '{subject}' (the max_dominance rule); take its log, group "
    "its values or leave out implausible ones",
)
DOMINATED_WEIGHTS = Reason(
    "dominated_weights",
    "a few people carry nearly all the weight in {subject} (the max_dominance rule); extreme "
    "weights, offsets or coefficients do this, and so does separation; trim the weights or "
    "simplify the model",
)

# The square of a smaller number cannot be told from rounding in fixed point.
_TINY = 2.0**-50
_FINITE = 1e300
_LEFT_BY_A_FEW = 0.25


class Finding(Packed):
    """A broken rule. `detail` is for the site's own checker, and never leaves."""

    refused: Refused
    detail: str = ""


@dataclass
class Verdict:
    """What a check found, and the entries to withhold from each sum.

    `blanks` has, by subject, the cells of a few people that a researcher will see are withheld.
    """

    findings: list[Finding] = field(default_factory=list)
    hidden: dict[str, Flags] = field(default_factory=dict)
    blanks: dict[str, Flags] = field(default_factory=dict)


def finding(reason: Reason, subject: str = "", detail: str = "") -> Finding:
    """Return a finding."""
    return Finding(refused=Refused(code=reason.code, subject=subject), detail=detail)


class CellCheck(Packed):
    """Each cell holds `min_count` people, or none. See `Cells` for the other fields.

    Counts are capped at the highest threshold of any site, which is all that the rule needs.
    With `alone` they are not pooled. `table` is that of the client which declared them.
    """

    rule: Literal["cells"] = "cells"
    subject: str
    numbers: WireArray
    min_count: int
    hides: list[str] = []
    known_margin: bool = False
    none_is_small: WireArray
    merges: bool = False
    steers: bool = False
    alone: bool = False
    own: bool = False
    jointly: bool = False
    noted_as: str = ""
    can_wait: bool = False
    table: int = 0

    def shared(self) -> AnyArray:
        """Return the numbers to pool."""
        return np.zeros_like(self.numbers) if self.own else np.asarray(self.numbers)

    def passes_alone(self) -> bool:
        """Tell whether this site's part is safe whatever the other sites hold."""
        return not self._small(self.numbers).any()

    def judge(self, pooled: AnyArray) -> Verdict:
        """Apply the rule to the pooled numbers."""
        pooled = self.numbers if self.own else pooled
        few = (pooled > 0) & (pooled < self.min_count)
        blanks = {self.subject: few} if few.any() and not self.steers else {}
        if self.merges:
            return Verdict([], dict.fromkeys(self.hides, self._merged_away(pooled)), blanks)
        hidden = self._small(pooled)
        if hidden.any() and not self.hides:
            smallest = np.argmin(pooled[hidden])
            detail = f"people in the smallest cell: {pooled[hidden][smallest]:.0f}"
            if self.alone or self.own:
                detail += ", counting this site alone"
            else:
                here = np.asarray(self.numbers)[hidden][smallest]
                detail += f" over all the sites, and {here:.0f} of them at this site"
            reason = FEW_ROWS if self.subject == ROWS_USED else SMALL_CELL
            return Verdict([finding(reason, self.subject, detail)])
        if self.known_margin:
            large = pooled >= self.min_count
            first_large = large & (np.cumsum(large, axis=-1) == 1)
            hidden = hidden | (first_large & hidden.any(axis=-1, keepdims=True))
        hidden = np.asarray(hidden.any(axis=-1)) if self.jointly else hidden
        return Verdict([], dict.fromkeys(self.hides, hidden), blanks)

    def withheld_by(self, verdict: Verdict) -> Flags:
        """Return the flags of the entries that a verdict on it withholds."""
        shape = self.numbers.shape[:-1] if self.jointly else self.numbers.shape
        return next(iter(verdict.hidden.values()), np.zeros(shape, bool))

    def _small(self, people: AnyArray) -> Flags:
        counted = (people > 0) | self.none_is_small | self.merges
        return np.asarray(counted & (people < self.min_count))

    def _merged_away(self, people: AnyArray) -> Flags:
        hidden = np.zeros(people.shape, bool)
        choose = _roundest_ends if self.alone else _earliest_ends
        for line in np.ndindex(people.shape[:-1]):
            # A run with no one in it has nothing to withhold.
            if people[line].any() and people[line].min() < self.min_count:
                running = [0, *np.cumsum(people[line]).tolist()]
                hidden[line] = True
                hidden[line][np.fromiter(choose(running, self.min_count), int) - 1] = False
                hidden[line][-1] = running[-1] < self.min_count
        return hidden


def _earliest_ends(running: list[int], fewest: int) -> Iterator[int]:
    """Close an interval once it and all that follows each hold enough people."""
    end, last = 0, bisect_right(running, running[-1] - fewest) - 1
    while (end := bisect_left(running, running[end] + fewest)) <= last:
        yield end


def _roundest_ends(running: list[int], fewest: int) -> Iterator[int]:
    """Keep dividing at the roundest end that leaves enough people on each side.

    Sites that judge alone then mostly choose the same ends, and only those have totals.
    """
    runs = [(0, len(running) - 1)]
    while runs:
        start, stop = runs.pop()
        first = bisect_left(running, running[start] + fewest)
        last = bisect_right(running, running[stop] - fewest) - 1
        if first <= last:
            free_bits = ((first - 1) ^ last).bit_length() - 1
            yield (end := last >> free_bits << free_bits)
            runs += [(start, end), (end, stop)]


class ParameterCheck(Packed):
    """A model has at most `ratio` parameters for each person, so that it cannot echo them."""

    rule: Literal["parameters"] = "parameters"
    parameters: int
    people: int
    ratio: float

    def shared(self) -> AnyArray:
        """Return the number of people."""
        return np.array(self.people, np.int64)

    def passes_alone(self) -> bool:
        """Tell whether this site's part is safe whatever the other sites hold."""
        return not self.people or self.parameters <= self.ratio * self.people

    def judge(self, pooled: AnyArray) -> Verdict:
        """Apply the rule to the pooled people."""
        if self.passes_alone() or self.parameters <= self.ratio * pooled:
            return Verdict()
        detail = f"{self.parameters} parameters for {int(pooled)} people"
        return Verdict([finding(TOO_MANY_PARAMETERS, detail=detail)])


class Usual(Packed):
    """For each group of a sum of squares, the `value` that this site took the squares about.

    The other sites may learn it as `shown`, on behalf of the people of a `large` site or a
    `small` one, which has under `min_count`. `rows` counts a small site's rows in the group.
    """

    value: WireArray
    shown: WireArray
    large: WireArray
    small: WireArray
    rows: WireArray


class DominanceCheck(Packed):
    """Two people hold under `share` of a sum, in each of some groups, named by `subjects`.

    `spread` holds each group's total, largest contribution and second largest, and `typical` an
    ordinary person's. Nor may the two largest of every site together leave only a quarter of what
    `share` leaves, unless their effective number, (Σc)² / Σc², reaches `min_count`. The site
    answers for the groups in `watched`, and for one of those a total of nothing is no defence.

    A site sets its own exact figures beside the others' outlines. It takes each site that capped
    a contribution to hold as much as it does, which errs safely at the site that holds most.
    A small site has no usual value of its own: its distance from the others' adds to its largest.
    """

    rule: Literal["dominance"] = "dominance"
    subjects: list[str]
    spread: WireArray
    typical: WireArray = np.zeros(())
    usual: Usual | None = None
    watched: WireArray
    share: float
    min_count: int
    of_weights: bool = False
    hides: list[str] = []
    hides_all: bool = False

    def shared(self) -> AnyArray:
        """Return the outline, and the moments of the usual value if there is one."""
        return self._shared

    @cached_property
    def _shared(self) -> AnyArray:
        outline = np.array(Outline.of(self._spread, self.typical))
        if not (usual := self.usual):
            return outline
        return np.vstack([outline, usual_moments(usual.large, usual.small, usual.shown)])

    @cached_property
    def _spread(self) -> Floats:
        return np.asarray(np.fmin(self.spread, _FINITE))

    def passes_alone(self) -> bool:
        """Tell whether this site's part is safe whatever the other sites hold."""
        is_small = self.usual is not None and self.usual.rows.any()
        return not self._applies or not (is_small or self._dominated_alone.any())

    def judge(self, pooled: AnyArray) -> Verdict:
        """Apply the rule to the pooled numbers."""
        if self.passes_alone():
            return Verdict()
        others, (total, first, second) = pooled - self.shared(), self._spread
        outline = Outline(*np.maximum(others[:4], 0))
        apart = between = np.zeros(np.shape(total))
        if usual := self.usual:
            moments = self.shared()[4:], others[4:]
            apart, between = apart_from_others(usual.value, *moments, self.min_count)
            apart, between = apart * usual.rows, np.where(usual.rows > 0, between, 0.0)
        own = np.array([first + apart, second])
        rest = np.maximum(total - first - second, 0) + outline.rest + between
        two, few = outline.share_of_two(own, rest), outline.share_of_few(own, rest)
        most = (two >= self.share) | (1 - few <= (1 - self.share) * _LEFT_BY_A_FEW)
        dominated = (self._dominated_alone | (apart > 0)) & most & ~self._are_many(own, outline)
        if not dominated.any():
            return Verdict()
        if self.hides:
            hidden = dict.fromkeys(self.hides, np.array(True) if self.hides_all else dominated)
            # Withheld weights steer a fit, and reach no result.
            return Verdict([], hidden, {self.subjects[0]: dominated} if self.usual else {})
        reason = DOMINATED_WEIGHTS if self.of_weights else DOMINATED
        detail = "two people hold up to {:.0%}, and the two largest at every site {:.0%}"
        named = {self.subjects[k]: detail.format(two[k], few[k]) for k in np.flatnonzero(dominated)}
        return Verdict([finding(reason, *pair) for pair in named.items()])

    @property
    def _applies(self) -> bool:
        return self.share < 1 and self.min_count > 1

    @cached_property
    def _dominated_alone(self) -> Flags:
        total, first, second = self._spread
        return np.asarray(self.watched & (first + second >= self.share * total))

    def _are_many(self, own: Floats, others: Outline) -> Flags:
        own = coarse(np.minimum(own, HUGE), np.ceil)
        few, squares = own.sum(axis=0) + others.few, (own**2).sum(axis=0) + others.squares
        many = few**2 >= (self.min_count - 1e-6) * squares
        return np.asarray(many & (few > _TINY) & (few < HUGE))


Check = CellCheck | ParameterCheck | DominanceCheck
