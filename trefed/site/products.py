"""A site's half of the test for a sum that is a released cross-product but for a few people."""

import numpy as np

from trefed.arrays import Integers
from trefed.site.history import History

# The sums share so many slots, so that no reply grows with the history.
_SLOTS = 32


def unlike_products(history: History, owner: bytes, enough: int) -> Integers:
    """Return, by slot, the fewest people between a sum and a product, and 1 if that is ever a few.

    One of the two is the owner's, and the other is its own or an earlier analysis's.
    """
    notes, slots = history.products(), np.tile([[enough], [0]], _SLOTS)
    if (own := notes.get(owner)) is None:
        return slots
    earlier = list(notes)[: list(notes).index(owner)]
    pairs = [(other, own) for other in earlier] + [(owner, notes[other]) for other in earlier]
    # A weighted model's products are not those that its weight is like.
    for summing, crossing in pairs if own.is_weighted else [*pairs, (owner, own)]:
        for k, likeness in enumerate(notes[summing].likenesses):
            if crossing.gives(likeness):
                slot = (summing[0] + k) % _SLOTS
                slots[0, slot] = min(slots[0, slot], likeness.people)
                slots[1, slot] |= 0 < likeness.people < enough
    return slots
