"""A network's inputs: the columns of the formula's design, without its intercept."""

import numpy as np

from trefed.arrays import AnyArray, Floats
from trefed.data.design import Design, blocks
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


def raw_inputs(options: FormulaOptions, rows: Rows) -> Floats:
    """Return the inputs, shaped (inputs, rows)."""
    design = Design(rows, options.model.predictors)
    return design.block(slice(None))[design.layout.intercept :]


def standard_inputs(options: FormulaOptions, rows: Rows, centre: Floats, scale: Floats) -> AnyArray:
    """Return (input - centre) / scale, cut to ±`INPUT_LIMIT`, shaped (rows, inputs)."""
    design = Design(rows, options.model.predictors)
    inputs = np.empty((len(rows), len(centre)), np.float32)
    for block in blocks(len(rows)):
        scaled = (design.block(block)[design.layout.intercept :].T - centre) / scale
        inputs[block] = scaled.clip(-INPUT_LIMIT, INPUT_LIMIT)
    return inputs
