"""Backing up a site, and going on from a backup without undoing what happened after it.

A backup is one SQLite file: the store less every run's secrets, and the site's TOML files.
"""

import os
import shutil
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

from trefed.errors import StudyError
from trefed.runtime.keys import Key, write_private
from trefed.runtime.mark import Marked, Tally
from trefed.runtime.site_file import SiteSettings
from trefed.runtime.state_folder import StateFolder, is_backup, name_of
from trefed.site.audit import Audit, BrokenChainError, verify
from trefed.site.facts import BACKED_UP_AT, LOSS, RESTORED_AT, Facts
from trefed.site.ledger import Ledger
from trefed.site.reviews import Reviews
from trefed.site.site import keep_secrets
from trefed.site.standing import Standing
from trefed.site.store import FILE, Store
from trefed.site.store_faults import StoreError, explained

FORMAT = 1
_LONGEST_COPY = 12 * 3600
_SITE_FILE = "site.toml"
# How many review items are allowed for, when nothing shows how many came after a copy.
_UNKNOWN_ITEMS = 10_000


def back_up(site_file: Path, out: Path) -> Tally:
    """Write a backup, and return how far it goes. The node may be running."""
    settings = SiteSettings.load(site_file)
    state = settings.state_folder(site_file)
    if out.exists():
        raise StudyError(f"{out} already exists")
    key = site_file.parent / settings.key
    files = {path.name: path for path in site_file.parent.glob("*.toml") if path != site_file}
    files |= {_SITE_FILE: site_file, **_named_files(site_file, settings)}
    store = state.open_to_answer()
    with closing(store.connection):
        with store.transaction():
            keep_secrets(store, settings.name, Key.load(key).identity if key.exists() else None)
        with _working_copy(store, state) as copy:
            run = copy.connection.execute
            with copy.transaction():
                _end_runs(copy)
                run("CREATE TABLE backup (format, site, name, content)")
                for name, path in files.items():
                    if path.is_file():
                        row = FORMAT, settings.name, name, path.read_bytes()
                        run("INSERT INTO backup VALUES (?, ?, ?, ?)", row)
            verify(copy)
            tally = Tally.of(copy)
            _write_compact(copy, out)
        with store.transaction():
            Facts(store).put(BACKED_UP_AT, time.time())
    return tally


def restore(site_file: Path, backup: Path | None, *, by: str, why: str) -> list[str]:
    """Go on from a backup, or from the old copy that is in place. Return what the TRE must know."""
    _check_signed("a restore", by, why)
    notes = _restore_files(site_file, backup) if backup else []
    settings = SiteSettings.load(site_file)
    state = settings.state_folder(site_file)
    state.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with state.node_lock():
        marked = state.mark.read()
        _check_needed(state, marked)
        source = _opened(backup or state.path / FILE)
        with closing(source.connection), _working_copy(source, state) as store:
            if marked.name and name_of(store) != marked.name:
                raise StudyError(
                    f"{source.path} is not of the store that {state.mark.path} names: it is "
                    "another site's, or from before `trefed init state`"
                )
            verify(store)
            with store.transaction():
                store.connection.execute("DROP TABLE IF EXISTS backup")
                _end_runs(store)
                loss = _loss(store, marked)
                if loss:
                    notes += [loss, *_make_safe(store, marked, settings)]
                    Facts(store).put(LOSS, loss)
                summary = f"{by} restored the store from an earlier copy: {why}"
                Audit(store).add("decision", summary, by=by, why=why, notes=notes)
                if Facts(store).get(LOSS):
                    notes.append("The site answers no study until `trefed accept loss`.")
                else:
                    notes.append("Nothing was lost, though runs in progress cannot go on.")
            restored = store.path.with_name("restored.db")
            _write_compact(store, restored)
            source.connection.close()
            notes += _set_aside(state)
            restored.rename(state.path / FILE)
        store = Store(state.path)
        with closing(store.connection):
            state.vouch_for(store)
    if not (site_file.parent / settings.key).exists():
        notes.append("A backup holds no key. Make one with `trefed renew key`.")
    return notes


