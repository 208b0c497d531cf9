"""The cells that a term makes: its levels, and the two values of each 0/1 column in it."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.declaration import Cells
from trefed.data.rows import Rows
from trefed.formula.bases import basis_of
from trefed.formula.syntax import Node
from trefed.formula.terms import Term, term_label

_FIRST_LOOK = 1024
_MAX_CROSSED_NUMBERS = 6


def term_cells(rows: Rows, term: Term, enough: int) -> Cells:
    """Count the people in each cell of a term. Counts above `enough` may be understated.

    No site can tell alone whether a number is 0/1 everywhere. So each number makes the
    overlapping sets x ≠ 0, x ≠ 1 and x ≠ its usual value. These are its cells if it has two
    values, and hold nearly everyone if it is continuous.
    """
    factors = [part for part in term if part.label in rows.levels]
    numbers = [
        rows.number(part.args[0] if basis_of(part) else part)
        for part in term
        if part not in factors
    ]
    people = _count(rows, factors, numbers, _FIRST_LOOK)
    if people.min() < enough and len(rows) > _FIRST_LOOK:
        people = _count(rows, factors, numbers, len(rows))
    return Cells(term_label(term), people)


def _count(rows: Rows, factors: Sequence[Node], numbers: Sequence[Floats], first: int) -> Integers:
    sizes = [len(rows.levels[factor.label]) for factor in factors]
    present = np.ones(min(first, len(rows)), bool)
    cell = np.zeros(len(present), np.int64)
    for factor, size in zip(factors, sizes, strict=True):
        codes = rows.codes(factor)[:first]
        cell = cell * size + codes
        present &= codes >= 0
    sets = []
    for x in numbers:
        present &= ~np.isnan(x[:first])
        sets.append([x[:first] != value for value in (0.0, 1.0, _usual(x))])
    if len(sets) > _MAX_CROSSED_NUMBERS:
        sets = [[np.logical_and.reduce(alike) for alike in zip(*sets, strict=True)]]
    counts = [
        rows.people_by(
            np.where(np.logical_and.reduce([present, *chosen]), cell, -1), math.prod(sizes)
        )
        for chosen in product(*sets)
    ]
    return np.concatenate(counts)


def _usual(x: Floats) -> float:
    """Return the value that nearly all rows share, if they do. 0 and 1 are covered already."""
    sample = x[:: len(x) // 255 + 1]
    sample = np.sort(sample[~np.isnan(sample)])
    middle = float(sample[len(sample) // 2]) if len(sample) else 0.0
    return 0.0 if middle == 1 else middle
