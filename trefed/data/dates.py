"""Dates, as the calendar and clock showed them. In arithmetic they are days since 1970.

A duration or a time of day is a number of days, so that it can be added to a date.
"""

import re

import polars as pl

from trefed.data.reading import ColumnReading
from trefed.errors import Reason, Refusal

DATE = pl.Datetime("us")
MICROSECONDS_A_DAY = 86_400e6
# About 246,000 years from 1970. Polars panics on a date not far beyond, so none is let past it.
MOST_DAYS = 90_000_000
_TICKS_A_DAY = {None: 1, "ms": 86_400_000, "us": 86_400_000_000}

AMBIGUOUS_DATE = Reason(
    "ambiguous_date",
    "the dates in '{subject}' could be day first or month first; state the column's "
    'date_format, such as "%d/%m/%Y"',
)
WRONG_DATE_FORMAT = Reason(
    "wrong_date_format", "some values of '{subject}' do not fit the column's date_format"
)
TWO_DIGIT_YEAR = Reason(
    "two_digit_year",
    "the years in '{subject}' have two digits, which leaves the century open; write %y in the "
    "column's date_format, and state its latest_year",
)
IMPOSSIBLE_DATE = Reason(
    "impossible_date",
    "'{subject}' has dates outside the years 1 to 9999; correct them, or the column's format",
)

