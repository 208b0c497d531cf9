"""The loops over rows with which a site grows trees. They trust their indices: see `Grove`.

A line of `order` lists the rows of one tree. A node is (tree, start, end, start, end): the run of
that line that it trains on, and the run that it only scores.
"""

import numpy as np
from numba import njit

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.stats.kernels.compiling import kernel
from trefed.stats.kernels.instructions import LANES, add_lanes, prefetch
from trefed.stats.kernels.packing import Packing, pack

# A node's rows are scattered, so each is fetched this many rows before it is needed.
_AHEAD = 16
# A bin fits a byte.
_BINS = 256
_DIGIT, _SIGN, _NAN_KEY = 11, 2**31, 2**32 - 1


@kernel()
def in_order(values: AnyArray) -> AnyArray:
    """Do what `np.sort` does to single-precision values, by radix and several times as fast."""
    keys, spare = values.view(np.uint32).copy(), np.empty(len(values), np.uint32)
    starts = np.zeros((3, 2**_DIGIT + 1), np.uint32)
    for row, bits in enumerate(keys):
        # Flipped so, the bits rise with the value.
        keys[row] = _NAN_KEY if np.isnan(values[row]) else bits ^ (np.int32(bits) >> 31 | _SIGN)
    for key in keys:
        for place in range(3):
            starts[place, (key >> _DIGIT * place) % 2**_DIGIT + 1] += 1
    for place in range(3):
        next_free, shift = np.cumsum(starts[place]).astype(np.uint32), np.uint32(_DIGIT * place)
        for key in keys:
            digit = np.uint32(key >> shift & 2**_DIGIT - 1)
            spare[next_free[digit]] = key
            next_free[digit] += 1
        keys, spare = spare, keys
    for row, key in enumerate(keys):
        keys[row] = key ^ (~np.int32(key) >> 31 | _SIGN)
    return keys.view(np.float32)


@kernel()
def assign_bins(values: AnyArray, edges: AnyArray, missing: int, out: AnyArray) -> None:
    """Count the edges at or below each value, by bisection without branches."""
    padded = np.full(_BINS, np.nan, np.float32)
    padded[: len(edges)] = edges
    for row, value in enumerate(values):
        below = np.uint64(0)
        for power in range(7, -1, -1):
            step = np.uint64(1 << power)
            below += step * np.uint64(padded[below + step - np.uint64(1)] <= value)
        out[row] = missing if np.isnan(value) else below


@kernel()
def look_up_weights(
    table: AnyArray, drawn: AnyArray, units: Integers, is_held_out: Flags
) -> AnyArray:
    """Give each training row the entry that the top 16 bits of its unit's number point to."""
    weights = np.empty(len(units), np.uint8)
    for row in range(len(units)):
        weights[row] = table[drawn[np.uint64(units[row])] >> np.uint32(16)] * (not is_held_out[row])
    return weights


@kernel(fastmath={"contract"})
def fill_gradients(
    out: AnyArray, p: AnyArray, y: AnyArray, weights: AnyArray, unit: float, curvature: Floats
) -> None:
    """Set each row's weighted Hessian, which is a quadratic in p, and its weighted gradient."""
    constant, linear, square = curvature
    factor = 1 / unit
    for row in range(len(p)):
        w, mean = np.float64(weights[row]), np.float64(p[row])
        out[row, 1] = w * (constant + mean * (linear + mean * square))
        out[row, 2] = w * (mean - y[row]) * factor


@kernel()
def plant(line: Integers, trains: Flags) -> int:
    """List the rows that a tree trains on and then the rest, and count the first."""
    count = int(np.count_nonzero(trains))
    trained, scored = np.uint64(0), np.uint64(count)
    for row in range(len(trains)):
        is_trained = np.uint64(trains[row])
        line[scored ^ (scored ^ trained) * is_trained] = row
        trained, scored = trained + is_trained, scored + (is_trained ^ np.uint64(1))
    return count


