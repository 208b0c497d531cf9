"""A running node's watch on itself, and the report that it leaves for `trefed status`."""

import logging
import time
from contextlib import suppress
from typing import Self

import httpx
from pydantic import BaseModel

from trefed import __version__
from trefed.errors import TrefedError
from trefed.runtime.checks import Check, CheckLog, Level, attempt, check_disk, has_fault, lapses
from trefed.runtime.link.route import Route
from trefed.runtime.link_checks import ask_hub
from trefed.runtime.monitor import Metric
from trefed.runtime.notice import Notice
from trefed.runtime.site_file import SiteFile
from trefed.runtime.site_health import SiteHealth
from trefed.runtime.state_folder import StateFolder
from trefed.site.audit import Audit
from trefed.site.facts import ACCEPTED_AT, ACCEPTED_PROJECT, BACKED_UP_AT, Facts
from trefed.site.ledger import Ledger
from trefed.site.reviews import Reviews
from trefed.site.store import Store
from trefed.whole_files import write_whole

_EVERY, _ASK_HUB_EVERY = 5.0, 600.0
_REPORT = "report.json"
# A node looks at itself only between rounds, and by default a round may take an hour.
_BUSY_AFTER, _STUCK_AFTER = 120.0, 3600.0

log = logging.getLogger("trefed.site.node")


class Report(BaseModel):
    """What a node last found."""

    fingerprint: str
    time: float
    checks: list[Check]

    @classmethod
    def of_running_node(cls, state: StateFolder) -> Self | None:
        """Return the report of the node that is running with a state folder, if one is."""
        if not state.has_node():
            return None
        with suppress(FileNotFoundError, ValueError):
            return cls.model_validate_json((state.path / _REPORT).read_bytes())
        starting = Check("node", Level.FAULT, "it is starting, or cannot write its report")
        return cls(fingerprint="", time=time.time(), checks=[starting])

    def current(self) -> list[Check]:
        """Return its checks, and one on its own age."""
        if any(check.name == "node" for check in self.checks):
            return self.checks
        age = time.time() - self.time
        if age < _BUSY_AFTER:
            return [Check("node", Level.OK, "it is running"), *self.checks]
        words = f"it has been on one piece of work, or stuck, for {age / 60:,.0f} minutes"
        level = Level.WARNING if age < _STUCK_AFTER else Level.FAULT
        return [Check("node", level, words), *self.checks]


class NodeWatch:
    """The node's own thread calls all but `reading`, which gives what that thread last found."""

    def __init__(self, file: SiteFile, store: Store, route: Route) -> None:
        self._file, self._store = file, store
        self._health, self._log = SiteHealth(file.settings, file.folder, store), CheckLog(log)
        self._route, self._from_hub, self._ask_again = route, list[Check](), 0.0
        self._link = Check("link", Level.FAULT, "it has not connected yet")
        self._own: list[Check] = []
        self._metrics: list[Metric] = []
        self._due = self._requests = self._seconds = 0.0
        self._accepted_at = Facts(store).get(ACCEPTED_AT)
        self.must_reload = False
        self._publish()  # In place of an earlier node's report.

    @property
    def notice(self) -> Notice:
        """What to tell the hub."""
        return Notice.of(self._file.project.fingerprint, has_fault=has_fault(self._own))

    def link(self, fault: str) -> None:
        """Note what is wrong with the link, if anything."""
        connected = f"it is connected to {self._file.project.superlink.address}"
        self._from_hub, self._ask_again = [], 0.0
        self._link = Check("link", Level.FAULT if fault else Level.OK, fault or connected)
        self._publish()

    def answered(self, seconds: float) -> None:
        """Count a request."""
        self._requests, self._seconds = self._requests + 1, self._seconds + seconds

    def look(self) -> bool:
        """Make the checks if they are due, and tell whether they were."""
        if is_due := time.monotonic() >= self._due:
            file, health = self._file, self._health
            self._own = [
                attempt("store", self._read_store),
                check_disk(file.state.path),
                *health.project_checks(file.project),
                *health.own_checks(),
            ]
            if self.must_reload:
                return False
            if self._link.level == Level.OK and time.monotonic() >= self._ask_again:
                self._ask_again = time.monotonic() + _ASK_HUB_EVERY
                with suppress(httpx.HTTPError):  # The link's own check tells of it.
                    self._from_hub = ask_hub(self._route, file.project.fingerprint)
            self._log([*self._own, *self._from_hub])
            self._publish()
            self._due = time.monotonic() + _EVERY
        return is_due

    def reading(self) -> tuple[list[Check], list[Metric]]:
        """Return the checks and the metrics."""
        about = {"site": self._file.settings.name, "version": __version__}
        about["project"] = self._file.project.fingerprint
        return self._report.current(), [
            Metric("node_info", "The site, and what it runs and pins.", 1, about),
            Metric("requests_total", "Requests answered since the node started.", self._requests),
            Metric("request_seconds_total", "Time spent on those requests.", self._seconds),
            *self._metrics,
        ]

    def _publish(self) -> None:
        fingerprint, checks = (
            self._file.project.fingerprint,
            [self._link, *self._own, *self._from_hub],
        )
        self._report = Report(fingerprint=fingerprint, time=time.time(), checks=checks)
        path = self._file.state.path / _REPORT
        try:
            write_whole(path, self._report.model_dump_json().encode())
        except OSError:
            with suppress(OSError):  # An old report would say that all is well.
                path.unlink()

    def _read_store(self) -> str:
        store = self._store
        with store.transaction():
            facts = Facts(store)
            accepted_at, project = facts.get(ACCEPTED_AT), facts.get(ACCEPTED_PROJECT)
            self._metrics = self._measure()
        if accepted_at != self._accepted_at:
            self._accepted_at = accepted_at
            self.must_reload = self._may_reload(project)
        return "it is in place, and is the latest"

    def _may_reload(self, accepted: str | None) -> bool:
        try:
            found = SiteFile(self._file.path).project.fingerprint
        except TrefedError as error:
            log.warning("the node keeps its settings, since it cannot read the new: %s", error)
            return False
        if found not in (accepted, self._file.project.fingerprint):
            log.warning("the node keeps its settings, since project %s is not accepted", found)
            return False
        return True

    def _measure(self) -> list[Metric]:
        store, file, budget = self._store, self._file, self._file.settings.policy.budget
        lapse = lapses(file.project.superlink.ca).timestamp()
        backed_up, waiting = Facts(store).get(BACKED_UP_AT) or 0, len(Reviews(store).runs_by_item())
        found = [
            Metric("studies_total", "Studies that the site has begun.", store.count_runs()),
            Metric("audit_entries_total", "The audit log's length.", Audit(store).head()[0]),
            Metric("reviews_waiting", "Items that wait for a checker.", waiting),
            Metric("store_bytes", "The size of the store.", store.path.stat().st_size),
            Metric("certificate_expiry_timestamp_seconds", "When the hub's lapses.", lapse),
            Metric("backup_timestamp_seconds", "When the last backup was, or 0.", backed_up),
        ]
        if budget:
            meaning = "The share of the budget's epsilon that is spent."
            for name in file.settings.datasets:
                share = Ledger(store).spent(name, budget.delta) / budget.epsilon
                found.append(Metric("privacy_spent_ratio", meaning, share, {"dataset": name}))
        return found
