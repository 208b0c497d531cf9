"""A real PostgreSQL and a real Spark on loopback, for the tests and the benchmarks."""

import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from trefed.polling import polls

LOOPBACK = "127.0.0.1"
_PROGRAMS = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), *os.get_exec_path()]
PG_CTL = shutil.which("pg_ctl", path=os.pathsep.join(_PROGRAMS))


def free_port() -> int:
    """Return a port that nothing listens on."""
    with socket.create_server((LOOPBACK, 0)) as free:
        return free.getsockname()[1]


@contextmanager
def postgres(*settings: str) -> Iterator[int]:
    """Run PostgreSQL, with `tester` as its superuser, and give its port."""
    # PostgreSQL will not run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def control(*arguments: str) -> None:
            command = [PG_CTL, "--silent", "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder)

        port = free_port()
        control("initdb", "-o", "-U tester -A trust -E UTF8 --locale=C --no-sync")
        options = [f"-h {LOOPBACK} -p {port} -k {folder} -F", *(f"-c {k}" for k in settings)]
        control("start", "-t", "600", "-l", f"{folder}/log", "-o", " ".join(options))
        try:
            yield port
        finally:
            control("stop", "-m", "immediate")


def postgres_address(port: int) -> str:
    """Return the connection string of that server, or of a `Meter` in front of it."""
    return f"host={LOOPBACK} port={port} user=tester dbname=postgres"


@contextmanager
def spark(*settings: str) -> Iterator[int]:
    """Run a Spark Connect server, and give its port."""
    home, port = Path(find_spec("pyspark").origin).parent, free_port()
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        conf = [
            f"spark.connect.grpc.binding.address={LOOPBACK}",
            f"spark.connect.grpc.binding.port={port}",
            f"spark.driver.bindAddress={LOOPBACK}",
            f"spark.driver.host={LOOPBACK}",
            f"spark.local.dir={folder}",
            "spark.ui.enabled=false",
            *settings,
        ]
        command = [
            home / "bin" / "spark-submit",
            "--class=org.apache.spark.sql.connect.service.SparkConnectServer",
            "--master=local[*]",
            *(f"--conf={setting}" for setting in conf),
        ]
        own = {"SPARK_HOME": home, "SPARK_LOCAL_IP": LOOPBACK, "PYSPARK_PYTHON": sys.executable}
        server = subprocess.Popen(command, cwd=folder, env=os.environ | own, stdout=log, stderr=log)
        try:
            for _ in polls(600):
                with suppress(ConnectionError), socket.create_connection((LOOPBACK, port)):
                    break
                if server.poll() is not None:
                    raise RuntimeError(f"Spark did not start: {Path(log.name).read_text()[-2000:]}")
            yield port
        finally:
            server.kill()
            server.wait()


def spark_address(port: int) -> str:
    """Return the address of that server, or of a `Meter` in front of it."""
    return f"sc://{LOOPBACK}:{port}"


class Meter:
    """Stands between a node and its database, and keeps what each `sent` and `received`."""

    def __init__(self, port: int) -> None:
        self._target, self._listener = port, socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        self.sent, self.received = bytearray(), bytearray()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        """Take no more connections."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                node = self._listener.accept()[0]
                threading.Thread(target=self._relay, args=[node], daemon=True).start()

    def _relay(self, node: socket.socket) -> None:
        with suppress(OSError), node, socket.create_connection((LOOPBACK, self._target)) as server:
            ends = {node: (server, self.sent), server: (node, self.received)}
            while True:
                for source in select.select(ends, [], [])[0]:
                    if not (data := source.recv(2**20)):
                        return
                    other, seen = ends[source]
                    seen.extend(data)
                    other.sendall(data)
