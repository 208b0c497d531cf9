"""/health and /metrics, for whatever watches a node or a hub. Neither gives a check's words."""

import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from trefed.errors import StudyError
from trefed.runtime.checks import Check, Level, has_fault
from trefed.runtime.project import host_and_port
from trefed.runtime.superlink import LOOPBACK


@dataclass(frozen=True)
class Metric:
    """One series. Its name gains `trefed_`, and one that ends in `_total` is a counter."""

    name: str
    meaning: str
    value: float
    labels: Mapping[str, str] = field(default_factory=dict)


Reading = Callable[[], tuple[Sequence[Check], Sequence[Metric]]]


def listening_at(given: int | str) -> tuple[str, int]:
    """Read a port, which is on loopback, or a HOST:PORT. Raise `ValueError` if it is neither."""
    host, port = host_and_port(f"{LOOPBACK}:{given}" if str(given).isdigit() else str(given))
    return host.strip("[]"), port


def exposition(checks: Sequence[Check], metrics: Sequence[Metric]) -> str:
    """Return Prometheus's text format."""
    levels = "0 if a check passes, 1 for a warning and 2 for a fault."
    families: dict[str, list[Metric]] = {}
    for metric in (
        Metric("healthy", "1 unless a check finds a fault.", not has_fault(checks)),
        *(Metric("check", levels, check.level, {"check": check.name}) for check in checks),
        *metrics,
    ):
        families.setdefault(f"trefed_{metric.name}", []).append(metric)
    lines = []
    for name, series in families.items():
        lines.append(f"# HELP {name} {series[0].meaning}")
        lines.append(f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}")
        for metric in series:
            labels = ",".join(f'{key}="{_escaped(text)}"' for key, text in metric.labels.items())
            lines.append(f"{name}{labels and f'{{{labels}}}'} {float(metric.value)!r}")
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


@contextmanager
def monitoring(listen: int | str | None, read: Reading) -> Iterator[None]:
    """Answer from a thread of its own while the block lasts. With no address, open no port."""
    if listen is None:
        yield
        return

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            checks, metrics = read()
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._send(HTTPStatus.OK, exposition(checks, metrics))
            elif path != "/health":
                self._send(HTTPStatus.NOT_FOUND, "try /health or /metrics\n")
            elif faults := [check.name for check in checks if check.level == Level.FAULT]:
                self._send(HTTPStatus.SERVICE_UNAVAILABLE, f"fault: {', '.join(faults)}\n")
            else:
                self._send(HTTPStatus.OK, "ok\n")

        def _send(self, status: HTTPStatus, text: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, format: str, *args: object) -> None:
            """A line for each scrape would swamp the log."""

    try:
        address = listening_at(listen)

        class Server(ThreadingTCPServer):
            address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
            allow_reuse_address = daemon_threads = True

        server = Server(address, Handler)
    except (OSError, ValueError) as error:
        raise StudyError(f"the monitor cannot listen at {listen}: {error}") from None
    # A run that outlived the coordinator would otherwise keep its port.
    os.register_at_fork(after_in_child=server.socket.close)
    with server:
        threading.Thread(target=server.serve_forever, name="monitor", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
