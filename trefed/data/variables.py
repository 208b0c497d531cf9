"""From a table's columns to a study's variables: declared, derived, and with missing levels."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from trefed.data.columns import as_text
from trefed.data.dates import DATE
from trefed.data.expressions import Evaluator
from trefed.data.rows import Rows, level_codes
from trefed.data.tables import Table
from trefed.errors import Reason, Refusal
from trefed.formula.grammar import parse_condition
from trefed.formula.inputs import SITE, TEXT_IN_NUMBERS, Levels
from trefed.formula.syntax import column
from trefed.options.study import Setting, Variable

OUTSIDE = Reason(
    "outside",
    "'{subject}' has values outside its declared bounds or levels; check its unit and coding "
    'there, or set outside = "missing"',
)
BOUNDED_DATE = Reason(
    "bounded_date", "'{subject}' holds dates, which take no bounds or levels; derive a number"
)


def study_rows(table: Table, setting: Setting, names: Sequence[str], site: str = "") -> Rows:
    """Return all of a table's rows, with the variables that `Setting.needed` named."""
    frame = pl.DataFrame(height=table.height)
    declared: Levels = {}
    for name in names:
        if name in setting.derive:
            values = Evaluator(frame, {}, declared).values(parse_condition(setting.derive[name]))
        elif name == SITE and site and not table.has(SITE):
            values = pl.repeat(site, table.height, eager=True)
        else:
            values = table.column(name)
        if levels := setting.declared_levels(column(name)):
            declared[name] = levels
        if name in setting.variables:
            values = _as_declared(values.alias(name), setting.variables[name], setting)
        frame = frame.hstack([values.alias(name)])
    return Rows(frame, np.arange(table.height), declared=declared, site=site)


def refuse_outside(rows: Rows, setting: Setting, names: Sequence[str]) -> None:
    """Refuse rows that break a variable's declared bounds or levels."""
    for name in names:
        variable = setting.variables.get(name)
        if variable and _outside(rows.frame.get_column(name), variable).any():
            raise Refusal(OUTSIDE, name)


def _as_declared(values: pl.Series, variable: Variable, setting: Setting) -> pl.Series:
    if (variable.outside or setting.outside) == "missing":
        values = values.set(_outside(values, variable), None)
    if variable.missing:
        values = as_text(values).fill_null(variable.missing)
    if variable.levels and values.dtype == pl.String:
        # Filters and derivations see the study's spelling.
        spelled = pl.Series(variable.levels).gather(level_codes(values, variable.levels))
        values = values.zip_with(spelled.is_null(), spelled)
    return values


def _outside(values: pl.Series, variable: Variable) -> pl.Series:
    if not variable.levels and not variable.bounds:
        return pl.repeat(False, len(values), eager=True)
    if values.dtype == DATE:
        raise Refusal(BOUNDED_DATE, values.name)
    if not variable.bounds:
        levels = list(dict.fromkeys(filter(None, [*(variable.levels or []), variable.missing])))
        return level_codes(values, levels).is_null() & values.is_not_null()
    if values.dtype == pl.String:
        raise Refusal(TEXT_IN_NUMBERS, values.name)
    return ~values.cast(pl.Float64).is_between(*variable.bounds).fill_null(True)
