"""What a site must remember across restarts, in one SQLite file."""

import sqlite3
import threading
import time
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from pathlib import Path

import msgpack

from trefed.arrays import AnyArray
from trefed.errors import StudyError
from trefed.protocol import pack_array, unpack_array

FORMAT = 1
KEEP_RUNS_FOR = 14 * 24 * 3600


class Store:
    """Bytes by run and key. With no folder it lives in memory, for the embedded engine."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        path = ":memory:"
        if folder:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / "state.db").touch(mode=0o600)
            path = str(folder / "state.db")
        self.connection = sqlite3.connect(
            path, timeout=600, isolation_level=None, check_same_thread=False
        )
        self._lock = threading.RLock()
        self._replies: dict[str, tuple[bytes, bytes]] = {}
        (found,) = self.connection.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise StudyError(f"{path} was written by a later trefed; upgrade to open it")
        self.connection.executescript(f"""
            PRAGMA page_size = {4096 if folder else 65536};
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            PRAGMA secure_delete = {"ON" if folder else "OFF"};
            PRAGMA user_version = {FORMAT};
            CREATE TABLE IF NOT EXISTS runs (
                run TEXT, key TEXT, written REAL, value BLOB NOT NULL, PRIMARY KEY (run, key)
            );
            CREATE TABLE IF NOT EXISTS ended (run TEXT PRIMARY KEY);
        """)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Shut out other threads and processes, then commit everything or nothing."""
        with self._lock, self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            yield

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

    def forget_idle_runs(self) -> None:
        """Forget the secrets and replies of runs that have long had no request."""
        query = "SELECT run FROM runs GROUP BY run HAVING max(written) < ?"
        for (run,) in self.connection.execute(query, (time.time() - KEEP_RUNS_FOR,)).fetchall():
            self.forget(run)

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
