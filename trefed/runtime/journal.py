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


class RunJournal:
    """Holds each round's masked replies while a run lasts, and then only its sealed results."""

    def __init__(self, folder: Path, run: str) -> None:
        self.folder, self._store, self._run, self._rounds = folder, Store(folder), run, 0

    def entries(self) -> Iterator[Entry]:
        """Yield the rounds so far, in order."""
        while stored := self._store.get(self._run, f"round {self._rounds}"):
            self._rounds += 1
            yield Entry.unpack(stored)

    def append(self, entry: Entry) -> None:
        """Keep a round durably."""
        self._store.put(self._run, f"round {self._rounds}", entry.pack())
        self._rounds += 1

    @property
    def results(self) -> bytes | None:
        """The sealed results, once the run has finished."""
        return self._store.get(self._run, "results")

    def finish(self, sealed: bytes) -> None:
        """Replace the rounds with the sealed results."""
        with self._store.transaction():
            self._store.forget(self._run)
            self._store.put(self._run, "results", sealed)

    def close(self) -> None:
        """Give back the space of forgotten rounds, and close the file."""
        if self.results:
            self._store.connection.execute("VACUUM")
        self._store.connection.close()


@contextmanager
def open_journal(run: str) -> Iterator[RunJournal]:
    """Open a run's journal under Flower's home folder, and delete those that are long idle."""
    journals = get_flwr_home() / "trefed" / "journals"
    (journals / run).mkdir(mode=0o700, parents=True, exist_ok=True)
    # The ServerApp of a run that was stopped goes on until its next heartbeat.
    lock = exclusive(journals / run / "lock", 60, "the run is already going")
    with lock, closing(RunJournal(journals / run, run)) as journal:
        yield journal
    for folder in journals.iterdir():
        if _idle_for(folder) > KEEP_RUNS_FOR:
            shutil.rmtree(folder, ignore_errors=True)


def _idle_for(folder: Path) -> float:
    try:
        return time.time() - max(path.stat().st_mtime for path in [folder, *folder.iterdir()])
    except FileNotFoundError:  # Another run is using it, or deleting it.
        return 0.0
