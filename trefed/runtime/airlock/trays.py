"""A member's two folders, and what there is to tell the person who looks after them."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from trefed.errors import printable
from trefed.runtime.airlock.parcel import SUFFIX, Parcel, ParcelError, Wrapper
from trefed.whole_files import write_whole

INCOMING, OUTGOING = "in", "out"


@dataclass(frozen=True)
class Notice:
    """One line for a person. A fault needs them to act."""

    text: str
    is_fault: bool = False

    @classmethod
    def about(cls, path: Path, words: str, *, is_fault: bool = False) -> "Notice":
        """Say something of a file."""
        return cls(printable(f"{path.name}: {words}."), is_fault)


@dataclass
class Trays:
    """Files arrive in `incoming`, and are deleted once used. One that is of no use stays there."""

    incoming: Path
    outgoing: Path
    wrapper: Wrapper
    most_bytes: int = 2**32
    _faults: dict[tuple[Path, int, int], str] = field(default_factory=dict)

    def arrivals(self) -> Iterator[tuple[Path, Parcel | Notice]]:
        """Open each file that has come in, or say what is wrong with it."""
        for path in _files(self.incoming):
            try:
                yield path, self._open(path)
            except ParcelError as error:
                yield path, Notice.about(path, str(error), is_fault=True)
            except FileNotFoundError:
                continue
            except OSError as error:
                words = f"it cannot be read ({error.strerror}). Check its owner and permissions"
                yield path, Notice.about(path, words, is_fault=True)

    def _open(self, path: Path) -> Parcel:
        found = path.stat()
        stamp = path, found.st_size, found.st_mtime_ns
        if found.st_size > self.most_bytes:
            raise ParcelError("it is larger than any file that is taken here (max_request_mib)")
        if stamp in self._faults:
            raise ParcelError(self._faults[stamp])
        try:
            parcel = self.wrapper.unwrap(path.read_bytes())
        except ParcelError as error:
            self._faults[stamp] = str(error)
            raise
        if parcel.to != self.wrapper.post.address:
            raise ParcelError(f"it was written here, for {parcel.to}. Carry it there instead")
        return parcel

    def send(self, parcel: Parcel, holds: list[str]) -> Path:
        """Put out a file."""
        path = self.outgoing / parcel.name
        write_whole(path, self.wrapper.wrap(parcel, holds))
        return path

    def withdraw(self, run: str, beginning: str = "") -> None:
        """Take back a run's files, which a carrier who copies them will have left."""
        for path in self.outgoing.glob(f"{run[:8]}-{beginning}*{SUFFIX}"):
            path.unlink(missing_ok=True)


def _files(folder: Path) -> list[Path]:
    listed = folder.iterdir() if folder.exists() else ()
    return sorted(path for path in listed if path.is_file() and not path.name.startswith("."))


def carry(path: Path, to: str) -> Notice:
    """Ask for a file to be carried."""
    return Notice(printable(f"Carry {path} to {to}."))


class Announcer:
    """Logs each notice once, for as long as it lasts."""

    def __init__(self, log: logging.Logger) -> None:
        self._log, self._last = log, set[Notice]()

    def __call__(self, notices: Iterable[Notice]) -> None:
        latest = list(notices)
        for notice in latest:
            if notice not in self._last:
                self._log.log(
                    logging.WARNING if notice.is_fault else logging.INFO, "%s", notice.text
                )
        self._last = set(latest)
