"""`trefed coordinator`."""

from contextlib import suppress
from typing import Annotated

import typer

from trefed.cli.arguments import PROJECT, ProjectFile


def coordinator(
    project: ProjectFile = PROJECT,
    port: Annotated[int, typer.Option(help="The SuperLink's own port, on loopback.")] = 8000,
) -> None:
    """Beside a SuperLink: register the project's sites, and start each submitted study."""
    from trefed.runtime.coordinator import coordinate
    from trefed.runtime.logs import log_to_stderr
    from trefed.runtime.processes import exit_on_termination
    from trefed.runtime.project import Project
    from trefed.runtime.superlink import LOOPBACK, keep_loopback_local

    log_to_stderr("trefed.coordinator")
    keep_loopback_local()
    own = Project.load(project).at(f"{LOOPBACK}:{port}")
    with suppress(KeyboardInterrupt, SystemExit), exit_on_termination():
        coordinate(own)
