"""What a site's operator has settled, kept in the store so that every process sees it."""

import json
from typing import Any

from trefed.errors import Reason, Refusal
from trefed.protocol import Open
from trefed.site.store import Store

# The project that the site last took up, and the fingerprint that its operator last accepted.
PROJECT, ACCEPTED_PROJECT = "project", "accepted project"
# Each dataset's accepted extract.
EXTRACT = "extract {}"
# When the operator last accepted something that a running node must take up, and last backed up.
ACCEPTED_AT, BACKED_UP_AT = "accepted at", "backed up at"
# What a restore could not bring back, until the TRE accepts the loss.
LOSS = "loss"
# When a restore last lost something, and the seconds from a study's signing to its expiry.
RESTORED_AT, VALID_FOR = "restored at", "valid for"
# How far the history went at the last tidying, and which runs were open.
TIDIED_TO = "tidied to"

RESTORED = Reason(
    "restored", "it was restored from a backup, and answers nothing until its TRE accepts the loss"
)
SIGNED_BEFORE_RESTORE = Reason(
    "signed_before_restore",
    "it was restored after the study was signed, and may have run it; submit the study again",
)


class Facts:
    """JSON values by name. Change them inside the store's transaction."""

    def __init__(self, store: Store) -> None:
        self._run = store.connection.execute
        store.table("facts", "name TEXT PRIMARY KEY, value TEXT NOT NULL")

    def get(self, name: str) -> Any:
        """Return a value, or None."""
        found = self._run("SELECT value FROM facts WHERE name = ?", (name,)).fetchall()
        return json.loads(found[0][0]) if found else None

    def put(self, name: str, value: Any) -> None:
        """Set a value."""
        self._run("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))


def check_restore(store: Store, opening: Open) -> None:
    """Refuse a study that a restored site cannot safely begin."""
    facts = Facts(store)
    if facts.get(LOSS):
        raise Refusal(RESTORED)
    approval, restored_at = opening.approval, facts.get(RESTORED_AT)
    if approval and restored_at and approval.expires - facts.get(VALID_FOR) < restored_at:
        raise Refusal(SIGNED_BEFORE_RESTORE)
