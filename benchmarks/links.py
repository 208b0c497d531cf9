"""A loopback relay that stands for a real link: far, slow or cut."""

import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

_READ = 2**16


class Link:
    """Relays to a port, with a `round_trip` in seconds, at `rate` bytes a second each way."""

    def __init__(self, port: int, round_trip: float = 0.0, rate: float = float("inf")) -> None:
        self.port = port
        self._open: list[socket.socket] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.out, self.back = Direction(round_trip / 2, rate), Direction(round_trip / 2, rate)
        self.up, self.refused = True, 0
        _start(self._accept)

    def cut(self) -> None:
        """Drop every connection, and refuse new ones until `up` is set."""
        self.up = False
        while self._open:
            _hang_up(self._open.pop())

    def close(self) -> None:
        """Stop listening."""
        self.cut()
        _hang_up(self._listener)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if not self.up:
                    self.refused += 1
                    near.close()
                    continue
                try:
                    far = socket.create_connection(("127.0.0.1", self.port))
                except ConnectionError:  # Nothing listens there yet.
                    near.close()
                    continue
                self._open += [near, far]
                _start(self.out.carry, near, far)
                _start(self.back.carry, far, near)


class Direction:
    """One way of a link. All its connections share its rate."""

    def __init__(self, delay: float, rate: float) -> None:
        self._delay, self._rate = delay, rate
        self._lock, self._free_at = threading.Lock(), 0.0
        self.carried = 0

    def carry(self, source: socket.socket, target: socket.socket) -> None:
        """Copy until either end hangs up."""
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        in_flight: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
        _start(_deliver, in_flight, target)
        with suppress(OSError):
            while data := source.recv(_READ):
                with self._lock:
                    self.carried += len(data)
                    sent = max(self._free_at, time.monotonic()) + len(data) / self._rate
                    self._free_at = sent
                in_flight.put((sent + self._delay, data))
                _sleep_until(sent)
        in_flight.put((0.0, b""))


def _deliver(in_flight: queue.SimpleQueue[tuple[float, bytes]], target: socket.socket) -> None:
    with suppress(OSError):
        for due, data in iter(in_flight.get, (0.0, b"")):
            _sleep_until(due)
            target.sendall(data)
    _hang_up(target)


def _sleep_until(moment: float) -> None:
    if (left := moment - time.monotonic()) > 0:
        time.sleep(left)


def _start(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
