"""A small file outside the state folder, which names a site's store and says how far it has got.

No copy of a store can know what happened after it was taken. The mark does, since it is brought up
to date before each reply leaves. Its first line is the store's name, and its second the `Tally`.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from trefed.site.audit import GENESIS, Audit
from trefed.site.ledger import Charge, Ledger
from trefed.site.reviews import Reviews
from trefed.site.store import Store

# Nanoseconds between two writes in a row.
_AT_ONCE = 50_000_000


class Tally(BaseModel):
    """The audit log's length and last hash, the last item's number, and every charge to a budget.

    `changed` is the time at which the file system saw the file change. No copy can keep that.
    """

    format: Literal[1] = 1
    entries: int = 0
    head: str = GENESIS
    studies: int = 0
    items: int = 0
    charges: dict[str, list[Charge]] = {}
    changed: int | None = None

    @classmethod
    def of(cls, store: Store) -> Self:
        """Return how far a store has got."""
        ledger, (entries, head) = Ledger(store), Audit(store).head()
        charges = {dataset: ledger.charges(dataset) for dataset in ledger.datasets()}
        studies, items = store.count_runs(), Reviews(store).last_number()
        return cls(entries=entries, head=head, studies=studies, items=items, charges=charges)

    def is_within(self, store: Store) -> bool:
        """Tell whether a store has got at least this far, by the same way."""
        return Audit(store).hash_of(self.entries) == self.head


@dataclass(frozen=True)
class Marked:
    """What a mark says. The `name` is None with no file, and empty until the site first runs.

    A mark `is_suspect` if it is a copy or is damaged, and so may be behind the site's real store.
    """

    name: str | None
    tally: Tally | None = None
    is_suspect: bool = False


@dataclass(frozen=True)
class Mark:
    """One that the operator keeps `apart` from the site's folder is never taken for a copy."""

    path: Path
    apart: bool = False

    def read(self) -> Marked:
        """Return what it says."""
        try:
            changed = self.path.stat().st_ctime_ns
            name, _, rest = self.path.read_text("ascii", "replace").partition("\n")
        except FileNotFoundError:
            return Marked(None)
        if not rest.strip():
            return Marked(name.strip())
        try:
            tally = Tally.model_validate_json(rest)
        except ValidationError:
            return Marked(name.strip(), is_suspect=True)
        is_copy = tally.changed is not None and changed - tally.changed > _AT_ONCE
        return Marked(name.strip(), tally, is_copy and not self.apart)

    def write(self, name: str, tally: Tally | None = None) -> None:
        """Write in place, since a node's sandbox lets it write to the mark but not its folder."""
        descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o644)
        with os.fdopen(descriptor, "wb") as file:

            def put(changed: int | None) -> int:
                stamped = tally and tally.model_copy(update={"changed": changed})
                line = stamped.model_dump_json(ensure_ascii=True) if stamped else ""
                file.seek(0)
                # Padded to whole blocks, so that a reader never meets the end of an older tally.
                text = f"{name}\n{line}".encode()
                size = max(len(text) + -len(text) % 512, os.fstat(descriptor).st_size)
                file.write(text.ljust(size if tally else 0))
                file.truncate()
                return os.fstat(descriptor).st_ctime_ns

            for _ in range(3):
                changed = put(None)
                if put(changed) - changed <= _AT_ONCE:
                    break
            else:
                put(None)
            os.fsync(descriptor)
