"""A finding about a node's or a hub's health, and the checks that both make."""

import logging
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from pathlib import Path

from cryptography import x509

from trefed.errors import TrefedError, printable
from trefed.runtime.project import Project

_WARN_BEFORE = timedelta(days=180)
_LITTLE_ROOM, _NO_ROOM = 2**30, 2**26


class Level(IntEnum):
    """A fault stops studies now, and a warning will or may."""

    OK, WARNING, FAULT = range(3)


@dataclass(frozen=True)
class Check:
    """`words` may name paths and columns, so they stay on the machine."""

    name: str
    level: Level
    words: str

    def __str__(self) -> str:
        return printable(f"{self.level.name.lower():8} {self.name}: {self.words}")


def has_fault(checks: Iterable[Check]) -> bool:
    """Tell whether any check found a fault."""
    return any(check.level == Level.FAULT for check in checks)


def attempt(name: str, work: Callable[[], str]) -> Check:
    """Pass with the words that some work returns, or fail with those of its error."""
    try:
        return Check(name, Level.OK, work())
    except (TrefedError, OSError) as error:
        return Check(name, Level.FAULT, str(error))
    except Exception as error:
        return Check(name, Level.FAULT, f"an unexpected {type(error).__name__}: {error}")


def check_disk(folder: Path) -> Check:
    """Check the room that is left beside a folder."""
    try:
        free = shutil.disk_usage(folder).free
    except OSError as error:
        return Check("disk", Level.FAULT, f"cannot reach {folder}: {error.strerror}")
    level = Level.FAULT if free < _NO_ROOM else Level.WARNING if free < _LITTLE_ROOM else Level.OK
    return Check("disk", level, f"{free / 2**30:,.2f} GiB is free for {folder}")


def lapses(pem: str) -> datetime:
    """Return when the last of some certificates lapses."""
    return max(one.not_valid_after_utc for one in x509.load_pem_x509_certificates(pem.encode()))


def check_certificate(name: str, pem: str, remedy: str, worst: Level = Level.FAULT) -> Check:
    """Warn half a year ahead, since every TRE must accept the project that renews it."""
    end = lapses(pem)
    left = end - datetime.now(UTC)
    if left <= timedelta():
        return Check(name, worst, f"it lapsed on {end:%Y-%m-%d}; {remedy}")
    if left < _WARN_BEFORE:
        return Check(name, Level.WARNING, f"it lapses on {end:%Y-%m-%d}; {remedy}")
    return Check(name, Level.OK, f"valid until {end:%Y-%m-%d}")


def check_authority(project: Project) -> Check:
    """Check the certificate by which every member trusts the hub."""
    if project.link is None:
        return Check("certificate", Level.OK, "a project with no network needs none")
    remedy = "the coordinator renews it with `trefed renew certificates`"
    return check_certificate("certificate", project.superlink.ca, remedy)


def check_researcher(project: Project, name: str, worst: Level = Level.FAULT) -> Check:
    """Check the certificate by which the hub's proxy admits a researcher."""
    pem, remedy = project.researchers[name].certificate, "they renew it with `trefed renew card`"
    return check_certificate(f"certificate of {name}", pem, remedy, worst)


class CheckLog:
    """Logs a finding when it begins or changes level, again each day, and when it is mended."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._told: Mapping[str, tuple[Level, object]] = {}

    def __call__(self, checks: Iterable[Check]) -> None:
        today, told = datetime.now(UTC).date(), {}
        for check in checks:
            words = printable(f"{check.name}: {check.words}")
            if check.level != Level.OK:
                told[check.name] = check.level, today
                if self._told.get(check.name) != told[check.name]:
                    is_fault = check.level == Level.FAULT
                    self._log.log(logging.ERROR if is_fault else logging.WARNING, "%s", words)
            elif check.name in self._told:
                self._log.info("mended: %s", words)
        self._told = told
