"""`trefed airlock`."""

import os
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trefed.cli.arguments import HERE, PROJECT, SITE, ProjectFile, SiteToml

if TYPE_CHECKING:
    from trefed.runtime.airlock.trays import Notice

airlock = typer.Typer(
    no_args_is_help=True, help="Take part through two folders, with files that someone carries."
)

Again = Annotated[
    str | None, typer.Option(metavar="RUN", help="Write a run's latest files again, if lost.")
]


@airlock.command()
def site(site: SiteToml = SITE, again: Again = None) -> None:
    """Inside a TRE: answer the files that have come in. The exit status is 1 if one is faulty."""
    # As for a node: more threads gain little, and stall on a busy machine.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from trefed.runtime.airlock.site_end import SiteEnd
    from trefed.runtime.logs import log_to_stderr
    from trefed.runtime.site_file import SiteFile

    log_to_stderr("trefed.site")
    with closing(SiteEnd(SiteFile(site))) as end:
        notices = end.work() if again is None else [end.again(again)]
        tell(notices, otherwise=f"No file has come in to {end.trays.incoming}.")


@airlock.command()
def host(
    project: ProjectFile = PROJECT,
    again: Again = None,
    stop: Annotated[str | None, typer.Option(metavar="RUN", help="End a run for good.")] = None,
) -> None:
    """At the host: take in the files that have come, and put out the next."""
    from trefed.runtime.airlock.host_end import HostEnd
    from trefed.runtime.host import Host
    from trefed.runtime.logs import log_to_stderr

    log_to_stderr("trefed.coordinator")
    with closing(HostEnd(Host.load(project))) as end:
        if stop is not None:
            end.stop(stop)
        notices = end.work() + ([] if again is None else end.again(again))
        tell([*notices, *end.awaited()], otherwise="No run is waiting.")


@airlock.command(name="open")
def open_file(
    file: Annotated[Path, typer.Argument(help="A file that has come in, or is to go out.")],
    place: Annotated[Path, typer.Option("--as", help="A site.toml, or a member's folder.")] = HERE,
) -> None:
    """Check a file's signature and statement, and show what it holds. It changes nothing."""
    from trefed.runtime.airlock.contents import contents
    from trefed.runtime.airlock.members import wrappers_at
    from trefed.runtime.airlock.parcel import ParcelError

    faults = []
    for wrapper in wrappers_at(place):
        try:
            typer.echo(contents(wrapper.unwrap(file.read_bytes()), wrapper.post))
            return
        except ParcelError as error:
            faults.append(error)
    raise ParcelError(f"{file.name}: {faults[0]}")


def tell(notices: Iterable["Notice"], otherwise: str = "") -> None:
    """Print some notices, and fail if any is of a fault."""
    told = list(notices)
    for notice in told:
        typer.echo(notice.text, err=notice.is_fault)
    if otherwise and not told:
        typer.echo(otherwise)
    if any(notice.is_fault for notice in told):
        raise typer.Exit(1)
