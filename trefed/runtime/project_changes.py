"""How one project differs from another, and what a site does when it takes up a new one."""

from collections.abc import Mapping
from typing import Any

from trefed.runtime.project import Project
from trefed.site.audit import Audit
from trefed.site.facts import PROJECT, VALID_FOR, Facts
from trefed.site.run import RunRecord
from trefed.site.standing import Standing
from trefed.site.store import Store

Tables = Mapping[str, Any]

_MEMBERS = {"sites": "site", "researchers": "researcher"}


def changes(before: Tables, after: Tables) -> list[str]:
    """Put into words every difference between two projects' tables."""
    old, new, found = _cards(before), _cards(after), []
    for who in old | new:
        if who not in old or who not in new:
            found.append(f"{who} is {'added' if who in new else 'removed'}")
        elif keys := [k for k in old[who] | new[who] if old[who].get(k) != new[who].get(k)]:
            told = [f"{k} ({new[who].get(k)})" if k in ("address", "site") else k for k in keys]
            found.append(f"{who} has another {', '.join(told)}")
    return found


def _cards(tables: Tables) -> dict[str, dict[str, Any]]:
    cards: dict[str, dict[str, Any]] = {}
    for name, table in tables.items():
        if name in _MEMBERS:
            cards |= {f"{_MEMBERS[name]} {member}": card for member, card in table.items()}
        elif isinstance(table, dict):
            cards[f"the {name}"] = table
    return cards


def take_up(store: Store, project: Project) -> None:
    """Log a change of project, and end the runs and standing approvals of keys that it drops."""
    after = project.model_dump(mode="json")
    with store.transaction():
        facts = Facts(store)
        before = facts.get(PROJECT)
        if (before, facts.get(VALID_FOR)) != (after, project.valid_for):
            facts.put(PROJECT, after)
            facts.put(VALID_FOR, project.valid_for)
        if before in (None, after):
            return
        old, new = _signers(before), _signers(after)
        gone = {who for who in old if old[who] != new.get(who)}
        is_same_roster = before["sites"].keys() == after["sites"].keys() and all(
            who.startswith("researcher ") for who in gone
        )
        ended = [
            run
            for run in store.open_runs()
            if not is_same_roster or f"researcher {_researcher(store, run)}" in gone
        ]
        for run in ended:
            store.forget(run)
        standing = Standing(store)
        withdrawn = [
            one.item for one in standing.in_force() if f"researcher {one.terms.researcher}" in gone
        ]
        for item in withdrawn:
            standing.withdraw(item)
        summary = f"the site took up project {project.fingerprint}"
        Audit(store).add(
            "decision", summary, changes=changes(before, after), ended=ended, withdrawn=withdrawn
        )


def _signers(tables: Tables) -> dict[str, str | None]:
    return {who: card.get("signing_key") for who, card in _cards(tables).items()}


def _researcher(store: Store, run: str) -> str | None:
    stored = store.get(run, "run")
    approval = RunRecord.unpack(stored).opening.approval if stored else None
    return approval.researcher if approval else None
