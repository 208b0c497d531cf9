"""`trefed status`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trefed.cli.airlock import tell
from trefed.cli.arguments import PROJECT, KeyFile, ProjectFile
from trefed.cli.doctor import show, site_file_at
from trefed.errors import FederationError, StudyError, printable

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
    """Show which sites are ready and whose file is awaited, or at a site how it stands.

    A fault at a site, or in a carried file, gives the exit status 1.
    """
    from trefed.runtime.hub_folder import HubFolder
    from trefed.runtime.keys import RESEARCHER_KEY, Key
    from trefed.runtime.project import Project

    project = place / PROJECT if place and place.is_dir() else project
    hub, own_key = HubFolder(project.parent, project.name), key or project.with_name(RESEARCHER_KEY)
    is_researcher = key is not None or own_key.exists()
    if place and not place.exists():
        raise StudyError(f"there is no {place}")
    if (place or not is_researcher) and (site := site_file_at(place or project.parent)):
        _show_site(site)
    elif not is_researcher and (hub.has_host or hub.has_superlink):
        pinned = Project.load(project)
        if pinned.airlocks and hub.has_host:
            _show_host(project)
        if pinned.link:
            _show_sites(pinned, *hub.way_in())
        if pinned.link and hub.has_host and not hub.has_coordinator:
            raise FederationError("`trefed coordinator` is not running, so no study can start")
    else:
        pinned, held = Project.load(project), Key.load(own_key)
        if pinned.researcher(held) is None:
            raise StudyError(f"{project} lists no researcher with the key {own_key}")
        if pinned.link:
            _show_sites(pinned, pinned, held)
        if pinned.airlocks:
            _show_runs(project, own_key)


def _show_site(path: Path) -> None:
    from trefed.runtime.airlock.site_end import files_at
    from trefed.runtime.doctor import site_status
    from trefed.runtime.keys import HOST_KEY
    from trefed.runtime.site_file import SiteFile, SiteSettings

    if SiteSettings.load(path).airlock is None:
        show(site_status(path))
    elif path.with_name(HOST_KEY).exists():
        _show_host(path.with_name(PROJECT.name))
    else:
        tell(files_at(SiteFile(path)), otherwise="The site awaits the host's next file, if any.")


def _show_host(project: Path) -> None:
    from trefed.runtime.airlock.host_end import HostEnd
    from trefed.runtime.host import Host

    tell(HostEnd(Host.load(project)).status(), otherwise="No run awaits a file.")


def _show_runs(project: Path, key: Path) -> None:
    from trefed.report.terminal import describe
    from trefed.runtime.airlock.researcher_end import ResearcherEnd
    from trefed.runtime.submit import Researcher

    researcher = Researcher(project, key)
    if researcher.project.link is None:
        tell(ResearcherEnd(researcher).status(), otherwise="You have submitted no study.")
        return
    for name, progress in researcher.going().items():
        typer.echo(printable(f"Run {name}. {describe(progress)}"))


def _show_sites(project: "Project", reached: "Project", key: "Key | None") -> None:
    import httpx

    from trefed.runtime.checks import Level, check_authority, check_researcher
    from trefed.runtime.link.control import connect
    from trefed.runtime.link.route import Route
    from trefed.runtime.link_checks import ask_hub
    from trefed.runtime.roll import call_roll

    typer.echo(f"The project's fingerprint is {project.fingerprint}")
    typer.echo(printable(project.who_hosts))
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
