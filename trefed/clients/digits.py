"""The people whose values have more decimal places than the rest, or are a rare third value.

If all of a column's values but one are whole, the fraction of an exact sum is that person's.
If it has three values, its count, sum and sum of squares give the people at each. Where such
people are many, a level or another result may still leave a few of them, so they are measured.
"""

import numpy as np
import polars as pl

from trefed.arrays import Flags, Floats, Integers
from trefed.clients.cells import has_three_values
from trefed.data.design import blocks
from trefed.data.rows import Rows
from trefed.formula.syntax import Node
from trefed.stats.summaries.digits import FEW_VALUES

PLACES = 3
BUCKETS = 256
MANY = 2**20

_FIRST_LOOK = 1024
# With so many at the start, the column is not kept to those places, and the rest is not read.
_ORDINARY = 256
_MOST_SLACK = 0.25


def people_with_more_places(
    rows: Rows, node: Node, groups: Integers | int, size: int, enough: int
) -> Integers:
    """Count those whose value needs more than 0, 1 and 2 places, by group and up to `enough`."""
    people, values = np.zeros((PLACES, size), np.int64), rows.values(node)
    if values.dtype.is_integer():
        return people
    x, tolerance = _with_tolerance(values)

    def needs_more(some: Floats, places: int) -> Flags:
        return np.asarray(_left_over(some, places, tolerance) != 0)

    first = x[:_FIRST_LOOK]
    slack = tolerance * np.abs(first[first != np.rint(first)])
    for places in range(PLACES):
        # Fractions that are too large to hold so many places only seem to be round.
        seem_round = np.count_nonzero(slack * 10.0**places > _MOST_SLACK)
        if seem_round >= enough or np.count_nonzero(needs_more(first, places)) >= _ORDINARY:
            people[places] = enough
        elif any(
            (x[run] != np.rint(x[run])).any() and needs_more(x[run], places).any()
            for run in blocks(len(x))
        ):
            people[places] = rows.people_by(np.where(needs_more(x, places), groups, -1), size)
        else:
            break
    return np.minimum(people, enough)


def irregularity(rows: Rows, node: Node) -> Integers:
    """Return what adds up to no more than 0 if a number is mostly round, or has few values.

    That is four times a sample's rows that need more than each number of places, and then four
    times its values, less all its rows. Too many values at one site outweigh any others.
    """
    values = rows.values(node)
    sample = values.gather_every(len(values) // _FIRST_LOOK + 1).drop_nulls()
    odd = np.zeros(PLACES, np.int64)
    if not values.dtype.is_integer():
        x, tolerance = _with_tolerance(sample)
        for places in range(PLACES):
            seems_round = tolerance * np.abs(x) * 10.0**places > _MOST_SLACK
            odd[places] = np.count_nonzero(seems_round | (_left_over(x, places, tolerance) != 0))
    distinct = sample.n_unique()
    fourfold: Integers = np.append(4 * odd, 4 * distinct if distinct <= FEW_VALUES else MANY)
    return fourfold - len(sample)


def odd_fractions(rows: Rows, node: Node, places: int) -> Floats:
    """Return an amount near 1 for each value that needs more places, and 0 for the rest."""
    x, tolerance = _with_tolerance(rows.values(node))
    left = _left_over(x, places, tolerance)
    return np.asarray(left + (left != 0))


def people_by_value(rows: Rows, node: Node, groups: Integers | int, size: int) -> Integers:
    """Count the people at each of a few values, by group. A hash puts the values in `BUCKETS`."""
    x = rows.number(node)
    bits = (x.astype(np.float32) + np.float32(0)).view(np.uint32)
    cells = groups * BUCKETS + (bits * np.uint32(2654435761) >> 24).astype(np.int32)
    return rows.people_by(np.where(np.isnan(x), -1, cells), size * BUCKETS).reshape(size, BUCKETS)


def _with_tolerance(values: pl.Series) -> tuple[Floats, float]:
    x = values.cast(pl.Float64, strict=False).to_numpy()
    return x, 5e-7 if values.dtype == pl.Float32 else 1e-15


def _left_over(x: Floats, places: int, tolerance: float) -> Floats:
    scaled = x * 10.0**places
    left = scaled - np.rint(scaled)
    return np.where(np.abs(left) > tolerance * np.abs(scaled) + 1e-9, left, 0.0)


def people_with_a_third_value(rows: Rows, node: Node, enough: int) -> int:
    """Count those with neither of the two commonest values, up to `enough`."""
    column = rows.values(node)
    if not (column.dtype.is_numeric() and len(column)):
        return 0

    def count(first: int) -> int:
        x = column[:first].cast(pl.Float64).to_numpy()
        is_known = ~np.isnan(x)
        if not has_three_values(known := x if is_known.all() else x[is_known]):
            return 0
        values, counts = np.unique(known, return_counts=True)
        shared = values[np.argsort(-counts)[: min(np.count_nonzero(counts > 1), 2)]]
        return min(rows.count_people(is_known & ~np.isin(x, shared)), enough)

    return enough if count(_FIRST_LOOK) == enough else count(len(column))
