"""`trefed hub`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from trefed.cli.arguments import HERE, Monitor


def hub(
    folder: Annotated[Path, typer.Argument(help="The coordinator's or relay's folder.")] = HERE,
    monitor: Monitor = None,
) -> None:
    """Run the SuperLink, the coordinator and an nginx of their own, until Ctrl-C stops them all."""
    from trefed.runtime.hub import Hub
    from trefed.runtime.logs import log_to_stderr
    from trefed.runtime.processes import exit_on_termination

    log_to_stderr("trefed.hub")
    with suppress(KeyboardInterrupt, SystemExit), exit_on_termination():
        Hub(folder, monitor).serve()
