"""`trefed coordinator`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from trefed.cli.arguments import PROJECT, Monitor, ProjectFile


def coordinator(
    project: ProjectFile = PROJECT,
    port: Annotated[int, typer.Option(help="The SuperLink's own port, on loopback.")] = 8000,
    relayed: Annotated[
        bool, typer.Option("--relayed", help="Connect out to the project's address instead.")
    ] = False,
    site: Annotated[
        Path | None, typer.Option(help="With --relayed, a site.toml whose web proxy to use.")
    ] = None,
    key: Annotated[
        Path | None, typer.Option(help="The host's key, if not host.key beside the project.")
    ] = None,
    monitor: Monitor = None,
) -> None:
    """At the host: register the project's sites, and start each submitted study."""
    from trefed.runtime.coordinator import Coordinator
    from trefed.runtime.host import Host
    from trefed.runtime.hub_folder import HubFolder
    from trefed.runtime.logs import log_to_stderr
    from trefed.runtime.processes import exit_on_termination
    from trefed.runtime.site_file import SiteSettings
    from trefed.runtime.superlink import LOOPBACK

    log_to_stderr("trefed.coordinator")

    def load() -> Host:
        host = Host.load(project, key)
        return host if relayed else replace(host, project=host.project.at(f"{LOOPBACK}:{port}"))

    proxy = SiteSettings.load(site).web_proxy(site) if site and relayed else None
    with suppress(KeyboardInterrupt, SystemExit), exit_on_termination():
        Coordinator(HubFolder(project.parent, project.name), load, proxy).serve(monitor)
