"""A site's audit log as a table, or as an export that can be verified without trefed."""

import csv
import io
import json
from collections.abc import Iterable
from dataclasses import asdict

from trefed.options.privacy import NOT_COVERED, Privacy
from trefed.results.tables import Cell, Table, inert
from trefed.site.audit import Entry
from trefed.site.clerk import spending
from trefed.site.ledger import Ledger
from trefed.site.store import Store

_COLUMNS = ["number", "time", "event", "run", "round", "analysis", "summary"]


def as_table(entries: Iterable[Entry]) -> str:
    """Lay entries out for reading."""
    rows: list[list[Cell]] = []
    for entry in entries:
        cells = _cells(entry)
        cells["run"] = cells["run"][:8]
        if not entry.intact:
            cells["summary"] = f"BROKEN: {cells['summary']}"
        rows.append(list(cells.values()))
    return Table("", _COLUMNS, rows).text()


def as_json(entries: Iterable[Entry]) -> str:
    """Give each entry's fields, with the `text` that its `hash` covers."""
    return json.dumps([entry.fields | asdict(entry) for entry in entries], indent=1)


def as_csv(entries: Iterable[Entry]) -> str:
    """Give each entry's main fields, with the `text` that its `hash` covers."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow([*_COLUMNS, "text", "hash", "intact"])
    for entry in entries:
        text, link = (v if entry.intact else inert(v) for v in (entry.text, entry.hash))
        writer.writerow([*map(inert, _cells(entry).values()), text, link, entry.intact])
    return out.getvalue().removesuffix("\n")


def _cells(entry: Entry) -> dict[str, str]:
    fields = entry.fields | {"number": entry.number}
    return {name: str(fields.get(name, "")) for name in _COLUMNS}


def privacy_spent(store: Store, budget: Privacy | None) -> list[str]:
    """Say what each dataset has spent of its differential privacy budget."""
    limit = f" of {budget.epsilon:g}" if budget else ""
    lines = [
        f"Dataset {spent.dataset!r} has spent epsilon {spent.epsilon:.4g}{limit} at delta "
        f"{spent.delta:g}, in {spent.analyses} analyses."
        for spent in spending(Ledger(store), budget)
    ]
    return lines + [NOT_COVERED] * bool(lines)
