"""A block of a large design, whose factors are held as codes and not as a column for each level.

A row is zero in all but one of a term's columns. So its cross-products take one addition for each
pair of terms, where dense columns take a multiplication for each pair of levels.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import ClassVar, TypeGuard

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.stats import products

# BLAS is faster than the kernel on more lines.
_MOST_LINES = 96


def _kernels() -> ModuleType:
    """Small designs are never compact, and so never wait for numba to load."""
    from trefed.stats.kernels import compact

    return compact


@dataclass(frozen=True)
class Compact:
    """It multiplies as a matrix shaped (lines, rows) does.

    `numbers` are the lines `numeric`. Any other is (indicator - centre) / scale, and `slots` gives,
    for each term and row, the line whose indicator is 1, or -1 if none is. A numeric line has
    centre 0 and scale 1.
    """

    numbers: Floats
    numeric: Integers
    slots: Integers
    centre: Floats
    scale: Floats

    # NumPy then leaves `beta @ block` to this class.
    __array_ufunc__: ClassVar[None] = None

    def __len__(self) -> int:
        return len(self.centre)

    def __rmatmul__(self, beta: Floats) -> Floats:
        linear: Floats = np.dot(beta[self.numeric], self.numbers)
        if len(self.slots):
            _kernels().add_slot_effects(linear, self.slots, self.effects(beta[None]).ravel())
        return linear

    def __matmul__(self, weights: Floats) -> Floats:
        totals = self._uncentred(weights)
        return (totals - self.centre * weights.sum()) / self.scale if len(self.slots) else totals

    def among(self, rows: slice | Integers) -> "Compact":
        """Return some of the rows."""
        return replace(self, numbers=rows_of(self.numbers, rows), slots=rows_of(self.slots, rows))

    def gram(self, weights: Floats | float = 1.0) -> Floats:
        """Return Σ w·xx'."""
        if not isinstance(weights, np.ndarray):
            if not len(self.slots) and len(self) > _MOST_LINES:
                return products.gram(self.numbers, float(weights))
            weights = np.full(self.numbers.shape[1], weights)
        return self.cross(self, np.ascontiguousarray(weights, float))

    def cross(self, other: "Compact", weights: Floats) -> Floats:
        """Return Σ w·xy', where y is as many rows of the same design."""
        kernels, numeric, size = _kernels(), self.numeric, len(self)
        if not self.slots.shape == other.slots.shape == (len(self.slots), len(weights)):
            raise ValueError("the blocks and weights do not match")
        if other is not self:
            among_numbers = np.dot(self.numbers * weights, other.numbers.T)
        elif len(numeric) <= _MOST_LINES:
            among_numbers = kernels.number_products(self.numbers, weights)
        else:
            among_numbers = products.gram(self.numbers, weights)
        if not len(self.slots):
            return np.asarray(among_numbers)
        raw = kernels.slot_pairs(self._even, other._even, weights, size, other is self)[1:, 1:]
        raw = raw + raw.T if other is self else raw
        if len(numeric):
            beside = kernels.slot_numbers(self.slots, other.numbers, weights, size)
            raw[:, numeric] = beside
            if other is not self:
                beside = kernels.slot_numbers(other.slots, self.numbers, weights, size)
            raw[numeric] = beside.T
            raw[np.ix_(numeric, numeric)] = among_numbers
        if self.centre.any():
            if other is self:
                left = right = raw.diagonal().copy()
                left[numeric] = np.dot(self.numbers, weights)
            else:
                left, right = self._uncentred(weights), other._uncentred(weights)
            half = self.centre * weights.sum() / 2
            raw -= np.stack([self.centre, left - half], 1) @ np.stack([right - half, self.centre])
        return np.asarray(raw / np.outer(self.scale, self.scale))

    @cached_property
    def _even(self) -> Integers:
        """The slots, with a term of no columns to make their number even."""
        if len(self.slots) % 2 == 0:
            return self.slots
        return np.vstack([self.slots, np.full_like(self.slots[0], -1)])

    def _uncentred(self, weights: Floats) -> Floats:
        """Return the weighted sums of the numbers and of the plain indicators."""
        totals = np.zeros(len(self))
        if len(self.slots):
            totals = _kernels().slot_totals(self.slots, np.ascontiguousarray(weights), len(self))
        totals[self.numeric] = np.dot(self.numbers, weights)
        return totals

    def effects(self, betas: Floats) -> Floats:
        """Return what a term adds to each β'x, with a line for slot -1 and then for each slot."""
        effects = np.vstack([np.zeros(len(betas)), (betas / self.scale).T])
        return np.asarray(effects - self.centre @ effects[1:] / max(len(self.slots), 1), order="C")

    def from_slots(self, totals: Floats) -> Floats:
        """Turn values added up by slot, laid out as `effects` is, into Σ v·x for the indicators."""
        whole = totals.sum(axis=0) / max(len(self.slots), 1)
        return np.asarray((totals[1:].T - np.outer(whole, self.centre)) / self.scale)


Block = Floats | Compact


def gram(x: Block, weights: Floats | float = 1.0) -> Floats:
    """Return Σ w·xx' for a block in either form."""
    return x.gram(weights) if isinstance(x, Compact) else products.gram(x, weights)


def rough_gram(x: Block, weights: Floats) -> Floats:
    """Return `gram` well enough to steer a step, for weights that are not negative."""
    is_quick = isinstance(x, Compact) and (len(x.slots) > 0 or len(x) <= _MOST_LINES)
    return gram(x, weights) if is_quick else products.rough_gram(dense(x), weights)


def rows_of(lines: AnyArray, rows: slice | Integers) -> AnyArray:
    """Copy some rows of each line, laid out as kernels want them."""
    return lines[:, rows].copy() if isinstance(rows, slice) else lines.take(rows, axis=1)


def is_coded(x: Block) -> TypeGuard[Compact]:
    """Tell whether a block holds any term as codes."""
    return isinstance(x, Compact) and len(x.slots) > 0


def add_by_group(totals: Floats, groups: Integers, x: Block, weights: Floats) -> None:
    """Add each row's w·x to the start of its group's line of `totals`."""
    if isinstance(x, Compact):
        if totals.shape[1] < len(x) or not len(groups) == len(weights) == x.slots.shape[1]:
            raise ValueError("the totals, groups, block and weights do not match")
        coding = x.slots, -x.centre / x.scale, 1 / x.scale
        _kernels().add_by_group(totals, groups, weights, x.numbers, x.numeric, *coding)
        return
    for total, line in zip(totals.T, x * weights, strict=False):
        np.add.at(total, groups, line)


def as_compact(x: Block) -> Compact:
    """Return a block in either form as a `Compact`."""
    if isinstance(x, Compact):
        return x
    no_slots = np.zeros((0, x.shape[1]), np.int16)
    return Compact(x, np.arange(len(x)), no_slots, np.zeros(len(x)), np.ones(len(x)))


def dense(x: Block) -> Floats:
    """Return a block in either form as a matrix."""
    if not isinstance(x, Compact):
        return x
    if not len(x.slots):
        return x.numbers
    # The last line takes the rows whose slot is -1.
    full = np.repeat(np.append(-x.centre / x.scale, 0.0)[:, None], x.slots.shape[1], axis=1)
    np.put_along_axis(full, x.slots, np.append((1 - x.centre) / x.scale, 0.0)[x.slots], axis=0)
    full[x.numeric] = x.numbers
    return full[:-1]


def last_lines(x: Block, count: int) -> Floats:
    """Return a block's extra lines, to be written."""
    numbers = x.numbers if isinstance(x, Compact) else x
    return numbers[len(numbers) - count :]