def start_again(site_file: Path, *, by: str, why: str) -> list[str]:
    """Make a new store in place of a lost one. Its log begins with who did so, and why."""
    _check_signed("starting again", by, why)
    settings = SiteSettings.load(site_file)
    state = settings.state_folder(site_file)
    for kept in state.path.glob(f"{FILE}*"):
        raise StudyError(f"{kept} exists; if it is damaged, move it elsewhere and keep it")
    marked, store = state.mark.read(), Store(state.path)
    with closing(store.connection):
        with store.transaction():
            notes = [] if marked.name == "" else _make_safe(store, marked, settings)
            summary = f"{by} began a new store, with no earlier history: {why}"
            Audit(store).add(
                "decision", summary, by=by, why=why, replaces=marked.name or None, notes=notes
            )
        state.vouch_for(store)
    return notes


def accept_move(site_file: Path, *, by: str, why: str) -> None:
    """Take the operator's word that a copied store is the latest, unless the mark says not."""
    _check_signed("accepting a move", by, why)
    state = SiteSettings.load(site_file).state_folder(site_file)
    store = state.open()
    with closing(store.connection), state.node_lock():
        with store.transaction():
            tally = state.mark.read().tally
            if is_backup(store) or (tally and not tally.is_within(store)):
                state.check_is_latest(store)
            summary = f"{by} stated that this copy of the store is the latest: {why}"
            Audit(store).add("decision", summary, by=by, why=why)
        state.vouch_for(store)


def accept_loss(site_file: Path, *, by: str, why: str) -> str:
    """Let a restored site answer again, and return what it had lost."""
    _check_signed("accepting a loss", by, why)
    store = SiteSettings.load(site_file).state_folder(site_file).open_to_answer()
    with closing(store.connection), store.transaction():
        loss = Facts(store).get(LOSS)
        if not loss:
            raise StudyError("there is no loss to accept")
        Facts(store).put(LOSS, None)
        Audit(store).add("decision", f"{by} accepted the loss: {why}", by=by, why=why, loss=loss)
    return str(loss)


def _check_signed(what: str, by: str, why: str) -> None:
    if not by.strip() or not why.strip():
        raise StudyError(f"{what} needs who decided it (--by) and why (--why)")


def _opened(path: Path) -> Store:
    if not path.is_file() or not path.stat().st_size:
        raise StudyError(f"there is nothing to restore in {path}; name a backup with --from")
    store = Store(path.parent, read_only=True, file=path.name)
    with explained(path):
        if not store.connection.execute("PRAGMA table_info(runs)").fetchall():
            raise StudyError(f"{path} is not a backup of a site")
    return store


@contextmanager
def _working_copy(source: Store, state: StateFolder) -> Iterator[Store]:
    """Yield a snapshot inside the state folder, so that no run's secret touches another disk."""
    for left in state.path.glob("copy-*"):
        if time.time() - left.stat().st_mtime > _LONGEST_COPY:  # Its process was killed.
            shutil.rmtree(left, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="copy-", dir=state.path) as folder:
        with explained(source.path), closing(sqlite3.connect(Path(folder, FILE))) as target:
            source.connection.backup(target)
        copy = Store(Path(folder))
        with closing(copy.connection), explained(source.path):
            yield copy


def _write_compact(store: Store, out: Path) -> None:
    """Write only what the store still holds, to a file that only its owner can read."""
    partial = out.with_name(f".{out.name}.partial")
    partial.unlink(missing_ok=True)
    try:
        write_private(partial, b"")
        with explained(out):
            store.connection.execute("VACUUM INTO ?", (str(partial),))
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.rename(out)
    finally:
        partial.unlink(missing_ok=True)


def _end_runs(store: Store) -> None:
    """A run's masks must never cover a second answer to a round that came after the copy."""
    for run in store.open_runs():
        store.forget(run)
    Reviews(store)
    store.connection.execute("DELETE FROM reviews WHERE item IS NOT NULL")


def _named_files(site_file: Path, settings: SiteSettings) -> dict[str, Path]:
    """Return the settings that site.toml may keep anywhere, by their names in a backup."""
    paths = {"project.toml": settings.project, "checkers.toml": settings.review.checkers}
    return {name: site_file.parent / path for name, path in paths.items()}


