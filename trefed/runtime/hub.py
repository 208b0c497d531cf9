"""`trefed hub`: the SuperLink, the coordinator and nginx, kept going by one process."""

import grp
import logging
import os
import pwd
import shutil
import signal
import socket
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NoReturn

import httpx
import psutil

from trefed.errors import FederationError, StudyError, TrefedError
from trefed.polling import polls
from trefed.runtime import certificates
from trefed.runtime.hub_folder import HubFolder
from trefed.runtime.link.control import Control
from trefed.runtime.locks import exclusive
from trefed.runtime.processes import Processes
from trefed.runtime.project import Project, host_and_port
from trefed.runtime.services import render
from trefed.runtime.superlink import LOOPBACK, SUPERLINK_ENVIRONMENT, superlink_command

MOST_LOG_BYTES = 2**23
# The SuperLink keeps every run in memory. Beyond this it is started afresh, once none is going.
MOST_SUPERLINK_BYTES = 2**30
_STARTUP, _SOONEST_AGAIN = 300.0, 10.0

log = logging.getLogger("trefed.hub")


class Hub:
    """Starts a service again if it ends, or if a file that it reads only once has changed."""

    def __init__(self, folder: Path, monitor: str | None = None) -> None:
        self._folder = hub = HubFolder(folder.absolute())
        if not hub.has_superlink:
            raise StudyError(f"`trefed init coordinator` or `relay` has not set up {hub.path}")
        if monitor and not hub.has_host:
            raise StudyError("a relay has no monitor; watch it from the host, or with `doctor`")
        self._address = Project.load(hub.project_file).superlink.address
        nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
        if nginx is None:
            raise StudyError("the hub needs nginx, which is not installed")
        self._logs, self._nginx = hub.path / "logs", hub.path / "nginx"
        self._commands: dict[str, list[object]] = {
            "superlink": [*superlink_command(hub.path, hub.port)],
            "nginx": [nginx, "-e", "stderr", "-p", self._nginx, "-c", "main.conf"],
        }
        if hub.has_host:
            options = [f"--project={hub.project_file}", f"--port={hub.port}"]
            options += [f"--monitor={monitor}"] if monitor else []
            own = [sys.executable, "-P", "-m", "trefed"]
            self._commands["coordinator"] = [*own, "coordinator", *options]
        self._started: dict[str, float] = {}

    def serve(self) -> NoReturn:
        """Run until interrupted, and then stop every service."""
        hub = self._folder
        for folder in (self._logs, self._nginx):
            folder.mkdir(mode=0o700, exist_ok=True)
        environment = SUPERLINK_ENVIRONMENT | {"FLWR_HOME": str(hub.path / "flwr")}
        with (
            exclusive(self._logs / "hub.lock", 0, f"a hub is already running in {hub.path}"),
            Processes(self._logs, environment) as processes,
        ):
            try:
                self._start(processes)
                self._keep_going(processes)
            finally:
                processes.stop(*reversed(processes.running))
                log.info("the hub has stopped")

    def _start(self, processes: Processes) -> None:
        ports = self._folder.port, host_and_port(self._address)[1]
        for port in filter(_is_listening, ports):
            raise FederationError(f"another program is using port {port}")
        account = None
        if os.geteuid() == 0:  # nginx's workers would otherwise be unable to use the folder.
            account = f"{pwd.getpwuid(0).pw_name} {grp.getgrgid(os.getegid()).gr_name}"
        settings = render("nginx-main.conf", self._folder.path, account=account)
        (self._nginx / "main.conf").write_text(settings, encoding="utf-8")
        for name in self._commands:
            self._launch(processes, name)
        with closing(Control(*self._folder.way_in())) as control:
            for _ in polls(_STARTUP):
                processes.check()
                with suppress(httpx.TransportError):
                    if _is_listening(ports[1]) and control.register():
                        log.info("the hub is up at %s, and logs to %s", self._address, self._logs)
                        return
        raise FederationError(f"the hub did not start in {_STARTUP:g} s; see {self._logs}")

    def _launch(self, processes: Processes, name: str) -> None:
        processes.start(name, *self._commands[name])
        self._started[name] = time.monotonic()

    def _keep_going(self, processes: Processes) -> NoReturn:
        read = self._stamps()
        while True:
            time.sleep(1)
            before, read = read, self._stamps()
            if read[certificates.CERTIFICATE] != before[certificates.CERTIFICATE]:
                self._restart(processes, "superlink", "its certificate has changed")
            elif self._is_swollen(processes):
                self._restart(processes, "superlink", "it holds too many past runs")
            if read != before:
                log.info("nginx reads its files again, since they have changed")
                with suppress(psutil.NoSuchProcess):
                    processes.running["nginx"].send_signal(signal.SIGHUP)
            for name, process in list(processes.running.items()):
                with suppress(OSError):
                    trim_log(processes.log(name))
                is_due = time.monotonic() - self._started[name] > _SOONEST_AGAIN
                if process.poll() is not None and is_due:
                    self._restart(processes, name, f"it ended; see {processes.log(name)}")

    def _restart(self, processes: Processes, name: str, why: str) -> None:
        log.warning("starting %s again, because %s", name, why)
        processes.stop(name)
        self._launch(processes, name)

    def _stamps(self) -> dict[str, int | None]:
        names = certificates.CERTIFICATE, certificates.CA, "researchers.pem", "nginx.conf"
        paths = [self._folder.path / name for name in names]
        return {path.name: path.stat().st_mtime_ns if path.exists() else None for path in paths}

    def _is_swollen(self, processes: Processes) -> bool:
        with suppress(psutil.Error, httpx.HTTPError, TrefedError, OSError):
            if processes.running["superlink"].memory_info().rss > MOST_SUPERLINK_BYTES:
                with closing(Control(*self._folder.way_in())) as control:
                    return not control.count_runs_going()
        return False


def trim_log(path: Path) -> None:
    """Move a long log's lines to NAME.log.1. Its writer appends, so goes on at the new end."""
    if path.stat().st_size > MOST_LOG_BYTES:
        try:
            shutil.copyfile(path, path.with_name(f"{path.name}.1"))
        finally:
            os.truncate(path, 0)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
