"""A site's log of every ingress, decision and egress, in a hash chain.

An entry's hash is the SHA-256 of the previous hash and the entry's text, joined by a newline. So
anyone can verify an export, and a hash kept elsewhere vouches for all the entries up to it.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic_core import to_json

from trefed.errors import TrefedError
from trefed.site.store import Store
from trefed.site.store_faults import StoreError, explained

FORMAT = 1
GENESIS = "0" * 64
_MOST_NAMED = 10

Event = Literal["ingress", "decision", "egress"]


class BrokenChainError(TrefedError):
    """The log is not as it was written."""


@dataclass(frozen=True)
class Entry:
    """`text` is a JSON object, and is what the hash covers.

    An entry is `intact` if its number and its hash follow from those of the entry before.
    """

    number: int
    text: str
    hash: str
    intact: bool

    @property
    def fields(self) -> dict[str, Any]:
        """What the entry says. One that has been tampered with may say anything, or nothing."""
        with suppress(ValueError, RecursionError):
            if isinstance(fields := json.loads(self.text), dict):
                return fields
        return {}


class Audit:
    """Writes in the caller's transaction, so a reply and its entries are committed together."""

    def __init__(self, store: Store) -> None:
        self._run = store.connection.execute
        store.table("audit", "number INTEGER PRIMARY KEY, text TEXT NOT NULL, hash TEXT NOT NULL")

    def add(self, event: Event, summary: str, **details: Any) -> None:
        """Append an entry. No detail may be a site's own unmasked sum or count."""
        last, previous = self.head()
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        head = {"format": FORMAT, "number": last + 1, "time": time, "event": event}
        text = to_json(head | {"summary": summary} | details, ensure_ascii=True).decode()
        self._run("INSERT INTO audit VALUES (?, ?, ?)", (last + 1, text, _link(previous, text)))

    def head(self) -> tuple[int, str]:
        """Return the last entry's number and hash."""
        query = "SELECT number, hash FROM audit ORDER BY number DESC LIMIT 1"
        return self._run(query).fetchone() or (0, GENESIS)

    def last_time(self) -> str:
        """Return when the last entry was made, in ISO 8601, or '' if there is none."""
        found = self._run("SELECT text FROM audit ORDER BY number DESC LIMIT 1").fetchone()
        return str(Entry(0, found[0], "", True).fields.get("time", "")) if found else ""

    def hash_of(self, number: int) -> str:
        """Return an entry's hash, or that which starts the chain if there is no such entry."""
        found = self._run("SELECT hash FROM audit WHERE number = ?", (number,)).fetchone()
        return str(found[0]) if found else GENESIS

    def entries(self) -> Iterator[Entry]:
        """Yield every entry, oldest first, whether or not the chain holds."""
        expected, previous = 1, GENESIS
        query = "SELECT number, CAST(text AS BLOB), CAST(hash AS BLOB) FROM audit ORDER BY number"
        for number, *stored in self._run(query):
            text, link = ((value or b"").decode(errors="replace") for value in stored)
            yield Entry(number, text, link, (number, link) == (expected, _link(previous, text)))
            expected, previous = number + 1, link


@dataclass
class Verification:
    """What one pass over a log finds. `head` is a hash that it must hold."""

    head: str = GENESIS
    count: int = 0
    last: str = GENESIS
    faults: list[str] = field(default_factory=list)

    def entries(self, store: Store) -> Iterator[Entry]:
        """Yield all the entries that can be read, noting each fault and stopping at none."""
        holds_head, broken = self.head == GENESIS, []
        try:
            with explained(store.path):
                for entry in Audit(store).entries():
                    self.count, self.last = self.count + 1, entry.hash
                    holds_head |= entry.hash == self.head
                    if not entry.intact:
                        broken.append(str(entry.number))
                    yield entry
                if not self.count and store.count_runs():
                    self.faults.append("the audit log has been emptied")
        except StoreError as error:
            self.faults.append(f"{error}, so only {self.count:,} entries could be read")
        if broken:
            more = f" and {len(broken) - _MOST_NAMED:,} more" if len(broken) > _MOST_NAMED else ""
            self.faults.append(
                f"the audit log is broken at entry {', '.join(broken[:_MOST_NAMED])}{more}: it, "
                "or the entry before, was changed or removed"
            )
        if not holds_head:
            self.faults.append("the audit log lacks that hash: it was cut short or rewritten")


def verify(store: Store) -> int:
    """Check a store's file and its whole chain, and return the number of entries."""
    store.check()
    found = Verification()
    count = sum(1 for _ in found.entries(store))
    if found.faults:
        raise BrokenChainError("; ".join(found.faults))
    return count


def _link(previous: str, text: str) -> str:
    return hashlib.sha256(f"{previous}\n{text}".encode()).hexdigest()
