"""A `Surv()` response's times and events, checked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from trefed.arrays import Flags, Floats, Integers
from trefed.data.rows import Rows, dense_codes
from trefed.errors import Reason, Refusal
from trefed.formula.inputs import TEXT_IN_NUMBERS
from trefed.formula.surv import Surv
from trefed.formula.syntax import Node

NEGATIVE_TIME = Reason(
    "negative_time", "the time '{subject}' is negative in some rows; leave them out with `where`"
)
ZERO_TIME = Reason(
    "zero_time",
    "the time '{subject}' is zero in some rows, and this analysis takes its logarithm; leave them "
    "out with `where`, or add a small amount",
)
STOP_BEFORE_START = Reason(
    "stop_before_start",
    "the stop time '{subject}' is before or at the start time in some rows; leave them out with "
    "`where`",
)
REVERSED_INTERVAL = Reason(
    "reversed_interval", "the upper time '{subject}' is before the lower time in some rows"
)
EMPTY_INTERVAL = Reason(
    "empty_interval",
    "the lower time '{subject}' is infinite, or is zero with no upper time, in some rows; leave "
    "them out with `where`",
)
EVENT_CODING = Reason(
    "event_coding",
    "the event '{subject}' must be coded 0/1 or true/false; for another coding write a "
    "comparison, as in Surv(time, status == 2)",
)


@dataclass(frozen=True)
class FollowUp:
    """Each row is watched over (start, stop]. With no `start` it is watched from the outset."""

    stop: Floats
    event: Flags
    start: Floats | None = None

    def take(self, rows: Integers) -> "FollowUp":
        """Return some of the rows."""
        start = None if self.start is None else self.start[rows]
        return FollowUp(self.stop[rows], self.event[rows], start)


def follow_up(rows: Rows, surv: Surv) -> FollowUp:
    """Read a response that has an event column. A time of zero is allowed, as in R."""
    stop = _not_negative(rows.number(surv.time), surv.time)
    start = _not_negative(rows.number(surv.start), surv.start) if surv.start else None
    if start is not None and (stop <= start).any():
        raise Refusal(STOP_BEFORE_START, surv.time.label)
    if surv.event is None:
        return FollowUp(stop, np.ones(len(rows), bool), start)
    coded = rows.number(surv.event)
    event = coded == 1
    if not (event | (coded == 0)).all():
        raise Refusal(EVENT_CODING, surv.event.label)
    return FollowUp(stop, event, start)


def event_bounds(rows: Rows, surv: Surv) -> tuple[Floats, Floats]:
    """Return the times between which each event lies. An open end is 0 or infinity."""
    if surv.censoring == "interval2" and surv.start:
        lower, upper = _end(rows, surv.start, 0.0), _end(rows, surv.time, np.inf)
        if (upper < lower).any():
            raise Refusal(REVERSED_INTERVAL, surv.time.label)
        if (np.isinf(upper) & ((lower == 0) | np.isinf(lower))).any():
            raise Refusal(EMPTY_INTERVAL, surv.start.label)
    else:
        seen = follow_up(rows, surv)
        lower = upper = seen.stop
        if surv.censoring == "left":
            lower = np.where(seen.event, seen.stop, 0.0)
        elif seen.stop.min() > 0:
            upper = np.where(seen.event, seen.stop, np.inf)
    if upper.min() == 0:
        raise Refusal(ZERO_TIME, surv.time.label)
    return lower, upper


def stratum_codes(rows: Rows, strata: Sequence[Node]) -> Integers | None:
    """Number the combinations of some expressions' values, or return None if there are none."""
    codes = None
    for node in strata:
        inner = rows.groups(node)
        codes = inner if codes is None else dense_codes(pl.Series(codes * len(rows) + inner))
    return codes


def _end(rows: Rows, node: Node, open_end: float) -> Floats:
    values = rows.values(node)
    if values.dtype == pl.String and values.null_count() < len(values):
        raise Refusal(TEXT_IN_NUMBERS, node.label)
    return _not_negative(values.cast(pl.Float64).fill_null(open_end).to_numpy(), node)


def _not_negative(times: Floats, node: Node) -> Floats:
    if not (times >= 0).all():
        raise Refusal(NEGATIVE_TIME, node.label)
    return times
