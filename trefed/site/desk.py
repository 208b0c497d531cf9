"""The desk: the one file that a site's checkers read and write.

The node puts out what waits and what has been done, and checkers leave their votes. It holds no
key, mask or sketch, and is never locked while the node computes. The node can make it again from
its store, so a lost desk costs only the votes that the node had yet to take.
"""

import json
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trefed.errors import TrefedError
from trefed.privacy.hashing import digest
from trefed.privacy.policy import Policy
from trefed.protocol import Packed
from trefed.site.reviews import Item, Kind, not_waiting
from trefed.site.standing import Granted
from trefed.site.store_faults import StoreError, explained
from trefed.site.study_log import StudyLog
from trefed.site.votes import Agreement, Vote

FILE = "desk.db"
FORMAT = 1
_TABLES = f"""
    CREATE TABLE IF NOT EXISTS items (number INTEGER PRIMARY KEY, run TEXT, kind TEXT,
        researcher TEXT, analysis TEXT, findings INTEGER, since REAL, heard REAL, item BLOB);
    CREATE TABLE IF NOT EXISTS votes (n INTEGER PRIMARY KEY AUTOINCREMENT, item INTEGER, vote BLOB);
    CREATE TABLE IF NOT EXISTS studies (run TEXT PRIMARY KEY, began TEXT, researcher TEXT,
        words TEXT, log BLOB);
    CREATE INDEX IF NOT EXISTS studies_by_time ON studies (began);
    CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value);
    PRAGMA user_version = {FORMAT};
"""


class Spent(Packed):
    """What a dataset's `analyses` with differential privacy have cost together."""

    dataset: str
    epsilon: float
    delta: float
    analyses: int


class Overview(Packed):
    """The policy that the node runs under, and what lasts from one study to the next."""

    policy: Policy
    granted: list[Granted] = []
    spent: list[Spent] = []


@dataclass(frozen=True)
class Queued:
    """An item's line in the queue. `heard` is when its run last sent a request.

    That is 0 if the run has ended. A study's `analysis` names them all.
    """

    votes: list[Vote]
    number: int
    run: str
    kind: Kind
    researcher: str | None
    analysis: str
    findings: int
    since: float
    heard: float


def fingerprint_of(packed: bytes) -> bytes:
    """Return what ties a vote to exactly the item that its checker saw."""
    return digest("item", packed)


