"""Short stand-ins for vectors over people, by which a site remembers what it has released.

Each person has one of `LENGTH` places and a secret weight near ±1, and a sketch adds up the
weighted entries in each place (Charikar et al. 2002). That is linear, and keeps lengths and
angles roughly. So a combination that lies on a few people lies on as few places.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from trefed.arrays import AnyArray, Floats, Integers
from trefed.clients.measures import Measure
from trefed.data.rows import dense_codes
from trefed.privacy.hashing import derive
from trefed.stats.kernels import ROWS_FOR_A_KERNEL

LENGTH = 4096
_LARGEST = 1e100


@dataclass(frozen=True)
class Sketcher:
    """Each row's place and weight."""

    places: AnyArray
    weights: AnyArray

    @classmethod
    def of_ids(cls, secret: bytes, ids: pl.Series) -> Self:
        """Place people by a keyed hash of their ids, which no order or extract changes.

        A person's rows weigh differently. Otherwise everyone's visit times would add up to the
        same, and the few who missed a visit would seem to be isolated.
        """
        person = dense_codes(ids)
        nth = pl.DataFrame({"id": person}).select(pl.int_range(pl.len()).over("id")).to_series()
        ids = ids.unique().sort()
        if ids.dtype.is_float() and (ids == ids.floor()).all():
            ids = ids.cast(pl.Int128)
        text = np.array(ids.cast(pl.String).cast(pl.Binary).to_list(), "S")
        width = -(-text.itemsize // 16)
        blocks = text.astype(f"S{16 * width}").view("<u8").reshape(len(ids), width, 2)
        hashes = np.zeros((len(ids), 2), "<u8")
        for k in range(width):
            # Padding must add nothing, or the longest id would change every hash.
            key = derive(secret, "id", k)
            hashes ^= _encrypted(key, blocks[:, k]) ^ _encrypted(key, np.zeros((1, 2), "<u8"))
        places, weights = hashes[:, 0] % LENGTH, _weights(hashes.view("<i4")[:, 2])
        turns = hashes.view("<u4")[person, 3] / 2**32 * nth.to_numpy() ** 2
        factors = 0.5 + (turns + 0.5) % 1
        return cls(places.astype(np.int16)[person], (weights[person] * factors).astype(np.float32))

    @classmethod
    def of_positions(cls, secret: bytes, rows: int) -> Self:
        """Place rows in turn, where the dataset does not say whose they are."""
        cipher = Cipher(algorithms.AES256(derive(secret, "rows")), modes.CTR(bytes(16)))
        stream = np.frombuffer(cipher.encryptor().update(bytes(4 * rows)), "<i4")
        return cls(np.resize(np.arange(LENGTH, dtype=np.int16), rows), _weights(stream))

    def among(self, positions: Integers) -> Self:
        """Return the sketcher for some of the rows."""
        if len(positions) == len(self.places) and (positions[1:] > positions[:-1]).all():
            return self
        return type(self)(self.places[positions], self.weights[positions])

    def sketch(self, measure: Measure, length: int) -> Floats:
        """Return a line for each of a measure's labels."""
        entries = {len(x) for x in (measure.values, measure.groups) if x is not None}
        highest = -1 if measure.groups is None else measure.groups.max(initial=-1)
        if entries - {len(self.places)} or highest >= len(measure.labels):
            raise ValueError("a measure does not match its rows or its labels")
        # Rows of no group go in a line before the first.
        lines = np.zeros((1 + len(measure.labels), length))
        _add(lines, self.places, self.weights, measure.values, measure.groups)
        lines = lines[1:]
        if np.abs(lines).max(initial=0.0) < _LARGEST:
            return lines
        return np.clip(np.nan_to_num(lines), -_LARGEST, _LARGEST)

    @cached_property
    def length(self) -> int:
        """How many places are in use."""
        return int(self.places.max(initial=0)) + 1


def _encrypted(key: bytes, blocks: AnyArray) -> AnyArray:
    cipher = Cipher(algorithms.AES256(key), modes.ECB()).encryptor()
    return np.frombuffer(cipher.update(blocks.tobytes()), "<u8").reshape(-1, 2)


def _weights(bits: AnyArray) -> AnyArray:
    """Weights are not quite ±1, so that two people in one place do not cancel."""
    signed = bits.astype(np.float32) / np.float32(2**31)
    return np.asarray(np.copysign(np.float32(1), signed) + signed / 20)


def _add(
    lines: Floats,
    places: AnyArray,
    weights: AnyArray,
    values: Floats | None,
    groups: Integers | None,
) -> None:
    if len(places) >= ROWS_FOR_A_KERNEL:
        from trefed.stats.kernels.sketches import add_rows

        return add_rows(lines, places, weights, values, groups)
    amounts = weights if values is None else np.where(np.isnan(values), 0.0, values) * weights
    line = 1 if groups is None else groups.astype(np.int64) + 1
    length = lines.shape[1]
    totals = np.bincount(line * length + places.astype(np.int64), amounts, lines.size)
    lines += totals.reshape(lines.shape)
