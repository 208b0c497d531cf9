"""A site's sums for any likelihood over linear predictors."""

from collections.abc import Callable, Iterator
from typing import ClassVar, TypeVar

import numpy as np

from trefed.arrays import Floats
from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import Value, step
from trefed.clients.regression.base import RegressionClient
from trefed.clients.regression.sandwich import Meat, Places, meat_of
from trefed.data.model_frame import ModelFrame
from trefed.options.base import LikelihoodOptions
from trefed.stats.regression.compact import Block
from trefed.stats.regression.likelihood import Derivatives

LikelihoodOptionsT = TypeVar("LikelihoodOptionsT", bound=LikelihoodOptions)

PARAMETERS = {"parameters": Value("coefficients, and any other parameters", ("parameters",))}


def derivatives_in(dimension: str) -> dict[str, Value]:
    """Declare the sums that `NewtonSums` adds."""
    return {
        "likelihood": Value("log-likelihood"),
        "score": Value("score: the design times the residuals", (dimension,)),
        "information": Value("weighted cross-products of the design", (dimension, dimension)),
        **meat_of(dimension),
    }


class NewtonSums:
    """Turns rows' derivatives into the sums of a Newton step, a block of rows at a time.

    A sandwich covers the parameters in `robust`, which are the first of those in `places`.
    """

    def __init__(
        self, sums: Accumulator, frame: ModelFrame, places: Places, robust: Places | None = None
    ) -> None:
        self._sums, self._x, self._places = sums, frame.x, places
        self._scored = len((robust or places).spans)
        self._meat = Meat(sums, robust or places, frame)

    def blocks(self, lines: int = 0) -> Iterator[tuple[slice, Block]]:
        """Yield the design, leaving room for more `lines` a row. Call `add` for each block."""
        yield from self._x.sweep(self._sums.blocks(self._x.rows, self._x.width + lines))
        self._meat.finish()

    def add(self, rows: slice, x: Block, part: Derivatives) -> None:
        """Add a block's weighted derivatives."""
        self._sums.total("likelihood", part.value)
        self._sums.add("score", self._places.vector(x, part.scores))
        self._sums.add("information", self._places.matrix(x, part.information))
        if "meat" in self._sums:
            self._meat.add(rows, x, part.scores[: self._scored])


class LikelihoodClient(RegressionClient[LikelihoodOptionsT]):
    """A method gives its `shape` and its `derivatives`. Weights and clusters are applied here."""

    extras_pick_rows: ClassVar[bool] = True
    """Whether an extra parameter can move weight onto rows that the predictors give little."""

    @property
    def shape(self) -> tuple[int, int]:
        """How many linear predictors there are, and how many extra parameters."""
        raise NotImplementedError

    def derivatives(self, rows: slice, eta: Floats, extras: Floats) -> Derivatives:
        """Evaluate some rows, unweighted. `eta` has a line for each predictor, with any offset."""
        raise NotImplementedError

    def dimensions(self) -> dict[str, int]:
        sizes = super().dimensions()
        if "terms" in sizes:
            sizes["parameters"] = Places(sizes["terms"], *self.shape).size
        return sizes

    @step(takes=PARAMETERS, releases=derivatives_in("parameters"), no_cells=True, trial=True)
    def newton(self, sums: Accumulator, parameters: Floats) -> None:
        """Evaluate the model at some parameters."""
        self.add_derivatives(
            sums, parameters, self.derivatives, Places(len(self.frame.x), *self.shape)
        )

    def add_derivatives(
        self,
        sums: Accumulator,
        parameters: Floats,
        evaluate: Callable[[slice, Floats, Floats], Derivatives],
        places: Places,
    ) -> None:
        """Sum what `evaluate` gives at the model's parameters. It may be of a wider model."""
        count = self.shape[0]
        beta, extras = np.split(parameters, [count * len(self.frame.x)])
        # A site with no rows must declare the same weights as any other.
        pairs = evaluate(slice(0), np.zeros((count, 0)), extras).information
        weights = {
            pair: np.empty(len(self.rows))
            for pair in pairs
            if (min if self.extras_pick_rows else max)(pair) < places.predictors
        }
        frame = self.frame
        newton = NewtonSums(sums, frame, places)
        for rows, x in newton.blocks(len(pairs)):
            offset = frame.design.offset_at(rows)
            eta = np.stack([line @ x + offset for line in beta.reshape(count, -1)])
            part = evaluate(rows, eta, extras)
            part = part.weighted(None if frame.weights is None else frame.weights[rows])
            newton.add(rows, x, part)
            for pair, line in weights.items():
                line[rows] = np.abs(part.information[pair])
        for line in weights.values():
            sums.weighs_rows(line)