class Desk:
    """If the folder's group may write to it, so may it to the file."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._lock = threading.RLock()
        self._open()

    def _open(self) -> None:
        if not self.path.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
            self.path.chmod(0o660 if self.path.parent.stat().st_mode & 0o020 else 0o600)
        self._file = self.path.stat().st_ino
        with explained(self.path):
            self._connection = sqlite3.connect(
                self.path, timeout=20, isolation_level=None, check_same_thread=False
            )
            self._run = self._connection.execute
            (found,) = self._run("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise StoreError(f"{self.path} was written by a later trefed; upgrade to open it")
            self._connection.executescript(f"""
                PRAGMA journal_mode = WAL;
                PRAGMA secure_delete = ON;
                PRAGMA temp_store = MEMORY;
                {_TABLES if found < FORMAT else ""}
            """)

    @contextmanager
    def _using(self, begin: str = "BEGIN", *, durable: bool = False) -> Iterator[None]:
        with self._lock, explained(self.path):
            if self._connection.in_transaction:
                yield
                return
            if not self.path.exists() or self.path.stat().st_ino != self._file:
                self._connection.close()
                self._open()
            self._run(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._connection:
                self._run(begin)
                yield

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Make some changes together."""
        with self._using("BEGIN IMMEDIATE"):
            yield

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._using():
            return self._run(query, values).fetchall()

    def queue(self) -> list[Queued]:
        """Return what the node is holding, oldest first."""
        query = (
            "SELECT number, run, kind, researcher, analysis, findings, since, heard FROM items"
            " ORDER BY number"
        )
        with self._using():
            votes, rows = defaultdict[int, list[Vote]](list), self._rows(query)
            for vote in self.votes().values():
                votes[vote.item].append(vote)
            return [Queued(votes[row[0]], *row) for row in rows]

    def item(self, number: int) -> tuple[Item, bytes]:
        """Return an item, and the fingerprint that a vote on it must carry."""
        query = "SELECT item FROM items WHERE number = ?"
        for (packed,) in self._rows(query, number) if 0 < number < 2**63 else ():
            return Item.unpack(packed), fingerprint_of(packed)
        raise not_waiting(number)

    def votes(self) -> dict[int, Vote]:
        """Return the votes in the order in which they were cast. What is no vote is passed over."""
        found = {}
        for place, packed in self._rows("SELECT n, vote FROM votes ORDER BY n"):
            try:
                found[place] = Vote.unpack(packed)
            except (ValueError, TypeError):
                continue
        return found

    def cast(self, vote: Vote, needed: int) -> Agreement | None:
        """Leave a vote for the node. Return the decision, if it makes one."""
        with self._using("BEGIN IMMEDIATE", durable=True):
            before = [other for other in self.votes().values() if other.item == vote.item]
            if vote.choice != "withdraw":
                self._check(vote, Agreement.among(before, needed))
            self._run("INSERT INTO votes (item, vote) VALUES (?, ?)", (vote.item, vote.pack()))
        return Agreement.among([*before, vote], needed)

    def _check(self, vote: Vote, settled: Agreement | None) -> None:
        item, fingerprint = self.item(vote.item)
        if settled:
            raise TrefedError(f"{settled.by} has already decided item {vote.item}")
        if vote.seen != fingerprint:
            raise TrefedError(f"item {vote.item} is not the one that you read; open it again")
        if vote.choice not in item.choices:
            raise TrefedError(f"item {vote.item} allows only: {', '.join(item.choices)}")

    def studies(self, words: str = "", first: int = 0, most: int = -1) -> list[StudyLog]:
        """Return some of the studies that mention some words, newest first."""
        query = (
            "SELECT log FROM studies WHERE instr(words, ?) ORDER BY began DESC, run"
            " LIMIT ? OFFSET ?"
        )
        return [StudyLog.unpack(log) for (log,) in self._rows(query, words.casefold(), most, first)]

    def count_studies(self, words: str = "") -> int:
        """Count the studies that mention some words."""
        query = "SELECT count(*) FROM studies WHERE instr(words, ?)"
        return int(self._rows(query, words.casefold())[0][0])

    def studies_before(self, study: StudyLog) -> int:
        """Count the same researcher's earlier studies."""
        query = "SELECT count(*) FROM studies WHERE researcher = ? AND began < ?"
        return int(self._rows(query, study.researcher, study.began)[0][0])

    def study(self, run: str) -> StudyLog | None:
        """Return one study."""
        found = self._rows("SELECT log FROM studies WHERE run = ?", run)
        return StudyLog.unpack(found[0][0]) if found else None

    def note(self, name: str) -> bytes | float | str | None:
        """Return one of the node's notes."""
        found = self._rows("SELECT value FROM notes WHERE name = ?", name)
        return found[0][0] if found else None

    def overview(self) -> Overview | None:
        """Return the node's overview, unless it has never been here."""
        packed = self.note("overview")
        return Overview.unpack(packed) if isinstance(packed, bytes) else None

    # The rest is for the node.

    def put_note(self, name: str, value: bytes | float | str) -> None:
        """Keep a note."""
        self._rows("REPLACE INTO notes VALUES (?, ?)", name, value)

    def runs_by_item(self) -> dict[int, str]:
        """Return the run of each item that has been put out."""
        return dict(self._rows("SELECT number, run FROM items"))

    def put_item(self, number: int, item: Item, packed: bytes, heard: float) -> None:
        """Put an item out."""
        # The rules have already dealt with a blank.
        rules = len({found.refused.code for found in item.findings} - {"blanked"})
        about = item.analysis or ", ".join(json.loads(item.study)["analyses"])
        head = number, item.run, item.kind, item.researcher, about, rules
        row = *head, item.since or heard or time.time(), heard, packed
        self._rows("REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)

    def hear(self, run: str) -> None:
        """Note that a run is alive."""
        self._rows("UPDATE items SET heard = ? WHERE run = ?", time.time(), run)

    def put_study(self, study: StudyLog) -> None:
        """Keep a study's log."""
        people = (decided.by for decided in study.decisions)
        named = study.run, study.began[:10], study.researcher, study.dataset
        words = "\n".join(dict.fromkeys([*named, *study.analyses, *people])).casefold()
        row = study.run, study.began, study.researcher, words, study.pack()
        self._rows("REPLACE INTO studies VALUES (?, ?, ?, ?, ?)", *row)

    def clear_studies(self) -> None:
        """Forget every study's log."""
        self._rows("DELETE FROM studies")

    def drop_vote(self, place: int) -> None:
        """Remove a vote."""
        self._rows("DELETE FROM votes WHERE n = ?", place)

    def erase(self, numbers: Iterable[int]) -> None:
        """Remove some items, and leave no copy of their figures in the file or its log."""
        with self._lock, explained(self.path):
            with self.changing():
                for number in numbers:
                    self._run("DELETE FROM items WHERE number = ?", (number,))
                # SQLite zeroes a deleted row, but not what it left behind in moving one.
                self._run("CREATE TEMP TABLE spare AS SELECT * FROM items")
                self._run("DELETE FROM items")
                self._run("INSERT INTO items SELECT * FROM spare")
                self._run("DROP TABLE spare")
            self._run("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
