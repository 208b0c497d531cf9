"""The one place where rows become sums."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.clients.declaration import Cells, Step, Summed
from trefed.clients.measures import Measure
from trefed.data.design import blocks
from trefed.stats import exact
from trefed.stats.regression import compact


class Accumulator:
    """The sums of one step, which start at zero in their declared shapes.

    A client hands over each unit's factors, with units along the last axis, and not finished
    sums. That leaves a privacy mechanism free to bound a unit's contribution before it is added.
    """

    def __init__(self, step: Step, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.step = step
        self.values: dict[str, AnyArray] = {name: np.zeros(size) for name, size in shapes.items()}
        self.cells: list[Cells] = []
        self.measures: list[Iterable[Measure]] = []
        self.summed: list[Summed] = []
        self.fit_weights: Floats | None = None
        self.row_weights: list[Floats | None] = []

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def blocks(self, rows: int, width: int = 16) -> Iterator[slice]:
        """Cut the client's rows, of `width` values each, into the runs that it should hand over."""
        return blocks(rows, width)

    def total(self, name: str, values: AnyArray) -> None:
        """Add Σ v."""
        self.add(name, values.sum(axis=-1))

    def weighted(self, name: str, x: compact.Block, weights: Floats) -> None:
        """Add Σ w·x."""
        self.add(name, x @ weights)

    def gram(self, name: str, x: compact.Block, weights: Floats | float = 1.0) -> None:
        """Add Σ w·xx'."""
        self.add(name, compact.gram(x, weights))

    def binned(self, name: str, bins: Integers, values: Floats | None = None) -> None:
        """Add each unit's value, or 1, to its bin of the flattened sum."""
        target = self.values[name]
        self.add(name, np.bincount(bins, values, minlength=target.size).reshape(target.shape))

    def add(self, name: str, summed: AnyArray | float) -> None:
        """Add something already summed, such as a count or the output of a compiled kernel.

        An array of Python integers is in the fixed point of `stats.exact`.
        """
        if np.shape(summed) != self.values[name].shape:
            raise ValueError(f"'{name}' does not have its declared shape")
        if isinstance(summed, np.ndarray) and summed.dtype == object != self.values[name].dtype:
            self.values[name] = exact.to_fixed(self.values[name])
        self.values[name] += summed

    def uncentre(self, name: str, centre: Floats) -> None:
        """Finish a Gram matrix of (1, x - centre) by moving it exactly to that of (1, x)."""
        if np.isfinite(self.values[name]).all() and np.abs(self.values[name]).max() < 1e100:
            self.values[name] = exact.shift(self.values[name], centre)

    def rests_on(self, cells: Cells) -> None:
        """Declare the cells behind this step's sums."""
        self.cells.append(cells)

    def unaccounted(self) -> list[str]:
        """Return the sums that have neither named their cells nor been declared to have none."""
        if self.step.no_cells is True or any(not cells.hides for cells in self.cells):
            return []
        named = {name for cells in self.cells for name in cells.hides}
        return [name for name in self.values if name not in named.union(self.step.no_cells or ())]

    def sums_values(self, summed: Summed) -> None:
        """Declare values that this step sums, and that the client's `summed_terms` leave out."""
        self.summed.append(summed)

    def shows(self, measures: Iterable[Measure]) -> None:
        """Declare sets of rows that the result will show, and that only this step knows."""
        self.measures.append(measures)

    def weighs_fits(self, total: Floats, heaviest: Floats) -> None:
        """Declare the weights of many fits, which are the first axis of every sum in the step.

        Each has a total, and its two heaviest people's weights. A dominated fit alone is withheld.
        """
        self.fit_weights = np.vstack([total, np.sort(heaviest)[:, ::-1].T])

    def weighs_rows(self, weights: Floats | None) -> None:
        """Declare how much each of the client's rows counts in this step's sums, or that none does.

        Each call is a check that the sites pool, so all of them must make as many.
        """
        self.row_weights.append(weights)
