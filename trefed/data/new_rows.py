"""Rows that a researcher holds and wants predictions for."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from trefed.data.rows import Rows, level_codes
from trefed.data.tables import Source, Table
from trefed.errors import StudyError, did_you_mean, nearest
from trefed.formula.inputs import Input, Levels
from trefed.options.study import Setting


def new_rows(
    source: Source,
    setting: Setting,
    inputs: Sequence[Input],
    levels: Levels,
    learned: Mapping[str, Sequence[float]],
) -> Rows:
    """Return the rows that have every required input. Their `positions` say which they were.

    `len(rows) + len(rows.dropped)` is the number of rows given.
    """
    table = Table(source)
    names = list(dict.fromkeys(name for item in inputs for name in item.node.columns()))
    for name in names:
        if name not in table.names:
            near = did_you_mean(nearest(name, table.names))
            raise StudyError(f"the new rows have no column '{name}'{near}")
    frame = pl.DataFrame([table.column(name) for name in names], height=table.height)
    states = {call: np.asarray(state) for call, state in learned.items()}
    rows = Rows(frame, np.arange(table.height), levels=levels, learned=states)
    missing = np.zeros(len(rows), bool)
    for item in inputs:
        values, label = rows.values(item.node), item.node.label
        missing |= item.required & values.is_null().to_numpy()
        if label in levels:
            unknown = values.filter(level_codes(values, levels[label]).is_null()).drop_nulls()
            if len(unknown):
                raise StudyError(f"the model has no level '{unknown[0]}' of '{label}'")
    rows.dropped = np.flatnonzero(missing)
    return rows.take(np.flatnonzero(~missing))