# Each shape of a date, and the orders that it may stand for.
_SHAPES = {
    r"\d{4}-\d\d?-\d\d?": ["%Y-%m-%d"],
    r"\d{4}/\d\d?/\d\d?": ["%Y/%m/%d"],
    r"\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"\d\d? [A-Za-z]{3,9} \d{4}": ["%d %B %Y"],
    r"\d\d?-[A-Za-z]{3}-\d{4}": ["%d-%b-%Y"],
    r"\d\d?[A-Za-z]{3}\d{4}": ["%d%b%Y"],
}
_PLAIN_STAMPS = {
    r"^\d{4}-\d\d-\d\d$": "%Y-%m-%d",
    r"^\d{4}-\d\d-\d\d \d\d:\d\d:[0-5]\d$": "%Y-%m-%d %H:%M:%S",
    r"^\d{4}-\d\d-\d\dT\d\d:\d\d:[0-5]\d$": "%Y-%m-%dT%H:%M:%S",
}
# The day from which each program counts, in days since 1970.
_EPOCHS = {"excel": -25_569, "stata": -3_653, "sas": -3_653}
_YEARS_1_TO_9999 = (-719_162, 2_932_897)
# Far past 9999, so still refused, but short of where polars panics.
_MOST_DAYS = 10**7
_UNITS_A_DAY = {"d": 1, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_ZONE = r" ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)"
_CLOCK = (
    r"(?:[ T:](\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?(?i:([AP])M)?"
    r"(Z|UTC|([-+])(\d\d):?(\d\d)?)?)?"
)
# Days, hours, minutes and seconds. '1:40' alone may be a titre.
_DURATIONS = (
    r"^(?:(-?\d+) days?,? \+?)?(-?\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$",
    r"^()([01]\d|2[0-3]):([0-5]\d)()$",
    r"^(-?\d+) days()()()$",
    r"^P(?:(\d+)D)?T(\d+)H(\d+)M(\d+(?:\.\d+)?)S$",
)


def from_temporal(column: pl.Series, time_zone: str | None = None) -> pl.Series:
    """Return dates in the one type that is used for them, and times and durations as days.

    A date with a zone is read on that zone's clock, or on that of `time_zone`.
    """
    if column.dtype == pl.Time:
        column = column.cast(pl.Duration("ns"))
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / MICROSECONDS_A_DAY
    a_day = _UNITS_A_DAY[getattr(column.dtype, "time_unit", "d")]
    if (most := _MOST_DAYS * a_day) < 2**63:
        column = column.to_physical().clip(-most, most).cast(column.dtype)
    if ticks := _TICKS_A_DAY.get(getattr(column.dtype, "time_unit", None)):
        column = column.to_physical().clip(-MOST_DAYS * ticks, MOST_DAYS * ticks).cast(column.dtype)
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        column = column.dt.convert_time_zone(time_zone or column.dtype.time_zone)
        column = column.dt.replace_time_zone(None)
    return column.cast(DATE)


def to_days(dates: pl.Series) -> pl.Series:
    """Count days since 1970, as R does."""
    return dates.to_physical() / MICROSECONDS_A_DAY


def from_days(days: pl.Series) -> pl.Series:
    """Undo `to_days`."""
    days = days.clip(-MOST_DAYS, MOST_DAYS)
    return (days * MICROSECONDS_A_DAY).round().cast(pl.Int64, strict=False).cast(DATE)


def from_counts(counts: pl.Series, seconds_each: float, epoch: int) -> pl.Series:
    """Return the dates that a program counts from the day `epoch`, in days since 1970."""
    most = _MOST_DAYS * 86_400
    seconds = (counts * seconds_each + epoch * 86_400).clip(-most, most)
    return (1e6 * seconds).round().cast(pl.Int64, strict=False).cast(DATE)


def is_impossible(dates: pl.Series) -> pl.Series:
    """Flag the dates that cannot be meant, as when seconds were taken for days."""
    return ~to_days(dates).is_between(*_YEARS_1_TO_9999, closed="left").fill_null(True)


def refuse_impossible(dates: pl.Series) -> pl.Series:
    """Return dates unless some are impossible."""
    if is_impossible(dates).any():
        raise Refusal(IMPOSSIBLE_DATE, dates.name)
    return dates


def stated_dates(
    text: pl.Series, how: ColumnReading, time_zone: str | None, *, strict: bool = True
) -> pl.Series:
    """Read dates, or times of day, in a site's stated format.

    One that does not fit is refused, or else missing.
    """
    pattern = how.date_format or ""
    is_short = bool(re.search("(?<!%C)%y|%[Dx]", pattern))
    if is_short and not how.latest_year:
        raise Refusal(TWO_DIGIT_YEAR, text.name)
    try:
        if pattern in _EPOCHS:
            return from_counts(text.cast(pl.Float64, strict=strict), 86_400, _EPOCHS[pattern])
        if not re.search("%[-_0]?[YyGFDxvcs+]", pattern):
            return from_temporal(text.str.to_time(pattern, strict=strict))
        if not time_zone and (zone := re.search(" ?%[:#]*z$", pattern)):
            text, pattern = text.str.replace(f"{_ZONE}$", ""), pattern[: zone.start()]
        dates = from_temporal(text.str.to_datetime(pattern, strict=strict), time_zone)
    except pl.exceptions.PolarsError as error:
        raise Refusal(WRONG_DATE_FORMAT, text.name) from error
    if is_short and how.latest_year:
        centuries = (how.latest_year - dates.dt.year()) // 100
        return dates.dt.offset_by((100 * centuries).cast(pl.String) + "y")
    # '0001-01-01' is a usual stand-in for no date, and has its four digits.
    lacks_century = ((dates.dt.year() < 100) & ~text.str.contains(r"\d{4}")).fill_null(False)
    if strict and lacks_century.any():
        raise Refusal(TWO_DIGIT_YEAR, text.name)
    return dates.set(lacks_century, None)


def dates_from_text(text: pl.Series, time_zone: str | None) -> pl.Series:
    """Return dates if every value is one, or else the text."""
    # Taking each value apart costs ten times as much.
    for pattern, order in _PLAIN_STAMPS.items():
        if _all_fit(text, pattern):
            stamps = text.str.to_datetime(order, time_unit="us", strict=False, cache=False)
            if stamps.null_count() == text.null_count():
                return stamps
    for shape, orders in _SHAPES.items():
        parts = _parts(text, f"^({shape}){_CLOCK}$")
        if not parts:
            continue
        day, hour, minute, second, half, zone, *offset = parts
        readings = [day.str.to_date(order, strict=False) for order in orders]
        fitting = [dates for dates in readings if dates.null_count() == text.null_count()]
        if len(fitting) > 1 and not fitting[0].equals(fitting[1]):
            raise Refusal(AMBIGUOUS_DATE, text.name)
        if not fitting:
            continue
        hours = _figure(hour)
        afternoon = half.is_in(["P", "p"]).cast(pl.Int8)
        hours = (hours % 12 + 12 * afternoon).zip_with(half.is_not_null(), hours)
        dates = _later(fitting[0].cast(DATE), _seconds(hours, _figure(minute), _figure(second)))
        if time_zone:
            dates = _in_zone(dates, time_zone, *offset).zip_with(zone.is_not_null(), dates)
        return dates.alias(text.name)
    return text


def days_from_text(text: pl.Series) -> pl.Series | None:
    """Return days if every value is a duration or a time of day."""
    for pattern in _DURATIONS:
        if parts := _parts(text, pattern):
            days, hours, minutes, seconds = map(_figure, parts)
            clock = _sign(parts[1]) * _seconds(hours.abs(), minutes, seconds)
            return (days + clock / 86_400).set(text.is_null(), None).alias(text.name)
    return None


def _all_fit(text: pl.Series, pattern: str) -> bool:
    first = text.slice(text.is_not_null().arg_max() or 0, 1)
    return first.str.contains(pattern).any() and text.str.contains(pattern).all()


def _parts(text: pl.Series, pattern: str) -> list[pl.Series]:
    """Return a pattern's groups if every value fits it."""
    if not _all_fit(text, pattern):
        return []
    return text.str.extract_groups(pattern).struct.unnest().get_columns()


def _in_zone(
    dates: pl.Series, time_zone: str, sign: pl.Series, hour: pl.Series, minute: pl.Series
) -> pl.Series:
    ahead = _sign(sign) * (3600 * _figure(hour) + 60 * _figure(minute))
    return from_temporal(_later(dates, -ahead).dt.replace_time_zone("UTC"), time_zone)


def _later(dates: pl.Series, seconds: pl.Series) -> pl.Series:
    return (dates.to_physical() + (1e6 * seconds).round().cast(pl.Int64)).cast(DATE)


def _seconds(hours: pl.Series, minutes: pl.Series, seconds: pl.Series) -> pl.Series:
    return 3600 * hours + 60 * minutes + seconds


def _figure(text: pl.Series) -> pl.Series:
    return text.cast(pl.Float64, strict=False).fill_null(0)


def _sign(text: pl.Series) -> pl.Series:
    return 1 - 2 * text.str.starts_with("-").fill_null(False).cast(pl.Int8)
