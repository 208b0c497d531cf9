"""What a result shows of each row, which is what other results could be subtracted from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import polars as pl

from trefed.arrays import AnyArray, Floats, Integers
from trefed.clients.cells import factor_cells
from trefed.clients.neighbours import Neighbours
from trefed.data.design import Design, blocks
from trefed.data.rows import Rows
from trefed.formula.inputs import Input
from trefed.formula.layout import Column, Piece

PRODUCT, SQUARE = 0.9, 0.99
"""The `tail` of a product, and of a square."""

NO_ROWS = np.zeros(0, np.int64)
"""The `positions` of a measure that stands for something which the span cannot test."""


@dataclass(frozen=True)
class Measure:
    """Vectors over the client's rows, such that a result gives sums weighted by them.

    There is one for each of `labels`, which must not depend on the site. It is `values`, or 1,
    where `groups` has the label's position, and 0 elsewhere or where the value is NaN. With
    `positions`, the entries are those rows of the dataset, or with `persons` one for each of those
    people. A finding blurs the `part` of the result that has this name, or else all of it.
    In a long `tail` one person stands out however ordinary the variables are, and may hold that
    share of the sum of squares. Quantiles have `neighbours` instead of rows.
    """

    labels: Sequence[str]
    values: Floats | None = None
    groups: Integers | None = None
    positions: Integers | None = None
    persons: Integers | None = None
    part: str = ""
    tail: float = 0.0
    neighbours: Sequence[Neighbours] = ()


def input_measures(
    rows: Rows, item: Input, *, is_summed: bool, part: str = "", by: Measure | None = None
) -> Iterator[Measure]:
    """Measure one input, within each of the groups `by`.

    A number that is only ranked or compared is tamed, since its outliers stand out in no sum.
    """
    node, label = item.node, item.node.label
    within, groups = (by.labels, by.groups) if by else ([""], None)

    def labelled(*names: str) -> list[str]:
        return [f"{name} {group}".strip() for group in within for name in names]

    if not item.required:
        values = rows.values(node)
        present = values.is_not_null().to_numpy().astype(float) if values.has_nulls() else None
        yield Measure(labelled(f"having {label}"), present, groups, part=part)
    if item.role == "group":
        # Ids that differ for a few people give numbers that do.
        numbers = rows.values(node).hash().to_numpy() / 2.0**64
        yield Measure([f"the ids of {label}"], numbers, part=part)
    elif label in rows.levels:
        levels = rows.levels[label]
        codes = rows.known_codes(node).fill_null(-1).to_numpy()
        if groups is not None:
            codes = np.where(codes < 0, -1, groups * len(levels) + codes)
        yield Measure(labelled(*(f"{label}[{level}]" for level in levels)), None, codes, part=part)
    else:
        x = rows.number(node)
        yield Measure(labelled(label), x if is_summed else np.arcsinh(x), groups, part=part)


def design_measures(design: Design, weights: Floats | None) -> Iterator[Measure]:
    """Measure each column of a design, under its name. Those of one factor take one pass."""
    rows, layout = design.rows, design.layout
    for span in layout.spans.values():
        alike: dict[Column, list[int]] = {}
        for position in span:
            numbers = tuple(p for p in layout.columns[position] if not _is_level(rows, p))
            alike.setdefault(numbers, []).append(position)
        factors = [p.part for p in layout.columns[span[0]] if _is_level(rows, p)]
        cells, size = factor_cells(rows, factors) if factors else (None, 1)
        for numbers, positions in alike.items():
            scales = [design.piece(p, slice(None)) for p in numbers]
            scales += [] if weights is None else [weights]
            places = np.full(size + 1, -1)
            places[[_cell(rows, layout.columns[k]) for k in positions]] = range(len(positions))
            yield Measure(
                [layout.names[k] for k in positions],
                reduce(np.multiply, scales) if scales else None,
                None if cells is None else places[cells],
            )


def times(measures: Iterable[Measure], label: str, x: Floats) -> Iterator[Measure]:
    """Measure the products of a number with some other measures, as cross-products sum them."""
    for measure in (m for m in measures if m.labels != [label]):
        labels = [f"the product of {label} and {other}" for other in measure.labels]
        values = x if measure.values is None else x * measure.values
        yield replace(measure, labels=labels, values=values, tail=PRODUCT)


def arbitrary(positions: Integers, seed: int) -> AnyArray:
    """Return an amount near ±1 for each of some rows, in single precision to spare memory."""
    amounts = pl.Series(positions).hash(seed).to_numpy().view(np.int32)[::2].astype(np.float32)
    amounts /= 2.0**33
    for run in blocks(len(amounts), 1):
        amounts[run] += np.sign(amounts[run])
    return amounts


def _is_level(rows: Rows, piece: Piece) -> bool:
    return piece.part.label in rows.levels


def _cell(rows: Rows, column: Column) -> int:
    """Return a column's cell among its crossed factors, as `factor_cells` numbers them."""
    cell = 0
    for piece in column:
        if _is_level(rows, piece):
            cell = cell * len(rows.levels[piece.part.label]) + (piece.index or 0)
    return cell
