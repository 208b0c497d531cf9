"""A site as its checkers meet it, at the console or the command line. No key is read."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from trefed.errors import StudyError, TrefedError
from trefed.privacy.checkers import Checkers
from trefed.privacy.identity import Identity
from trefed.runtime.site_file import SiteSettings
from trefed.site.desk import Desk, Overview, Queued
from trefed.site.store_faults import explained
from trefed.site.votes import LONGEST_NAME, LONGEST_REASON, MOST_DAYS, Agreement, Choice, Vote
from trefed.whole_files import write_whole

# A connected run that waits for review asks again at least once a minute.
_QUIET_AFTER = 300.0


@dataclass(frozen=True)
class Checker:
    """Someone who decides. Where the site lists no checkers, they have only a name."""

    name: str
    identity: Identity | None = None


@dataclass(frozen=True)
class Terms:
    """How far a standing approval goes."""

    days: int = 90
    any_column: bool = False


@dataclass(frozen=True)
class Queue:
    """What is `waiting` for a person, and what is `decided` and waits for the node."""

    waiting: list[Queued]
    decided: list[tuple[Queued, Agreement]]
    needed: int


def is_alive(queued: Queued) -> bool:
    """Tell whether its run is asking. A quiet one may be stopped, or waiting on an airlock."""
    return time.time() - queued.heard < _QUIET_AFTER


class Checking:
    """Reads site.toml, checkers.toml and the desk."""

    def __init__(self, site_file: Path, settings: SiteSettings) -> None:
        self.settings, self.folder = settings, site_file.absolute().parent
        self.desk = Desk(settings.desk_folder(site_file))

    @classmethod
    def beside_the_store(cls, site_file: Path) -> "Checking":
        """Where this account may, also check the store, and fill a desk that no node has yet."""
        settings = SiteSettings.load(site_file)
        state = settings.state_folder(site_file)
        if os.access(state.path, os.W_OK) or not settings.review.desk:
            store = state.open()
            clerk = settings.clerk(site_file, store, None)
            with explained(store.path):
                if clerk.desk.overview() is None:
                    clerk.put_out()
        return cls(site_file, settings)

    @property
    def checkers(self) -> Checkers:
        """Who may decide, as of now."""
        return Checkers.read(self.folder / self.settings.review.checkers)

    @property
    def overview(self) -> Overview:
        """What the node last put out. Its policy is the one in force."""
        return self.desk.overview() or Overview(policy=self.settings.policy)

    def person_in(self, dataset: str) -> str | None:
        """Return the column that identifies a dataset's people, if it has one."""
        found = self.settings.datasets.get(dataset)
        return found.person if found else None

    def queue(self) -> Queue:
        """Return the items, oldest first, and those of quiet runs last."""
        needed = self.overview.policy.min_checkers
        items = [(one, Agreement.among(one.votes, needed)) for one in self.desk.queue()]
        waiting = [one for one, agreed in items if not agreed]
        waiting.sort(key=lambda one: not is_alive(one))
        return Queue(waiting, [(one, agreed) for one, agreed in items if agreed], needed)

    def decide(
        self, checker: Checker, number: int, seen: bytes, choice: Choice, why: str, terms: Terms
    ) -> Agreement | None:
        """Vote on the item that was `seen`. Return the decision, unless it needs another vote."""
        if not 1 <= terms.days <= MOST_DAYS:
            raise TrefedError(f"a standing approval lasts from 1 to {MOST_DAYS} days")
        self.desk.item(number)
        vote = Vote(
            item=number,
            seen=seen,
            choice=choice,
            by=_checked("a name", checker.name, LONGEST_NAME),
            why=_checked("a reason", why, LONGEST_REASON),
            time=time.time(),
            days=terms.days,
            any_column=terms.any_column,
        )
        return self._cast(checker, vote)

    def withdraw(self, checker: Checker, number: int, why: str) -> None:
        """End the standing approval that came with an item. One checker is enough."""
        granted = next((one for one in self.overview.granted if one.item == number), None)
        if granted is None:
            raise TrefedError(f"no standing approval came with item {number}, or it has ended")
        vote = Vote(
            item=number,
            seen=granted.fingerprint,
            choice="withdraw",
            by=_checked("a name", checker.name, LONGEST_NAME),
            why=_checked("a reason", why, LONGEST_REASON),
            time=time.time(),
        )
        self._cast(checker, vote)

    def _cast(self, checker: Checker, vote: Vote) -> Agreement | None:
        """The node makes the same check, so this one only spares the checker a surprise."""
        vote = vote.signed_with(checker.identity) if checker.identity else vote
        needed = self.overview.policy.min_checkers
        if not vote.is_proven(self.checkers, needed):
            raise TrefedError(
                "this site takes approvals only from checkers who have signed in; its operator "
                "adds them with `trefed checkers add`"
            )
        return self.desk.cast(vote, needed)


def save_checkers(path: Path, checkers: Checkers) -> None:
    """Write checkers.toml, for its owner and its group alone."""
    mode = path.stat().st_mode if path.exists() else 0o640
    tables = checkers.model_dump(exclude_defaults=True)
    write_whole(path, f"# `trefed checkers` writes this file.\n{tomli_w.dumps(tables)}".encode())
    path.chmod(mode)


def _checked(what: str, text: str, longest: int) -> str:
    text = " ".join(text.encode(errors="replace").decode().split())
    if not text:
        raise StudyError(f"a decision needs {what}")
    if len(text) > longest:
        raise StudyError(f"{what} can have at most {longest:,} characters")
    return text
