"""The loops over rows of a Lloyd step. They trust their arguments: see `Memberships`."""

from typing import NamedTuple

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.stats.kernels.compiling import kernel
from trefed.stats.kernels.in_place import Addresses, fetch_ahead, gather, read
from trefed.stats.kernels.instructions import LANES, add_lanes, prefetch
from trefed.stats.kernels.vector_maths import TILE, scratch

# Distances in this ratio may owe their order to rounding.
_NEARLY_TIED = 1 + 1e-12
_MOST_STEPS = 32_767
_SINGLE_ROUNDING = 2.0**-23


class Coarse(NamedTuple):
    """Each z - middle as a whole number of its tile's steps, shaped (tiles, columns, TILE)."""

    middle: Floats
    steps: Floats
    values: AnyArray


@kernel(error_model="numpy")
def survey(points: Addresses, coarse: Coarse) -> Floats:
    """Return each column's largest |z - middle|, and fill in `coarse` if it has room."""
    columns = len(coarse.middle)
    z, lines, peaks = scratch(columns), np.arange(columns), np.zeros(columns)
    for tile, start in enumerate(range(0, points.rows, TILE)):
        read(points, start, z, lines)
        count, highest = min(TILE, points.rows - start), 0.0
        for j, middle in enumerate(coarse.middle):
            fetch_ahead(points, start, TILE, j, columns)
            # The bits of a size rise with it, and whole numbers are compared many at a time.
            line, bits = z[j], np.int64(0)
            for i in range(count):
                line[i] -= middle
                bits = np.maximum(bits, np.float64(abs(line[i])).view(np.int64))
            peak = np.int64(bits).view(np.float64)
            peaks[j], highest = max(peaks[j], peak), max(highest, peak)
        if len(coarse.steps):
            coarse.steps[tile] = max(highest, 1e-150) / _MOST_STEPS
            factor, rounded = 1 / coarse.steps[tile], coarse.values[tile]
            for j in range(columns):
                for i in range(TILE):
                    rounded[j, i] = np.int16(np.rint(z[j, i] * factor))
    return peaks


@kernel()
def _singles(lines: int) -> AnyArray:
    return scratch(lines).reshape(-1).view(np.float32)[: lines * TILE]


@kernel(fastmath={"contract"}, forceinline=True)
def _score_two(u: AnyArray, pulls: AnyArray, k: int, scores: AnyArray, next_tile: int) -> None:
    """Take c·u from the scores of centres k and k + 1, four columns at a time.

    Lines are end to end. Each pair of centres starts loading its share of the next tile.
    """
    for j in range(0, pulls.shape[1], 4):
        for offset in range(32 * k, 8 * TILE, 32 * len(pulls)):
            prefetch(next_tile + 2 * TILE * j + offset)
        m = k + 1
        a, b, c, d = pulls[k, j], pulls[k, j + 1], pulls[k, j + 2], pulls[k, j + 3]
        e, f, g, h = pulls[m, j], pulls[m, j + 1], pulls[m, j + 2], pulls[m, j + 3]
        first = np.uint64(j * TILE)
        for i in range(TILE):
            at = first + np.uint64(i)
            p, q = u[at], u[at + np.uint64(TILE)]
            r, s = u[at + np.uint64(2 * TILE)], u[at + np.uint64(3 * TILE)]
            scores[i] = scores[i] - a * p - b * q - c * r - d * s
            scores[TILE + i] = scores[TILE + i] - e * p - f * q - g * r - h * s


