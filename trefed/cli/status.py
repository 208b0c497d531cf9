"""`trefed status`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trefed.cli.arguments import PROJECT, KeyFile, ProjectFile
from trefed.cli.doctor import show, site_file_at
from trefed.errors import FederationError, StudyError

if TYPE_CHECKING:
    from trefed.runtime.keys import Key
    from trefed.runtime.project import Project


def status(
    place: Annotated[
        Path | None,
        typer.Argument(help="A site.toml, or any member's folder.", show_default="the project's"),
    ] = None,
    project: ProjectFile = PROJECT,
    key: KeyFile = None,
) -> None:
    """Show which sites are ready, or at a site how its node is. A node's fault gives status 1."""
    from trefed.runtime.doctor import site_status
    from trefed.runtime.hub_folder import HubFolder
    from trefed.runtime.keys import RESEARCHER_KEY, Key
    from trefed.runtime.project import Project

    project = place / PROJECT if place and place.is_dir() else project
    hub, own_key = HubFolder(project.parent, project.name), key or project.with_name(RESEARCHER_KEY)
    is_researcher = key is not None or own_key.exists()
    if place and not place.exists():
        raise StudyError(f"there is no {place}")
    if (place or not is_researcher) and (site := site_file_at(place or project.parent)):
        show(site_status(site))
    elif not is_researcher and (hub.has_host or hub.has_superlink):
        _show_sites(Project.load(project), *hub.way_in())
        if hub.has_host and not hub.has_coordinator:
            raise FederationError("`trefed coordinator` is not running, so no study can start")
    else:
        pinned, held = Project.load(project), Key.load(own_key)
        if pinned.researcher(held) is None:
            raise StudyError(f"{project} lists no researcher with the key {own_key}")
        _show_sites(pinned, pinned, held)


def _show_sites(project: "Project", reached: "Project", key: "Key | None") -> None:
    import httpx

    from trefed.runtime.checks import Level, check_authority, check_researcher
    from trefed.runtime.link.control import connect
    from trefed.runtime.link.route import Route
    from trefed.runtime.link_checks import ask_hub
    from trefed.runtime.roll import call_roll

    typer.echo(f"The project's fingerprint is {project.fingerprint}")
    checks = [check_authority(project)]
    if key and (name := project.researcher(key)):
        checks.append(check_researcher(project, name))
    with suppress(httpx.HTTPError):  # The next call says what is wrong.
        asked = ask_hub(Route.to(reached.superlink), project.fingerprint)
        checks += [check for check in asked if check.name != "clock"]
    for check in checks:
        if check.level != Level.OK:
            typer.echo(str(check), err=True)
    with connect(reached, key) as control:
        for site, presence in call_roll(control, project).items():
            typer.echo(f"{site}: {presence}")
