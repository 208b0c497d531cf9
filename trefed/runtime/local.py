"""A real federation on loopback: a stock SuperLink with TLS, and a process for each site."""

import json
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import httpx

from trefed.polling import polls
from trefed.privacy.policy import Policy
from trefed.runtime.certificates import CA
from trefed.runtime.cores import cores_each
from trefed.runtime.folders import write_federation
from trefed.runtime.keys import SITE_KEY
from trefed.runtime.link.control import connect
from trefed.runtime.processes import Processes, free_port
from trefed.runtime.project import Project
from trefed.runtime.superlink import HOST_FOLDER, LOOPBACK, SUPERLINK_ENVIRONMENT, superlink_command

_STARTUP = 300.0
_TREFED = [sys.executable, "-P", "-m", "trefed"]


class LocalFederation(Processes):
    """With `stock`, Flower's own processes stand in for `trefed node` and `trefed coordinator`.

    With a `lead`, the host is that site. A site with one of the `airlocks` has no process.
    """

    def __init__(
        self,
        root: Path,
        files: Mapping[str, Path],
        policy: Policy,
        *,
        stock: bool = False,
        lead: str | None = None,
        airlocks: Collection[str] = (),
    ) -> None:
        super().__init__(root, {"FLWR_HOME": str(root / "flwr")})
        self.port, self._stock = free_port(), stock
        self.folders = write_federation(
            root, files, policy, f"{LOOPBACK}:{self.port}", lead=lead, airlocks=airlocks
        )
        self.project = Project.load(self.folders.project)

    def start_all(self) -> None:
        """Start every process, and wait until every node is online."""
        self.start_superlink()
        if self._stock:
            # A stock SuperNode ends if its key is not registered yet.
            self.await_status("registered")
        else:
            self.start_coordinator()
        for site in self.project.connected:
            self.start_site(site)
        self.await_status("online")

    def start_superlink(self) -> None:
        """Start the SuperLink."""
        command = superlink_command(self.folders.coordinator, self.port, runs_bundles=self._stock)
        host = {HOST_FOLDER: str(self.folders.host)} if self._stock else {}
        self.start("superlink", *command, environment=SUPERLINK_ENVIRONMENT | host)

    def start_coordinator(self) -> None:
        """Start `trefed coordinator`."""
        options = [f"--project={self.folders.host / 'project.toml'}", f"--port={self.port}"]
        home = {"FLWR_HOME": str(self.folders.host / "flwr")}
        self.start("coordinator", *_TREFED, "coordinator", *options, environment=home)

    def start_site(self, site: str) -> None:
        """Start a site's node."""
        path = self.folders.sites[site]
        command = [*_TREFED, "node", str(path)]
        if self._stock:
            command = [
                "flower-supernode",
                f"--superlink={self.project.superlink.address}",
                f"--root-certificates={self.folders.coordinator / CA}",
                f"--auth-supernode-private-key={path.with_name(SITE_KEY)}",
                f"--host={LOOPBACK}",
                f"--port={free_port()}",
                f"--node-config=site={json.dumps(str(path), ensure_ascii=False)}",
            ]
        threads = {"OMP_NUM_THREADS": str(cores_each(len(self.folders.sites)))}
        self.start(self.process_of(site), *command, environment=threads)

    def process_of(self, site: str) -> str:
        """Return the name of a site's process."""
        return self.folders.sites[site].parent.name

    def await_status(self, status: str) -> None:
        """Register the sites once the SuperLink answers, and wait until all have a status."""
        with connect(self.project) as control:
            for _ in polls(_STARTUP):
                self.check()
                with suppress(httpx.TransportError):
                    if {node.status for node in control.register().values()} == {status}:
                        return
        raise TimeoutError(f"the nodes were not {status} within {_STARTUP:g} s")
