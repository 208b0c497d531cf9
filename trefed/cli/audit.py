"""`trefed audit`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    """How entries are written."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def audit(
    site: Annotated[Path, typer.Argument(help="The site's site.toml.")] = Path("site.toml"),
    run: Annotated[str, typer.Option(help="Only the run whose id starts so.")] = "",
    form: Annotated[Format, typer.Option("--format", help="How to write it.")] = Format.TABLE,
    out: Annotated[Path | None, typer.Option(help="A file to write.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Verify it, and list nothing.")] = False,
    head: Annotated[
        str | None, typer.Option(help="A hash noted earlier, which the log must still hold.")
    ] = None,
) -> None:
    """List or export a site's audit log. The whole hash chain is verified every time."""
    from trefed.report.audit import as_csv, as_json, as_table, privacy_spent
    from trefed.runtime.site_file import load_site
    from trefed.site.audit import GENESIS, Audit, BrokenChainError

    chosen, count, last = [], 0, GENESIS
    holds_head = head in (None, GENESIS)
    opened = load_site(site)
    for entry in Audit(opened.store).entries():
        count, last = entry.number, entry.hash
        holds_head |= last == head
        if not verify and entry.fields.get("run", "").startswith(run):
            chosen.append(entry)
    if not holds_head:
        raise BrokenChainError("the audit log lacks that hash: it was cut short or rewritten")
    if not verify:
        text = {Format.TABLE: as_table, Format.CSV: as_csv, Format.JSON: as_json}[form](chosen)
        if out:
            out.write_text(text + "\n", encoding="utf-8")
        else:
            typer.echo(text)
    for line in privacy_spent(opened):
        typer.echo(line, err=not verify)
    typer.echo(f"The chain of {count:,} entries is intact. Its last hash is {last}", err=not verify)
