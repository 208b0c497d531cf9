"""Dates. A column of them is a Datetime in UTC, and counts as days since 1970 in arithmetic."""

import polars as pl

from trefed.errors import Reason, Refusal

DATE = pl.Datetime("us")
MICROSECONDS_A_DAY = 86_400e6

AMBIGUOUS_DATE = Reason(
    "ambiguous_date",
    "the dates in '{subject}' could be day first or month first; state the column's "
    'date_format, such as "%d/%m/%Y"',
)
WRONG_DATE_FORMAT = Reason(
    "wrong_date_format", "some values of '{subject}' do not fit the column's date_format"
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
# The day from which each program counts, in days since 1970.
_EPOCHS = {"excel": -25_569, "stata": -3_653, "sas": -3_653}
_CLOCK = r"(?:[ T](\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?(?:Z|UTC|([-+])(\d\d):?(\d\d)?)?)?"


def from_temporal(column: pl.Series) -> pl.Series:
    """Return dates in the one type that is used for them, and durations as days."""
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / MICROSECONDS_A_DAY
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return column.cast(DATE)


def to_days(dates: pl.Series) -> pl.Series:
    """Count days since 1970, as R does."""
    return dates.to_physical() / MICROSECONDS_A_DAY


def from_days(days: pl.Series) -> pl.Series:
    """Undo `to_days`."""
    return (days * MICROSECONDS_A_DAY).round().cast(pl.Int64, strict=False).cast(DATE)


def stated_dates(text: pl.Series, pattern: str, *, strict: bool = True) -> pl.Series:
    """Read dates in a site's stated format. One that does not fit is refused, or else missing."""
    try:
        if pattern in _EPOCHS:
            return from_days(text.cast(pl.Float64, strict=strict) + _EPOCHS[pattern])
        return from_temporal(text.str.to_datetime(pattern, strict=strict))
    except pl.exceptions.PolarsError as error:
        raise Refusal(WRONG_DATE_FORMAT, text.name) from error


def dates_from_text(text: pl.Series) -> pl.Series:
    """Return dates if every value is one, or else the text."""
    first = text.drop_nulls().head(1)
    for shape, orders in _SHAPES.items():
        pattern = f"^({shape}){_CLOCK}$"
        if not (first.str.contains(pattern).any() and text.str.contains(pattern).all()):
            continue
        day, *clock = text.str.extract_groups(pattern).struct.unnest()
        readings = [day.str.to_date(order, strict=False) for order in orders]
        fitting = [dates for dates in readings if dates.null_count() == text.null_count()]
        if len(fitting) > 1 and not fitting[0].equals(fitting[1]):
            raise Refusal(AMBIGUOUS_DATE, text.name)
        if fitting:
            return from_days(to_days(fitting[0].cast(DATE)) + _day_part(*clock)).alias(text.name)
    return text


def _day_part(*clock: pl.Series) -> pl.Series:
    hour, minute, second, _, zone_hour, zone_minute = (
        part.cast(pl.Float64, strict=False).fill_null(0) for part in clock
    )
    sign = 1 - 2 * (clock[3] == "-").fill_null(False).cast(pl.Int8)
    minutes = 60 * hour + minute - sign * (60 * zone_hour + zone_minute)
    return (60 * minutes + second) / 86_400