def _restore_files(site_file: Path, backup: Path) -> list[str]:
    """Put back the settings that are missing. Those that are there may be newer, so they stay."""
    source = _opened(backup)
    with closing(source.connection), explained(backup):
        query = "SELECT format, site, name, content FROM backup"
        rows = source.connection.execute(query).fetchall() if is_backup(source) else []
    if any(row[0] > FORMAT for row in rows):
        raise StudyError(f"{backup} was written by a later trefed; upgrade to open it")
    files, written = {Path(name).name: content for *_, name, content in rows}, []

    def put_back(path: Path, content: bytes | None) -> None:
        if content and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_private(path, content)
            written.append(path.name)

    put_back(site_file, files.pop(_SITE_FILE, None))
    settings = SiteSettings.load(site_file)
    if rows and rows[0][1] != settings.name:
        raise StudyError(f"{backup} is of site '{rows[0][1]}', not '{settings.name}'")
    for name, path in _named_files(site_file, settings).items():
        put_back(path, files.pop(name, None))
    for name, content in files.items():
        put_back(site_file.with_name(name), content)
    if not written:
        return []
    return [
        f"From the backup came {', '.join(written)}. Check for later changes of policy, members, "
        "checkers or passwords."
    ]


def _check_needed(state: StateFolder, marked: Marked) -> None:
    """A store that is sound, and that the mark vouches for, knows more than any backup."""
    if marked.tally and (state.path / FILE).exists():
        with suppress(StoreError):
            store = state.read()
            with closing(store.connection), explained(store.path):
                state.check_is_latest(store)
                with suppress(BrokenChainError):
                    verify(store)
                    raise StudyError(f"{store.path} is sound and up to date, so needs no restore")


def _loss(store: Store, marked: Marked) -> str:
    """Say what happened after a copy was taken, as far as the mark knows."""
    tally, (entries, _) = marked.tally, Audit(store).head()
    last = Audit(store).last_time()
    since = f"after {last[:19].replace('T', ' ')} UTC" if last else "since it was set up"
    results = "new results cannot be compared with any that were released then"
    if tally is None or marked.is_suspect:
        return f"Nothing shows what the site did {since}, and {results}."
    if tally.is_within(store):
        return ""
    studies = max(tally.studies - store.count_runs(), 0)
    return (
        f"The audit log lacks what the site did {since}: it had reached entry {tally.entries:,} "
        f"and now ends at {entries:,}. Studies begun in that time: {studies:,}. So {results}."
    )


def _make_safe(store: Store, marked: Marked, settings: SiteSettings) -> list[str]:
    """Charge again whatever may have been spent, and refuse whatever may have been run."""
    Facts(store).put(RESTORED_AT, int(time.time()))
    ledger, budget, notes = Ledger(store), settings.policy.budget, []
    tally, is_unknown = marked.tally or Tally(), marked.tally is None or marked.is_suspect
    reviews = Reviews(store)
    last = max(tally.items, reviews.last_number())
    reviews.pass_over(last + _UNKNOWN_ITEMS if is_unknown else last)
    standing = Standing(store)
    if granted := standing.in_force():
        for one in granted:
            standing.withdraw(one.item)
        notes.append("Checkers' standing approvals are ended, since some may have been withdrawn.")
    for dataset, charges in tally.charges.items():
        if lost := Counter(charges) - Counter(ledger.charges(dataset)):
            for charge in lost.elements():
                ledger.charge(dataset, charge, None)
            notes.append(f"Charges put back on the privacy budget of '{dataset}': {lost.total()}.")
    if budget and is_unknown:
        for dataset in sorted({*settings.datasets, *ledger.datasets()}):
            ledger.exhaust(dataset, "unknown, after a restore", budget)
        notes.append(
            "What was spent of the privacy budget is unknown, so all of it counts as spent. "
            "Raise `budget` in the policy only for what other records show to be left."
        )
    return notes


def _set_aside(state: StateFolder) -> list[str]:
    """Keep the store that is replaced, since it may hold audit entries that no other does."""
    if not (files := list(state.path.glob(f"{FILE}*"))):
        return []
    folders = (state.path / f"replaced-{number}" for number in count(1))
    folder = next(folder for folder in folders if not folder.exists())
    folder.mkdir(mode=0o700)
    for file in files:
        file.rename(folder / file.name)
    return [f"The store that was there is in {folder}. Export its audit log, then destroy it."]
