"""What the host keeps of a run whose rounds are carried. None of it is readable without its key."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trefed.errors import FederationError
from trefed.privacy.hashing import digest
from trefed.protocol import Packed
from trefed.runtime.airlock.trays import INCOMING, OUTGOING
from trefed.runtime.locks import is_held
from trefed.whole_files import write_whole

RUNS = "airlock-runs"


def make_folders(host: Path) -> None:
    """Make the three folders that the host writes to."""
    for name in (INCOMING, OUTGOING):
        (host / name).mkdir(exist_ok=True)
    (host / RUNS).mkdir(mode=0o700, exist_ok=True)


class Standing(Packed):
    """The `round` whose requests were put out, `since` when, and which connected sites review it.

    `halted` are the sites whose refusal of that round the researcher has been told of.
    """

    format: Literal[1] = 1
    round: int = -1
    since: float = 0.0
    in_review: list[str] = []
    halted: list[str] = []
    has_ended: bool = False


class Due(Packed):
    """A round's request in its envelope, and what a file that carries it `holds`."""

    request: bytes
    holds: list[str]


@dataclass(frozen=True)
class RunFolder:
    """Holds the study, the replies to the round in hand and the journal of those before it."""

    path: Path

    @property
    def run(self) -> str:
        """The run's id."""
        return self.path.name

    @property
    def study_file(self) -> Path:
        """Where the researcher's envelope is kept."""
        return self.path / "study"

    @property
    def request_file(self) -> Path:
        """Where the request in hand is kept, as a `Due`, in case a copy is lost."""
        return self.path / "request"

    @property
    def stop_file(self) -> Path:
        """It exists if the run is to be stopped."""
        return self.path / "stop"

    @property
    def lock(self) -> Path:
        """What the process that runs it holds."""
        return self.path / "lock"

    @property
    def is_in_use(self) -> bool:
        """Whether a process is running it."""
        return is_held(self.lock)

    @property
    def standing(self) -> Standing:
        """Where the run has got to."""
        path = self.path / "standing"
        try:
            return Standing.unpack(path.read_bytes()) if path.exists() else Standing()
        except ValueError:
            raise FederationError(f"{path} is damaged; delete it, and try again") from None

    def note(self, standing: Standing) -> None:
        """Record where the run has got to."""
        if standing != self.standing:
            write_whole(self.path / "standing", standing.pack())

    @property
    def idle_for(self) -> float:
        """The seconds since its last round began, or it ended."""
        return time.time() - (self.standing.since or self.study_file.stat().st_mtime)

    def reply_file(self, round: int, site: str) -> Path:
        """Return where a site's reply is kept until the round is whole."""
        return self.path / f"reply-{round}-{digest('site', site)[:8].hex()}"

    def awaited(self, round: int, sites: Iterable[str]) -> list[str]:
        """Return the sites whose replies to a round are not here."""
        return [site for site in sites if not self.reply_file(round, site).exists()]

    def replies(self, round: int, sites: Iterable[str]) -> dict[str, bytes]:
        """Return those that are."""
        files = {site: self.reply_file(round, site) for site in sites}
        return {site: file.read_bytes() for site, file in files.items() if file.exists()}

    def drop_replies(self, before: float) -> None:
        """Delete the replies to earlier rounds."""
        for path in self.path.glob("reply-*"):
            if int(path.name.split("-")[1]) < before:
                path.unlink()
