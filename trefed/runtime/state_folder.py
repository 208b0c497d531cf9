"""A site's state folder, and the mark by which the site notices that it is lost or is an old copy.

The mark is empty until the site first runs, and then names the store. A
site that trefed 0.1.0 set up has no mark, and gets one when its store is next opened.
"""

import logging
import secrets
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from trefed.errors import StudyError
from trefed.privacy.policy import Policy
from trefed.runtime.locks import exclusive, is_held
from trefed.runtime.mark import Mark, Tally
from trefed.site.audit import Audit
from trefed.site.store import FILE, Store
from trefed.site.store_faults import StoreError, explained

NODE_LOCK = "node.lock"

log = logging.getLogger("trefed.site.state")


class StateFolder:
    """Opens the store that a site has always had, and never makes another in its place."""

    def __init__(
        self,
        site_file: Path,
        folder: Path,
        policy: Policy,
        *,
        simulated: bool,
        mark: Path | None = None,
    ) -> None:
        self._site_file, self._policy, self._simulated = site_file, policy, simulated
        self.path = site_file.absolute().parent / folder
        self._store = self.path / FILE
        beside = site_file.absolute().with_suffix(".state-id")
        self.mark = Mark(beside.parent / mark, apart=True) if mark else Mark(beside)

    def prepare(self) -> None:
        """Make the folder and the mark of a site that has yet to run."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.mark.path.open("a").close()

    def open(self) -> Store:
        """Return the store, making it if the site has never run."""
        marked = self.mark.read().name
        if not self._holds_store():
            moved_too_deep = any(self.path.glob(f"*/{FILE}"))
            if marked or moved_too_deep or (marked is None and self._shows_a_loss()):
                raise self._lost()
            # No store is made unless its loss would be noticed.
            try:
                self.prepare()
            except OSError as error:
                raise self._lost(f", and {error.filename} cannot be written") from None
        store = self._checked(Store(self.path), marked)
        if marked == "":
            self._check_same_policy(store)
        if not marked and not name_of(store):
            try:
                self.mark.write(self._named(store))
            except OSError as error:
                log.warning(
                    "cannot write %s (%s); run `trefed review %s` once, where it can be written",
                    *(self.mark.path, error.strerror, self._site_file),
                )
        return store

    def read(self) -> Store:
        """Return the store without writing anything. That of a site yet to run is empty."""
        marked = self.mark.read().name
        if self._holds_store():
            return self._checked(Store(self.path, read_only=True), marked)
        if marked == "":
            return Store(None)
        raise self._lost()

    def open_to_answer(self) -> Store:
        """Return the store, unless it may be an old copy. Each commit then goes in the mark."""
        store = self.open()
        marked = self.mark.read()
        with explained(store.path):
            if not self._simulated and (name := name_of(store)):
                self.check_is_latest(store)
                store.after_commit = _Witness(self, store, name, marked.tally or Tally())
        return store

    def check_is_latest(self, store: Store) -> None:
        """Raise an error if a store is behind its mark, or the mark cannot vouch for it."""
        marked = self.mark.read()
        if is_backup(store):
            raise StoreError(
                f"{self._store} is a backup that was copied into place; move it out, and give it "
                "to `trefed restore`"
            )
        if marked.tally and not marked.tally.is_within(store):
            raise self.behind()
        if marked.is_suspect or (not marked.name and name_of(store)):
            raise StoreError(
                f"{self.mark.path} is missing, damaged or a copy, or has had its owner or mode "
                f"changed, so {self._store} may be an old copy. If the site has answered nothing "
                "since, as after a move, run `trefed accept move`. Otherwise run `trefed restore`"
            )

    def behind(self) -> StoreError:
        """Return the error for a store that is an old copy."""
        return StoreError(
            f"{self._store} is an old copy: {self.mark.path} shows that the site has done more "
            "since. Put the latest back, or run `trefed restore` to go on safely from this one"
        )

    def node_lock(self, wait: float = 0) -> AbstractContextManager[None]:
        """Return a context in which no other node runs."""
        taken = f"another node is already running with the state folder {self.path}"
        return exclusive(self.path / NODE_LOCK, wait, taken)

    def has_node(self) -> bool:
        """Tell whether a node is running."""
        return is_held(self.path / NODE_LOCK)

    def vouch_for(self, store: Store) -> None:
        """Make the mark say that this is the site's store, and the latest."""
        self.mark.write(self._named(store), Tally.of(store))

    def _holds_store(self) -> bool:
        return self._store.exists() and self._store.stat().st_size > 0

    def _shows_a_loss(self) -> bool:
        """With no mark to go by: `trefed init site` has always left the folder there, and empty."""
        if not self.path.exists():
            return not self._simulated
        return self._store.exists() or (self.path / NODE_LOCK).exists()

    def _checked(self, store: Store, marked: str | None) -> Store:
        with explained(store.path):
            if marked and name_of(store) != marked:
                raise StoreError(
                    f"{self._store} is not the store that this site has used, which "
                    f"{self.mark.path} names; put that one back, or correct `state`"
                )
        return store

    def _check_same_policy(self, store: Store) -> None:
        """A store that is moved under a fresh site.toml must not lose the TRE's rules unseen."""
        last: dict[str, object] = {}
        with explained(store.path):
            for entry in Audit(store).entries():
                last = entry.fields.get("policy", last) if entry.intact else last
        now = self._policy.model_dump(mode="json")
        if changed := [rule for rule in now if last.get(rule, now[rule]) != now[rule]]:
            raise StudyError(
                f"{self._site_file} is new, and {self.path} last ran under a policy with another "
                f"{', '.join(changed)}. Copy the earlier site.toml here, or delete "
                f"{self.mark.path} if the change is meant"
            )

    def _named(self, store: Store) -> str:
        # A store is given a name only if the mark can then take it.
        self.mark.path.open("a").close()
        with store.transaction():
            name = name_of(store)
            if name is None:
                name = secrets.token_hex(16)
                store.connection.execute("INSERT INTO store_name VALUES (?)", (name,))
        return name

    def _lost(self, also: str = "") -> StoreError:
        return StoreError(
            f"the site's store {self._store} is missing or empty{also}. It holds "
            "the audit log, the privacy budget spent and what the site has answered, so put it "
            "back, or use `trefed restore`. With no backup, or if the site has never run, use "
            f"`trefed init state {self._site_file}`"
        )


@dataclass
class _Witness:
    """Brings the mark up to date after a commit, and notices a store that is changed under it."""

    folder: StateFolder
    store: Store
    name: str
    last: Tally

    def __call__(self) -> None:
        mark, connection = self.folder.mark, self.store.connection
        marked = mark.read()
        if not all(tally.is_within(self.store) for tally in (self.last, marked.tally) if tally):
            raise self.folder.behind()
        _, head = Audit(self.store).head()
        if marked.is_suspect or not marked.tally or marked.tally.head != head:
            with connection:
                # The store's lock keeps another process from writing an older tally over this.
                connection.execute("BEGIN IMMEDIATE")
                self.last = Tally.of(self.store)
                try:
                    mark.write(self.name, self.last)
                except OSError as error:
                    raise StoreError(f"cannot write {mark.path}: {error.strerror}") from None


def is_backup(store: Store) -> bool:
    """Tell whether a file is one that `trefed backup` wrote."""
    return bool(store.connection.execute("PRAGMA table_info(backup)").fetchall())


def name_of(store: Store) -> str | None:
    """Return the name by which a site's mark knows a store."""
    store.table("store_name", "name TEXT NOT NULL")
    names = store.connection.execute("SELECT name FROM store_name").fetchall()
    return str(names[0][0]) if names else None
