"""Follow-up split into episodes, in each of which every term stays the same.

An episode is watched over (start, stop], so an event at a cut belongs to the band that then ends.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from trefed.arrays import Floats, Integers
from trefed.data.follow_up import FollowUp, follow_up
from trefed.data.rows import Rows
from trefed.errors import Reason, Refusal
from trefed.formula.surv import Clock
from trefed.formula.syntax import Node
from trefed.formula.time_scales import SINCE, UNITS_IN_A_YEAR, TimeScale, varies

OTHER_TIME_AXIS = Reason(
    "other_time_axis",
    "'{subject}' is not on the time axis of Surv(). If follow-up is a length of time, since() "
    "takes one too, such as days_between(entry, onset), age_band() an age, and period() the date "
    "or year of entry. If follow-up is between dates, since() takes a date, age_band() the date "
    "of birth, and period() only its cuts, with time_unit = 'days'",
)
MISSING_AT_TIMES = Reason(
    "missing_at_times",
    "'{subject}' is missing for only part of some rows' follow-up; give it a value with "
    "coalesce(), or leave those rows out with `where`",
)

# A cut this near an end, for its size, is at that end. Risk sets tie times that are nearer still.
_SAME_TIME = 1e-9
_DAYS = UNITS_IN_A_YEAR["days"]


@dataclass(frozen=True)
class Episodes:
    """Each episode's `row` of the `source`, its times, and its band on each scale.

    A row's episodes are together and in order. Its event, if any, ends the last.
    """

    source: Rows
    row: Integers
    start: Floats
    stop: Floats
    whole: FollowUp
    bands: Mapping[TimeScale, Integers]

    @cached_property
    def rows(self) -> Rows:
        """A row for each episode. Its `Surv()` is still that of the whole row."""
        if not self.bands:
            return self.source
        rows = self.source.take(self.row)
        rows.people = self.source.persons[self.row]
        return _with_bands(rows, self.bands)

    @cached_property
    def last(self) -> Integers:
        """Each row's last episode."""
        if not self.bands:
            return self.row
        return np.cumsum(np.bincount(self.row, minlength=len(self.source))) - 1

    @cached_property
    def follow_up(self) -> FollowUp:
        """The episodes' times and events."""
        if not self.bands:
            return self.whole
        event = np.zeros(len(self.row), bool)
        event[self.last] = self.whole.event
        if self.whole.start is not None:
            return FollowUp(self.stop, event, self.start)
        # With no start time, a row is at risk for an event at time zero.
        return FollowUp(self.stop, event, np.where(self.start == 0, -1.0, self.start))

    def by_row(self, values: Floats) -> Floats:
        """Add up each row's episodes."""
        if not self.bands:
            return values
        return np.bincount(self.row, values, len(self.source)).astype(float)

    def mean_by_row(self, values: Floats) -> Floats:
        """Average each row's episodes over its follow-up. A constant keeps its every digit."""
        final, time = values[self.last], self.stop - self.start
        total = self.by_row(time)
        apart = self.by_row(time * (values - final[self.row]))
        return np.asarray(final + apart / np.where(total > 0, total, 1.0))

    def codes(self, node: Node) -> Integers:
        """Return each episode's position among a factor's agreed levels."""
        if varies(node):
            self.refuse_missing(node)
            return self.rows.codes(node)
        return self.source.codes(node)[self.row]

    def refuse_missing(self, node: Node) -> None:
        """Refuse an input that goes missing. To drop its rows would choose by the future."""
        if self.rows.values(node).has_nulls():
            raise Refusal(MISSING_AT_TIMES, node.label)


