"""Accepting a changed project at a site."""

import time
from contextlib import closing, suppress
from pathlib import Path

from trefed.errors import StudyError
from trefed.runtime.project import Project
from trefed.runtime.project_changes import changes
from trefed.runtime.site_file import SiteFile
from trefed.site.audit import Audit
from trefed.site.facts import ACCEPTED_AT, ACCEPTED_PROJECT, PROJECT, Facts
from trefed.whole_files import write_whole


def preview_project(site_file: Path, new: Path) -> tuple[str, list[str]]:
    """Return a project's fingerprint, and how it differs from the one that the site last used."""
    file = SiteFile(site_file, project=new)
    store = file.state.read()
    with closing(store.connection):
        before = Facts(store).get(PROJECT)
    pinned = file.folder / file.settings.project
    if before is None and pinned.exists() and not pinned.samefile(new):
        with suppress(StudyError):
            before = Project.load(pinned).model_dump(mode="json")
    return file.project.fingerprint, changes(before or {}, file.project.model_dump(mode="json"))


def accept_project(site_file: Path, new: Path, fingerprint: str, *, by: str) -> None:
    """Put a project in place if it has the fingerprint, and have a running node take it up."""
    file, content = SiteFile(site_file, project=new), new.read_bytes()
    found = file.project.fingerprint
    if _digits(fingerprint) != _digits(found):
        raise StudyError(f"{new} does not have that fingerprint, so it is not accepted")
    store = file.state.open_to_answer()
    with closing(store.connection), store.transaction():
        Facts(store).put(ACCEPTED_PROJECT, found)
        Facts(store).put(ACCEPTED_AT, time.time())
        Audit(store).add("decision", f"{by} accepted project {found}", by=by)
        write_whole(file.folder / file.settings.project, content)


def _digits(fingerprint: str) -> str:
    return "".join(filter(str.isalnum, fingerprint.lower()))
