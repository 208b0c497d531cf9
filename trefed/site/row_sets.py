"""The sets of rows that a site has answered on, which it remembers for good."""

import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trefed.arrays import AnyArray
from trefed.site.store import Store

Kind = Literal["used", "eligible", "column", "level", "condition"]


@dataclass(frozen=True)
class RowSet:
    """One set of an analysis. `owner` and `label` name it alike at every site.

    `columns` are those that choose its rows, and `bits` has one for each row of the dataset, as
    it was when it had the fingerprint `extract`.
    """

    owner: bytes
    kind: Kind
    label: str
    columns: frozenset[str]
    rows: int
    bits: AnyArray
    extract: bytes


class RowSets:
    """An owner is one analysis of one run. A known owner with no sets released nothing here."""

    def __init__(self, store: Store) -> None:
        self._run = store.connection.execute
        self._run("CREATE TABLE IF NOT EXISTS row_set_owners (owner BLOB PRIMARY KEY)")
        self._run("CREATE TABLE IF NOT EXISTS row_set_bits (digest BLOB PRIMARY KEY, bits BLOB)")
        self._run(
            "CREATE TABLE IF NOT EXISTS row_sets (dataset TEXT, size INTEGER, owner BLOB,"
            " kind TEXT, label TEXT, columns TEXT, digest BLOB, extract BLOB,"
            " PRIMARY KEY (dataset, size, owner, kind, label))"
        )
        self._bits: dict[bytes, AnyArray] = {}

    def add(self, dataset: str, owner: bytes, sets: list[RowSet]) -> None:
        """Remember an analysis's sets."""
        self._run("INSERT OR IGNORE INTO row_set_owners VALUES (?)", (owner,))
        for item in sets:
            bits = item.bits.tobytes()
            digest = hashlib.sha256(bits).digest()
            columns = " ".join(sorted(item.columns))
            self._run("INSERT OR IGNORE INTO row_set_bits VALUES (?, ?)", (digest, bits))
            self._run(
                "INSERT OR IGNORE INTO row_sets VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (dataset, item.rows, owner, item.kind, item.label, columns, digest, item.extract),
            )

    def withdraw(self, owner: bytes) -> None:
        """Record that an analysis ended before anything left."""
        self._run("INSERT OR IGNORE INTO row_set_owners VALUES (?)", (owner,))
        self._run("DELETE FROM row_sets WHERE owner = ?", (owner,))

    def owners(self) -> list[bytes]:
        """Return every analysis that this site has answered, is answering or has refused."""
        return [owner for (owner,) in self._run("SELECT owner FROM row_set_owners")]

    def about_as_large(self, dataset: str, rows: int, within: int) -> list[RowSet]:
        """Return the sets whose size is less than `within` from `rows`."""
        found = self._run(
            "SELECT owner, kind, label, columns, size, digest, extract FROM row_sets"
            " WHERE dataset = ? AND size > ? AND size < ?",
            (dataset, rows - within, rows + within),
        ).fetchall()
        return [
            RowSet(owner, kind, label, frozenset(columns.split()), size, self._load(digest), seen)
            for owner, kind, label, columns, size, digest, seen in found
        ]

    def _load(self, digest: bytes) -> AnyArray:
        if digest not in self._bits:
            query = "SELECT bits FROM row_set_bits WHERE digest = ?"
            self._bits[digest] = np.frombuffer(self._run(query, (digest,)).fetchone()[0], np.uint8)
        return self._bits[digest]
