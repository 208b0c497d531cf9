"""The standing approvals that checkers have granted. Those in the policy are the operator's."""

import time

from trefed.privacy.hashing import digest
from trefed.privacy.policy import StandingApproval
from trefed.protocol import Packed
from trefed.site.store import Store


class Granted(Packed):
    """It is known by the number of the `item` with which it was granted."""

    item: int
    terms: StandingApproval
    by: str
    why: str
    since: float
    until: float

    @property
    def fingerprint(self) -> bytes:
        """What a withdrawal names."""
        return digest("granted", self.pack())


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
