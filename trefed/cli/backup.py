"""`trefed backup`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from trefed.cli.arguments import SITE, SiteToml


def backup(
    to: Annotated[Path, typer.Option(help="A new file, or a folder in which to make one.")],
    site: SiteToml = SITE,
) -> None:
    """Back up a site's store and settings, while its node runs or not.

    The file holds no key and no run's secrets. It does hold the audit log and the history, so keep
    it inside the TRE.
    """
    from trefed.runtime.backups import back_up

    out = to / f"trefed-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup" if to.is_dir() else to
    tally = back_up(site, out)
    typer.echo(f"Wrote {out}, with {tally.entries:,} audit entries. The last hash is {tally.head}")
