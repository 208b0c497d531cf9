"""How the stock SuperLink is started, by a coordinator and in a rehearsal alike."""

import os
from pathlib import Path

from trefed.runtime.certificates import CA, CERTIFICATE, KEY

LOOPBACK = "127.0.0.1"
# Where a ServerApp that Flower itself starts finds project.toml and host.key.
HOST_FOLDER = "TREFED_HOST_FOLDER"

# The SuperLink otherwise logs every poll.
SUPERLINK_ENVIRONMENT = {"FLWR_LOG_LEVEL": "WARNING"}


def superlink_command(folder: Path, port: int, *, runs_bundles: bool = False) -> list[str]:
    """Return the command for a SuperLink on loopback that admits only registered nodes.

    Unless it `runs_bundles` itself, it leaves each run to `trefed coordinator`.
    """
    files = {"--ssl-ca-certfile": CA, "--ssl-certfile": CERTIFICATE, "--ssl-keyfile": KEY}
    return [
        "flower-superlink",
        f"--host={LOOPBACK}",
        f"--port={port}",
        "--enable-supernode-auth",
        f"--isolation={'subprocess' if runs_bundles else 'process'}",
        "--disable-runtime-dependency-installation",
        *(f"{option}={folder / name}" for option, name in files.items()),
    ]


def keep_loopback_local() -> None:
    """Keep a web proxy that the environment names out of connections to this machine."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if LOOPBACK not in listed:
        os.environ["no_proxy"] = ",".join(filter(None, [listed, LOOPBACK]))
