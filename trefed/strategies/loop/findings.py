"""The host's half of the test of whether a result could isolate anyone.

The sites' half, and the reasoning, are in `trefed.site.exposure`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count

import numpy as np

from trefed.arrays import Flags, Floats
from trefed.errors import AnalysisError
from trefed.formula.inputs import CELLS_APART, SUMS_BY_LEVEL
from trefed.privacy.masking import Totals
from trefed.protocol import Measured, Ruling, Sealed, Share
from trefed.stats.span import MOST, NEARLY_ALL, ROUNDING

# With nothing to subtract from, a result is exact unless one person all but makes up a vector.
_MOST_BY_ITSELF = 0.9
# For each min_count rows of a column: what one result could give of everyone, and one by group.
_QUANTILES_A_CELL = 2
# Only the order of its ticks matters, which is that of the sites' histories.
_CLOCK = count()


@dataclass
class _Doubt:
    """Vectors on which the sites have yet to try one another's combinations.

    Those that are `likely` lie on so few people that they need no proof if a site cannot give it.
    """

    batch: int
    positions: list[int]
    relay: list[Sealed]
    has_history: bool
    likely: Flags


class Findings:
    """`found` are the positions, among `labels`, of the vectors that could isolate someone.

    Nothing is judged while an earlier analysis has set this one aside, until it is measured again.
    """

    def __init__(self, enough: int) -> None:
        self.labels: list[str] = []
        self.parts: list[str] = []
        self.tails: list[float] = []
        self.found: list[int] = []
        self.has_history = self.is_aside = self.has_appealed = self.has_withdrawn = False
        self._ticks: list[int] = []
        self._enough, self._batches = enough, 0
        self._doubts: list[_Doubt] = []
        self._unsettled: set[int] = set()
        self._ruling, self._is_asking = Ruling(), False

    @property
    def in_doubt(self) -> bool:
        """Whether some vector is neither cleared nor found."""
        return bool(self._doubts)

    @property
    def has_news(self) -> bool:
        """Whether the sites still need a ruling."""
        return self._ruling != Ruling()

    @property
    def covers_all(self) -> bool:
        """Whether the whole result is to be blurred."""
        return any(not self.parts[k] for k in self.found)

    def may_be_due_to(self, others: Sequence["Findings"]) -> bool:
        """Tell whether less might be blurred if some other analyses had not been measured first."""
        since = min((tick for other in others for tick in other._ticks[:1]), default=np.inf)
        before = [k for k in self.found if self._ticks[k] < since]
        return len(before) < len(self.found) and all(self.parts[k] for k in before)

    def set_aside(self) -> None:
        """Forget what was found, since the sites are taking the vectors out of the span."""
        self.is_aside, self.has_history, self._ruling = True, False, Ruling()
        self.found, self._doubts, self._unsettled, self._ticks = [], [], set(), []

    def ask_again(self, before: Mapping[str, "Findings"]) -> None:
        """Have all the vectors measured again, and before those of some other analyses."""
        self.has_appealed = not self.is_aside
        for findings in (self, *before.values()):
            # One that has just asked will be measured after this one, in the same round.
            if not findings._is_asking:
                findings.set_aside()
        self._ruling, self._is_asking = Ruling(again=True, aside=list(before)), True

    def take(self, measured: Mapping[str, Measured], totals: Totals) -> None:
        """Judge a round's new vectors, or all of them if they were asked for again."""
        sample, first = next(iter(measured.values())), len(self.labels)
        if self._is_asking:
            first, self._is_asking, self.is_aside = 0, False, False
        self.labels += sample.labels
        self.parts += sample.parts
        self.tails += sample.tails
        self._batches += 1
        if self.is_aside:
            return
        self._ticks += [next(_CLOCK)] * (len(self.labels) - first)
        applies, has_history = totals["sites"] > 0
        if not applies:
            return
        self.has_history |= bool(has_history)
        few = self._on_a_few(totals)
        if not has_history:
            # With nothing to subtract, it is enough that the level's own cells have been counted.
            few &= np.array(self.parts[first:]) != SUMS_BY_LEVEL
        share = np.maximum(self.tails[first:], MOST if has_history else _MOST_BY_ITSELF)
        # The largest people of many sites are not a few.
        are_few = totals["root"] ** 2 < (self._enough - 0.5) * totals["one"]
        found = are_few & (totals["one"] >= share * totals["total"]) & ~few
        # One site's fewest people need not be those of another's combination.
        found |= few & has_history
        if not _agree(*totals["latest"]):
            # A site that has yet to hear of another run cannot vouch for one that has.
            found |= (totals["people"] > 0) & (totals["people"] < self._enough)
        if "ranks" in totals:
            found |= self._crowds_a_column(totals["ranks"], sites=totals["latest"][0])
        if "apart" in totals and self._differs_by_a_cell(*totals["apart"]):
            found[self.labels.index(CELLS_APART) - first] = True
        people, has_a_few = totals["unlike"]
        new_parts = enumerate(self.parts[first:], first)
        if ((people < self._enough) & (has_a_few > 0)).any() and not self.covers_all:
            # No one vector is to blame. The first that is of the whole result answers for it.
            self.found.append(next((k for k, part in new_parts if not part), 0))
        is_old = totals["total"] <= ROUNDING * totals["size"]
        doubtful = ~found & (few | (is_old & (totals["exposed"] > 0)))
        if not (has_history or self.found or (found | few).any()):
            # Every site with anyone has the same combination, so a trial would leave nothing.
            doubtful &= np.array([not _agree(*marks) for marks in totals["marks"]])

        def positions(chosen: Flags) -> list[int]:
            return [first + int(k) for k in np.flatnonzero(chosen)]

        self._unsettled.update(positions(totals["unsettled"] > 0))
        self.found += positions(found)
        self.clear(positions(~found & ~doubtful))
        if doubtful.any():
            relay = [measured[site].sealed for site in sorted(measured)]
            likely = (few & (2 * totals["people"] < self._enough))[doubtful]
            self._doubts.append(
                _Doubt(self._batches - 1, positions(doubtful), relay, bool(has_history), likely)
            )

    def take_trials(self, shares: Sequence[Share | None]) -> None:
        """Judge what the sites' combinations left of the vectors that were first in doubt."""
        totals, doubt = total_of(shares), self._doubts.pop(0)
        known = totals["unknown"] == 0
        is_old = known & (totals["total"] == 0) & (totals["people"] == 0)
        is_cleared = (is_old & (totals["unsettled"] == 0)).any(axis=1)
        isolates = (known & self._on_a_few(totals)).any(axis=1)
        # Each site has two places for its offers, and the last two are for the common ones.
        all_offered = known[:, :-2].reshape(len(known), -1, 2).any(axis=2).all(axis=1)
        isolates |= doubt.likely & ~all_offered
        # With no history, a vector that nothing is shown against can only repeat a finding.
        first = min([*self.found, *compress(doubt.positions, isolates)], default=np.inf)
        found = ~is_cleared & (doubt.has_history | (np.array(doubt.positions) >= first))
        self.found += [k for k, is_found in zip(doubt.positions, found, strict=True) if is_found]
        self.clear([k for k, is_found in zip(doubt.positions, found, strict=True) if not is_found])

    def clear(self, positions: Sequence[int]) -> None:
        """Tell the sites that some vectors leave exactly."""
        self._ruling.cleared += [k for k in positions if k in self._unsettled]
        self._unsettled.difference_update(positions)

    def withdraw(self, positions: Sequence[int]) -> None:
        """Tell the sites that some vectors do not."""
        self._ruling.withdrawn += positions
        self.has_withdrawn = True
        self._unsettled.update(positions)

    def next_ruling(self, *, may_try: bool) -> Ruling | None:
        """Return what to send with the next request, once."""
        ruling, self._ruling = self._ruling, Ruling()
        for doubt in self._doubts[:may_try]:
            ruling.batch, ruling.doubtful = doubt.batch, doubt.positions
            ruling.relay = doubt.relay
        return None if ruling == Ruling() else ruling

    def _crowds_a_column(self, ranks: Floats, sites: float) -> Flags:
        """Flag the quantiles that lie near an earlier one, or that are too many for their column.

        Sets of people that merely overlap could otherwise list its values between them.
        """
        fewest, but_none, (place, rows) = ranks[:, 0:4:2], ranks[:, 1:4:2], ranks[:, 4:].T
        between = np.where(fewest > 0, fewest, but_none)
        is_near = ((between > 0) & (between < self._enough)).any(axis=1)
        allowed = _QUANTILES_A_CELL * rows / self._enough
        return np.asarray(is_near | (place / sites > allowed))

    def _differs_by_a_cell(self, people: Floats, has_a_few: Floats) -> bool:
        """The earliest result that is near in a cell decides, since those after it are blurred."""
        is_near = people < self._enough
        earliest = is_near & (is_near.cumsum(axis=1) == 1)
        return bool(has_a_few[earliest].any())

    def _on_a_few(self, totals: Totals) -> Flags:
        people = totals["people"]
        is_narrow = totals["few"] >= NEARLY_ALL * totals["total"]
        return np.asarray((people > 0) & (people < self._enough) & is_narrow)


def total_of(shares: Sequence[Share | None]) -> Totals:
    """Add up the sites' answers to a ruling."""
    if not all(shares):
        raise AnalysisError("a site did not answer the release gate")
    return Totals.of([share for share in shares if share])


def _agree(sites: float, total: float, squares: float) -> bool:
    """Tell from the sums of their powers whether some sites' whole numbers are all the same."""
    return int(sites) * int(squares) == int(total) ** 2
