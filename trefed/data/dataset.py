"""A table with what its site says about it, and the choice of an analysis's rows from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from trefed.arrays import Integers
from trefed.data.completion import AS_IT_IS, Completion
from trefed.data.linked.links import Linked, Links
from trefed.data.rows import Predictors, Rows, dense_codes
from trefed.data.tables import Table
from trefed.data.variables import refuse_outside, study_rows
from trefed.errors import Reason, Refusal
from trefed.formula.inputs import SITE, Input
from trefed.formula.names import folded
from trefed.formula.syntax import Node
from trefed.options.base import Options
from trefed.options.study import Study
from trefed.options.variables import VariablesOptions

NO_PERSON = Reason("no_person", "the person column '{subject}' has missing values")
WRONG_UNIT = Reason("wrong_unit", "it records '{subject}' in another unit than the study's")

RowOrder = Callable[[Rows], Integers | None]


@dataclass
class Dataset:
    """One of a site's tables. With no `person` column, each row is a person.

    As a run's cohort it has `links` to the site's other tables.
    """

    table: Table
    person: str | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    is_real: bool = False
    links: Links | None = None
    _read_for: Study | None = field(default=None, init=False, repr=False, compare=False)

    def select(
        self,
        study: Study,
        options: Options,
        site: str,
        row_order: RowOrder = lambda rows: None,
        predictors: Predictors | None = None,
        completion: Completion = AS_IT_IS,
    ) -> Rows:
        """Return the complete cases that pass the study's filters, in `row_order` if it has one.

        There may be none, and then the site's sums are zeros.
        """
        person = self.person_in(study)
        if study is not self._read_for:
            # A file is read once for the whole study, not once for each analysis.
            self.table.prefetch([*study.all_columns(), *filter(None, [person])])
            self._read_for = study
        names = study.names(options)
        self.check_units(study, options)

        def kept(rows: Rows, chosen: Integers | None) -> Rows:
            if chosen is None:
                return rows
            if options is [*study.analyses.values()][-1] and completion is AS_IT_IS:
                # No other analysis is yet to use the table's columns, so the copy replaces them.
                self.table.release(set(study.columns(options)) - {person})
            return rows.move(chosen)

        def is_awaited(node: Node) -> bool:
            return any(name in study.needed([node]) for name in completion.awaited)

        rows = study_rows(self.table, study, names, site, predictors, completion, self.links)
        rows.people = self.people(person)
        for condition in study.conditions(options):
            holds = rows.holds(condition)
            if is_awaited(condition):
                holds = holds | rows.values(condition).is_null().to_numpy()
            rows.excluded.append(rows.persons[~holds])
            rows = kept(rows, None if holds.all() else np.flatnonzero(holds))
        refuse_outside(rows, study, names)
        inputs = [item for item in study.inputs(options) if not is_awaited(item.node)]
        rows = kept(rows, _complete_cases(rows, inputs))
        return kept(rows, row_order(rows))

    def stand_in(self, study: Study) -> Self:
        """Return a dataset with the study's columns and no rows, having read nothing."""
        names = {*study.all_columns() - {SITE}, *filter(None, [self.person_in(study)])}
        # Names that differ only in case find one column.
        columns = {folded(name): name for name in sorted(names)}.values()
        table = Table(pl.DataFrame(schema=dict.fromkeys(columns, pl.Null)))
        links = Links(study, Linked(table, None), lambda name: Linked(table, None), is_idle=True)
        return replace(self, table=table, units={}, links=links)

    def for_study(self, study: Study) -> Self:
        """Return the dataset, narrowed to what a study may read of it if it is in a database."""
        names = {*study.all_columns(), *filter(None, [self.person_in(study)])}
        for options in study.analyses.values():
            names.update(study.linked_columns(options))
            if isinstance(options, VariablesOptions):
                if not options.columns:
                    return self
                names.update(options.columns)
        table = self.table.narrowed(names, is_keyed=self.person is not None)
        return self if table is self.table else replace(self, table=table)

    def as_linked(self, study: Study) -> Linked:
        """Return what a summary needs to know of it."""
        return Linked(self.table, self.person_in(study), self.units)

    def check_units(self, study: Study, options: Options) -> None:
        """Refuse a column that the site records in another unit than the study's."""
        units = {folded(name): unit for name, unit in self.units.items()}
        for name in study.names(options):
            unit = study.variables[name].unit if name in study.variables else None
            stated = None if name in study.derive else units.get(folded(name))
            if unit and self.links and study.summary(name):
                stated = self.links.unit_of(name)
            if unit and stated not in (None, unit):
                raise Refusal(WRONG_UNIT, name)

    def person_in(self, study: Study) -> str | None:
        """Return the person column. Only in a simulation may a study name it.

        A study that lumped people together could double what one of them adds to a clipped sum,
        and would read a column that the policy has not allowed.
        """
        return self.person or (None if self.is_real else study.cohort.person)

    def people(self, person: str | None) -> Integers | None:
        """Number each row's person, or return None where each row is one."""
        if person is None:
            return None
        ids = self.table.column(person)
        if ids.has_nulls():
            raise Refusal(NO_PERSON, person)
        return dense_codes(ids)


def _complete_cases(rows: Rows, inputs: list[Input]) -> Integers | None:
    """Return the rows that have every required input, unless all do. Note the others."""
    missing = np.zeros(len(rows), bool)
    first = np.zeros(len(rows), np.int32)
    for position, item in enumerate(inputs):
        if item.required and (values := rows.values(item.node)).has_nulls():
            lacking = values.is_null().to_numpy()
            first[lacking & ~missing] = position
            missing |= lacking
    if not missing.any():
        return None
    rows.first_lacking = first[missing]
    rows.dropped, rows.eligible = rows.persons[missing], rows.positions
    return np.flatnonzero(~missing)
