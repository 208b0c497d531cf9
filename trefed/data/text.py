"""Text: tidying it, and finding the numbers or dates in text that has no type of its own."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial

import polars as pl

from trefed.data.dates import dates_from_text, days_from_text
from trefed.errors import Reason, Refusal
from trefed.formula.inputs import TEXT_IN_NUMBERS
from trefed.formula.literals import CODE, TRUTH

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", ".", "#N/A", "<NA>", "\\N")

AMBIGUOUS_NUMBER = Reason(
    "ambiguous_number",
    "the point or comma in '{subject}' could mark decimals or thousands; state the file's "
    'decimal = "." or ","',
)

_FIRST_LOOK, _SAMPLE = 64, 4096
_GROUPING = {".": ", '\u00a0\u202f", ",": ". '\u00a0\u202f"}
_NUMBER = {
    mark: rf"^[-+−]?(([1-9][0-9]{{0,2}}([{others}][0-9]{{3}})+|[0-9]+)([{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"
    for mark, others in _GROUPING.items()
}


def by_distinct(text: pl.Series, work: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Do some work that ignores order and repeats, on just the distinct values if they are few."""
    sample = text.gather_every(len(text) // _SAMPLE + 1).drop_nulls()
    if len(text) < _SAMPLE or sample.n_unique() > 0.98 * len(sample):
        return work(text)
    distinct = text.unique()
    done = work(distinct)
    if done.dtype != pl.String:
        return text.replace_strict(distinct, done, return_dtype=done.dtype)
    changed = distinct.ne_missing(done)
    return text.replace(distinct.filter(changed), done.filter(changed)) if changed.any() else text


def tidy(text: pl.Series, missing: Collection[str] = MISSING) -> pl.Series:
    """Strip padding, write accents one way, and make the `missing` words null."""
    return by_distinct(text, partial(_tidy_each, missing=missing))


def decimal_marks(cells: Sequence[str], separator: str) -> str:
    """Return the decimal marks that a text file may use, given some of its cells."""
    text = pl.Series(cells, dtype=pl.String).str.strip_chars()
    point, comma = (text.str.contains(_NUMBER[mark]) for mark in ".,")
    fits = "." * (point & ~comma).any() + "," * (comma & ~point).any()
    # Between commas, '1,2' is more likely a list of codes than a number.
    shown = "".join(mark for mark in ".," if mark in fits and mark != separator)
    return shown or (".," if separator == ";" else "")


def guessed(
    text: pl.Series, marks: str, time_zone: str | None, *, keep_codes: bool = True
) -> pl.Series:
    """Return numbers, or dates, if every value of some tidy text is one. Otherwise return it.

    `marks` are the decimal marks that it may use. With none known, a point is taken for one, but
    a comma is not taken for a thousands mark unless the column shows that it is.
    """

    def has_codes() -> bool:
        """Only a column of figures can be mistaken, so words are spared this pass."""
        return keep_codes and text.str.contains(CODE).any()

    if "," not in marks and (numbers := plain_numbers(text)) is not None:
        return text if has_codes() else numbers
    start = text.drop_nulls().head(_FIRST_LOOK)
    fitting = [
        m for m in marks or ".," if all(t.str.contains(_NUMBER[m]).all() for t in (start, text))
    ]
    if fitting and has_codes():
        return text
    if len(fitting) > 1 and text.str.contains("[.,]").any():
        raise Refusal(AMBIGUOUS_NUMBER, text.name)
    if fitting and fitting[0] in (marks or "."):
        numbers = plain_numbers(_respelled(text, fitting[0]))
        return text if numbers is None else numbers
    if all(t.str.to_lowercase().is_in(list(TRUTH)).all() for t in (start, text)):
        return text.str.to_lowercase().replace_strict(TRUTH, return_dtype=pl.Int8)
    days = days_from_text(text)
    return dates_from_text(text, time_zone) if days is None else days


def plain_numbers(text: pl.Series) -> pl.Series | None:
    """Return a column that holds only plainly written numbers."""
    start = text.head(_FIRST_LOOK)
    for dtype in (pl.Int64, pl.Float64):
        if start.cast(dtype, strict=False).count() < start.count():
            continue
        numbers = text.cast(dtype, strict=False)
        if numbers.null_count() > text.null_count():
            continue
        if dtype == pl.Int64:
            return numbers
        # An id too long for an integer would lose digits as a float, and merge people.
        is_id = (numbers.abs() >= 2.0**63).any() and text.str.contains(r"^[0-9]+$").all()
        return None if is_id else without_nan(numbers)
    return None


def as_numbers(text: pl.Series, label: str) -> pl.Series:
    """Read text that a study uses as numbers, and refuse it if any value is not one."""
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        raise Refusal(TEXT_IN_NUMBERS, label)
    return numbers


def with_points(text: pl.Series, mark: str) -> pl.Series:
    """Write plainly each value that is a number with this decimal mark."""
    return _respelled(text, mark).zip_with(text.str.contains(_NUMBER[mark]).fill_null(False), text)


def without_nan(numbers: pl.Series) -> pl.Series:
    """Make NaN missing."""
    # The sum is the quickest way to see that there is none.
    return numbers.fill_nan(None) if math.isnan(numbers.sum()) else numbers


def _tidy_each(text: pl.Series, missing: Collection[str]) -> pl.Series:
    if text.str.contains(r"[^ -~]").any():
        text = text.str.replace_all("\0", "").str.normalize("NFC").str.replace_all("\u00a0", " ")
    text = text.str.strip_chars()
    return text.set(text.is_in(list(missing)), None)


def _respelled(text: pl.Series, mark: str) -> pl.Series:
    return text.str.replace_many(dict.fromkeys(_GROUPING[mark], "") | {mark: ".", "−": "-"})