@kernel(fastmath={"contract"}, error_model="numpy")
def in_doubt(coarse: Coarse, centres: Floats, labels: AnyArray, rows: int) -> Integers:
    """List the rows that the coarse copy cannot prove to be still nearest their own centres.

    With u and c measured from the middle, the nearest centre has the least ½‖c‖² - c·u. Rounding u
    moves that by at most ½‖c‖₁ steps, and single precision by a known share of its terms' sizes.
    """
    k, columns = centres.shape
    c = centres - coarse.middle
    size = max(np.abs(c).sum(axis=1).max(), 1e-150)
    pulls = np.zeros((k + k % 2, columns + -columns % 4), np.float32)
    pulls[:k, :columns], halves = c / size, 0.5 * (c * c).sum(axis=1) / size
    rounding, far, largest = (columns + 4) * _SINGLE_ROUNDING, np.float32(np.inf), halves.max()
    u, scores = _singles(pulls.shape[1]), _singles(2)
    present, own, other, doubts = _singles(1), _singles(1), _singles(1), np.empty(TILE, np.uint8)
    found, count = np.empty(rows + TILE, np.int64), np.uint64(0)
    for tile, step in enumerate(coarse.steps):
        values, held = coarse.values[tile].reshape(-1), labels[tile * TILE :]
        for i in range(len(values)):
            u[i] = values[i]
        for i in range(TILE):
            present[i], other[i] = held[i], far
        for cluster in range(0, k, 2):
            half = np.float32(halves[cluster] / step)
            next_half = np.float32(halves[cluster + 1] / step) if cluster + 1 < k else far
            for i in range(TILE):
                scores[i], scores[TILE + i] = half, next_half
            _score_two(u, pulls, cluster, scores, np.intp(values.ctypes.data) + values.nbytes)
            one, two = np.float32(cluster), np.float32(cluster + 1)
            for i in range(TILE):
                first, second, label, mine = scores[i], scores[TILE + i], present[i], own[i]
                own[i] = first if label == one else second if label == two else mine
                first, second = far if label == one else first, far if label == two else second
                least, before = first if first < second else second, other[i]
                other[i] = least if least < before else before
        # The last term leaves to `move` what even its own arithmetic could take for a tie.
        margin = 1 + 2 * rounding * (_MOST_STEPS + largest / step)
        margin = np.float32(margin + 1e-12 * columns * _MOST_STEPS**2 * step / size)
        for i in range(TILE):
            doubts[i] = not other[i] - own[i] > margin
        for eighth, flags in enumerate(doubts.view(np.uint64)):
            for i in range(8 * eighth, 8 * eighth + 8 * (flags != 0)):
                found[count] = tile * TILE + i
                count += doubts[np.uint64(i)]
    return found[: np.searchsorted(found[:count], rows)]


@kernel(fastmath={"contract"})
def _squared_distances(z: Floats, centres: Floats, out: Floats) -> None:
    """Take four columns and two centres at a time. `out` has a spare line for an odd last one."""
    out.reshape(-1)[:] = 0.0
    in_fours = len(z) - len(z) % 4
    for j in range(0, in_fours, 4):
        for k in range(0, len(centres), 2):
            m = min(k + 1, len(centres) - 1)
            a, b, c, d = centres[k, j], centres[k, j + 1], centres[k, j + 2], centres[k, j + 3]
            e, f, g, h = centres[m, j], centres[m, j + 1], centres[m, j + 2], centres[m, j + 3]
            for i in range(TILE):
                p, q, r, s = z[j, i], z[j + 1, i], z[j + 2, i], z[j + 3, i]
                first = out[k, i] + (p - a) ** 2 + (q - b) ** 2
                second = out[k + 1, i] + (p - e) ** 2 + (q - f) ** 2
                out[k, i] = first + (r - c) ** 2 + (s - d) ** 2
                out[k + 1, i] = second + (r - g) ** 2 + (s - h) ** 2
    for j in range(in_fours, len(z)):
        for k in range(len(centres)):
            a = centres[k, j]
            for i in range(TILE):
                out[k, i] += (z[j, i] - a) ** 2


@kernel()
def _first_nearest(point: Floats, centres: Floats) -> int:
    """Break a tie by R's arithmetic: no fused steps, and the first centre wins."""
    nearest, shortest = 0, np.inf
    for cluster in range(len(centres)):
        distance = 0.0
        for j in range(len(point)):
            distance += (point[j] - centres[cluster, j]) ** 2
        if distance < shortest:
            nearest, shortest = cluster, distance
    return nearest


