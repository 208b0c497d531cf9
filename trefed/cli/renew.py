"""`trefed renew`."""

from pathlib import Path
from typing import Annotated

import typer

from trefed.cli.arguments import HERE, SITE, Account, account
from trefed.cli.member import announce
from trefed.errors import StudyError

renew = typer.Typer(no_args_is_help=True, help="Replace a key, a certificate or a unit.")


@renew.command()
def key(
    of: Annotated[Path, typer.Argument(help="A site.toml, researcher.key or host.key.")] = SITE,
    by: Account = "",
) -> None:
    """Replace a key. A site keeps its policy, audit log, history, budget and keys for noise."""
    from trefed.runtime.renewal import renew_card, renew_site_key

    is_site = of.suffix == ".toml"
    made = renew_site_key(of, by=account(by)) if is_site else renew_card(of, with_new_key=True)
    typer.echo(f"Send {made} to the coordinator, for `trefed member add --replace`.")
    typer.echo("The new key works once everyone has the new project.toml. Runs in progress end.")
    typer.echo("Any old key is beside it, named .retired-N, for you to destroy.")


@renew.command()
def card(
    of: Annotated[Path, typer.Argument(help="A researcher.key or host.key.")] = Path(
        "researcher.key"
    ),
) -> None:
    """Make a card with the same key and a certificate for five more years."""
    from trefed.runtime.renewal import renew_card

    made = renew_card(of, with_new_key=False)
    typer.echo(f"Send {made} to the coordinator, for `trefed member add`.")


@renew.command()
def certificates(
    folder: Annotated[Path, typer.Argument(help="The coordinator's or relay's folder.")] = HERE,
    switch: Annotated[
        bool, typer.Option("--switch", help="Second step: serve the new certificate.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Switch though a site may be cut off.")
    ] = False,
    now: Annotated[
        bool, typer.Option("--now", help="After a leak: both steps, and trust only the new.")
    ] = False,
) -> None:
    """At the hub: renew its TLS in two steps, between which the project trusts old and new."""
    from trefed.runtime.hub_folder import HubFolder
    from trefed.runtime.renewal import prepare_certificates, switch_certificates

    if (switch and now) or (force and not switch):
        raise StudyError("give --switch, --switch --force, --now, or none of them")
    hub = HubFolder(folder)
    if not switch:
        announce(hub.project_file, *prepare_certificates(hub, keep_old=not now))
    if switch or now:
        switch_certificates(hub, check=switch and not force)
        typer.echo("The new certificate is in place.")
        typer.echo("Unless `trefed hub` runs them, restart the SuperLink and reload nginx.")
    else:
        typer.echo("When all have it, run `trefed renew certificates --switch`.")


@renew.command()
def services(
    folder: Annotated[Path, typer.Argument(help="A node's or hub's folder.")] = HERE,
) -> None:
    """Write the systemd units and nginx.conf afresh, after an upgrade or a move."""
    from trefed.runtime.services import current_files, write_files

    written = write_files(folder, current_files(folder))
    for path in written:
        typer.echo(f"Wrote {path}. Any that was there is now {path.name}.old")
    typer.echo("Install them again." if written else "They are up to date.")
