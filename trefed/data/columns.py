"""From a raw column to numbers, dates or text, with null for missing.

A column keeps the type, order and precision that its file declares. Only untyped text is guessed.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from trefed.data.codings import Coding
from trefed.data.dates import DATE, from_temporal, refuse_impossible, stated_dates
from trefed.data.reading import ColumnReading
from trefed.data.text import (
    MISSING,
    by_distinct,
    guessed,
    plain_numbers,
    tidy,
    with_points,
    without_nan,
)
from trefed.errors import Reason, Refusal
from trefed.formula.literals import level_name

UNUSABLE_COLUMN = Reason(
    "unusable_column", "column '{subject}' holds neither numbers, dates nor text"
)
NOT_TEXT = Reason(
    "not_text", "column '{subject}' is not UTF-8 text; save it as UTF-8, or state its encoding"
)
PARTLY_LABELLED = Reason(
    "partly_labelled",
    "only some values of '{subject}' have labels; list them as the column's missing codes, or "
    "set its labels = false",
)

Clock = Callable[[pl.Series], pl.Series]
"""Turns a program's counts into the dates, or the days, that they stand for."""


@dataclass(frozen=True)
class Declared:
    """What a file says about a column. With `is_text`, its text is not numbers awaiting a type."""

    is_text: bool = False
    labels: Mapping[float | str, str] = field(default_factory=dict)
    clock: Clock | None = None


@dataclass(frozen=True)
class Treatment:
    """All that decides how a column is read: its file, its site's settings and the study.

    `marks` are the decimal marks that its text may use. `kept` are words such as NA that the
    study lists as levels, and so do not mean missing.
    """

    declared: Declared
    how: ColumnReading
    marks: str = ""
    time_zone: str | None = None
    kept: Collection[str] = ()

    @property
    def missing_words(self) -> list[str]:
        """The words that mean missing in untyped text."""
        return [word for word in MISSING if word not in self.kept]

    @property
    def labels(self) -> dict[str, str]:
        """Each code's label, if labels are in use."""
        labels = self.declared.labels if self.how.labels else {}
        return {level_name(code): label for code, label in labels.items()}


def typed(column: pl.Series, treatment: Treatment) -> pl.Series:
    """Apply a site's settings to a column and give it a type."""
    if column.dtype == pl.String:
        return by_distinct(column, partial(_typed, treatment=treatment))
    return _typed(column, treatment)


def _typed(column: pl.Series, treatment: Treatment) -> pl.Series:
    how, marks, labels = treatment.how, treatment.marks, treatment.labels
    is_factor = isinstance(column.dtype, pl.Enum)
    is_text = treatment.declared.is_text and column.dtype in (pl.String, pl.Categorical, pl.Binary)
    column = _plain(column, treatment.time_zone)
    if column.dtype == pl.String:
        column = tidy(column, [""] if is_text or is_factor else treatment.missing_words)
    column = _without_codes(column, how.missing, marks)
    if labels and (has_label := as_text(column).drop_nulls().is_in(list(labels))).any():
        if not has_label.all() and column.dtype != pl.String:
            raise Refusal(PARTLY_LABELLED, column.name)
        column, is_factor = tidy(as_text(column).replace(labels), [""]), True
    column = _recoded(_on_clock(column, treatment), treatment)
    if how.text:
        return as_text(column)
    if how.date_format and not column.dtype.is_temporal():
        column = stated_dates(tidy(as_text(column)), how, treatment.time_zone)
    elif column.dtype == pl.String:
        # Among figures or dates, NA means missing even in declared text.
        bare = tidy(column, treatment.missing_words) if is_text or is_factor else column
        stays_text = is_text and not (is_factor or how.recode or how.number)
        if stays_text and bare.count() and plain_numbers(bare) is not None:
            return bare
        found = guessed(bare, marks, treatment.time_zone, keep_codes=not how.number)
        is_words = found.dtype == pl.String or (column.count() and not found.count())
        column = column if is_words else found
    return refuse_impossible(column) if column.dtype == DATE else column


def untyped(column: pl.Series, treatment: Treatment) -> pl.Series:
    """Apply a site's settings to each value alone. Text stays text, and no value is refused."""
    how = treatment.how
    if column.dtype == pl.Binary:
        cells = [cell.decode(errors="replace") for cell in column.fill_null(b"")]
        text = pl.Series(column.name, cells, pl.String)
        column = text.set(text.str.contains("\ufffd"), None)
    column = _plain(column, treatment.time_zone)
    if column.dtype == pl.String:
        column = tidy(column, treatment.missing_words)
    column = _without_codes(column, how.missing, treatment.marks)
    if labels := treatment.labels:
        if treatment.declared.clock:
            column = _without_codes(column, list(labels), "")
        else:
            column = tidy(as_text(column).replace(labels), treatment.missing_words)
    column = _recoded(_on_clock(column, treatment), treatment)
    if how.date_format and not column.dtype.is_temporal():
        return stated_dates(as_text(column), how, treatment.time_zone, strict=False)
    if how.text:
        return as_text(column)
    if treatment.marks and column.dtype == pl.String:
        return with_points(column, treatment.marks)
    return column


