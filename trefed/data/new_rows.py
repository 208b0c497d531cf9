"""Rows that a researcher holds and wants predictions for."""

from collections.abc import Mapping, Sequence

import numpy as np

from trefed.data.rows import Rows, level_codes
from trefed.data.tables import Source, Table
from trefed.data.variables import study_rows
from trefed.errors import StudyError, did_you_mean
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
    # A result holds no other analysis's model and no records, so the rows bring what those give.
    given = {k: v for k, v in setting.derive.items() if setting.prediction(k) or setting.summary(k)}
    derive = {k: v for k, v in setting.derive.items() if k not in given}
    setting = setting.model_copy(update={"derive": derive})
    names = setting.needed(item.node for item in inputs)
    for name in names:
        if name not in setting.derive and not table.has(name):
            near = did_you_mean(table.nearest(name))
            near = f"; add one that holds {given[name]}" if name in given else near
            raise StudyError(f"the new rows have no column '{name}'{near}")
    table.prefetch(names)
    states = {call: np.asarray(state) for call, state in learned.items()}
    rows = study_rows(table, setting, names).with_levels(levels).with_learned(states)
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
