"""The loops over rows behind `Compact`. They are apart because numba is slow to load."""

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.stats.kernels.compiling import kernel
from trefed.stats.kernels.instructions import prefetch

_RUN = 512
_AHEAD = 8
_FEWEST_FOR_A_VECTOR = 4


@kernel(fastmath={"reassoc", "contract"})
def number_products(x: Floats, weights: Floats) -> Floats:
    """Return Σ w·xx', three lines by three, so that nine sums stay in the processor's registers."""
    lines, rows = x.shape
    lower, weighted, last = np.zeros((lines + 2, lines + 2)), np.empty((3, _RUN)), lines - 1
    for start in range(0, rows, _RUN):
        w = weights[start : start + _RUN]
        for a in range(0, lines, 3):
            for k in range(3):
                line = x[min(a + k, last), start:]
                for i in range(len(w)):
                    weighted[k, i] = w[i] * line[i]
            for b in range(0, a + 1, 3):
                p, q, r = x[b, start:], x[min(b + 1, last), start:], x[min(b + 2, last), start:]
                tp = tq = tr = up = uq = ur = vp = vq = vr = 0.0
                for i in range(len(w)):
                    t, u, v = weighted[0, i], weighted[1, i], weighted[2, i]
                    tp, tq, tr = tp + t * p[i], tq + t * q[i], tr + t * r[i]
                    up, uq, ur = up + u * p[i], uq + u * q[i], ur + u * r[i]
                    vp, vq, vr = vp + v * p[i], vq + v * q[i], vr + v * r[i]
                for k, total in enumerate((tp, tq, tr, up, uq, ur, vp, vq, vr)):
                    lower[a + k // 3, b + k % 3] += total
    products = np.empty((lines, lines))
    for a in range(lines):
        for b in range(lines):
            products[a, b] = lower[max(a, b), min(a, b)]
    return products


@kernel()
def slot_pairs(left: Integers, right: Integers, weights: Floats, size: int, half: bool) -> Floats:
    """Add up the weights by a slot from each side. Line and column 0 take slot -1.

    Terms go two by two, so each side has an even number. With `half` the sides are the same, and
    the result must be added to its transpose.
    """
    pairs = np.zeros((size + 1) ** 2)
    for a in range(0, len(left), 2):
        for b in range(0, a + 1 if half else len(right), 2):
            p, q, r, s = left[a], left[a + 1], right[b], right[b + 1]
            share = 0.5 if half and a == b else 1.0
            for i in range(len(weights)):
                weight, one, two = share * weights[i], r[i] + 1, s[i] + 1
                upper, lower = (p[i] + 1) * (size + 1), (q[i] + 1) * (size + 1)
                pairs[np.uint64(upper + one)] += weight
                pairs[np.uint64(upper + two)] += weight
                pairs[np.uint64(lower + one)] += weight
                pairs[np.uint64(lower + two)] += weight
    return pairs.reshape(size + 1, size + 1)


@kernel(fastmath={"contract"})
def slot_numbers(slots: Integers, numbers: Floats, weights: Floats, size: int) -> Floats:
    """Return the weighted cross-products of `size` indicators with some numbers."""
    # Line 0 takes the rows whose slot is -1.
    beside, weighted = np.zeros((size + 1, len(numbers))), np.empty(len(numbers))
    if len(numbers) < _FEWEST_FOR_A_VECTOR:
        for j in range(len(numbers)):
            beside[1:, j] = slot_totals(slots, weights * numbers[j], size)
        return beside[1:]
    for row, weight in enumerate(weights):
        for j in range(len(numbers)):
            weighted[j] = weight * numbers[j, row]
        for term in range(len(slots)):
            place = np.uint64(slots[term, row] + 1)
            for j in range(len(numbers)):
                beside[place, j] += weighted[j]
    return beside[1:]


@kernel()
def slot_totals(slots: Integers, weights: Floats, size: int) -> Floats:
    """Add up the weights by slot."""
    if len(weights) != slots.shape[1]:
        raise ValueError("the slots and weights do not match")
    totals = np.zeros(size + 1)
    for row, weight in enumerate(weights):
        for term in range(len(slots)):
            totals[np.uint64(slots[term, row] + 1)] += weight
    return totals[1:]


@kernel()
def add_slot_effects(linear: Floats, slots: Integers, effects: Floats) -> None:
    """Add to each row the effects of its slots, which begin with that of slot -1."""
    for line in slots:
        for row in range(len(linear)):
            linear[row] += effects[np.uint64(line[row] + 1)]


@kernel(fastmath={"contract"})
def add_by_group(
    totals: Floats,
    groups: Integers,
    weights: Floats,
    numbers: Floats,
    numeric: Integers,
    slots: Integers,
    absent: Floats,
    rise: Floats,
) -> None:
    """Add each weighted row to its group's line. An indicator is `absent`, plus any `rise`."""
    if len(groups) and not 0 <= groups.min() <= groups.max() < len(totals):
        raise IndexError("there is no such group")
    pending, last = 0.0, len(groups) - 1
    for row, weight in enumerate(weights):
        group = np.uint64(groups[row])
        pending += weight
        if row == last or groups[row + 1] != groups[row]:
            later = groups[min(row + _AHEAD, last)]
            for offset in range(0, totals.strides[0] + 64, 64):
                prefetch(np.intp(totals.ctypes.data) + later * totals.strides[0] + offset)
            for j in range(len(absent) if len(slots) else 0):
                totals[group, j] += pending * absent[j]
            pending = 0.0
        for j in range(len(numeric)):
            totals[group, np.uint64(numeric[j])] += weight * numbers[j, row]
        for term in range(len(slots)):
            slot = slots[term, row]
            if slot >= 0:
                totals[group, np.uint64(slot)] += weight * rise[np.uint64(slot)]


@kernel()
def add_effects(out: Floats, slots: Integers, first: int, effects: Floats) -> None:
    """Add to each line of `out`, for the rows from `first`, its column of their slots' effects."""
    rows, lines = min(out.shape[1], slots.shape[1] - first), len(out)
    by_row = np.zeros((rows, lines))
    for i in range(rows):
        for term in range(len(slots)):
            place = np.uint64(slots[term, first + i] + 1)
            for k in range(lines):
                by_row[i, k] += effects[place, k]
    for k in range(lines):
        for i in range(rows):
            out[k, i] += by_row[i, k]


@kernel()
def add_by_slot(totals: Floats, slots: Integers, first: int, values: Floats) -> None:
    """Add each line of `values`, for the rows from `first`, to its column of `totals`, by slot."""
    rows, lines = min(values.shape[1], slots.shape[1] - first), len(values)
    by_row = np.empty((rows, lines))
    for k in range(lines):
        for i in range(rows):
            by_row[i, k] = values[k, i]
    for i in range(rows):
        for term in range(len(slots)):
            place = np.uint64(slots[term, first + i] + 1)
            for k in range(lines):
                totals[place, k] += by_row[i, k]
