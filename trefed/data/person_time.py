"""Rows' events and time at risk, cut where people pass from one group or stratum to the next."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.data.episodes import split
from trefed.data.follow_up import NEGATIVE_TIME
from trefed.data.rows import Rows
from trefed.errors import Reason, Refusal
from trefed.formula.syntax import Node
from trefed.options.rates import RatesOptions

NOT_EVENTS = Reason("not_events", "the events '{subject}' must be whole numbers, and not negative")


class Spells(NamedTuple):
    """For each stay of a `row` in a `band` of age, its `time`, `events` and a factor's `codes`."""

    row: Integers
    band: Integers
    time: Floats
    events: Floats
    codes: Callable[[Node], Integers]


def spells(rows: Rows, options: RatesOptions) -> Spells:
    """Return the episodes of follow-up that lie within any bands of age, or else the counts."""
    clock, age = options.clock(), options.age_scale
    if clock is None:
        events, time = rows.number(options.model.response), rows.number(options.time)
        if (time < 0).any():
            raise Refusal(NEGATIVE_TIME, options.time.label)
        if ((events < 0) | (events % 1 != 0)).any():
            raise Refusal(NOT_EVENTS, options.model.response.label)
        return Spells(np.arange(len(rows)), np.zeros(len(rows), np.int64), time, events, rows.codes)
    found = split(rows, clock)
    band = found.bands[age] - 1 if age else np.zeros(len(found.row), np.int64)
    kept = np.flatnonzero((band >= 0) & (band < (len(options.age_bands) or 1)))
    time, events = (found.stop - found.start)[kept], found.follow_up.event[kept].astype(float)
    return Spells(found.row[kept], band[kept], time, events, lambda node: found.codes(node)[kept])
