"""Whether people or clusters have nearly all the same number of rows, from three sums."""

import numpy as np

from trefed.arrays import Floats, Integers


def size_powers(units: Integers | None, rows: int) -> Integers:
    """Return the number of units, their rows and the squares of those. With none, a row is one."""
    if units is None:
        return np.full(3, rows)
    sizes = np.bincount(units)
    return np.array([np.count_nonzero(sizes), rows, sizes @ sizes])


def size_powers_by(units: Integers | None, groups: Integers | int, rows: Integers) -> Integers:
    """Do the same within each of some groups, which have so many `rows`."""
    if units is None or isinstance(groups, int):
        return np.array([size_powers(units, count) for count in rows])
    pairs, sizes = np.unique(units * len(rows) + groups, return_counts=True)
    powers = [np.bincount(pairs % len(rows), sizes**k, len(rows)) for k in range(3)]
    return np.array(powers, np.int64).T


def missed_rows(powers: Floats) -> Floats:
    """Keep the rows, units and gap of each line whose rows may all be missed, or all be extra.

    The gap is from the nearest whole size k. Then the sizes have Σ(size - k)² ≤ gap².
    """
    units, rows, squares = powers[powers[:, 0] > 0].T
    usual = np.rint(rows / units)
    gap = np.abs(rows - usual * units)
    is_regular = (gap > 0) & (squares - 2 * usual * rows + usual**2 * units <= gap**2)
    return np.asarray(np.column_stack([rows, units, gap])[is_regular])
