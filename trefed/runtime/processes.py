"""Starting processes on this machine, and ending every one of them."""

import os
import signal
import socket
import subprocess
import sysconfig
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, Self

import psutil

from trefed.errors import FederationError
from trefed.runtime.superlink import LOOPBACK, keep_loopback_local

_TIME_TO_END = 15.0
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def free_port() -> int:
    """Return a loopback port that nothing is using."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port: int = probe.getsockname()[1]
        return port


@contextmanager
def handling(signals: Sequence[int], handler: Any) -> Iterator[None]:
    """Handle signals for a while. Only the main thread receives any."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in signals if is_main}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


def exit_on_termination() -> AbstractContextManager[None]:
    """Return a context in which being told to end unwinds the stack, as Ctrl-C does."""

    def leave(number: int, frame: object) -> NoReturn:
        raise SystemExit(128 + number)

    return handling(_ENDINGS, leave)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a private folder that is deleted however the block ends."""
    with (
        exit_on_termination(),
        tempfile.TemporaryDirectory(prefix="trefed-", ignore_cleanup_errors=True) as folder,
    ):
        yield Path(folder)


class Processes:
    """Each process writes to NAME.log in `folder`. Leaving the `with` block ends them all."""

    def __init__(self, folder: Path, environment: Mapping[str, str] = {}) -> None:
        self._folder = folder
        keep_loopback_local()
        # Flower starts its own helpers by name.
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
        self._environment = {**os.environ, "PATH": path, "PYTHONIOENCODING": "utf-8", **environment}
        self.running: dict[str, psutil.Popen] = {}
        self._orphans: list[psutil.Process] = []

    def start(
        self, name: str, *command: object, environment: Mapping[str, str] = {}
    ) -> psutil.Popen:
        """Start a process out of the terminal's reach, so that Ctrl-C comes here alone."""
        with self.log(name).open("ab") as log:
            self.running[name] = psutil.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**self._environment, **environment},
                start_new_session=True,
            )
        return self.running[name]

    def log(self, name: str) -> Path:
        """Return the file that holds a process's output."""
        return self._folder / f"{name}.log"

    def kill(self, name: str) -> None:
        """End one process without warning, as a crash would. Its children are ended later."""
        process = self.running.pop(name)
        self._orphans += process.children(recursive=True)
        process.kill()
        process.wait()

    def stop(self, *names: str) -> None:
        """Ask processes in turn to end, and kill whatever is left of each after a while."""
        with handling([signal.SIGINT, *_ENDINGS], signal.SIG_IGN):
            for name in names:
                process = self.running.pop(name)
                with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                    process.terminate()
                    process.wait(_TIME_TO_END)
                # It leads a group, in which its children stay even if it has crashed.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def check(self) -> None:
        """Raise an error if any process has ended."""
        for name, process in self.running.items():
            if process.poll() is not None:
                raise self.failure(name)

    def failure(self, name: str) -> FederationError:
        """Return an error that ends with a process's last words."""
        lines = self.log(name).read_text("utf-8", "replace").strip().splitlines() or [""]
        errors = [line for line in lines if "Error" in line or "ERROR" in line]
        return FederationError(f"the process '{name}' ended early: {(errors or lines)[-1]}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with handling([signal.SIGINT, *_ENDINGS], signal.SIG_IGN):
            family = [p for root in [*self.running.values(), *self._orphans] for p in _freeze(root)]
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            for process in self.running.values():
                process.wait()


def _freeze(process: psutil.Process) -> list[psutil.Process]:
    """Suspend a process before listing its children, so that it can start no more."""
    try:
        process.suspend()
        return [process, *(p for child in process.children() for p in _freeze(child))]
    except psutil.NoSuchProcess:
        return []
