"""A histogram as 64-bit words, which add up over the sites as its sums would.

A bin is (people, H, G₁, ..., Gₖ), and its sums are kept to 2⁻²⁴. Unless there are millions of rows,
the words of H and G₁ have bits to spare, and each takes half the digits of the count of people.
That saves a word a bin, which is a third of what boosted trees send.
"""

from typing import NamedTuple

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.stats.kernels.compiling import kernel

_FRACTION_BITS, _WORD_BITS = 24, 62
_ONE = 2.0**_FRACTION_BITS


class Packing(NamedTuple):
    """A count is cut after `low_bits`, and each half has `field_bits`, with room for the carries.

    If those are 0, the count has a word of its own.
    """

    low_bits: int
    field_bits: int

    @classmethod
    def of(cls, rows: int, sites: int, largest: float) -> "Packing":
        """Share words if they would still hold the `largest` sum that a bin could have."""
        low_bits = -(-rows.bit_length() // 2)
        field_bits = low_bits + (sites - 1).bit_length()
        has_room = largest * sites < 2.0 ** (_WORD_BITS - _FRACTION_BITS - field_bits)
        return cls(low_bits, field_bits) if has_room else cls(0, 0)

    def words(self, sums: int) -> int:
        """Return how many words a bin of so many sums takes."""
        return sums - (self.field_bits > 0)

    def unpacked(self, words: Integers, sums: int) -> Floats:
        """Return histograms shaped (nodes, bins, sums)."""
        out = np.empty((*words.shape[:2], sums))
        unpack(out, np.arange(len(out)), words, self, np.ones(sums))
        return out


@kernel(forceinline=True)
def _fixed(value: float, spare_bits: int) -> np.int64:
    """What is too large, or no number, becomes a word so large that the site refuses to send it."""
    limit = np.float64(1 << _WORD_BITS - spare_bits)
    scaled = value * _ONE
    return np.int64(np.rint(scaled if abs(scaled) < limit else limit)) << spare_bits


@kernel()
def pack(words: Integers, sums: Floats, first: int, packing: Packing) -> None:
    """Put in `words` the sums of some bins, which start at each bin's `first`: 0, or 3 or more."""
    low_bits, field_bits = packing
    shared, done = int(field_bits > 0), 0
    if shared and first == 0:
        done = 3
        for b in range(len(words)):
            people = np.int64(sums[b, 0])
            words[b, 0] = _fixed(sums[b, 1], field_bits) + (people & (1 << low_bits) - 1)
            words[b, 1] = _fixed(sums[b, 2], field_bits) + (people >> low_bits)
    for lane in range(done, min(sums.shape[1], words.shape[1] + shared - first)):
        for b in range(len(words)):
            words[b, first + lane - shared] = _fixed(sums[b, lane], 0)


@kernel()
def unpack(out: Floats, places: Integers, words: Integers, packing: Packing, units: Floats) -> None:
    """Put each histogram at its place in `out`, with each sum multiplied by its unit."""
    low_bits, field_bits = packing
    shared, field, steps = int(field_bits > 0), (1 << field_bits) - 1, units / _ONE
    h_step, g_step = steps[1], steps[2]
    for k, place in enumerate(places):
        sums, own = out[place], words[k]
        for b in range(len(own) * shared):
            h, g = own[b, 0], own[b, 1]
            sums[b, 0] = (h & field) + ((g & field) << low_bits)
            sums[b, 1], sums[b, 2] = (h >> field_bits) * h_step, (g >> field_bits) * g_step
        for channel in range(3 * shared, len(units)):
            for b in range(len(own)):
                sums[b, channel] = own[b, channel - shared] * steps[channel]
