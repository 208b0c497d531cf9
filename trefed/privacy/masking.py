"""Secure aggregation: a site masks its sums, and the coordinator adds the shares."""

import math
from collections.abc import Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.errors import AnalysisError
from trefed.privacy.fixed_point import WIDE_BYTES, Numbers
from trefed.privacy.hashing import derive_each, digest
from trefed.protocol import Share, Slot

# Each key makes one stream, which is drawn in pieces that stay in the processor's cache.
_FROM_ZERO = modes.CTR(bytes(16))
_ZEROS = memoryview(bytes(2**17))
# `update_into` wants room for one more block than it writes.
_CIPHER_SLACK = 16


def mask(
    slots: Sequence[Slot],
    values: Mapping[str, AnyArray],
    site: str,
    pair_keys: Mapping[str, bytes],
    question: bytes,
) -> Share:
    """Encode sums, and add a mask for each peer that the peer subtracts.

    Masks are AES-256-CTR streams, keyed by `question` and by the name, shape and encoding of
    every sum. They cancel only among sites that were asked the same. The caller must never use
    one `question` for two sets of values.
    """
    numbers = Numbers(slots)
    for slot in slots:
        if slot.name in values:
            numbers.write(slot, values[slot.name])
    layout = digest("slots", [[slot.name, slot.shape, slot.bits] for slot in slots])
    keys = derive_each(pair_keys.values(), "mask", question, layout)
    streams = {
        peer: Cipher(algorithms.AES256(key), _FROM_ZERO).encryptor()
        for peer, key in zip(pair_keys, keys, strict=True)
    }
    later = [stream for peer, stream in streams.items() if site < peer]
    earlier = [stream for peer, stream in streams.items() if site > peer]
    for integers, word in numbers.words():
        step = len(_ZEROS) // word.itemsize
        for start in range(0, len(integers), step):
            piece = integers[start : start + step]
            if later:
                piece += _drawn(later, len(piece), word)
            if earlier:
                piece -= _drawn(earlier, len(piece), word)
    wide, narrow = numbers.to_bytes()
    return Share(slots=list(slots), wide=wide, narrow=narrow)


def slots_for(numbers: Mapping[str, AnyArray]) -> list[Slot]:
    """Give whole numbers 64 bits, and any others 256."""
    return [
        Slot(name=name, shape=list(array.shape), bits=0 if array.dtype == np.int64 else None)
        for name, array in numbers.items()
    ]


def mask_all(
    numbers: Mapping[str, AnyArray], site: str, pair_keys: Mapping[str, bytes], question: bytes
) -> Share:
    """Mask the numbers behind a rule, which no step declares."""
    return mask(slots_for(numbers), numbers, site, pair_keys, question)


def _drawn(streams: Sequence[CipherContext], count: int, word: np.dtype[Any]) -> AnyArray:
    """Return the sum of each stream's next words."""
    size = count * word.itemsize
    drawn = np.empty(len(streams) * size + _CIPHER_SLACK, np.uint8)
    for position, stream in enumerate(streams):
        stream.update_into(_ZEROS[:size], drawn.data[position * size :])
    masks = drawn[:-_CIPHER_SLACK].view(word).reshape(-1, count)
    return np.asarray(masks.sum(axis=0, dtype=np.int64) if len(streams) > 1 else masks[0])


def withhold(share: Share, hidden: Mapping[str, Flags]) -> Share:
    """Blank some values of a share. Their masks then never cancel, so their totals stay sealed.

    Flags may cover just the leading axes of a sum.
    """
    if not any(flags.any() for flags in hidden.values()):
        return share
    places = Numbers(share.slots).places
    wide = np.frombuffer(share.wide, np.uint8).reshape(-1, WIDE_BYTES).copy()
    narrow = np.frombuffer(share.narrow, np.int64).copy()
    withheld = _withheld(share)
    for slot in share.slots:
        if slot.name in hidden:
            withheld[slot.name][hidden[slot.name]] = True
            values = wide if slot.bits is None else narrow
            values[places[slot.name]][withheld[slot.name].ravel()] = 0
    bits = np.packbits(np.concatenate([flags.ravel() for flags in withheld.values()]))
    return Share(
        slots=share.slots, wide=wide.tobytes(), narrow=narrow.tobytes(), withheld=bits.tobytes()
    )


def _withheld(share: Share) -> dict[str, Flags]:
    ends = np.cumsum([math.prod(slot.shape) for slot in share.slots])
    bits = np.zeros(ends[-1], bool)
    if share.withheld:
        bits |= np.unpackbits(np.frombuffer(share.withheld, np.uint8), count=ends[-1]).view(bool)
    pieces = zip(share.slots, np.split(bits, ends[:-1]), strict=True)
    return {slot.name: piece.reshape(slot.shape) for slot, piece in pieces}


class Totals(Mapping[str, Floats]):
    """Sums over all the sites, by name. A value that any site withheld is NaN."""

    def __init__(self, numbers: Numbers, hidden: Mapping[str, Flags], prefix: str = "") -> None:
        self._numbers, self._hidden = numbers, hidden
        self._slots = {
            slot.name.removeprefix(prefix): slot
            for slot in numbers.slots
            if slot.name.startswith(prefix)
        }
        self._read: dict[str, Floats] = {}

    @classmethod
    def of(cls, shares: Sequence[Share]) -> "Totals":
        """Add every site's share."""
        numbers = Numbers(shares[0].slots)
        hidden: dict[str, Flags] = {}
        for share in shares:
            if share.slots != numbers.slots or numbers.sizes != (
                len(share.wide),
                len(share.narrow),
            ):
                raise AnalysisError("the sites answered different questions, so there is no total")
            numbers.add(share.wide, share.narrow)
            if share.withheld:
                hidden = {k: v | hidden.get(k, False) for k, v in _withheld(share).items()}
        if numbers.check_word:
            raise AnalysisError("the sites' masks did not cancel, so there is no total")
        return cls(numbers, hidden)

    def within(self, prefix: str) -> "Totals":
        """Return the sums whose names start with `prefix`, without it."""
        return Totals(self._numbers, self._hidden, prefix)

    def exact(self, name: str, part: Flags | EllipsisType = ...) -> AnyArray:
        """Return a 256-bit sum, or a `part` of it, unrounded, for `trefed.stats.exact`."""
        slot = self._slots[name]
        if slot.name in self._hidden and self._hidden[slot.name][part].any():
            raise AnalysisError(f"a site withheld '{name}'")
        return np.asarray(self._numbers.exact(slot)[part], object)

    def whole(self, name: str) -> Integers:
        """Return a 64-bit sum's words, of which a double would keep only 53 bits."""
        slot = self._slots[name]
        if slot.name in self._hidden and self._hidden[slot.name].any():
            raise AnalysisError(f"a site withheld '{name}'")
        return self._numbers.whole(slot)

    def __getitem__(self, name: str) -> Floats:
        if name not in self._read:
            slot = self._slots[name]
            values = self._numbers.read(slot)
            hidden = self._hidden.get(slot.name)
            self._read[name] = values if hidden is None else np.where(hidden, np.nan, values)
        return self._read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._slots)

    def __len__(self) -> int:
        return len(self._slots)
