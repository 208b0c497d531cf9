"""The coordinator's record of a run, from which it resumes after the SuperLink restarts."""

import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from flwr.supercore.utils import get_flwr_home

from trefed.runtime.locks import exclusive
from trefed.site.store import KEEP_RUNS_FOR, Store
from trefed.strategies.loop import Entry

_RESULTS = "results-1.sealed"  # The number is the format.


class RunJournal:
    """Holds each round's masked replies while a run lasts, and then only its sealed results."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._store, self._rounds = folder, Store(folder / "rounds"), 0

    def entries(self) -> Iterator[Entry]:
        """Yield the rounds so far, in order."""
        while stored := self._store.get("", str(self._rounds)):
            self._rounds += 1
            yield Entry.unpack(stored)

    def append(self, entry: Entry) -> None:
        """Keep a round durably."""
        self._store.put("", str(self._rounds), entry.pack())
        self._rounds += 1

    @property
    def results(self) -> bytes | None:
        """The sealed results, once the run has finished."""
        path = self.folder / _RESULTS
        return path.read_bytes() if path.exists() else None

    def finish(self, sealed: bytes) -> None:
        """Keep the sealed results, in place of the rounds."""
        (self.folder / "partial").write_bytes(sealed)
        (self.folder / "partial").replace(self.folder / _RESULTS)

    def close(self) -> None:
        """Close the rounds' file, and delete it if the run has finished."""
        self._store.connection.close()
        if (self.folder / _RESULTS).exists():
            shutil.rmtree(self.folder / "rounds")


@contextmanager
def open_journal(run: str) -> Iterator[RunJournal]:
    """Open a run's journal under Flower's home folder, and delete those that are long idle."""
    journals = get_flwr_home() / "trefed" / "journals"
    (journals / run).mkdir(mode=0o700, parents=True, exist_ok=True)
    # The ServerApp of a run that was stopped goes on until its next heartbeat.
    lock = exclusive(journals / run / "lock", 60, "the run is already going")
    with lock, closing(RunJournal(journals / run)) as journal:
        yield journal
    for folder in journals.iterdir():
        if _idle_for(folder) > KEEP_RUNS_FOR:
            shutil.rmtree(folder, ignore_errors=True)


def _idle_for(folder: Path) -> float:
    try:
        return time.time() - max(path.stat().st_mtime for path in [folder, *folder.rglob("*")])
    except FileNotFoundError:  # Another run is using it, or deleting it.
        return 0.0
