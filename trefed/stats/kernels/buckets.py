"""Dealing values into buckets by size, and finding again those of a few buckets."""

import numpy as np

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.stats.kernels.compiling import kernel


@kernel()
def deal(
    values: Floats, low: float, high: float, buckets: AnyArray, sizes: Integers, ends: Floats
) -> None:
    """Give each value a bucket, count each bucket, and widen its `ends` to its least and greatest.

    The buckets cut (low, high) evenly, but the last is for NaN. Rounding may blur an edge, but
    it never puts a larger value in a lower bucket.
    """
    last = len(sizes) - 1
    scale = (last - 1) / max(high - low, 1e-300)
    for row in range(len(values)):
        value = values[row]
        within = value if value > low else low
        within = within if within < high else high
        buckets[row] = np.int32((within - low) * scale) if value == value else last
    for row in range(len(values)):
        value, bucket = values[row], np.uint64(buckets[row])
        least, greatest = ends[bucket, 0], ends[bucket, 1]
        sizes[bucket] += 1
        ends[bucket, 0] = least if least < value else value
        ends[bucket, 1] = greatest if greatest > value else value


@kernel()
def find(buckets: AnyArray, wanted: Flags, rows: Integers) -> None:
    """Write the rows of the wanted buckets. `rows` must have room for one more."""
    found = np.uint64(0)
    for row in range(len(buckets)):
        rows[found] = row
        found += np.uint64(wanted[buckets[row]])
