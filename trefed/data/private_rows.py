"""An analysis's rows under differential privacy.

What becomes of a row depends on that person's rows alone, and nothing in the data causes a
refusal: types come from the study, a number is clipped to its bounds, and any other value that
does not fit becomes missing.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from trefed.data.columns import as_text
from trefed.data.dataset import Dataset
from trefed.data.dates import DATE, from_days, is_impossible
from trefed.data.declared import is_usable, level_values
from trefed.data.rows import Rows, dense_codes, level_codes
from trefed.data.variables import derive_rows
from trefed.errors import Reason, Refusal
from trefed.formula.inputs import SITE
from trefed.formula.syntax import column
from trefed.options.base import Options
from trefed.options.study import Study

OWN_SITE_COLUMN = Reason(
    "own_site_column", "it has a column named 'site', whose levels must be under [variables]"
)


def private_rows(dataset: Dataset, study: Study, options: Options, site: str) -> Rows:
    """Return the complete cases that pass the study's filters. There may be none."""
    table = dataset.table
    dataset.check_units(study, options)

    # Summaries are computed once for all the private analyses, and so are read alike for all.
    dates, links = study.dates(options), dataset.links
    all_dates = {k for one in study.analyses.values() if one.privacy for k in study.dates(one)}

    def variables(wanted: Sequence[str]) -> pl.DataFrame:
        names = study.needed(map(column, wanted))
        given = partial(read, dates=all_dates)
        return derive_rows(given, table.height, study, names, site, lenient=True).frame

    def read(name: str, dates: set[str] = dates) -> pl.Series:
        variable, summary = study.variables.get(name), study.summary(name)
        if name == SITE and not (variable and variable.levels and table.has(SITE)):
            if table.has(SITE):
                raise Refusal(OWN_SITE_COLUMN)
            return pl.repeat(site, table.height, eager=True)
        if summary and links:
            values = links.column(name, variables, lenient=True)
        else:
            values = table.values(name, variable)
        if variable and variable.levels:
            numeric = values.dtype.is_numeric()
            codes = level_codes(values if numeric else as_text(values), variable.levels)
            return level_values(variable.levels).gather(codes)
        if variable and variable.bounds:
            return _numbers(values)
        if summary and summary.counts:
            return values
        if name not in dates:
            return as_text(values)
        return _dates(from_days(values) if summary and values.dtype.is_float() else values)

    rows = derive_rows(read, table.height, study, study.names(options), site, lenient=True)
    keep = np.ones(len(rows), bool)
    if person := dataset.person_in(study):
        ids = as_text(table.values(person))
        rows.people, keep = dense_codes(ids.fill_null("")), ids.is_not_null().to_numpy()
    for condition in study.conditions(options):
        holds = rows.holds(condition)
        rows.excluded.append(rows.persons[keep & ~holds])
        keep = keep & holds
    eligible = keep
    for item in study.inputs(options):
        keep = keep & is_usable(rows, study, item)
    rows.dropped = rows.persons[eligible & ~keep]
    return rows.take(np.flatnonzero(keep))


def _numbers(values: pl.Series) -> pl.Series:
    if not values.dtype.is_numeric():
        text = as_text(values).str.to_lowercase()
        values = text.replace({"true": "1", "false": "0"})
    return values.cast(pl.Float64, strict=False).fill_nan(None)


def _dates(values: pl.Series) -> pl.Series:
    if values.dtype != DATE:
        values = as_text(values).str.head(10).str.to_date("%Y-%m-%d", strict=False).cast(DATE)
    return values.set(is_impossible(values), None)
