"""Rules that a site may be unable to settle alone, because they are about the pooled data.

A site shares each check's numbers with the other sites, masked and sealed. If it cannot pass
alone, it holds its reply until the coordinator relays theirs.
"""

from collections.abc import Sequence

import numpy as np

from trefed.arrays import AnyArray, Flags
from trefed.errors import Reason, Refusal
from trefed.protocol import Packed, Share, Slot, WireArray

SMALL_CELL = Reason(
    "small_cell",
    "a small cell: too few people are in one group of '{subject}' (the min_count rule); merge "
    "levels, widen the cohort or leave the term out",
)


class CellCheck(Packed):
    """Each cell holds `min_count` people, or none. See `Cells` for `hides` and `known_margin`.

    Counts are capped at the highest threshold of any site, which is all that the rule needs.
    """

    subject: str
    numbers: WireArray
    min_count: int
    hides: list[str] = []
    known_margin: bool = False
    none_is_small: WireArray
    merges: bool = False

    @property
    def bits(self) -> int | None:
        """How the numbers are encoded."""
        return 0

    def passes_alone(self) -> bool:
        """Tell whether this site's part is safe whatever the other sites hold."""
        return not self._small(self.numbers).any()

    def judge(self, pooled: AnyArray) -> dict[str, Flags]:
        """Return the entries to withhold from each sum, or refuse."""
        if self.merges:
            return dict.fromkeys(self.hides, self._merged_away(pooled))
        hidden = self._small(pooled)
        if hidden.any() and not self.hides:
            raise Refusal(SMALL_CELL, self.subject)
        if self.known_margin:
            large = pooled >= self.min_count
            first_large = large & (np.cumsum(large, axis=-1) == 1)
            hidden = hidden | (first_large & hidden.any(axis=-1, keepdims=True))
        return dict.fromkeys(self.hides, hidden)

    def _small(self, people: AnyArray) -> Flags:
        return np.asarray(
            ((people > 0) | self.none_is_small | self.merges) & (people < self.min_count)
        )

    def _merged_away(self, people: AnyArray) -> Flags:
        """Close an interval once it and all that follows each hold enough people."""
        hidden = np.ones(people.shape, bool)
        held, left = np.zeros(people.shape[:-1]), people.sum(axis=-1)
        for end in range(people.shape[-1]):
            held, left = held + people[..., end], left - people[..., end]
            is_last = end == people.shape[-1] - 1
            closes = (held >= self.min_count) & ((left >= self.min_count) | is_last)
            hidden[..., end], held = ~closes, np.where(closes, 0, held)
        return hidden


Check = CellCheck


class Held(Packed):
    """A masked reply that has not left, and the checks that it waits on."""

    share: Share
    checks: list[Check]
    question: bytes


def check_slots(checks: Sequence[Check]) -> list[Slot]:
    """Lay out the numbers that checks share."""
    return [
        Slot(name=str(position), shape=list(check.numbers.shape), bits=check.bits)
        for position, check in enumerate(checks)
    ]
