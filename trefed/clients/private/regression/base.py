"""What every regression's client shares under differential privacy."""

from functools import cached_property

import numpy as np

from trefed.arrays import Flags, Floats
from trefed.clients.base import BAD_REQUEST
from trefed.clients.declaration import Value, step
from trefed.clients.private.base import PrivateClient
from trefed.clients.private.clipping import ClippingAccumulator
from trefed.clients.private.regression.row_wise import mapped
from trefed.clients.regression.base import RegressionOptionsT
from trefed.data.declared import design_span
from trefed.data.design import Design
from trefed.data.rows import Rows
from trefed.errors import Refusal
from trefed.formula.syntax import column
from trefed.stats.regression.leverage import leverage_weights

WHITENING = Value("a map that makes the design's columns uncorrelated", ("terms", "columns"))
CAP = Value("the most information that one row may carry")


class PrivateRegressionClient(PrivateClient[RegressionOptionsT]):
    """Dimension `columns` is the design's. A request's `whitening` maps them to `terms`."""

    @cached_property
    def design(self) -> Design:
        """The design as the formula defines it."""
        return Design(self.rows, self.options.model.predictors)

    @cached_property
    def scaled(self) -> Floats:
        """The design, with each column's declared range brought to about [-1, 1]."""
        return self.scaled_to_bounds(self.design)

    def scaled_to_bounds(self, design: Design) -> Floats:
        """Scale any rows' design in that way."""
        middle, half = design_span(self.declared, self.options.model.predictors)
        return np.asarray((design.block(slice(None)) - middle[:, None]) / half[:, None])

    @cached_property
    def weights(self) -> Floats:
        """The rows' weights, as shares of the largest that the study allows."""
        if self.options.weights is None:
            return np.ones(len(self.rows))
        node = column(self.options.weights)
        return np.asarray(self.rows.number(node) / np.add(*self.span(node)))

    def valid(self, rows: Rows) -> Flags:
        name = self.options.weights
        return super().valid(rows) if name is None else rows.number(column(name)) > 0

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"columns": len(self.design.layout)}

    def in_coordinates(self, whitening: Floats, scaled: Floats | None = None) -> Floats:
        """Return the design, or another that is `scaled` alike, in a request's coordinates."""
        # With more, one row could fill the memory, and the failure would show that it is there.
        if len(whitening) > len(self.scaled):
            raise Refusal(BAD_REQUEST, "(whitening)")
        return mapped(whitening, self.scaled if scaled is None else scaled)

    def whitened(self, whitening: Floats) -> tuple[Floats, Floats]:
        """Return the design in a request's coordinates, and weights that bound its leverage."""
        z = self.in_coordinates(whitening)
        return z, self.weights * leverage_weights(z)

    @step(
        takes={"whitening": WHITENING},
        releases={"gram": Value("cross-products of the design's columns", ("terms", "terms"))},
    )
    def moments(self, sums: ClippingAccumulator, whitening: Floats) -> None:
        """Learn the design's correlations."""
        sums.gram("gram", self.in_coordinates(whitening))

    @step(
        takes={"whitening": WHITENING},
        releases={
            "sum": Value("sums of the design's columns", ("terms",)),
            "absolute": Value("sums of their absolute values", ("terms",)),
        },
    )
    def spread(self, sums: ClippingAccumulator, whitening: Floats) -> None:
        """Learn roughly where each column lies, and how widely."""
        z = self.in_coordinates(whitening)
        sums.total("sum", z)
        sums.total("absolute", np.abs(z))
