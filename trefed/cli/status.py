"""`trefed status`."""

import typer

from trefed.cli.arguments import PROJECT, KeyFile, ProjectFile


def status(project: ProjectFile = PROJECT, key: KeyFile = None) -> None:
    """Show which of a project's sites are online, registering any that the SuperLink lacks."""
    from trefed.runtime.submit import Researcher

    researcher = Researcher(project, key)
    typer.echo(f"The project's fingerprint is {researcher.project.fingerprint}")
    for site, state in researcher.sites().items():
        typer.echo(f"{site}: {state}")
