"""The files in a member's folder that start its services: systemd units, and nginx.conf."""

import getpass
import json
import sysconfig
from functools import partial
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from trefed.errors import StudyError
from trefed.runtime.hub_folder import HubFolder
from trefed.runtime.project import Project, host_and_port
from trefed.runtime.site_file import SiteSettings
from trefed.runtime.superlink import HOST_FOLDER, LOOPBACK, SUPERLINK_ENVIRONMENT, superlink_command

HOST_UNIT = "trefed-coordinator.service"

Files = dict[str, str]


def render(template: str, folder: Path, **values: object) -> str:
    """Fill in a template for a folder on this machine."""
    templates = Environment(
        loader=PackageLoader("trefed.runtime"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["toml"] = partial(json.dumps, ensure_ascii=False)
    machine = {"user": getpass.getuser(), "scripts": sysconfig.get_path("scripts")}
    return templates.get_template(template).render(folder=folder.absolute(), **machine, **values)


def node_files(folder: Path, settings: SiteSettings) -> Files:
    """Return a node's unit."""
    state = settings.state_folder(folder / "site.toml")
    unit = render("trefed-node.service", folder, state=state.path, mark=state.mark.path)
    return {"trefed-node.service": unit}


def superlink_files(folder: Path, address: str, port: int, *, is_relay: bool) -> Files:
    """Return the settings of a proxy that listens at `address`, and its SuperLink's unit."""
    host, public_port = host_and_port(address)
    listen = f"{LOOPBACK}:{public_port}" if host in (LOOPBACK, "localhost") else public_port
    command = superlink_command(folder.absolute(), port)
    beside = {} if is_relay else {HOST_FOLDER: str(folder.absolute())}
    environment, unit = SUPERLINK_ENVIRONMENT | beside, "trefed-superlink.service"
    return {
        "nginx.conf": render("nginx.conf", folder, port=port, listen=listen, is_relay=is_relay),
        unit: render(unit, folder, command=command, environment=environment),
    }


def host_files(folder: Path, port: int | None) -> Files:
    """Return the host's unit. With no `port`, it connects to a relay."""
    has_site = (folder / "site.toml").exists()
    return {HOST_UNIT: render(HOST_UNIT, folder, port=port, has_site=has_site)}


def write_files(folder: Path, files: Files) -> list[Path]:
    """Write those that differ, keeping each that was there as NAME.old. Return their paths."""
    if files.keys() & {HOST_UNIT, "nginx.conf"}:
        # A unit cannot start unless the folder that it may write to is there.
        (folder / "flwr").mkdir(mode=0o700, exist_ok=True)
    written = []
    for name, text in files.items():
        path = folder / name
        if path.exists():
            if path.read_text("utf-8") == text:
                continue
            path.replace(folder / f"{name}.old")
        path.write_text(text, encoding="utf-8")
        written.append(path)
    return written


def current_files(folder: Path) -> Files:
    """Return the files as this trefed writes them, for whatever has been set up in a folder."""
    hub, files = HubFolder(folder), Files()
    if (folder / "site.toml").exists():
        settings = SiteSettings.load(folder / "site.toml")
        files |= {} if settings.airlock else node_files(folder, settings)
    if hub.has_superlink:
        project = Project.load(hub.project_file)
        project.named_host()  # Until it has one, a coordinator looks like a relay.
        files |= superlink_files(
            folder, project.superlink.address, hub.port, is_relay=not hub.has_host
        )
    if hub.has_host:
        files |= host_files(folder, hub.port if hub.has_superlink else None)
    if not files:
        raise StudyError(f"{folder.absolute()} is not the folder of a node or a hub")
    return files
