"""What a site must remember across restarts, in one SQLite file."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgpack

from trefed.arrays import AnyArray
from trefed.errors import StudyError
from trefed.protocol import pack_array, unpack_array
from trefed.site.store_faults import StoreError, damaged, explained

FILE = "state.db"
KEEP_RUNS_FOR = 14 * 24 * 3600
_MOST_LOG_KEPT = 2**24
_SECRET_TABLES = ("runs", "reviews")

# The statements that take a store to each format from the one before. SQLite 3.34 must know them.
_MIGRATIONS = [
    [
        "CREATE TABLE IF NOT EXISTS runs"
        " (run TEXT, key TEXT, written REAL, value BLOB NOT NULL, PRIMARY KEY (run, key))",
        "CREATE TABLE IF NOT EXISTS ended (run TEXT PRIMARY KEY)",
    ],
    [
        "CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
        "CREATE TABLE sketches (content BLOB PRIMARY KEY, sketch BLOB NOT NULL)",
        "CREATE TABLE measures (n INTEGER PRIMARY KEY, name BLOB UNIQUE, owner BLOB,"
        " content BLOB, settled INTEGER DEFAULT 1, withdrawn INTEGER DEFAULT 0)",
        "CREATE TABLE cohorts (question BLOB, name BLOB, rows INTEGER)",
        # `History.take_over_row_sets` empties these, once it has each dataset to hand.
        "CREATE TABLE IF NOT EXISTS row_set_bits (digest BLOB PRIMARY KEY, bits BLOB)",
        "CREATE TABLE IF NOT EXISTS row_sets (dataset TEXT, size INTEGER, owner BLOB, kind TEXT,"
        " label TEXT, columns TEXT, digest BLOB, extract BLOB)",
        "DROP TABLE IF EXISTS row_set_owners",
        # A run cannot go on under another version, and what it stored is secret.
        "INSERT OR IGNORE INTO ended SELECT run FROM runs",
        "DELETE FROM runs",
    ],
]
FORMAT = len(_MIGRATIONS)


class Store:
    """Bytes by run and key. With no folder it lives in memory, for the embedded engine.

    One that is `read_only` needs no write access, and stays in the format that it has.
    `after_commit` is part of each transaction: if it raises, the caller must let nothing leave.
    """

    def __init__(self, folder: Path | None, *, read_only: bool = False, file: str = FILE) -> None:
        self.folder, self.read_only = folder, read_only
        self.path = folder / file if folder else Path(":memory:")
        self._lock = threading.RLock()
        self._replies: dict[str, tuple[bytes, bytes]] = {}
        self.holds_erased, self.keeps_runs_for = False, KEEP_RUNS_FOR
        self.after_commit: Callable[[], None] = lambda: None
        if folder and not read_only and not self.path.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
        self._file = self.path.stat() if folder else None
        with explained(self.path):
            self.connection = sqlite3.connect(
                _for_reading(self.path) if read_only else self.path,
                uri=read_only,
                timeout=600,
                isolation_level=None,
                check_same_thread=False,
            )
            if self._format() > FORMAT:
                raise StudyError(f"{self.path} was written by a later trefed; upgrade to open it")
            if not read_only:
                self._prepare()

    def _format(self) -> int:
        return int(self.connection.execute("PRAGMA user_version").fetchone()[0])

    def _prepare(self) -> None:
        self.connection.executescript(f"""
            PRAGMA page_size = {4096 if self.folder else 65536};
            PRAGMA journal_mode = WAL;
            PRAGMA journal_size_limit = {_MOST_LOG_KEPT};
            PRAGMA synchronous = FULL;
            PRAGMA secure_delete = {"ON" if self.folder else "OFF"};
        """)
        if self._format() < FORMAT:
            with self.transaction():
                for statements in _MIGRATIONS[self._format() :]:
                    for statement in statements:
                        self.connection.execute(statement)
                self.connection.execute(f"PRAGMA user_version = {FORMAT}")

    def table(self, name: str, columns: str) -> None:
        """Make a table at its first use. A read-only store that lacks it gets an empty stand-in."""
        if not self.read_only:
            self.connection.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
        elif not self._has_table(name):
            self.connection.execute("PRAGMA temp_store = MEMORY")
            self.connection.execute(f"CREATE TEMP TABLE {name} ({columns})")

    def _has_table(self, name: str) -> bool:
        return bool(self.connection.execute(f"PRAGMA table_info({name})").fetchall())

    def check(self) -> None:
        """Read the whole file, and raise if its structure is damaged."""
        with explained(self.path):
            if self.connection.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                raise damaged(self.path)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Shut out other threads and processes, then commit everything or nothing."""
        with self._lock, explained(self.path):
            self._check_in_place()
            with self.connection:
                self.connection.execute("BEGIN IMMEDIATE")
                yield
            self.after_commit()
            if self.holds_erased:
                self.scrub()

    def _check_in_place(self) -> None:
        """SQLite would go on writing to a file that has been deleted."""
        if self._file and not (
            self.path.exists() and os.path.samestat(self._file, self.path.stat())
        ):
            raise StoreError(f"{self.path} was removed or replaced while it was in use")

    def scrub(self) -> None:
        """Leave no copy of what has been deleted, once the transaction in progress commits.

        SQLite zeroes a deleted row, but not what it left behind when it moved the row between
        pages, nor the write-ahead log. So the tables are written afresh and the log is emptied.
        If the disk is too full or a reader stays too long, `holds_erased` says so, and the next
        transaction tries again.
        """
        self.holds_erased = self.folder is not None
        if self.holds_erased and not self.connection.in_transaction:
            run = self.connection.execute
            with self._lock, suppress(sqlite3.OperationalError):
                with self.connection:
                    run("BEGIN IMMEDIATE")
                    for table in filter(self._has_table, _SECRET_TABLES):
                        run(f"CREATE TABLE spare AS SELECT * FROM {table} ORDER BY rowid")
                        run(f"DELETE FROM {table}")
                        run(f"INSERT INTO {table} SELECT * FROM spare ORDER BY rowid")
                        run("DROP TABLE spare")
                self.holds_erased = bool(run("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])

    def get(self, run: str, key: str) -> bytes | None:
        """Return a stored value."""
        query = "SELECT value FROM runs WHERE run = ? AND key = ?"
        row = self.connection.execute(query, (run, key)).fetchone()
        return bytes(row[0]) if row else None

    def put(self, run: str, key: str, value: bytes) -> None:
        """Store a value."""
        row = run, key, time.time(), value
        self.connection.execute("REPLACE INTO runs VALUES (?, ?, ?, ?)", row)

    def put_reply(self, run: str, request: bytes, reply: bytes) -> None:
        """Store a run's latest reply. In memory SQLite would only add copies of it."""
        if self.folder:
            self.put(run, "reply", reply)
        else:
            self._replies[run] = request, reply

    def reply(self, run: str, request: bytes) -> bytes:
        """Return a run's latest reply, which was to the request with this digest."""
        if self.folder:
            return self.get(run, "reply") or b""
        answered, reply = self._replies[run]
        # They differ only if the transaction that put it was undone.
        return reply if answered == request else b""

    def delete(self, run: str, key: str) -> None:
        """Forget a value."""
        self.connection.execute("DELETE FROM runs WHERE run = ? AND key = ?", (run, key))

    def forget(self, run: str) -> None:
        """Forget all of a run's values, but remember that there was such a run."""
        self._replies.pop(run, None)
        self.connection.execute("DELETE FROM runs WHERE run = ?", (run,))
        self.connection.execute("INSERT OR IGNORE INTO ended VALUES (?)", (run,))
        self.scrub()

    def forget_idle_runs(self) -> None:
        """Forget the secrets and replies of runs that have long had no request."""
        query = "SELECT run FROM runs GROUP BY run HAVING max(written) < ?"
        for (run,) in self.connection.execute(
            query, (time.time() - self.keeps_runs_for,)
        ).fetchall():
            self.forget(run)

    def open_runs(self) -> list[str]:
        """Return the runs that have not been forgotten."""
        return [run for (run,) in self.connection.execute("SELECT DISTINCT run FROM runs")]

    def count_runs(self) -> int:
        """Return how many runs have ever begun."""
        query = "SELECT (SELECT count(DISTINCT run) FROM runs) + (SELECT count(*) FROM ended)"
        return int(self.connection.execute(query).fetchone()[0])

    def secret(self, name: str) -> bytes | None:
        """Return a secret that outlives the site's key."""
        found = self.connection.execute("SELECT value FROM secrets WHERE name = ?", (name,))
        return next((bytes(value) for (value,) in found.fetchall()), None)

    def keep_secret(self, name: str, value: bytes) -> None:
        """Keep a secret for good, unless there is one of that name."""
        self.connection.execute("INSERT OR IGNORE INTO secrets VALUES (?, ?)", (name, value))

    def has_ended(self, run: str) -> bool:
        """Tell whether a run has been forgotten."""
        query = "SELECT 1 FROM ended WHERE run = ?"
        return self.connection.execute(query, (run,)).fetchone() is not None

    def under(self, run: str, prefix: str) -> dict[str, bytes]:
        """Return the values whose keys start with `prefix`, without it, oldest first."""
        query = "SELECT key, value FROM runs WHERE run = ? AND substr(key, 1, ?) = ? ORDER BY rowid"
        rows = self.connection.execute(query, (run, len(prefix), prefix))
        return {key.removeprefix(prefix): value for key, value in rows}


class StoredArrays(MutableMapping[str, AnyArray]):
    """Arrays that are written through to a store. Changing one in place does not store it."""

    def __init__(self, store: Store, run: str, prefix: str) -> None:
        self._store, self._run, self._prefix = store, run, prefix
        stored = store.under(run, prefix)
        self._arrays = {name: unpack_array(msgpack.unpackb(data)) for name, data in stored.items()}

    def __getitem__(self, name: str) -> AnyArray:
        return self._arrays[name]

    def __setitem__(self, name: str, array: AnyArray) -> None:
        self._store.put(self._run, self._prefix + name, msgpack.packb(pack_array(array)))
        self._arrays[name] = array

    def __delitem__(self, name: str) -> None:
        self._store.delete(self._run, self._prefix + name)
        del self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


def _for_reading(path: Path) -> str:
    """With no write-ahead log the file is whole, and SQLite must be told not to start one."""
    has_log = path.with_name(f"{path.name}-wal").exists()
    return f"{path.absolute().as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"
