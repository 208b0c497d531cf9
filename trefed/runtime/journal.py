"""The host's encrypted record of a run, from which it resumes after a restart."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from trefed.errors import FederationError
from trefed.privacy.hashing import derive
from trefed.privacy.identity import Identity
from trefed.protocol import Packed, Part, WireArray
from trefed.runtime.link.internals import get_flwr_home
from trefed.runtime.locks import exclusive
from trefed.site.store import FILE, KEEP_RUNS_FOR, Store
from trefed.site.store_faults import explained
from trefed.strategies.loop.checkpoints import State
from trefed.strategies.loop.study_run import FinishedRound
from trefed.whole_files import write_whole

# The numbers are the format. The first kept its rounds in the clear.
_RESULTS, _ROUNDS, _IN_THE_CLEAR = "results-2.sealed", "rounds-2", "rounds"
_NONCE_BYTES, _SALT_BYTES = 12, 32
_RUN = "run"  # Each journal has a store of its own.
_UNREADABLE = (
    "the run cannot be resumed, because its journal is damaged or the host's key has changed; "
    "start the study again"
)


class _Parts(Packed):
    """One analysis's share of a round. It is stored apart, so that a checkpoint can replace it."""

    by_site: dict[str, Part]


class _Checkpoint(Packed):
    rounds: int
    state: dict[str, WireArray]


class RunJournal:
    """Holds each round's masked replies while a run lasts, and then only its sealed results.

    The rounds' key comes from the host's and a salt. Once the salt is overwritten, the host's key
    opens nothing that deleting the rounds has left on the disk.
    """

    def __init__(self, folder: Path, host: Identity) -> None:
        self.folder, self._store, self._rounds = folder, Store(folder / _ROUNDS), 0
        self._host = host

    def entries(self) -> Iterator[FinishedRound]:
        """Yield the rounds so far, in order."""
        while stored := self._get(f"round {self._rounds}"):
            entry = FinishedRound.unpack(stored)
            for name in _analyses(entry):
                parts = self._get(f"parts {self._rounds} {name}")
                by_site = _Parts.unpack(parts).by_site if parts else {}
                for site, reply in entry.replies.items():
                    del reply.parts[name]
                    if by_site:
                        reply.parts[name] = by_site[site]
            self._rounds += 1
            yield entry

    def append(self, entry: FinishedRound) -> None:
        """Keep a round durably."""
        names, replies = _analyses(entry), entry.replies.items()
        blank = {"parts": dict.fromkeys(names, Part())}
        outline = {site: reply.model_copy(update=blank) for site, reply in replies}
        with self._store.transaction():
            for name in names:
                parts = _Parts(by_site={site: reply.parts[name] for site, reply in replies})
                self._put(f"parts {self._rounds} {name}", parts.pack())
            packed = FinishedRound(request=entry.request, replies=outline).pack()
            self._put(f"round {self._rounds}", packed)
        self._rounds += 1

    def saved(self, name: str) -> State | None:
        """Return an analysis's latest checkpoint."""
        checkpoint = self._checkpoint(name)
        return checkpoint.state if checkpoint else None

    def save(self, name: str, state: State) -> None:
        """Keep a checkpoint in place of an analysis's parts since its last one."""
        last = self._checkpoint(name)
        with self._store.transaction():
            for number in range(last.rounds, self._rounds) if last else ():
                self._store.delete(_RUN, self._label(f"parts {number} {name}"))
            packed = _Checkpoint(rounds=self._rounds, state=state).pack()
            self._put(f"checkpoint {name}", packed)

    def _checkpoint(self, name: str) -> _Checkpoint | None:
        stored = self._get(f"checkpoint {name}")
        return _Checkpoint.unpack(stored) if stored else None

    @cached_property
    def _secret(self) -> bytes:
        path, is_new = self.folder / _ROUNDS / "salt", not self._store.open_runs()
        stored = path.read_bytes() if path.exists() else b""
        salt = os.urandom(_SALT_BYTES) if is_new else stored[:_SALT_BYTES]
        secret = derive(self._host.seed, "journal", salt)
        checked = salt + derive(secret, "check")
        if is_new:
            _overwrite(path, checked)
        elif stored != checked:
            raise FederationError(_UNREADABLE)
        return secret

    def _label(self, name: str) -> str:
        return derive(self._secret, "label", name).hex()

    def _put(self, name: str, value: bytes) -> None:
        cipher, nonce = AESGCM(derive(self._secret, "key", name)), os.urandom(_NONCE_BYTES)
        self._store.put(_RUN, self._label(name), nonce + cipher.encrypt(nonce, value, None))

    def _get(self, name: str) -> bytes | None:
        if (stored := self._store.get(_RUN, self._label(name))) is None:
            return None
        cipher = AESGCM(derive(self._secret, "key", name))
        try:
            return cipher.decrypt(stored[:_NONCE_BYTES], stored[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            raise FederationError(_UNREADABLE) from None

    @property
    def results(self) -> bytes | None:
        """The sealed results, once the run has finished."""
        path = self.folder / _RESULTS
        return path.read_bytes() if path.exists() else None

    def finish(self, sealed: bytes) -> None:
        """Keep the sealed results in place of the rounds, which stay if the disk has no room."""
        with suppress(OSError):
            write_whole(self.folder / _RESULTS, sealed)

    def close(self) -> None:
        """Close the rounds' file, and erase it if the run has finished."""
        self._store.connection.close()
        if (self.folder / _RESULTS).exists():
            erase(self.folder / _ROUNDS)


def _overwrite(path: Path, content: bytes) -> None:
    """Write durably, and on the blocks that the file already has."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def erase(folder: Path) -> None:
    """Delete a folder, once the salt of any journal in it is overwritten."""
    with suppress(OSError):
        for salt in folder.rglob("salt"):
            _overwrite(salt, bytes(2 * _SALT_BYTES))
    shutil.rmtree(folder, ignore_errors=True)


def _analyses(entry: FinishedRound) -> list[str]:
    return list(next(iter(entry.replies.values())).parts)


@contextmanager
def open_journal(run: str, host: Identity) -> Iterator[RunJournal]:
    """Open a run's journal under Flower's home folder, and delete those that are long idle."""
    journals = _journals()
    (journals / run).mkdir(mode=0o700, parents=True, exist_ok=True)
    # The ServerApp of a run that was stopped goes on until its next heartbeat.
    lock = exclusive(journals / run / "lock", 60, "the run is already going")
    with (
        lock,
        explained(journals / run / _ROUNDS / FILE),
        closing(RunJournal(journals / run, host)) as journal,
    ):
        yield journal
    tidy_journals()


def tidy_journals() -> set[str]:
    """Erase the journals that are long idle or not encrypted, and return the runs of the rest."""
    for folder in _journals().glob("*"):
        if _idle_for(folder) > KEEP_RUNS_FOR or (folder / _IN_THE_CLEAR).exists():
            erase(folder)
    return {folder.name for folder in _journals().glob("*")}


def _journals() -> Path:
    return get_flwr_home() / "trefed" / "journals"


def _idle_for(folder: Path) -> float:
    try:
        return time.time() - max(path.stat().st_mtime for path in [folder, *folder.rglob("*")])
    except FileNotFoundError:  # Another run is using it, or deleting it.
        return 0.0
