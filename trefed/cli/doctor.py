"""`trefed doctor`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trefed.cli.arguments import HERE, SITE
from trefed.errors import StudyError

if TYPE_CHECKING:
    from trefed.runtime.checks import Check


def doctor(
    place: Annotated[Path, typer.Argument(help="A site.toml, or a site's or hub's folder.")] = HERE,
) -> None:
    """Check a site or a hub, changing nothing. The exit status is 1 if there is a fault.

    At a site: its settings, key, project, certificate, store, disk, backup, clock and link, and
    that each dataset opens with its person column. Run it as the node's account.
    """
    from trefed.runtime.doctor import examine_hub, examine_site
    from trefed.runtime.hub_folder import HubFolder

    site, hub, parts = site_file_at(place), HubFolder(place), []
    if site:
        parts.append(examine_site(site))
    if hub.has_host or hub.has_superlink:
        parts.append(examine_hub(hub))
    if not parts:
        raise StudyError(f"{place.absolute()} is not a site.toml, nor a site's or hub's folder")
    show(check for part in parts for check in part)


def site_file_at(place: Path) -> Path | None:
    """Return the site.toml that a file or folder is or holds."""
    return next((path for path in (place, place / SITE) if path.is_file()), None)


def show(checks: Iterable["Check"]) -> None:
    """Print each check as it is made, and fail if any found a fault."""
    from trefed.runtime.checks import has_fault

    made = []
    for check in checks:
        typer.echo(str(check))
        made.append(check)
    if has_fault(made):
        raise typer.Exit(1)