@kernel()
def _choose(distances: Floats, least: Floats, runner_up: Floats, nearest: Integers) -> None:
    least[:], runner_up[:], nearest[:] = np.inf, np.inf, 0
    for cluster in range(len(distances)):
        for i in range(TILE):
            distance, best = distances[cluster, i], least[i]
            nearest[i] = cluster if distance < best else nearest[i]
            least[i], runner_up[i] = min(distance, best), min(runner_up[i], max(distance, best))


@kernel()
def _tally(tallies: Floats, lines: Floats, left: Integers, joined: Integers) -> None:
    """Move rows from one cluster's tally, if they had one, to another's, a plane at a time."""
    planes = len(lines) // LANES
    for plane in range(planes):
        own = lines[plane * LANES :]
        for i in range(len(left)):
            a, b, c, d = own[0, i], own[1, i], own[2, i], own[3, i]
            add_lanes(tallies, joined[i] * planes + plane, (a, b, c, d))
            if left[i] < len(tallies):
                add_lanes(tallies, left[i] * planes + plane, (-a, -b, -c, -d))


@kernel()
def move(
    points: Addresses,
    rows: Integers,
    centres: Floats,
    middle: Floats,
    rounders: Floats,
    labels: AnyArray,
    tallies: Floats,
) -> None:
    """Give some rows to their nearest centres, the first if several tie, and mend the tallies.

    A row adds (z, ‖z - middle‖², 1) to its cluster's two tallies, each of which is on a grid so
    that no addition rounds. Adding and subtracting one of the `rounders` puts a number on its grid.
    A row whose label is the number of centres is in no cluster yet.
    """
    k, columns = centres.shape
    width = rounders.shape[1]
    distances, runner_up, least = scratch(k + 1), scratch(1)[0], scratch(1)[0]
    parts, lines, nearest = scratch(2 * width), np.arange(columns), np.zeros(TILE, np.int64)
    z, squares, before = parts[:columns], parts[columns], np.zeros(TILE, np.int64)
    # A cache line holds eight rows.
    stride = max(8 * len(rows) // max(points.rows, 1), 1)
    for start in range(0, len(rows), TILE):
        some = rows[start : start + TILE]
        if some[-1] - some[0] < len(some):
            read(points, some[0], z, lines)
        else:
            gather(points, some, z, lines)
        _squared_distances(z, centres, distances)
        _choose(distances[:k], least, runner_up, nearest)
        for i in range(len(some)):
            if runner_up[i] <= least[i] * _NEARLY_TIED:
                nearest[i] = _first_nearest(z[:, i], centres)
        squares[:], parts[columns + 1] = 0.0, 1.0
        for j, centre in enumerate(middle):
            for row in rows[start + TILE : start + 2 * TILE : stride]:
                prefetch(points.starts[j] + 8 * row)
            for i in range(TILE):
                squares[i] += (z[j, i] - centre) ** 2
        for j in range(columns + 2):
            high, low, coarser, finer = parts[j], parts[width + j], rounders[0, j], rounders[1, j]
            for i in range(TILE):
                rounded = (high[i] + coarser) - coarser
                high[i], low[i] = rounded, (high[i] - rounded + finer) - finer
        for i, row in enumerate(some):
            before[i], labels[row] = labels[row], nearest[i]
        _tally(tallies, parts, before[: len(some)], nearest)


@kernel()
def inertia(points: Addresses, centres: Floats, labels: AnyArray) -> Floats:
    """Return each cluster's Σ ‖z - centre‖², from the rows themselves."""
    k, columns = centres.shape
    z, lines, distances, sums = scratch(columns), np.arange(columns), scratch(k + 1), np.zeros(k)
    for start in range(0, points.rows, TILE):
        read(points, start, z, lines)
        _squared_distances(z, centres, distances)
        part = np.zeros(k)
        for i, label in enumerate(labels[start : min(start + TILE, points.rows)]):
            part[label] += distances[label, i]
        sums += part
    return sums
