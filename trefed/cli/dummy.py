"""`trefed dummy`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from trefed.cli.arguments import StudyFile
from trefed.errors import printable

_FOLDER = Path("dummy")


def dummy(
    study: StudyFile,
    out: Annotated[Path, typer.Option(help="The folder for the sites.")] = _FOLDER,
    variables: Annotated[
        Path | None,
        typer.Option(help="A results.json with a 'variables' analysis of the real sites."),
    ] = None,
    rows: Annotated[
        int | None, typer.Option(help="Rows in all.", show_default="6,000, or more if needed")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same sites.")] = 0,
) -> None:
    """Write made-up sites on which a study runs, to rehearse it with no data."""
    from trefed.analyses import load_study
    from trefed.api.rehearsal import listing_in
    from trefed.dummy.files import write_sites
    from trefed.dummy.sites import dummy_tables, unlisted

    parsed, listing = load_study(study), listing_in(variables) if variables else None
    paths = write_sites(dummy_tables(parsed, listing, rows, seed), out)
    for warning in unlisted(parsed, listing) if listing else ():
        typer.echo(printable(f"Warning: {warning}"), err=True)
    command = shlex.join(["trefed", "simulate", *map(str, [study, *paths])])
    typer.echo(printable(f"Wrote {len(paths)} made-up sites to {out}. To rehearse on them:"))
    typer.echo(printable(f"  {command}"))
