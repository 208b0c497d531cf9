"""Finding out which member's folder a place is."""

from pathlib import Path

from trefed.errors import StudyError
from trefed.privacy.envelope import HOST, researcher_address, site_address
from trefed.runtime.airlock.parcel import Wrapper
from trefed.runtime.keys import HOST_KEY, RESEARCHER_KEY, Key
from trefed.runtime.project import Project
from trefed.runtime.site_file import SiteFile


def wrappers_at(place: Path) -> list[Wrapper]:
    """Return the means to open files of each member whose key is in a folder, or of a site.toml."""
    found, site = [], place if place.is_file() else place / "site.toml"
    if site.exists():
        file = SiteFile(site)
        found.append((file.project, site_address(file.settings.name), file.key))
    for name in (HOST_KEY, RESEARCHER_KEY):
        if (place / name).exists():
            project, key = Project.load(place / "project.toml"), Key.load(place / name)
            researcher = project.researcher(key)
            found.append((project, researcher_address(researcher) if researcher else HOST, key))
    if not found:
        raise StudyError(f"{place.absolute()} is not a site.toml, nor a folder with a member's key")
    return [
        Wrapper(project.post(address, key), project.fingerprint) for project, address, key in found
    ]
