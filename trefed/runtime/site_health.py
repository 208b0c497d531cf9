"""The checks that a site makes of itself, with no connection. The node and `doctor` share them."""

import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from trefed.data.readers.base import files_of
from trefed.data.tables import MISSING_COLUMN, described
from trefed.errors import Refusal, StudyError
from trefed.runtime.checks import Check, Level, attempt, check_authority
from trefed.runtime.project import Project
from trefed.runtime.site_file import SiteSettings, check_extract
from trefed.site.facts import BACKED_UP_AT, EXTRACT, LOSS, Facts
from trefed.site.store import Store

_BACK_UP_WITHIN = 30 * 24 * 3600
# A large table, or a database that is always being written to, takes this share of the time.
_TIME_FOR_DATA = 0.05
_MOST_BYTES_READ = 2**28


@dataclass(frozen=True)
class _Opened:
    check: Check
    version: tuple[object, object]
    is_in_reach: bool
    again_at: float


class SiteHealth:
    """Opens a dataset again only if it failed, or may have changed."""

    def __init__(self, settings: SiteSettings, folder: Path, store: Store | None) -> None:
        self._settings, self._folder, self._store = settings, folder, store
        self._opened: dict[str, _Opened] = {}

    def own_checks(self) -> list[Check]:
        """Check each dataset, the last backup, and what any restore left open."""
        return [*self._restore_and_backup(), *map(self._dataset, self._settings.datasets)]

    def project_checks(self, project: Project) -> list[Check]:
        """Check the project that is in use, and that its file is still the same."""
        path, pinned = self._folder / self._settings.project, project.fingerprint
        level, words = Level.WARNING, f"its fingerprint is {pinned}"
        try:
            if Project.load(path).fingerprint == pinned:
                level = Level.OK
            else:
                words += f", until `trefed accept project` takes the changed {path}"
        except StudyError as error:
            words = f"the node could not start again: {error}"
        return [Check("project", level, words), check_authority(project)]

    def _fact(self, name: str) -> Any:
        if self._store is None:
            return None
        with suppress(sqlite3.Error):  # The check of the store tells of it.
            return Facts(self._store).get(name)
        return None

    def _restore_and_backup(self) -> list[Check]:
        found = []
        if loss := self._fact(LOSS):
            words = f"{loss} The site answers no study until `trefed accept loss`"
            found.append(Check("restore", Level.FAULT, words))
        last = self._fact(BACKED_UP_AT)
        if isinstance(last, float):
            level = Level.WARNING if time.time() - last > _BACK_UP_WITHIN else Level.OK
            when = datetime.fromtimestamp(last, UTC)
            found.append(Check("backup", level, f"the last was on {when:%Y-%m-%d}"))
        elif self._store and self._store.folder and not self._settings.simulated:
            found.append(Check("backup", Level.WARNING, "there is none; run `trefed backup`"))
        return found

    def _dataset(self, name: str) -> Check:
        began, last = time.monotonic(), self._opened.get(name)
        accepted = self._fact(EXTRACT.format(name))
        try:
            stamp = self._settings.datasets[name].stamp(self._folder)
        except StudyError as error:
            stamp = str(error)
        version, is_in_reach = (stamp, accepted), bool(stamp) and not isinstance(stamp, str)
        if last and last.version == version and last.check.level == Level.OK:
            return last.check
        is_news = last and (last.is_in_reach, last.version[1]) != (is_in_reach, accepted)
        if last and began < last.again_at and not is_news:
            return last.check
        check = attempt(f"dataset {name}", partial(self._open, name, accepted))
        again_at = began + (time.monotonic() - began) / _TIME_FOR_DATA
        self._opened[name] = _Opened(check, version, is_in_reach, again_at)
        return check

    def _open(self, name: str, accepted: dict[str, Any] | None) -> str:
        settings = self._settings.datasets[name]
        dataset, path = settings.open(self._folder), described(settings.within(self._folder)).path
        table, person = dataset.table, dataset.person
        try:
            check_extract(name, dataset, accepted)
            if not table.names:
                raise StudyError("it has no columns")
            if person and not table.has(person):
                raise Refusal(MISSING_COLUMN, person, table.nearest(person))
            # A large table of events is never read whole, and may have rows that are no one's.
            if len(self._settings.datasets) > 1 or not path or _size(path) > _MOST_BYTES_READ:
                return f"it opens, with the person column {person!r}" if person else "it opens"
            if not table.height:
                return "it opens, and has no rows"
            dataset.people(person)
        except Refusal as refusal:
            cause = f" ({refusal.__cause__})" if refusal.__cause__ else ""
            raise StudyError(f"{refusal}{cause}") from None
        return f"it opens, and every row has a person in {person!r}" if person else "it opens"


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in files_of(path))
