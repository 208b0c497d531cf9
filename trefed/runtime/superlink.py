"""How the stock SuperLink is started, by a coordinator and in a rehearsal alike."""

from pathlib import Path

from trefed.runtime.certificates import CA, CERTIFICATE, KEY

LOOPBACK = "127.0.0.1"

# The SuperLink otherwise logs every poll, and looks for new runs only once a second.
SUPERLINK_ENVIRONMENT = {"FLWR_LOG_LEVEL": "WARNING", "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.2"}


def superlink_command(folder: Path, port: int) -> list[str]:
    """Return the command for a SuperLink on loopback that admits only registered nodes."""
    files = {"--ssl-ca-certfile": CA, "--ssl-certfile": CERTIFICATE, "--ssl-keyfile": KEY}
    return [
        "flower-superlink",
        f"--host={LOOPBACK}",
        f"--port={port}",
        "--enable-supernode-auth",
        "--disable-runtime-dependency-installation",
        *(f"{option}={folder / name}" for option, name in files.items()),
    ]
