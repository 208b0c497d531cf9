"""`trefed accept`."""

from pathlib import Path
from typing import Annotated

import typer

from trefed.cli.arguments import SITE, Account, By, SiteToml, Why, account
from trefed.errors import printable

accept = typer.Typer(
    no_args_is_help=True, help="Inside a TRE: accept a change. Each goes in the audit log."
)


@accept.command()
def project(
    new: Annotated[Path, typer.Argument(help="The project.toml that the coordinator sent.")],
    site: SiteToml = SITE,
    fingerprint: Annotated[
        str, typer.Option(help="As the other TREs give it. Without it, only show what changes.")
    ] = "",
    by: Account = "",
) -> None:
    """Put a changed project in place. A running node takes it up within seconds."""
    from trefed.runtime.accepting import accept_project, preview_project
    from trefed.runtime.project import Project

    found, changes = preview_project(site, new)
    for change in changes or ["no change"]:
        typer.echo(printable(f"- {change}"))
    typer.echo(printable(Project.load(new).who_hosts))
    if not fingerprint:
        typer.echo(f"Its fingerprint is {found}. Nothing is accepted yet.")
        typer.echo("Ask another TRE for theirs, and give that with --fingerprint.")
        raise typer.Exit(1)
    accept_project(site, new, fingerprint, by=account(by))
    typer.echo(f"Project {found} is accepted.")


@accept.command()
def extract(
    site: SiteToml = SITE,
    dataset: Annotated[
        str | None, typer.Option(help="Its name in site.toml.", show_default="the only one")
    ] = None,
    new_ids: Annotated[
        bool, typer.Option("--new-ids", help="Accept it though most people's ids have changed.")
    ] = False,
    by: Account = "",
) -> None:
    """Check a dataset as it now is, and have the site read no other until that too is accepted."""
    from trefed.runtime.extracts import accept_extract

    for note in accept_extract(site, dataset, by=account(by), new_ids=new_ids):
        typer.echo(printable(note))
    typer.echo("It is accepted.")


@accept.command()
def move(by: By, why: Why, site: SiteToml = SITE) -> None:
    """State that a site's copied folder is the latest, and that no other copy will run."""
    from trefed.runtime.backups import accept_move

    accept_move(site, by=by, why=why)
    typer.echo("This is now the site's store. Never start a node on the other copy.")


@accept.command()
def loss(by: By, why: Why, site: SiteToml = SITE) -> None:
    """Let a restored site answer again, though it has forgotten some of what it released."""
    from trefed.runtime.backups import accept_loss

    typer.echo(accept_loss(site, by=by, why=why))
    typer.echo("That is accepted, and the site answers studies that are signed from now on.")
