"""`trefed restore`."""

from pathlib import Path
from typing import Annotated

import typer

from trefed.cli.arguments import SITE, By, SiteToml, Why


def restore(
    by: By,
    why: Why,
    site: SiteToml = SITE,
    backup: Annotated[
        Path | None,
        typer.Option("--from", help="The backup.", show_default="the old copy that is in place"),
    ] = None,
) -> None:
    """Go on from a backup, with the node stopped.

    It ends every run, refuses every study signed before now, and charges again the privacy budget
    that was spent after the backup, or all of it if that is unknown. If anything was lost, the site
    answers nothing until `trefed accept loss`.
    """
    from trefed.runtime import backups

    notes = backups.restore(site, backup, by=by, why=why)
    typer.echo("\n".join(["The store is restored.", *notes]))
