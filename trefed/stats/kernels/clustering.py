"""One pass over a site's rows for an E step."""

import numpy as np

from trefed.arrays import Floats
from trefed.stats.kernels.compiling import kernel
from trefed.stats.kernels.in_place import Addresses, fetch_ahead, read
from trefed.stats.kernels.vector_maths import TILE, exp, inner, scratch, total, total_log

# A responsibility below e⁻¹⁰⁰ changes no sum, and products of far smaller ones are slow.
_NEGLIGIBLE = -100.0


@kernel(fastmath={"contract"}, error_model="numpy")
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


@kernel(fastmath={"contract", "reassoc"})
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
