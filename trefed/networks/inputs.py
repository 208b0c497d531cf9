"""A network's inputs: the columns of the formula's design, without its intercept."""

from collections.abc import Iterator

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.data.design import MOST_BYTES_COPIED, Design, blocks
from trefed.data.rows import Rows
from trefed.formula.inputs import Levels
from trefed.formula.layout import Layout
from trefed.options.base import FormulaOptions

# A network extrapolates without limit, so one mistyped value could swamp the held-out loss.
INPUT_LIMIT = 10.0


def input_names(options: FormulaOptions, levels: Levels) -> list[str]:
    """Name the inputs."""
    layout = Layout(options.model.predictors, levels)
    return layout.names[layout.intercept :]


def raw_inputs(options: FormulaOptions, rows: Rows) -> Iterator[Floats]:
    """Yield each input in turn."""
    design = Design(rows, options.model.predictors)
    for column in design.layout.columns[design.layout.intercept :]:
        values = np.empty(len(rows))
        design.write(values, column, slice(None))
        yield values


class StandardInputs:
    """(input - centre) / scale, cut to ±`INPUT_LIMIT`. Only a small design is kept whole."""

    def __init__(self, options: FormulaOptions, rows: Rows, centre: Floats, scale: Floats) -> None:
        self._design = Design(rows, options.model.predictors)
        self._centre, self._scale = centre, scale
        is_small = 4 * len(rows) * len(centre) <= MOST_BYTES_COPIED
        self._whole = self._build(np.arange(len(rows))) if is_small else None

    def __getitem__(self, rows: Integers) -> AnyArray:
        """Return some rows in single precision, shaped (rows, inputs)."""
        return self._build(rows) if self._whole is None else self._whole[rows]

    def _build(self, rows: Integers) -> AnyArray:
        inputs = np.empty((len(rows), len(self._centre)), np.float32)
        for run in blocks(len(rows), len(self._centre)):
            raw = self._design.block(rows[run])[self._design.layout.intercept :].T
            inputs[run] = ((raw - self._centre) / self._scale).clip(-INPUT_LIMIT, INPUT_LIMIT)
        return inputs
