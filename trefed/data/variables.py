"""From a table's columns to a study's variables: declared, derived, and with missing levels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from trefed.data.codings import Coding, coding_of
from trefed.data.columns import as_text
from trefed.data.completion import AS_IT_IS, Completion, Filling
from trefed.data.dates import DATE
from trefed.data.expressions import Evaluator
from trefed.data.linked.links import Links
from trefed.data.rows import Predictors, Rows, level_codes
from trefed.data.tables import Table
from trefed.data.text import MISSING, as_numbers
from trefed.errors import Reason, Refusal
from trefed.formula.inputs import SITE, TEXT_IN_NUMBERS, Levels
from trefed.formula.literals import level_name, level_number
from trefed.formula.syntax import column
from trefed.options.base import Options
from trefed.options.study import Setting, Study, Variable

OUTSIDE = Reason(
    "outside",
    "'{subject}' has values outside its declared bounds or levels; check its unit and coding "
    'there, or set outside = "missing"',
)
BOUNDED_DATE = Reason(
    "bounded_date", "'{subject}' holds dates, which take no bounds or levels; derive a number"
)

Read = Callable[[str], pl.Series]


def study_rows(
    table: Table,
    setting: Setting,
    names: Sequence[str],
    site: str = "",
    predictors: Predictors | None = None,
    completion: Completion = AS_IT_IS,
    links: Links | None = None,
) -> Rows:
    """Return all of a table's rows, with the variables that `Setting.needed` named.

    Without `links`, the table holds any summaries as columns.
    """

    codings: dict[str, Coding] = {}
    absent = frozenset(name for name in completion.may_lack if not table.has(name))

    def variables(wanted: Sequence[str]) -> pl.DataFrame:
        needed = setting.needed(map(column, wanted))
        return study_rows(table, setting, needed, site, links=links).frame

    def read(name: str) -> pl.Series:
        if links and setting.summary(name):
            return links.column(name, variables)
        # `site` is the site's name, unless the table has such a column.
        if name == SITE and site and not table.has(SITE):
            return pl.repeat(site, table.height, eager=True)
        if name in absent:
            return pl.repeat(None, table.height, dtype=pl.Int8, eager=True)
        values, coding = table.variable(name, setting.variables.get(name))
        if coding:
            codings[name] = coding
        return values

    rows = derive_rows(
        read,
        table.height,
        setting,
        names,
        site,
        codings=codings,
        predictors=predictors,
        fillings=completion.fillings,
    )
    rows.absent = absent
    if links:
        pieces = (k for name in names for k in setting.pieces(name))
        rows.frame = rows.frame.hstack([links.column(k.value, variables) for k in pieces])
        # The rules set a summary beside the cohort's columns that it was made from.
        read_too = {k for name in names for k in links.cohort_columns(name)} - {*names}
        rows.frame = rows.frame.hstack([table.column(k) for k in sorted(read_too)])
    return rows


def derive_rows(
    read: Read,
    height: int,
    setting: Setting,
    names: Sequence[str],
    site: str,
    *,
    codings: dict[str, Coding] | None = None,
    lenient: bool = False,
    predictors: Predictors | None = None,
    fillings: Mapping[str, Filling] = AS_IT_IS.fillings,
) -> Rows:
    """Make variables from the columns that `read` gives, as it adds theirs to `codings`.

    When `lenient`, a number is clipped to its bounds and an undeclared level is missing.
    """
    frame = pl.DataFrame(height=height)
    declared: Levels = {}
    codings = {} if codings is None else codings
    predictors, codelists = {} if predictors is None else predictors, setting.codelists
    for name in names:
        if asked := setting.prediction(name):
            so_far = Rows(
                frame, np.arange(height), declared=declared, codings=codings, codelists=codelists
            )
            values = predictors[asked.analysis].variable(asked, so_far)
        elif definition := setting.definition(name):
            evaluator = Evaluator(
                frame, {}, declared, codings, codelists=codelists, lenient=lenient
            )
            values = evaluator.values(definition)
            if coding := coding_of(definition, codings):
                codings[name] = coding
        else:
            values = read(name)
        if levels := setting.declared_levels(column(name)):
            declared[name] = levels
        if name in setting.variables:
            values = _as_declared(values.alias(name), setting.variables[name], setting, lenient)
        if name in fillings:
            values = fillings[name].into(values)
        frame = frame.hstack([values.alias(name)])
    return Rows(
        frame,
        np.arange(height),
        declared=declared,
        codings=codings,
        codelists=codelists,
        site=site,
        lenient=lenient,
        predictors=predictors,
    )


def with_value(rows: Rows, setting: Setting, name: str, value: float | str) -> Rows:
    """Set a variable to a number or a level in every row, and derive again what depends on it.

    A summary is of records, which stay as they were.
    """
    frame = rows.frame
    is_text = frame.schema[name] == pl.String
    given = level_name(value) if is_text else level_number(level_name(value))
    constant = pl.repeat(given, len(rows), dtype=pl.String if is_text else pl.Float64, eager=True)
    frame = frame.with_columns(constant.alias(name))
    names = setting.needed(map(column, frame.columns))
    changed = {k for k in names if k != name and name in setting.needed([column(k)])}
    # With its definition gone, a variable is read as it stands.
    again = setting.model_copy(update={"derive": {k: setting.derive[k] for k in changed}})
    made = derive_rows(
        frame.get_column,
        len(rows),
        again,
        names,
        rows.site,
        codings=dict(rows.codings),
        predictors=rows.predictors,
    )
    return replace(rows, frame=frame.with_columns(made.frame.select(changed)))


def leaves_out(study: Study, options: Options, site: str) -> bool:
    """Tell whether a condition on the site's name alone leaves all of a site's rows out."""
    for condition in study.conditions(options):
        names = study.needed([condition])
        if study.sources([condition]) == [SITE] and not any(map(study.prediction, names)):
            row = derive_rows(lambda name: pl.Series([site]), 1, study, names, site)
            if not row.holds(condition).any():
                return True
    return False


def refuse_outside(rows: Rows, setting: Setting, names: Sequence[str]) -> None:
    """Refuse rows that break a variable's declared bounds or levels."""
    for name in names:
        variable = setting.variables.get(name)
        if variable and _outside(rows.frame.get_column(name), variable).any():
            raise Refusal(OUTSIDE, name)


def _as_declared(
    values: pl.Series, variable: Variable, setting: Setting, lenient: bool
) -> pl.Series:
    if values.dtype == pl.String and not lenient:
        if variable.bounds:
            values = as_numbers(values, values.name)
        elif variable.levels:
            # Declared text keeps a word such as NA, which is missing unless it is a level.
            words = [word for word in MISSING if word not in variable.levels]
            values = values.set(values.is_in(words).fill_null(False), None)
    if (variable.outside or setting.outside) == "missing" or (lenient and variable.levels):
        values = values.set(_outside(values, variable), None)
    elif lenient and variable.bounds and values.dtype.is_numeric():
        values = values.cast(pl.Float64).clip(*variable.bounds)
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