def coding(raw: pl.Series, column: pl.Series, treatment: Treatment) -> Coding | None:
    """Return the levels that a raw column declares, as `typed` has named them in `column`."""
    codes = None
    if isinstance(raw.dtype, pl.Enum):
        declared = raw.dtype.categories
    elif treatment.labels and column.dtype == pl.String:
        # Stata also labels its missing values, whose codes are letters.
        is_text = raw.dtype == pl.String
        labelled = (code for code in treatment.declared.labels if isinstance(code, str) == is_text)
        declared = pl.Series(sorted(labelled), strict=False)
        codes = declared.to_list() if declared.dtype.is_numeric() else None
    else:
        return None
    names = untyped(declared, replace(treatment, marks="", kept=MISSING[1:]))
    if column.dtype == pl.String:
        return Coding.of(as_text(names).to_list(), codes)
    if column.dtype.is_numeric() and not (treatment.how.recode or treatment.how.number):
        numbers = names.cast(pl.Float64, strict=False).drop_nulls()
        return Coding(list(map(level_name, numbers)))
    return None


def as_text(values: pl.Series) -> pl.Series:
    """Write each value as the name of its level."""
    if values.dtype.is_temporal():
        return values.dt.to_string("%F %T").str.strip_suffix(" 00:00:00")
    if values.dtype == pl.Boolean:
        values = values.cast(pl.Int8)
    return values.cast(pl.String).str.strip_suffix(".0" if values.dtype.is_float() else "")


def _plain(column: pl.Series, time_zone: str | None) -> pl.Series:
    """Leave only integers, floats, dates and text."""
    kind = column.dtype
    if kind in (pl.String, pl.Categorical, pl.Enum, pl.Decimal, pl.Binary):
        try:
            return column.cast(pl.String)
        except pl.exceptions.PolarsError:
            raise Refusal(NOT_TEXT, column.name) from None
    if kind in (pl.Boolean, pl.Null):
        return column.cast(pl.Int8)
    if kind.is_integer():
        return column
    if kind.is_temporal():
        return from_temporal(column, time_zone)
    if not kind.is_float():
        raise Refusal(UNUSABLE_COLUMN, column.name)
    return without_nan(column if kind == pl.Float64 else _as_entered(column))


def _as_entered(narrow: pl.Series) -> pl.Series:
    """Widen each float to the shortest decimal that rounds to it: 1.2, not 1.2000000477."""
    exact = narrow.cast(pl.Float64)
    # A whole number, such as a long id, was entered as it is stored.
    is_whole = (exact == exact.floor()).fill_null(True)
    return exact.zip_with(is_whole, narrow.cast(pl.String).cast(pl.Float64))


def _on_clock(column: pl.Series, treatment: Treatment) -> pl.Series:
    clock = treatment.declared.clock
    if not clock or not column.dtype.is_numeric():
        return column
    column = clock(column.cast(pl.Float64)).alias(column.name)
    # A missing code may be written as the count or as the date.
    return _without_codes(column, treatment.how.missing, "") if column.dtype == DATE else column


def _without_codes(column: pl.Series, codes: Sequence[str], marks: str) -> pl.Series:
    return column.set(_matches(column, codes, marks), None) if codes else column


def _matches(column: pl.Series, codes: Sequence[str], marks: str) -> pl.Series:
    """Match codes as text or as numbers, so that -99 finds -99.0."""
    wanted = pl.Series(codes).cast(pl.Float64, strict=False).drop_nulls().to_list()
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).is_in(wanted).fill_null(False)
    text = as_text(column)
    numbers = (text.str.replace(",", ".") if "," in marks else text).cast(pl.Float64, strict=False)
    return (text.is_in(codes) | numbers.is_in(wanted)).fill_null(False)


def _recoded(column: pl.Series, treatment: Treatment) -> pl.Series:
    recode = treatment.how.recode
    if not recode:
        return column
    text = as_text(column)
    distinct = text.drop_nulls().unique()
    # A value's own spelling comes before one that is only the same number.
    found = {
        value: old
        for old in recode
        for value in distinct.filter(_matches(distinct, [old], treatment.marks))
    } | {old: old for old in recode}
    new = tidy(pl.Series([recode[old] for old in found.values()]), treatment.missing_words)
    return text.replace(list(found), new)
