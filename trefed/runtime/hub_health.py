"""The checks of a hub. The coordinator and `doctor` share them."""

from contextlib import suppress
from pathlib import Path

from trefed.runtime import certificates
from trefed.runtime.checks import (
    Check,
    Level,
    check_certificate,
    check_disk,
    check_researcher,
    lapses,
)
from trefed.runtime.project import Project


def served_certificate(folder: Path, project: Project) -> str:
    """Return the SuperLink's own, if it is here. The project may already trust a later one."""
    path = folder / certificates.CERTIFICATE
    with suppress(OSError, ValueError):
        lapses(text := path.read_text())
        return text
    return project.superlink.ca


def hub_checks(folder: Path, project: Project) -> list[Check]:
    """Check the disk, and each certificate that will lapse."""
    step = " --switch" if (folder / certificates.NEXT).exists() else ""
    remedy = f"run `trefed renew certificates{step}` beside the SuperLink"
    served, host = served_certificate(folder, project), project.host
    found = [check_disk(folder), check_certificate("certificate", served, remedy)]
    if host and served == project.superlink.ca:  # Only a relay's proxy asks for the host's.
        remedy = "renew it with `trefed renew card host.key`"
        found.append(check_certificate("host's certificate", host.certificate, remedy))
    return found + [check_researcher(project, name, Level.WARNING) for name in project.researchers]