@kernel()
def add_histograms(
    out: Integers,
    packing: Packing,
    order: Integers,
    nodes: Integers,
    features: Integers,
    sizes: Integers,
    by_row: AnyArray,
    statistics: AnyArray,
    weights: AnyArray,
) -> None:
    """Sum the rows' statistics into each node's bins, with its features end to end, and pack them.

    `statistics` is (trees or 1, planes, rows, LANES). `weights` is (trees, rows) or empty, and
    multiplies all of a row's statistics but the first, which counts people.
    """
    slots, columns = features.shape[1], by_row.shape[1]
    space = np.zeros((slots * _BINS + 1) * LANES)
    # A bin that lay across two cache lines would cost two writes.
    table = space[np.int64(-(space.ctypes.data // 8) % LANES) :][: slots * _BINS * LANES]
    for k, (tree, start, end, _, _) in enumerate(nodes):
        chosen, rows = features[k], order[tree, start:end]
        every = slots == columns and (chosen == np.arange(columns)).all()
        in_fours = slots // 4 * 4 * every
        for plane in range(statistics.shape[1]):
            lanes = statistics[tree % len(statistics), plane]
            for place, row in enumerate(rows):
                later = np.int64(rows[np.uint64(min(place + _AHEAD, len(rows) - 1))])
                prefetch(np.intp(by_row.ctypes.data) + later * columns)
                prefetch(np.intp(lanes.ctypes.data) + later * lanes.strides[0])
                a, b = np.float64(lanes[row, 0]), np.float64(lanes[row, 1])
                c, d = np.float64(lanes[row, 2]), np.float64(lanes[row, 3])
                if weights.size:
                    w = np.float64(weights[tree, row])
                    a, b, c, d = a * (w if plane else 1.0), w * b, w * c, w * d
                for four in range(0, in_fours, 4):
                    for more in range(4):
                        at = by_row[row, np.uint64(four + more)]
                        add_lanes(table, (four + more) * _BINS + at, (a, b, c, d))
                for slot in range(in_fours, slots):
                    at = by_row[row, chosen[np.uint64(slot)]]
                    add_lanes(table, slot * _BINS + at, (a, b, c, d))
            first = 0
            for slot, size in enumerate(sizes[chosen] + 1):
                own = table[slot * _BINS * LANES :][: size * LANES]
                pack(out[k, first : first + size], own.reshape(-1, LANES), plane * LANES, packing)
                own[:] = 0.0
                first += size


@njit(inline="always")
def _goes_left(sides: AnyArray, k: int, b: int) -> int:
    return int(sides[k, np.uint64(b >> 3)] >> (b & 7)) & 1


@kernel()
def partition(
    order: Integers, nodes: Integers, features: Integers, sides: AnyArray, by_feature: AnyArray
) -> Integers:
    """Move each node's left rows before its right ones, in order, and return its two children."""
    children = np.repeat(nodes, 2).reshape(-1, 5, 2).transpose(0, 2, 1).copy()
    spare = np.empty(order.shape[1], order.dtype)
    left_of = np.zeros(_BINS, np.uint8)
    for k, node in enumerate(nodes):
        bins = by_feature[features[k]]
        for b in range(8 * sides.shape[1]):
            left_of[b] = _goes_left(sides, k, b)
        for run in (1, 3):
            rows = order[node[0], node[run] : node[run + 1]]
            lefts = np.uint64(0)
            for place, row in enumerate(rows):
                rows[lefts] = spare[np.uint64(place) - lefts] = row
                lefts += left_of[bins[row]]
            rights = rows[np.int64(lefts) :]
            for place in range(len(rights)):
                rights[place] = spare[place]
            children[k, 0, run + 1] = children[k, 1, run] = node[run] + np.int64(lefts)
    return children.reshape(-1, 5)


@kernel()
def people_on_sides(
    order: Integers,
    nodes: Integers,
    features: Integers,
    sides: AnyArray,
    by_feature: AnyArray,
    people: Integers,
    enough: int,
) -> Integers:
    """Count the people that each split would train on, right and left, stopping at `enough`.

    `people` numbers each row's person from 0, or is empty where each row is one.
    """
    counts = np.zeros((len(nodes), 2), np.int64)
    seen = np.full((people.max() + 1 if len(people) else 0, 2), -1, np.int32)
    for k, (tree, start, end, _, _) in enumerate(nodes):
        bins = by_feature[features[k]]
        for row in order[tree, start:end]:
            side = _goes_left(sides, k, bins[row])
            if len(people):
                if seen[people[row], side] == k:
                    continue
                seen[people[row], side] = k
            counts[k, side] += 1
            if min(counts[k, 0], counts[k, 1]) >= enough:
                break
    return counts


@kernel()
def add_values(
    scores: Floats, order: Integers, nodes: Integers, values: Floats, boosts: bool
) -> None:
    """Add each node's values to the rows that it only scores.

    If it `boosts`, add its one value to its tree's own output, and to its training rows too.
    """
    for k, node in enumerate(nodes):
        for output, value in enumerate(values[k]):
            target = scores[node[0] if boosts else output]
            for run in range(1 if boosts else 3, 5, 2):
                for row in order[node[0], node[run] : node[run + 1]]:
                    target[row] += value
