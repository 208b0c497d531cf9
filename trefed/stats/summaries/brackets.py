"""Choosing the candidate values that narrow a bracket (low, high] round an order statistic.

Doubles are in the order of their bit patterns, so cutting a bracket into 32 parts by pattern
gains five bits a round at any scale, and ends on the very value. Rounded data ends sooner: a
value v is found once both v and the double before it have been candidates, so each round also
tries the bracket's top and its shortest decimals in that way.

A wide search cuts a bracket into as many as 1,024 parts, and then needs no more bits: the count
m, Σd and Σd² of the distances d from a part's top, in doubles, give its values exactly if they
are all the same or are only two.
"""

from functools import cache
from math import isqrt

import numpy as np

from trefed.arrays import Flags, Floats, Integers

BITS_A_ROUND, MOST_BITS = 5, 10
# Eight cuts go with each decimal, and the double before it.
_CUTS_A_DECIMAL = 8
CANDIDATES = 40
MOST_CANDIDATES = 4096
# In a wider part, the squares of the distances could overflow their sum.
_WIDEST_SUMMED = 2**48
# The ladder fixes the sign, and the other 63 bits take 13 rounds.
MAX_ROUNDS = 14

_LARGEST = np.finfo(float).max
_LADDER = np.concatenate(
    [-(4.0 ** np.arange(9, -5, -1)), [np.nextafter(0, -1), 0.0], 4.0 ** np.arange(-5, 19)]
)
# Over 64 powers of two, the ladder's guess at the scale beats even cuts.
_WIDE = 2**58


def is_closed(low: Floats, high: Floats) -> Flags:
    """Tell whether each bracket holds just one double."""
    return _key(low) + 1 >= _key(high)


def first_candidates(low: Floats, high: Floats, most: int = CANDIDATES) -> Floats:
    """Return the candidates for brackets that no count has narrowed: a ladder of scales."""
    ladder = next((fine for bits in range(6, -1, -1) if len(fine := _rungs(bits)) <= most), _LADDER)
    wide = _key(high).astype(float) - _key(low) > _WIDE
    chosen = _inside(np.broadcast_to(ladder, (len(low), len(ladder))), low, high)
    even = next_candidates(low[~wide], high[~wide], bits_for(len(ladder)))
    chosen[~wide] = np.pad(even, ((0, 0), (0, len(ladder) - even.shape[1])), "edge")
    return chosen


@cache
def _rungs(bits: int) -> Floats:
    """Cut each power of two where data commonly lie into 2^bits. Scores often end on a tie."""
    cuts = 1 + np.arange(2**bits) / 2**bits
    positive = np.outer(2.0 ** np.arange(-8, 20), cuts).ravel()
    negative = -np.outer(2.0 ** np.arange(-6, 10), cuts[::4]).ravel()
    whole = np.arange(1.0, 2 ** (bits + 1))
    return np.unique(np.hstack([_LADDER, positive, negative, whole, np.nextafter(whole, 0)]))


def bits_for(candidates: float) -> int:
    """Return the bits that a round can gain with about so many candidates a bracket."""
    parts = candidates / (1 + 2 / _CUTS_A_DECIMAL)
    return int(np.clip(np.log2(max(parts, 1)), BITS_A_ROUND, MOST_BITS))


def next_candidates(low: Floats, high: Floats, bits: int = BITS_A_ROUND) -> Floats:
    """Return sorted values inside each bracket, which must not span 2⁶³ doubles."""
    start, end = _key(low)[:, None], _key(high)[:, None]
    # Cuts at multiples of a power of two also meet whole numbers and single-precision values.
    # Spare ones are moved to the double before the top.
    shift = np.maximum(np.frexp(end - start - 1)[1] - bits, 0).astype(np.int64)
    cuts = (start >> shift) + 1 + np.arange(2**bits)
    cuts = np.where(cuts > end >> shift, end, cuts << shift)
    decimals = _key(_short_decimals(low, high, 2**bits // _CUTS_A_DECIMAL))
    keys = np.hstack([cuts, decimals - 1, decimals])
    return np.sort(_inside(_value(keys), low, high))


def widened(ranges: Floats, owners: Integers, candidates: Floats, passed: Flags) -> Floats:
    """Stretch each series' range over those of its brackets' candidates that have `passed`."""
    ranges = ranges.copy()
    np.minimum.at(ranges[:, 0], owners, candidates.min(axis=1, where=passed, initial=np.inf))
    np.maximum.at(ranges[:, 1], owners, candidates.max(axis=1, where=passed, initial=-np.inf))
    return ranges


def is_summed(low: Floats, high: Floats) -> Flags:
    """Tell whether the parts (low, high] are narrow enough for their distances to be summed."""
    return np.asarray(_key(high) - _WIDEST_SUMMED <= _key(low))


def distances(values: Floats, tops: Floats) -> Integers:
    """Count the doubles from each value up to the top of its part."""
    return _key(tops) - _key(values)


def value_in_part(
    top: float, rows: int, total: int, squares: int, rank: int
) -> tuple[float, int, int] | None:
    """Return a part's value of some rank, and its rows below and up to it, if the sums fix it."""
    spread = rows * squares - total**2
    if not spread:
        distance, below, up_to = total // rows, 0, rows
    elif rows == 2:
        gap = isqrt(spread)
        distance, below, up_to = (total + (gap if rank == 1 else -gap)) // 2, rank - 1, rank
    else:
        return None
    return float(_value(_key(np.array([top])) - distance)[0]), below, up_to


def _short_decimals(low: Floats, high: Floats, most: int) -> Floats:
    """Return each bracket's multiples of the smallest power of ten that has only a few there."""
    low, high = (np.clip(end, -1e22, 1e22)[:, None] for end in (low, high))
    power = np.ceil(np.log10(np.maximum((high - low) / most, 1e-22)))
    # Powers of ten to 1e22 are exact, so one product or quotient rounds as reading text does.
    up, down = 10.0 ** np.maximum(power, 0), 10.0 ** np.maximum(-power, 0)
    return np.asarray((np.floor(high * down / up) - np.arange(most)) * up / down)


def _inside(values: Floats, low: Floats, high: Floats) -> Floats:
    first, last = _value(_key(low) + 1), _value(_key(high) - 1)
    return np.clip(np.clip(values, first[:, None], last[:, None]), -_LARGEST, _LARGEST)


def _key(values: Floats) -> Integers:
    """Number the doubles in order, with 0 for both zeros."""
    size = np.abs(values).view(np.int64)
    return np.where(values < 0, -size, size)


def _value(keys: Integers) -> Floats:
    size = np.abs(keys).view(np.float64)
    return np.where(keys < 0, -size, size)
