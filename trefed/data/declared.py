"""Made-up rows that span a study's declared bounds and levels. They are public, being no data."""

import numpy as np
import polars as pl

from trefed.arrays import Flags, Floats
from trefed.data.dates import from_days
from trefed.data.design import Design
from trefed.data.episodes import at_exit
from trefed.data.follow_up import is_followed
from trefed.data.rows import Rows, level_codes
from trefed.data.variables import derive_rows
from trefed.errors import Reason, Refusal
from trefed.formula.factors import values_of
from trefed.formula.inputs import SITE, Input, Levels
from trefed.formula.literals import level_number
from trefed.formula.terms import Terms
from trefed.options.base import Options
from trefed.options.study import Study

NO_DECLARED_ROWS = Reason(
    "no_declared_rows", "no values within the declared bounds give every term a finite value"
)

_ROWS = 2048
_YEARS_1900_TO_2100 = (-25_567.0, 47_482.0)


def declared_rows(study: Study, options: Options, levels: Levels) -> Rows:
    """Return rows with an analysis's variables, some of them at each bound."""
    rng = np.random.default_rng(0)
    named = (item.node.label for item in options.inputs() if values_of(item.node).text == SITE)
    sites = sorted(levels.get(next(named, ""), [""]))

    def spread(low: float, high: float) -> pl.Series:
        return pl.Series(np.interp(rng.uniform(-0.1, 1.1, _ROWS), (0, 1), (low, high)))

    def draw(name: str) -> pl.Series:
        variable = study.variables.get(name)
        if variable and variable.bounds:
            return spread(*variable.bounds)
        if variable and variable.levels:
            return level_values(variable.levels).gather(
                rng.integers(len(variable.levels), size=_ROWS)
            )
        if (summary := study.summary(name)) and summary.counts:
            return pl.Series(rng.integers(2, size=_ROWS))
        if name in study.dates(options):
            return from_days(spread(*_YEARS_1900_TO_2100))
        return pl.Series(rng.choice(sites, _ROWS) if name == SITE else np.arange(_ROWS).astype(str))

    rows = derive_rows(draw, _ROWS, study, study.names(options), "", lenient=True)
    if (clock := options.clock()) and clock.scales:
        rows = at_exit(rows.take(np.flatnonzero(is_followed(rows, clock.surv))), clock)
    inputs = study.inputs(options)
    usable = np.logical_and.reduce([is_usable(rows, study, item) for item in inputs])
    if inputs and not usable.any():
        raise Refusal(NO_DECLARED_ROWS)
    return (rows.take(np.flatnonzero(usable)) if inputs else rows).with_levels(levels)


def is_usable(rows: Rows, study: Study, item: Input) -> Flags:
    """Tell which rows have a valid value of an input, or lack one that is not required."""
    values = rows.values(item.node)
    levels = study.declared_levels(values_of(item.node))
    if levels and item.role in ("factor", "either"):
        valid = level_codes(values, levels).is_not_null()
    else:
        valid = values.is_finite() if values.dtype.is_float() else values.is_not_null()
    return (valid.fill_null(False) | (values.is_null() & (not item.required))).to_numpy()


def level_values(levels: list[str]) -> pl.Series:
    """Return levels as numbers if they all are different numbers, and otherwise as text."""
    numbers = [level_number(level) for level in levels]
    if None in numbers or len(set(numbers)) < len(levels):
        return pl.Series(levels)
    return pl.Series(numbers, dtype=pl.Float64, strict=False)


def span(values: Floats) -> tuple[Floats, Floats]:
    """Return the middle and half-width of each line's finite values. A constant's width is 1."""
    finite = np.isfinite(values)
    low = np.min(values, axis=-1, where=finite, initial=1e150)
    high = np.max(values, axis=-1, where=finite, initial=-1e150)
    return (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)


def design_span(declared: Rows, terms: Terms) -> tuple[Floats, Floats]:
    """Return a middle and half-width for each of a design's columns.

    Columns are centred only when there is an intercept to absorb it.
    """
    with np.errstate(all="ignore"):
        middle, half = span(Design(declared, terms).block(slice(None)))
    if not terms.intercept:
        return np.zeros_like(middle), np.abs(middle) + half
    middle[0] = 0.0
    return middle, half
