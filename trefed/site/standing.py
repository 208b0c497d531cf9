"""The standing approvals that checkers have granted. Those in the policy are the operator's."""

import time
from typing import Self

from trefed.formula.names import folded
from trefed.options.base import Options
from trefed.options.study import Study
from trefed.privacy.hashing import digest
from trefed.privacy.policy import StandingApproval
from trefed.protocol import Packed
from trefed.site.store import Store
from trefed.site.votes import Agreement

_DAY = 24 * 3600


class Granted(Packed):
    """It is known by the number of the `item` with which it was granted.

    Its `terms` are for the cohort's own table, and `linked` has the columns that summaries of each
    other table may name. Whatever was `masked`, or a method that was always `private`, stays so.
    """

    item: int
    terms: StandingApproval
    linked: dict[str, list[str]] = {}
    masked: bool = True
    private: list[str] = []
    checkers: int = 1
    by: str
    why: str
    since: float
    until: float

    @classmethod
    def of(cls, item: int, researcher: str, dataset: str, study: Study, agreed: Agreement) -> Self:
        """Return the approval of studies like one that checkers have read."""
        every, now = study.analyses.values(), time.time()
        methods = {options.method for options in every}
        any_column = all(vote.any_column for vote in agreed.votes)
        return cls(
            item=item,
            terms=StandingApproval(
                researcher=researcher,
                dataset=dataset,
                methods=sorted(methods),
                columns=None if any_column else sorted(study.all_columns()),
            ),
            linked=_linked(study, *every),
            masked=study.secure_aggregation,
            private=sorted(methods - {options.method for options in every if not options.privacy}),
            checkers=len(agreed.votes),
            by=agreed.by,
            why=agreed.why,
            since=now,
            until=now + _DAY * min(vote.days for vote in agreed.votes),
        )

    def covers(self, researcher: str | None, dataset: str, study: Study, options: Options) -> bool:
        """Tell whether it approves one analysis of a cohort."""

        def may_read(table: str, columns: list[str]) -> bool:
            named = set(map(folded, self.linked.get(table, ())))
            is_any = self.terms.columns is None
            return table in self.linked and (is_any or named.issuperset(map(folded, columns)))

        return (
            self.terms.covers(researcher, [dataset], options.method, study.columns(options))
            and all(may_read(*read) for read in _linked(study, options).items())
            and (study.secure_aggregation or not self.masked)
            and (options.privacy is not None or options.method not in self.private)
        )

    @property
    def fingerprint(self) -> bytes:
        """What a withdrawal names."""
        return digest("granted", self.pack())


def _linked(study: Study, *analyses: Options) -> dict[str, list[str]]:
    """Return the columns that some analyses' summaries of each table name."""
    read: dict[str, set[str]] = {}
    for name in (name for options in analyses for name in study.names(options)):
        if summary := study.summary(name):
            read.setdefault(summary.table, set()).update(summary.columns(name, study.derive))
    return {table: sorted(columns) for table, columns in read.items()}


class Standing:
    """The audit log says when each was granted and withdrawn."""

    def __init__(self, store: Store) -> None:
        self._run = store.connection.execute
        store.table("standing", "item INTEGER PRIMARY KEY, until REAL, granted BLOB")

    def in_force(self) -> list[Granted]:
        """Return those that have neither run out nor been withdrawn."""
        query = "SELECT granted FROM standing WHERE until > ? ORDER BY item"
        return [Granted.unpack(granted) for (granted,) in self._run(query, (time.time(),))]

    def grant(self, granted: Granted) -> None:
        """Add one."""
        self._run("DELETE FROM standing WHERE until <= ?", (time.time(),))
        row = granted.item, granted.until, granted.pack()
        self._run("INSERT INTO standing VALUES (?, ?, ?)", row)

    def withdraw(self, item: int) -> None:
        """End one. Analyses that it has admitted go on."""
        self._run("DELETE FROM standing WHERE item = ?", (item,))
