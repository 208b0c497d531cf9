"""`trefed init`."""

from pathlib import Path
from typing import Annotated

import typer

from trefed.cli.arguments import HERE, SITE, By, SiteToml, Why
from trefed.errors import StudyError

init = typer.Typer(no_args_is_help=True, help="Set up a member of a project, or the project.")

Folder = Annotated[Path, typer.Option(help="Where to write the files.")]
Name = Annotated[str, typer.Argument(help="The name that the project will use.")]
Address = Annotated[str, typer.Argument(help="The HOST:PORT that everyone will connect to.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The SuperLink's own port, on loopback.")]
Lead = Annotated[str | None, typer.Option(help="The site whose TRE this is, if it is the lead.")]


@init.command()
def site(
    name: Name,
    data: Annotated[Path, typer.Argument(help="The site's data file.")],
    methods: Annotated[str, typer.Option(help="The methods to allow, with commas between.")],
    person: Annotated[str | None, typer.Option(help="The column that identifies people.")] = None,
    one_row_per_person: Annotated[
        bool, typer.Option("--one-row-per-person", help="State that no one has two rows.")
    ] = False,
    airlock: Annotated[
        bool, typer.Option("--airlock", help="Take part by files, with no connection.")
    ] = False,
    folder: Folder = HERE,
) -> None:
    """Inside a TRE: make its key, site.toml, systemd unit and public card."""
    from trefed.runtime.roles import init_site

    if bool(person) == one_row_per_person:
        raise StudyError("give either --person COLUMN or --one-row-per-person")
    allowed = methods.replace(",", " ").split()
    card = init_site(folder, name, data, person, allowed, airlock=airlock)
    _send(card, f"trefed {'airlock site' if airlock else 'node'} {folder / 'site.toml'}")


@init.command()
def state(by: By, why: Why, site: SiteToml = SITE) -> None:
    """Inside a TRE: start again with an empty store, if the site's is lost and has no backup."""
    from trefed.runtime.backups import start_again

    notes = start_again(site, by=by, why=why)
    typer.echo("\n".join(["The site has a new store, which knows of no earlier result.", *notes]))


@init.command()
def researcher(name: Name, folder: Folder = HERE) -> None:
    """On a researcher's machine: make a key and a public card."""
    from trefed.runtime.roles import init_researcher

    _send(init_researcher(folder, name), "trefed run STUDY")


@init.command()
def coordinator(
    address: Address, port: Port = 8000, lead: Lead = None, folder: Folder = HERE
) -> None:
    """For a SuperLink with the host beside it: make keys, nginx.conf, systemd units and a card."""
    from trefed.runtime.roles import init_coordinator

    card = init_coordinator(folder, address, port, lead)
    typer.echo(f"Collect everyone's cards, and run `trefed init project {card} CARD...`.")


@init.command()
def relay(address: Address, port: Port = 8000, folder: Folder = HERE) -> None:
    """For a SuperLink that can read nothing: make certificates, nginx.conf, a unit and a card."""
    from trefed.runtime.roles import init_relay

    card = init_relay(folder, address, port)
    typer.echo(f"Collect everyone's cards, and run `trefed init project {card} host.card CARD...`.")


@init.command()
def host(lead: Lead = None, folder: Folder = HERE) -> None:
    """For a host that connects to a relay, or a coordinator with no host.key: make one."""
    from trefed.runtime.roles import init_host

    card = init_host(folder, lead)
    typer.echo(f"Add {card} to the project, with `trefed init project`. The key stays here.")
    typer.echo("Put the new project.toml beside it, and start trefed-coordinator.service.")
    typer.echo("In a project with no network, run `trefed airlock host` instead.")


@init.command()
def project(
    cards: Annotated[list[Path], typer.Argument(help="Cards, or a project.toml to add them to.")],
    folder: Folder = HERE,
) -> None:
    """Join the public cards into project.toml."""
    from trefed.runtime.roles import init_project

    made = init_project(folder, cards)
    typer.echo(f"Sites: {', '.join(made.sites)}. Researchers: {', '.join(made.researchers)}.")
    typer.echo(made.who_hosts)
    typer.echo(f"Send {folder / 'project.toml'} to everyone. Its fingerprint is {made.fingerprint}")


def _send(card: Path, then: str) -> None:
    typer.echo(f"Send {card} to the coordinator. It is public; the key stays here.")
    typer.echo(f"Put the project.toml that comes back beside it, and run `{then}`.")
