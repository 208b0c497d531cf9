"""A study's summaries at one site: what their names mean, and in which order they are computed."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import polars as pl

from trefed.data.linked.reasons import (
    AMBIGUOUS_NAME,
    NO_LINK,
    NO_LINKED_COLUMN,
    NOT_LINKED,
    READS_PERSON,
)
from trefed.data.readers.base import needing_extras
from trefed.data.readers.database import DatabaseReader
from trefed.data.tables import Table
from trefed.errors import Reason, Refusal, wording_of
from trefed.formula.names import folded
from trefed.formula.syntax import column
from trefed.options.linked import Summary
from trefed.options.study import Study

if TYPE_CHECKING:
    from trefed.data.linked.records import Records
    from trefed.data.linked.scan import Scan

Variables = Callable[[Sequence[str]], pl.DataFrame]
"""Gives some of the cohort's columns and derived variables, for all of its rows."""


@dataclass(frozen=True)
class Linked:
    """A table, the column that identifies its people, and its columns' units."""

    table: Table
    person: str | None
    units: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Links:
    """Computes each of a run's summaries once, with as few scans as their order allows.

    `find` opens one of the site's tables by name. `may_read` says whether the policy allows a
    summary, so that none is computed just for sharing a scan. `witness` is shown a digest of each,
    and refuses one that differs from what the run has used. `is_own` knows the name of the
    cohort's table. A site that `is_idle` has no rows, and reads nothing.
    """

    study: Study
    cohort: Linked
    find: Callable[[str], Linked]
    may_read: Callable[[str], bool] = lambda name: True
    witness: Callable[[str, bytes], None] | None = None
    is_own: Callable[[str], bool] = lambda name: False
    is_idle: bool = False
    _tables: dict[str, Linked] = field(default_factory=dict, init=False)
    _done: dict[tuple[str, bool], pl.Series | Refusal] = field(default_factory=dict, init=False)

    def column(self, name: str, variables: Variables, *, lenient: bool = False) -> pl.Series:
        """Return a summary, or one of its hidden pieces once it has been asked for."""
        if self.is_idle:
            return pl.Series(name, dtype=pl.Int8)
        if (name, lenient) not in self._done:
            self._compute(name, variables, lenient)
        found = self._done[name, lenient]
        if isinstance(found, Refusal):
            raise found
        return found

    def linked(self, name: str) -> Linked:
        """Return a table as it was when the run first used it."""
        if name not in self._tables:
            self._tables[name] = self.find(name)
        return self._tables[name]

    def _compute(self, wanted: str, variables: Variables, lenient: bool) -> None:
        """Compute a summary, and the study's others of its table that wait for nothing more."""
        summaries = self.study.summaries
        for earlier in self._awaited(wanted, lenient):
            self.column(earlier, variables, lenient=lenient)
        if (wanted, lenient) in self._done:
            return
        used = (
            name
            for options in self.study.analyses.values()
            if bool(options.privacy) == lenient
            for name in self.study.names(options)
        )
        batch = {
            name: summaries[name]
            for name in (wanted, *used)
            if name in summaries
            and summaries[name].table == summaries[wanted].table
            and (name, lenient) not in self._done
            and not self._awaited(name, lenient)
            and (name == wanted or self.may_read(name))
        }
        try:
            self._scan(batch, variables, lenient)
        except Refusal as refusal:
            for name in batch:
                self._done.setdefault((name, lenient), refusal)

    def _awaited(self, name: str, lenient: bool) -> list[str]:
        earlier = (k for k in self.study.needed([column(name)]) if k != name)
        return [k for k in earlier if self.study.summary(k) and (k, lenient) not in self._done]

    def _scan(self, batch: Mapping[str, Summary], variables: Variables, lenient: bool) -> None:
        with needing_extras():
            from trefed.data.linked.scan import Names, Scan

        table = next(iter(batch.values())).table
        linked, cohort, derived = self.linked(table), self.cohort, self.study.derive
        if not (cohort.person and linked.person):
            raise Refusal(NO_LINK, table)
        if not linked.table.has(linked.person):
            raise Refusal(NO_LINKED_COLUMN, f"{table}.{linked.person}")
        ids = (cohort.table.written if lenient else cohort.table.column)(cohort.person)
        read = [k for name, summary in batch.items() for k in summary.columns(name, derived)]
        records = _records(linked.table, [linked.person, *read], lenient)
        scan = None
        for name, summary in batch.items():
            scan = scan or Scan(records, linked.person, ids, self.study.codelists, lenient=lenient)
            try:
                theirs, ours = self._resolved(name, summary, linked)
                frame = variables(list(ours.values()))
                with _blamed_on(name, summary.variables(name, derived)):
                    scan.add(name, summary, Names(theirs, {k: frame[v] for k, v in ours.items()}))
            except Refusal as refusal:
                self._done[name, lenient] = refusal
            if scan.is_full or name == [*batch][-1]:
                self._keep(scan, table, lenient, has_rows=len(ids) > 0)
                scan = None

    def _keep(self, scan: "Scan", table: str, lenient: bool, *, has_rows: bool) -> None:
        found = scan.run()
        # Ids of two kinds would otherwise pass for people with no records.
        if found and has_rows and not (lenient or scan.found_any or scan.links_anyone()):
            raise Refusal(NOT_LINKED, table)
        for name, values in found.items():
            if self.witness:
                self.witness(f"{lenient:d} {name}", _digest(values))
            self._done[name, lenient] = values

    def _resolved(
        self, own: str, summary: Summary, linked: Linked
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Say which of a summary's names are the records' columns, and which the cohort's."""
        theirs, ours = {}, {}
        derived, records = summary.variables(own, self.study.derive), linked.table
        for written in summary.names:
            owner, name = summary.owner(written)
            if owner != "cohort" and records.has(name):
                if written in derived:
                    raise Refusal(AMBIGUOUS_NAME, name)
                if records.stored(name)[0] == records.stored(linked.person or "")[0]:
                    raise Refusal(READS_PERSON, written)
                theirs[written] = name
            elif owner != "records" and (written in derived or self._is_the_cohorts(name)):
                ours[written] = name
            else:
                table = self.cohort.table if owner == "cohort" else records
                full = f"{summary.table}.{name}" if owner == "either" else written
                raise Refusal(NO_LINKED_COLUMN, full, table.nearest(name))
        return theirs, ours

    def _is_the_cohorts(self, name: str) -> bool:
        return name not in self.study.derive and self.cohort.table.has(name)

    def cohort_columns(self, name: str) -> list[str]:
        """Return the real columns of the cohort's table that a variable reads as a summary."""
        if self.is_idle or not (summary := self.study.summary(name)):
            return []
        theirs, ours = self._resolved(name, summary, self.linked(summary.table))
        is_own = self.is_own(summary.table)
        return list(
            filter(self._is_the_cohorts, [*ours.values(), *(theirs.values() if is_own else ())])
        )

    def digest(self, name: str) -> str:
        """Return what a summary that has been computed is known by, whatever a study calls it."""
        found = self._done.get((name, False))
        return _digest(found).hex()[:16] if isinstance(found, pl.Series) else name

    def unit_of(self, name: str) -> str | None:
        """Return the unit that the site declares for the column whose values a summary takes."""
        summary = self.study.summaries[name]
        if not summary.value or summary.ranking[-1].kind != "name":
            return None
        owner, source = summary.owner(summary.ranking[-1].value)
        units = {} if owner == "cohort" else self.linked(summary.table).units
        return {folded(k): unit for k, unit in units.items()}.get(folded(source))


@contextmanager
def _blamed_on(summary: str, derived: Collection[str]) -> Iterator[None]:
    """Name the summary in a refusal if it uses derived variables, so that the site is discreet.

    Whether one holds numbers, text or nothing at all can rest on one person.
    """
    try:
        yield
    except Refusal as refusal:
        if not derived or refusal.subject == summary:
            raise
        reason = Reason(refusal.code, wording_of(refusal.code))
        raise Refusal(reason, f"{refusal.subject}, in {summary}") from None


def _records(table: Table, names: Sequence[str], lenient: bool) -> "Records":
    """Load only the engine that a table needs."""
    from trefed.data.linked.records import StoredRecords

    if isinstance(reader := table.reader, DatabaseReader):
        engine = "spark:SparkEngine" if reader.reading.spark else "postgres:PostgresEngine"
        return StoredRecords(table, resolve_name(f"{__package__}.{engine}")(reader))

    with needing_extras():
        from trefed.data.linked.embedded import file_records

    return file_records(table, names, lenient=lenient)


def _digest(values: pl.Series) -> bytes:
    return hashlib.sha256(values.hash().to_numpy().tobytes()).digest()
