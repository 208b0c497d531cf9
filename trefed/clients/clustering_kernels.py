"""One pass over a site's tiles for a Lloyd step or an E step."""

import numpy as np
from numba import njit

from trefed.arrays import Floats, Integers
from trefed.clients.vector_maths import TILE, exp, fetch_ahead, inner, scratch, total, total_log

# A responsibility below e⁻¹⁰⁰ changes no sum, and products of far smaller ones are slow.
_NEGLIGIBLE = -100.0
# Distances in this ratio may owe their order to rounding.
_NEARLY_TIED = 1 + 1e-12


@njit(nogil=True, cache=True, fastmath={"contract"})
def _squared_distances(z: Floats, centres: Floats, out: Floats) -> None:
    out.reshape(-1)[:] = 0.0
    in_fours = len(z) - len(z) % 4
    for j in range(0, in_fours, 4):
        for k in range(len(centres)):
            fetch_ahead(z, j // 4 * len(centres) + k, in_fours // 4 * len(centres))
            a, b, c, d = centres[k, j], centres[k, j + 1], centres[k, j + 2], centres[k, j + 3]
            for i in range(TILE):
                first = out[k, i] + (z[j, i] - a) ** 2 + (z[j + 1, i] - b) ** 2
                out[k, i] = first + (z[j + 2, i] - c) ** 2 + (z[j + 3, i] - d) ** 2
    for j in range(in_fours, len(z)):
        for k in range(len(centres)):
            a = centres[k, j]
            for i in range(TILE):
                out[k, i] += (z[j, i] - a) ** 2


@njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def _mark(distances: Floats, least: Floats) -> tuple[float, float]:
    """Replace one centre's distances by 1 where they are about the least, and 0 elsewhere.

    Return the number of such rows, and their total distance.
    """
    members, spread = 0.0, 0.0
    for i in range(TILE):
        member = 1.0 if distances[i] <= least[i] * _NEARLY_TIED else 0.0
        distances[i] = member
        members += member
        spread += member * least[i]
    return members, spread


@njit(nogil=True, cache=True)
def _break_ties(
    z: Floats, centres: Floats, least: Floats, marks: Floats, sizes: Floats, inertia: Floats
) -> None:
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
        for cluster in range(len(centres)):
            if marks[cluster, i] and cluster != nearest:
                marks[cluster, i] = 0.0
                sizes[cluster] -= 1
                inertia[cluster] -= least[i]


@njit(nogil=True, cache=True)
def assign(
    tiles: Floats, rows: int, centres: Floats, labels: Integers
) -> tuple[Floats, Floats, Floats]:
    """Give each row z to its nearest centre, the first if several tie.

    Return each cluster's rows, Σ z and Σ ‖z - centre‖². Fill `labels` if it has room.
    """
    k = len(centres)
    sizes, sums, inertia = np.zeros(k), np.zeros(centres.shape), np.zeros(k)
    work, least, part = scratch(k), scratch(1)[0], np.empty(centres.shape)
    for tile in range(len(tiles)):
        z, count = tiles[tile], min(TILE, rows - tile * TILE)
        _squared_distances(z, centres, work)
        least[:] = np.inf
        for cluster in range(k):
            for i in range(TILE):
                least[i] = min(work[cluster, i], least[i])
        least[count:] = -1.0
        marked = 0.0
        for cluster in range(k):
            members, spread = _mark(work[cluster], least)
            sizes[cluster] += members
            inertia[cluster] += spread
            marked += members
        if marked > count:
            _break_ties(z, centres, least, work, sizes, inertia)
        sums += np.dot(work, z.T, part)
        for i in range(min(count, len(labels))):
            labels[tile * TILE + i] = work[:, i].argmax()
    return sizes, sums, inertia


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
    tiles: Floats,
    rows: int,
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
    for tile in range(len(tiles)):
        count = min(TILE, rows - tile * TILE)
        for c in range(k):
            for j in range(columns):
                mean = means[c, j]
                for i in range(TILE):
                    d[c, j, i] = tiles[tile, j, i] - mean
            fetch_ahead(tiles[tile], c, k)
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
                kept[c, tile * TILE + i] = share[c, i]
    return likelihood, mass, first, second
