"""A site's cross-products, for a matrix of correlations."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations

import numpy as np

from trefed.arrays import Flags, Floats
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import SumClient
from trefed.clients.cells import has_three_values
from trefed.clients.declaration import Cells, Disclosure, Value, step
from trefed.clients.measures import Measure, times
from trefed.clients.moments import check_scale
from trefed.clients.overlaps import overlaps
from trefed.options.computed import plain_source
from trefed.options.correlations import MOST_TABULATED, CorrelationsOptions

_EACH = ("columns",)


class CorrelationsClient(SumClient[CorrelationsOptions]):
    """With their means, the correlation of two 0/1 columns is their two-way table."""

    disclosure = Disclosure(
        rounds="2",
        risks=(
            "Where columns add up to another, the coordinator can find a withheld correlation "
            "from the rest. A researcher cannot.",
        ),
    )

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"columns": len(self.options.columns)}

    def term_measures(self) -> Iterator[Measure]:
        """The columns, and the products of any that the study could shape to overlap in a few."""
        measures = list(super().term_measures())
        yield from measures
        for item, x in zip(self.options.inputs(), self._columns, strict=True):
            if not plain_source(self.study, item.node):
                yield from times(measures, item.node.label, x)

    @step(
        releases={
            "sums": Value("the sum of each column", _EACH),
            "varied": Value("1 where the site has more than two of its values", _EACH, bits=0),
        },
        no_cells=True,
    )
    def means(self, sums: Accumulator) -> None:
        """Pool the means, and find the columns that have two values."""
        sums.add("sums", np.array([x.sum() for x in self._columns]))
        sums.add("varied", np.array(list(map(has_three_values, self._columns))))

    @step(
        takes={
            "means": Value("each column's pooled mean", _EACH),
            "varied": Value("1 for a column with more than two values", _EACH),
        },
        releases={
            "products": Value("the columns' cross-products about their means", (*_EACH, *_EACH)),
            "fourth": Value("their fourth powers, which size any noise", _EACH),
        },
        no_cells=("fourth",),
    )
    def products(self, sums: Accumulator, means: Floats, varied: Floats) -> None:
        """Add up cross-products. One that would give a small cell of two columns is withheld."""
        size = len(means)
        for run in sums.blocks(len(self.rows), size):
            x = np.array([column[run] for column in self._columns]) - means[:, None]
            sums.gram("products", x)
            sums.total("fourth", np.square(x * x))

        def sets(run: slice) -> Flags:
            """Each of a column's two values, or else the rows where it is not 0, and not 1."""
            return np.concatenate(
                [
                    [source[run] != 0, source[run] != 1] if many else [x[run] > m, x[run] <= m]
                    for x, source, m, many in zip(
                        self._columns, self._sources, means, varied, strict=True
                    )
                ]
            )

        people = overlaps(self.rows, sets, sets, self.min_count).reshape(size, 2, size, 2)
        # Columns that exclude each other would give the cells of those who have neither.
        hides_none = (self.none_is_few or len(self.rows) > 0) and self.min_count > 1
        for cell in np.moveaxis(people, (1, 3), (0, 1)).reshape(4, size, size):
            np.fill_diagonal(cell, self.min_count)
            sums.rests_on(Cells("two columns", cell, hides=("products",), none_is_small=hides_none))
        if np.count_nonzero(varied == 0) <= MOST_TABULATED:
            sums.shows(self._tables(means, varied))

    def _tables(self, means: Floats, varied: Floats) -> Iterator[Measure]:
        """Measure the table of each two columns that have two values, which others may repeat."""
        names, columns = self.options.columns, self._columns
        for j, k in combinations(np.flatnonzero(varied == 0), 2):
            both = (columns[j] > means[j]) & (columns[k] > means[k])
            yield Measure([f"the higher values of {names[j]} and {names[k]}"], both * 1.0)

    @cached_property
    def _columns(self) -> list[Floats]:
        nodes = [item.node for item in self.options.inputs()]
        return [check_scale(self.rows.number(node), node.label) for node in nodes]

    @cached_property
    def _sources(self) -> list[Floats]:
        """The values whose zeros count, which `log(x + 1)` or `x - 5` only moves."""
        nodes = [item.node for item in self.options.inputs()]
        return [self.rows.number(plain_source(self.study, node) or node) for node in nodes]
