"""Sums as integers modulo 2^256 or 2^64, in which masks cancel exactly.

A wide number has 120 bits after the point, so it holds every double from 1e-20 to 1e38 exactly.
It is kept as eight 32-bit limbs in 64-bit integers, so that carries wait until all is added.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trefed.arrays import AnyArray, Floats
from trefed.protocol import Slot
from trefed.stats.exact import FRACTION_BITS, to_float

LIMBS = 8
WIDE_BYTES = 4 * LIMBS
_LIMB_UNITS = 2.0 ** (32 * np.arange(LIMBS) - FRACTION_BITS)
_LIMB, _NARROW = np.dtype("<u4"), np.dtype("<i8")
# Long sums are encoded in pieces that stay in the processor's cache.
_PIECE = 2**15
# So few numbers take less time one by one than NumPy takes to start.
_FEW = 256


def fits(values: AnyArray, bits: int | None, sites: int) -> bool:
    """Tell whether values are finite, and too small for a total over the sites to overflow."""
    if not values.size:
        return True
    scale = 0 if values.dtype == object else FRACTION_BITS if bits is None else bits
    limit = 2.0 ** ((254 if bits is None else 62) - scale) / sites
    return bool(-limit < values.min() and values.max() < limit)


class Numbers:
    """The sums of one share, end to end, followed by a check word that is zero."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.slots = list(slots)
        self.places: dict[str, slice] = {}
        wide = narrow = 0
        for slot in slots:
            size = math.prod(slot.shape)
            if slot.bits is None:
                self.places[slot.name] = slice(wide, wide := wide + size)
            else:
                self.places[slot.name] = slice(narrow, narrow := narrow + size)
        self._wide = np.zeros((wide, LIMBS), np.int64)
        self._narrow = np.zeros(narrow + 1, np.int64)

    @property
    def sizes(self) -> tuple[int, int]:
        """The lengths in bytes of the wide and the narrow numbers."""
        return len(self._wide) * WIDE_BYTES, self._narrow.nbytes

    @property
    def check_word(self) -> int:
        """Zero in a total whose masks have cancelled."""
        return int(self._narrow[-1])

    def write(self, slot: Slot, values: AnyArray) -> None:
        """Encode one sum. An array of Python integers is taken as already in fixed point."""
        place, flat = self.places[slot.name], values.ravel()
        if slot.bits == 0 and flat.dtype == np.int64:
            self._narrow[place] = flat
        elif slot.bits is not None:
            target = self._narrow[place]
            for start in range(0, len(flat), _PIECE):
                piece = slice(start, start + _PIECE)
                target[piece] = np.rint(flat[piece] * 2.0**slot.bits)
        elif flat.dtype == object:
            data = b"".join([n.to_bytes(WIDE_BYTES, "little", signed=True) for n in flat.tolist()])
            self._wide[place] = np.frombuffer(data, "<u4").reshape(-1, LIMBS)
        else:
            # Scaling by powers of two and flooring are exact, so each limb is too.
            above = np.floor(np.abs(flat)[:, None] / _LIMB_UNITS)
            above[:, :-1] -= above[:, 1:] * 2.0**32
            self._wide[place] = np.copysign(above, flat[:, None])

    def words(self) -> list[tuple[AnyArray, np.dtype[Any]]]:
        """Return the wide numbers' limbs and the narrow numbers, each with its type in bytes."""
        return [(self._wide.reshape(-1), _LIMB), (self._narrow, _NARROW)]

    def add(self, wide: bytes, narrow: bytes) -> None:
        """Add a site's numbers."""
        for (integers, word), data in zip(self.words(), (wide, narrow), strict=True):
            integers += np.frombuffer(data, word)

    def to_bytes(self) -> tuple[bytes, bytes]:
        """Return the wide and the narrow numbers, reduced to their moduli."""
        return _carried(self._wide).tobytes(), self._narrow.tobytes()

    def exact(self, slot: Slot) -> AnyArray:
        """Return a wide sum as Python integers in fixed point."""
        numbers = _carried(self._wide[self.places[slot.name]]).view(f"V{WIDE_BYTES}")
        values = [int.from_bytes(data, "little", signed=True) for data in numbers.ravel().tolist()]
        return np.array(values, object).reshape(slot.shape)

    def whole(self, slot: Slot) -> AnyArray:
        """Return a narrow sum's words."""
        return self._narrow[self.places[slot.name]].reshape(slot.shape)

    def read(self, slot: Slot) -> Floats:
        """Return one sum, correctly rounded."""
        if slot.bits is None:
            limbs = self._wide[self.places[slot.name]]
            if len(limbs) < _FEW:
                return to_float(self.exact(slot))
            return _rounded(limbs).reshape(slot.shape)
        return np.asarray(np.multiply(self.whole(slot), 2.0**-slot.bits, dtype=float))


def _carried(limbs: AnyArray) -> AnyArray:
    """Return limbs of 32 bits for the same numbers."""
    carried, carry = np.empty(limbs.shape, _LIMB), 0
    for limb in range(LIMBS if len(limbs) else 0):
        carried[:, limb] = total = limbs[:, limb] + carry
        carry = total >> 32
    return carried


def _rounded(limbs: AnyArray) -> Floats:
    """Return the nearest doubles.

    The three leading limbs make two exact doubles, so one addition does all the rounding. Half a
    unit stands for whatever the lower limbs hold, since it only breaks ties.
    """
    signs = np.where(_carried(limbs)[:, -1] >> 31, -1, 1)
    sizes = np.pad(_carried(limbs * signs[:, None]), ((0, 0), (2, 0)))
    used, rows = sizes != 0, np.arange(len(sizes))
    top = LIMBS + 1 - used[:, ::-1].argmax(axis=1)
    high, middle, low = (sizes[rows, top - k] for k in range(3))
    has_more = (used.argmax(axis=1) < top - 2) & (high != 0)
    upper = high * 2.0**64 + (middle >> 16) * 2.0**48
    lower = (middle & 0xFFFF) * 2.0**32 + low + has_more / 2
    return np.asarray(signs * np.ldexp(upper + lower, 32 * (top - 4) - FRACTION_BITS))
