"""`trefed register`."""

from typing import Annotated

import typer

from trefed.cli.arguments import PROJECT, KeyFile, ProjectFile


def register(
    project: ProjectFile = PROJECT,
    key: KeyFile = None,
    address: Annotated[
        str | None, typer.Option(help="The SuperLink's own HOST:PORT, behind the proxy.")
    ] = None,
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for it to start.")] = 0,
) -> None:
    """Have the SuperLink admit a project's sites, and show which are online."""
    from trefed.runtime.control import connect
    from trefed.runtime.keys import RESEARCHER_KEY, Key
    from trefed.runtime.project import Project

    loaded = Project.load(project)
    usual = project.with_name(RESEARCHER_KEY)
    held = Key.load(key or usual) if key or usual.exists() else None
    with connect(loaded.at(address) if address else loaded, held) as control:
        control.register_when_up(wait)
        statuses = control.statuses()
    typer.echo(f"Project fingerprint {loaded.fingerprint}")
    for site, status in statuses.items():
        typer.echo(f"{site}: {status}")
