"""What waits for a site's output checker, and what they decided."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from trefed.errors import TrefedError
from trefed.privacy.checks import Finding
from trefed.privacy.hashing import digest
from trefed.protocol import Finished, Offer, Packed
from trefed.site.audit import Audit
from trefed.site.checker_view import Shown
from trefed.site.own_part import OwnPart
from trefed.site.store import Store
from trefed.site.store_faults import damaged
from trefed.site.votes import Choice, Vote

Kind = Literal["study", "reply", "blurring", "results"]

_AND_SO = {
    "blurred": ", blurred",
    "exact": ", exact",
    "rest": ", and the rest of its fit",
    "standing": ", with a standing approval",
}


class Item(Packed):
    """A whole `study` to approve, one `reply`, or the finished `results` of an analysis.

    The first of its `choices` is a plain approval. `withheld` names the sums that the rules have
    already blanked, in whole or in part. An analysis has a `parent` if it is a branch.
    """

    kind: Kind
    run: str
    round: int
    researcher: str | None
    dataset: str
    since: float | None = None
    choices: list[Choice] = ["approve", "reject"]
    analysis: str = ""
    parent: str = ""
    options: str = ""
    study: str = ""
    findings: list[Finding] = []
    offers: dict[str, Offer] = {}
    shown: list[Shown] = []
    withheld: list[str] = []
    finished: Finished | None = None
    own: OwnPart | None = None


@dataclass(frozen=True)
class Decision:
    """The answer of one person, or two."""

    choice: Choice
    by: str


def not_waiting(number: int) -> TrefedError:
    """Return the error for an item that has been decided, or never was."""
    return TrefedError(f"no item {number} is waiting for review")


class Reviews:
    """An item holds unmasked values, so it is erased once it is decided or lapses."""

    def __init__(self, store: Store) -> None:
        self._store, self._run = store, store.connection.execute
        store.table(
            "reviews",
            "number INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT, kind TEXT, item BLOB,"
            " approved INTEGER, by TEXT",
        )
        store.table("choices", "number INTEGER PRIMARY KEY, choice TEXT")
        store.table("votes", "vote BLOB PRIMARY KEY, spent INTEGER")
        self._run("CREATE INDEX IF NOT EXISTS reviews_by_run ON reviews (run, kind)")
        self._run(
            "CREATE INDEX IF NOT EXISTS reviews_waiting ON reviews (number, run)"
            " WHERE item IS NOT NULL"
        )

    def add(self, item: Item) -> int:
        """Queue an item, and return its number."""
        query = "INSERT INTO reviews (run, kind, item) VALUES (?, ?, ?)"
        self._run(query, (item.run, item.kind, item.pack()))
        return int(self._run("SELECT last_insert_rowid()").fetchone()[0])

    def last_number(self) -> int:
        """Return the highest number that has been given, or passed over."""
        query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'reviews'"
        return int(self._run(query).fetchone()[0])

    def pass_over(self, last: int) -> None:
        """Give no item a number up to `last`, since a checker may know another item by it."""
        if last > self.last_number():
            self._run("INSERT INTO reviews (number) VALUES (?)", (last,))
            self._run("DELETE FROM reviews WHERE number = ?", (last,))

    def of_study(self, run: str) -> int | None:
        """Return the number of a run's study, if it has been queued and has not lapsed."""
        query = (
            "SELECT number FROM reviews WHERE run = ? AND kind = 'study'"
            " AND (item IS NOT NULL OR approved IS NOT NULL)"
        )
        return next((int(number) for (number,) in self._run(query, (run,)).fetchall()), None)

    def runs_by_item(self) -> dict[int, str]:
        """Return the run of each undecided item."""
        query = "SELECT number, run FROM reviews WHERE item IS NOT NULL ORDER BY number"
        return dict(self._run(query).fetchall())

    def run_of(self, number: int) -> str:
        """Return the run of any item."""
        return str(self._run("SELECT run FROM reviews WHERE number = ?", (number,)).fetchone()[0])

    def last_heard(self, run: str) -> float:
        """Return when a run last sent a request, or 0 if it has been forgotten."""
        (written,) = self._run("SELECT max(written) FROM runs WHERE run = ?", (run,)).fetchone()
        return float(written or 0)

    def waiting(self) -> dict[int, Item]:
        """Return the undecided items by number."""
        return {number: self.item(number) for number in self.runs_by_item()}

    def packed(self, number: int) -> bytes | None:
        """Return an undecided item as it is stored."""
        found = self._run("SELECT item FROM reviews WHERE number = ?", (number,)).fetchone()
        return found[0] if found else None

    def item(self, number: int) -> Item:
        """Return an undecided item."""
        if (packed := self.packed(number)) is None:
            raise not_waiting(number)
        try:
            return Item.unpack(packed)
        except (ValueError, TypeError):
            raise damaged(self._store.path) from None

    def decision(self, number: int) -> Decision | None:
        """Return what was decided, if anything."""
        query = "SELECT approved, by, choice FROM reviews LEFT JOIN choices USING (number)"
        approved, by, choice = self._run(f"{query} WHERE number = ?", (number,)).fetchone()
        if approved is None:
            return None
        return Decision(choice or ("approve" if approved else "reject"), by)

    def decide(self, number: int, *, approved: bool, by: str, why: str) -> None:
        """Approve an item plainly, or reject it, at a site that has no desk."""
        self.record(number, self.item(number).choices[0] if approved else "reject", by, why)

    def record(
        self, number: int, choice: Choice, by: str, why: str, proof: Mapping[str, object] = {}
    ) -> None:
        """Record a decision and log it. The reason stays at the site."""
        item, approved = self.item(number), choice != "reject"
        query = "UPDATE reviews SET item = NULL, approved = ?, by = ? WHERE number = ?"
        self._run(query, (approved, by, number))
        self._run("INSERT INTO choices VALUES (?, ?)", (number, choice))
        what = f"item {number} ({item.kind}){_AND_SO.get(choice, '')}"
        Audit(self._store).add(
            "decision",
            f"{by} {'approved' if approved else 'rejected'} {what}: {why}",
            run=item.run,
            round=item.round,
            analysis=item.analysis,
            item=number,
            approved=approved,
            choice=choice,
            by=by,
            why=why,
            findings=[str(found.refused) for found in item.findings],
            **proof,
        )
        self._store.scrub()

    def lapse(self, number: int, because: str) -> None:
        """Clear an item on which nothing hangs any more."""
        item = self.item(number)
        self._run("UPDATE reviews SET item = NULL WHERE number = ?", (number,))
        summary = f"item {number} ({item.kind}) lapsed, because {because}"
        Audit(self._store).add(
            "decision", summary, run=item.run, analysis=item.analysis, item=number
        )
        self._store.scrub()

    def of_ended_runs(self) -> list[int]:
        """Return the undecided items of runs that the site will never answer again."""
        return [k for k, run in self.runs_by_item().items() if self._store.has_ended(run)]

    def note(self, vote: Vote, *, spent: bool = False) -> bool:
        """Remember a vote, which is `spent` if it can count no more. Tell whether it is new."""
        mark = digest("cast", vote.pack())
        is_new = self._run("INSERT OR IGNORE INTO votes VALUES (?, 0)", (mark,)).rowcount > 0
        if spent:
            self._run("UPDATE votes SET spent = 1 WHERE vote = ?", (mark,))
        return is_new

    def is_spent(self, vote: Vote) -> bool:
        """Tell whether a vote can count no more."""
        query = "SELECT 1 FROM votes WHERE vote = ? AND spent"
        return bool(self._run(query, (digest("cast", vote.pack()),)).fetchall())
