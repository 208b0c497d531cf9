"""A table with what its site says about it, and the choice of an analysis's rows from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from trefed.arrays import Integers
from trefed.data.rows import Rows, dense_codes, level_codes
from trefed.data.tables import Table
from trefed.errors import Reason, Refusal, nearest
from trefed.formula.inputs import SITE, TEXT_IN_NUMBERS, Input
from trefed.options.base import Options
from trefed.options.study import Study, Variable

MISSING_COLUMN = Reason("missing_column", "it has no column '{subject}'")
EMPTY_DATASET = Reason("empty_dataset", "its dataset is empty")
EMPTY_COLUMN = Reason(
    "empty_column", "it has no rows to use: '{subject}' is missing in all of them"
)
NO_ROWS = Reason("no_rows", "it has no rows left after `where` and missing values")
NO_PERSON = Reason("no_person", "the person column '{subject}' has missing values")
WRONG_UNIT = Reason("wrong_unit", "it records '{subject}' in another unit than the study's")
OUTSIDE = Reason(
    "outside",
    "'{subject}' has values outside its declared bounds or levels; check its unit and coding "
    'there, or set outside = "missing"',
)


@dataclass
class Dataset:
    """One of a site's tables. With no `person` column, each row is a person."""

    table: Table
    person: str | None = None
    units: Mapping[str, str] = field(default_factory=dict)

    def select(self, study: Study, options: Options, site: str) -> Rows:
        """Return the complete cases that pass the study's filters."""
        if not self.table.height:
            raise Refusal(EMPTY_DATASET)
        names = study.columns(options)
        frame = pl.DataFrame([self._column(name, site) for name in names])
        declared = {name: study.variables[name] for name in names if name in study.variables}
        strict = {}
        for name, variable in declared.items():
            if variable.unit and self.units.get(name, variable.unit) != variable.unit:
                raise Refusal(WRONG_UNIT, name)
            if (variable.outside or study.outside) == "missing":
                frame = frame.with_columns(frame[name].set(_outside(frame[name], variable), None))
            else:
                strict[name] = variable

        people = self.people(self.person or study.cohort.person)
        rows = Rows(frame, np.arange(self.table.height), people)
        for condition in study.conditions(options):
            rows = rows.take(np.flatnonzero(rows.holds(condition)))
        for name, variable in strict.items():
            if _outside(rows.frame[name], variable).any():
                raise Refusal(OUTSIDE, name)
        return _complete_cases(rows, study.inputs(options))

    def people(self, person: str | None) -> Integers | None:
        """Number each row's person, or return None where each row is one."""
        if person is None:
            return None
        ids = self._column(person)
        if ids.has_nulls():
            raise Refusal(NO_PERSON, person)
        return dense_codes(ids)

    def _column(self, name: str, site: str | None = None) -> pl.Series:
        if name in self.table.names:
            return self.table.column(name)
        if name == SITE and site:
            return pl.repeat(site, self.table.height, eager=True).alias(SITE)
        # In a file with no header, the first row's values stand as names.
        names = [known for known in self.table.names if known.isidentifier()]
        raise Refusal(MISSING_COLUMN, name, nearest(name, names))


def _outside(values: pl.Series, variable: Variable) -> pl.Series:
    if variable.levels:
        return level_codes(values, variable.levels).is_null() & values.is_not_null()
    if not variable.bounds:
        return pl.repeat(False, len(values), eager=True)
    if values.dtype == pl.String:
        raise Refusal(TEXT_IN_NUMBERS, values.name)
    return ~values.is_between(*variable.bounds).fill_null(True)


def _complete_cases(rows: Rows, inputs: list[Input]) -> Rows:
    if not len(rows):
        raise Refusal(NO_ROWS)
    missing = np.zeros(len(rows), bool)
    for item in inputs:
        if item.required and (values := rows.values(item.node)).has_nulls():
            if values.null_count() == len(rows):
                raise Refusal(EMPTY_COLUMN, item.node.label)
            missing |= values.is_null().to_numpy()
    if not missing.any():
        return rows
    if missing.all():
        raise Refusal(NO_ROWS)
    rows.dropped = (rows.positions if rows.people is None else rows.people)[missing]
    return rows.take(np.flatnonzero(~missing))
