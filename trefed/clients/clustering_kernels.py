"""One pass over a site's rows for a Lloyd step or an E step."""

import numpy as np
from numba import njit

from trefed.arrays import Floats, Integers
from trefed.clients.vector_maths import TILE, exp, inner, scratch, total, total_log
from trefed.stats.in_place import Addresses, fetch_ahead, read

# A responsibility below e⁻¹⁰⁰ changes no sum, and products of far smaller ones are slow.
_NEGLIGIBLE = -100.0
# Distances in this ratio may owe their order to rounding.
_NEARLY_TIED = 1 + 1e-12


@njit(nogil=True, cache=True, fastmath={"contract"})
def _squared_distances(
    z: Floats, centres: Floats, out: Floats, points: Addresses, start: int
) -> None:
    """Take four columns and two centres at a time. `out` has a spare line for an odd last one."""
    out.reshape(-1)[:] = 0.0
    in_fours, pairs = len(z) - len(z) % 4, (len(centres) + 1) // 2
    for j in range(0, in_fours, 4):
        for k in range(0, len(centres), 2):
            fetch_ahead(points, start, TILE, j // 4 * pairs + k // 2, in_fours // 4 * pairs)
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


@njit(nogil=True, cache=True)
def _break_ties(z: Floats, centres: Floats, marks: Floats) -> None:
    """Leave each row one mark, by R's arithmetic: no fused steps, and the first centre wins."""
    for i in range(TILE):
        if marks[:, i].sum() < 2:
            continue
        nearest, shortest = 0, np.inf
        for cluster in range(len(centres)):
            if marks[cluster, i]:
                distance = 0.0
                for j in range(len(z)):
                    distance += (z[j, i] - centres[cluster, j]) ** 2
                if distance < shortest:
                    nearest, shortest = cluster, distance
        marks[:, i] = 0.0
        marks[nearest, i] = 1.0


@njit(nogil=True, cache=True)
def assign(points: Addresses, centres: Floats, labels: Integers) -> tuple[Floats, Floats, Floats]:
    """Give each row z to its nearest centre, the first if several tie.

    Return each cluster's rows, Σ z and Σ ‖z - centre‖². Fill `labels` if it has room.
    """
    k, columns = centres.shape
    # One product of the marks with (z, 1, least distance) gives all three sums.
    distances, summed = scratch(k + 1), scratch(columns + 2)
    marks, z, least = distances[:k], summed[:columns], summed[columns + 1]
    summed[columns] = 1.0
    sums, part, lines = np.zeros((k, columns + 2)), np.empty((k, columns + 2)), np.arange(columns)
    for start in range(0, points.rows, TILE):
        count = min(TILE, points.rows - start)
        read(points, start, z, lines)
        _squared_distances(z, centres, distances, points, start)
        least[:] = np.inf
        for cluster in range(k):
            for i in range(TILE):
                least[i] = min(marks[cluster, i], least[i])
        least[count:] = -1.0
        for cluster in range(k):
            for i in range(TILE):
                marks[cluster, i] = 1.0 if marks[cluster, i] <= least[i] * _NEARLY_TIED else 0.0
        np.dot(marks, summed.T, part)
        if part[:, columns].sum() > count:
            _break_ties(z, centres, marks)
            np.dot(marks, summed.T, part)
        sums += part
        for i in range(min(count, len(labels))):
            labels[start + i] = marks[:, i].argmax()
    return sums[:, columns], sums[:, :columns], sums[:, columns + 1]


@njit(nogil=True, cache=True, fastmath={"contract"}, error_model="numpy")
def _normalise(share: Floats, count: int, top: Floats, scale: Floats) -> float:
    """Turn log densities into responsibilities, and return the first rows' log-likelihood."""
    top[:], scale[:] = -np.inf, 0.0
    for c in range(len(share)):
        for i in range(TILE):
            top[i] = max(top[i], share[c, i])
    for c in range(len(share)):
        for i in range(TILE):
            share[c, i] = exp(max(share[c, i] - top[i], _NEGLIGIBLE))
            scale[i] += share[c, i]
    likelihood: float = total(top[:count]) + total_log(scale[:count])
    for i in range(TILE):
        scale[i] = (i < count) / scale[i]
    for c in range(len(share)):
        for i in range(TILE):
            share[c, i] *= scale[i]
    return likelihood


@njit(nogil=True, cache=True, fastmath={"contract", "reassoc"})
def expect(
    points: Addresses,
    constants: Floats,
    means: Floats,
    whitening: Floats,
    full: bool,
    kept: Floats,
) -> tuple[float, Floats, Floats, Floats]:
    """Return the log-likelihood, and each component's Σ r, Σ r·d and Σ r·dd' for d = z - mean.

    A component's log density is its constant - ½‖whitening·d‖². Unless `full`, only diagonals are
    read and written. The responsibilities r go in `kept`, if that has room for them.
    """
    k, columns = means.shape
    mass, first, second = np.zeros(k), np.zeros((k, columns)), np.zeros((k, columns, columns))
    d, work = scratch(k * columns).reshape(k, columns, TILE), scratch(columns)
    share, top, scale = scratch(k), scratch(1)[0], scratch(1)[0]
    part = np.empty((columns, columns))
    likelihood = 0.0
    z, lines = scratch(columns), np.arange(columns)
    for start in range(0, points.rows, TILE):
        count = min(TILE, points.rows - start)
        read(points, start, z, lines)
        for c in range(k):
            for j in range(columns):
                mean = means[c, j]
                for i in range(TILE):
                    d[c, j, i] = z[j, i] - mean
            fetch_ahead(points, start, TILE, c, k)
            white = np.dot(whitening[c], d[c], work) if full else d[c]
            for i in range(TILE):
                share[c, i] = constants[c]
            for j in range(columns):
                half = 0.5 if full else 0.5 * whitening[c, j, j] ** 2
                for i in range(TILE):
                    share[c, i] -= half * white[j, i] ** 2
        likelihood += _normalise(share, count, top, scale)
        for c in range(k):
            mass[c] += total(share[c])
            for j in range(columns):
                weighted = 0.0
                for i in range(TILE):
                    work[j, i] = share[c, i] * d[c, j, i]
                    weighted += work[j, i]
                first[c, j] += weighted
                if not full:
                    second[c, j, j] += inner(work[j], d[c, j])
            if full:
                so_far = second[c]
                so_far += np.dot(work, d[c].T, part)
            for i in range(min(count, kept.shape[1])):
                kept[c, start + i] = share[c, i]
    return likelihood, mass, first, second
