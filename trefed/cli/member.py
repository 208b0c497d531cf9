"""`trefed member`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trefed.cli.arguments import PROJECT, ProjectFile
from trefed.errors import printable

if TYPE_CHECKING:
    from trefed.runtime.project import Project

member = typer.Typer(no_args_is_help=True, help="At the hub: change who is in the project.")


@member.command()
def add(
    cards: Annotated[list[Path], typer.Argument(help="Cards of new members, or renewed cards.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Let a card give a member a new key.")
    ] = False,
    project: ProjectFile = PROJECT,
) -> None:
    """Add members, or put a member's new card in place of the old."""
    from trefed.runtime.members import add_members

    announce(project, *add_members(project, cards, replace=replace))


@member.command()
def remove(
    name: Annotated[str, typer.Argument(help="A site's or researcher's name.")],
    project: ProjectFile = PROJECT,
) -> None:
    """Remove a site or a researcher."""
    from trefed.runtime.members import remove_member

    announce(project, *remove_member(project, name))


def announce(path: Path, project: "Project", changes: list[str]) -> None:
    """Say what has changed in a project, and what to do next."""
    if not changes:
        typer.echo("The project is as it was.")
        return
    for change in changes:
        typer.echo(printable(f"- {change}"))
    typer.echo(f"Send {path} to everyone. Its fingerprint is {project.fingerprint}")
    typer.echo("Each TRE takes it with `trefed accept project`; `trefed status` shows who has not.")
    typer.echo("Unless `trefed hub` runs nginx, reload nginx.")
