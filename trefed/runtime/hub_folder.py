"""The folder that `trefed init coordinator`, `relay` or `host` made."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trefed.errors import StudyError, TrefedError
from trefed.runtime import certificates
from trefed.runtime.keys import HOST_KEY, Key
from trefed.runtime.locks import exclusive, is_held
from trefed.runtime.project import Project
from trefed.runtime.superlink import LOOPBACK

_COORDINATOR_LOCK = "flwr/coordinator.lock"


@dataclass(frozen=True)
class HubFolder:
    """A coordinator's has both a SuperLink and the host. A relay's and a host's have one each."""

    path: Path
    project_name: str = "project.toml"

    @property
    def project_file(self) -> Path:
        """Where its project is."""
        return self.path / self.project_name

    @property
    def has_superlink(self) -> bool:
        """Whether the SuperLink and its proxy run here."""
        return (self.path / certificates.KEY).exists()

    @property
    def has_host(self) -> bool:
        """Whether the host's key is here."""
        return (self.path / HOST_KEY).exists()

    @property
    def port(self) -> int:
        """The SuperLink's own port, to which the proxy passes requests."""
        path = self.path / "nginx.conf"
        found = re.search(rf"\bserver {re.escape(LOOPBACK)}:(\d+)", path.read_text("utf-8"))
        if not found:
            raise StudyError(f"{path} does not give the SuperLink's port on {LOOPBACK}")
        return int(found[1])

    @property
    def has_coordinator(self) -> bool:
        """Whether `trefed coordinator` is running."""
        return is_held(self.path / _COORDINATOR_LOCK)

    @contextmanager
    def showing_coordinator(self) -> Iterator[None]:
        """Make `has_coordinator` true for a while, if the folder can be written to."""
        lock = self.path / _COORDINATOR_LOCK
        with ExitStack() as held:
            with suppress(TrefedError, OSError):
                lock.parent.mkdir(mode=0o700, exist_ok=True)
                held.enter_context(exclusive(lock, 2, ""))
            yield

    def way_in(self) -> tuple[Project, Key | None]:
        """Return the project at the address where this machine reaches the SuperLink, and a key."""
        project = Project.load(self.project_file)
        if self.has_superlink:
            return project.at(f"{LOOPBACK}:{self.port}"), None
        return project, Key.load(self.path / HOST_KEY)
