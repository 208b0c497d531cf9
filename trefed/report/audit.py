"""A site's audit log as a table, or as an export that can be verified without trefed."""

import csv
import io
import json
from collections.abc import Iterable

from trefed.options.privacy import NOT_COVERED
from trefed.privacy.ledger import Ledger
from trefed.results.tables import Table, inert
from trefed.site.audit import Entry
from trefed.site.site import Site

_COLUMNS = ["number", "time", "event", "run", "round", "analysis", "summary"]


def as_table(entries: Iterable[Entry]) -> str:
    """Lay entries out for reading."""
    found = (entry.fields for entry in entries)
    short = (fields | {"run": fields.get("run", "")[:8]} for fields in found)
    return Table("", _COLUMNS, [[f.get(name, "") for name in _COLUMNS] for f in short]).text()


def as_json(entries: Iterable[Entry]) -> str:
    """Give each entry's fields, with the `text` that its `hash` covers."""
    return json.dumps([e.fields | {"text": e.text, "hash": e.hash} for e in entries], indent=1)


def as_csv(entries: Iterable[Entry]) -> str:
    """Give each entry's main fields, with the `text` that its `hash` covers."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow([*_COLUMNS, "text", "hash"])
    for entry in entries:
        fields = entry.fields
        cells = [inert(str(fields.get(name, ""))) for name in _COLUMNS]
        writer.writerow([*cells, entry.text, entry.hash])
    return out.getvalue().removesuffix("\n")


def privacy_spent(site: Site) -> list[str]:
    """Say what each dataset has spent of its differential privacy budget."""
    ledger, budget = Ledger(site.store), site.policy.budget
    delta, limit = (budget.delta, f" of {budget.epsilon:g}") if budget else (1e-6, "")
    lines = [
        f"Dataset {name!r} has spent epsilon {ledger.spent(name, delta):.4g}{limit} at delta "
        f"{delta:g}, in {len(ledger.charges(name))} analyses."
        for name in ledger.datasets()
    ]
    return lines + [NOT_COVERED] * bool(lines)