def split(rows: Rows, clock: Clock) -> Episodes:
    """Split follow-up on each scale in turn, which needs no sorting."""
    whole = follow_up(rows, clock.surv)
    row, start, stop = np.arange(len(rows)), _entry(whole), whole.stop
    bands: dict[TimeScale, Integers] = {}
    for scale in clock.scales:
        zero, cuts = _on_axis(rows, scale, clock)
        first, last = _passed(zero[row], cuts, start, stop)
        count = last - first + 1
        parent = np.repeat(np.arange(len(row)), count)
        band = np.arange(len(parent)) - np.repeat(np.cumsum(count) - count - first, count)
        row, start, stop = row[parent], start[parent], stop[parent]
        cut_short = np.flatnonzero(band < last[parent])
        stop[cut_short] = start[cut_short + 1] = zero[row[cut_short]] + cuts[band[cut_short]]
        bands = {known: values[parent] for known, values in bands.items()} | {scale: band}
    return Episodes(rows, row, start, stop, whole, bands)


def at_exit(rows: Rows, clock: Clock) -> Rows:
    """Return the same rows, with what changes during follow-up as it is when that ends."""
    if not clock.scales:
        return rows
    whole = follow_up(rows, clock.surv)
    ends = _entry(whole), whole.stop
    bands = {scale: _passed(*_on_axis(rows, scale, clock), *ends)[1] for scale in clock.scales}
    return _with_bands(rows, bands)


def rows_with_every_value(rows: Rows, clock: Clock | None, node: Node) -> Rows:
    """Return the rows, or their episodes if an input changes during follow-up."""
    return split(rows, clock).rows if clock and varies(node) else rows


def _entry(seen: FollowUp) -> Floats:
    return np.zeros(len(seen.stop)) if seen.start is None else seen.start


def _passed(zero: Floats, cuts: Floats, start: Floats, stop: Floats) -> tuple[Integers, Integers]:
    """Count the cuts that have passed as each span starts, and as it stops."""
    first = np.searchsorted(cuts, start * (1 + _SAME_TIME) - zero, "right")
    return first, np.maximum(np.searchsorted(cuts, stop * (1 - _SAME_TIME) - zero, "left"), first)


def _on_axis(rows: Rows, scale: TimeScale, clock: Clock) -> tuple[Floats, Floats]:
    """Return the time at which each row's scale reads zero, and the cuts in units of time."""
    call, cuts, origin = scale.call, np.array(scale.cuts), scale.origin
    year = UNITS_IN_A_YEAR[clock.unit or "days"]
    values = rows.number(origin) if origin else np.zeros(len(rows))
    on_calendar = rows.is_date(clock.surv.time)
    from_date = origin is not None and rows.is_date(origin)
    fits = on_calendar == (origin is None if call.calls("period") else from_date)
    fits &= not (on_calendar and scale.needs_unit and year != _DAYS)
    # A column with no values has no type, unless privacy has given it the study's.
    if not fits and (rows.lenient or not np.isnan(values).all()):
        raise Refusal(OTHER_TIME_AXIS, call.label)
    if call.calls("age_band"):
        return values if on_calendar else -values * year, cuts * year
    if not call.calls("period"):
        return np.where(np.isnan(values), np.inf, values), cuts
    if on_calendar or from_date:
        return -values * (year / _DAYS), (cuts if scale.dated else _days(cuts)) * (year / _DAYS)
    return -values * year, (_years(cuts) if scale.dated else cuts) * year


def _new_year(years: Floats) -> Floats:
    return (years - 1970).astype(np.int64).astype("M8[Y]").astype("M8[D]").astype(float)


def _days(years: Floats) -> Floats:
    """Turn years, which may have fractions, into days since 1970."""
    first, length = _new_year(years // 1), _new_year(years // 1 + 1) - _new_year(years // 1)
    return first + years % 1 * length


def _years(days: Floats) -> Floats:
    whole = days.astype(np.int64).astype("M8[D]").astype("M8[Y]").astype(float) + 1970
    first = _new_year(whole)
    return np.asarray(whole + (days - first) / (_new_year(whole + 1) - first))


def _with_bands(rows: Rows, bands: Mapping[TimeScale, Integers]) -> Rows:
    columns = [
        pl.Series(scale.column, band == 1)
        if scale.call.calls(SINCE)
        else pl.Series(scale.column, scale.levels).gather(band)
        for scale, band in bands.items()
    ]
    return replace(rows, frame=rows.frame.with_columns(columns))
