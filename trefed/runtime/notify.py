"""Running the operator's command when something waits for review."""

import logging
import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trefed.errors import printable
from trefed.site.reviews import Item

_PATIENCE = 60.0
_WHAT = {
    "study": "a study",
    "reply": "a reply",
    "blurring": "a result that could single people out",
    "results": "results to sign off",
}

log = logging.getLogger("trefed.site.review")


@dataclass(frozen=True)
class Notifier:
    """Mail leaves the TRE, so the message holds no word of a study and no figure from the data.

    No shell runs, and the command's arguments are only those that the operator wrote.
    """

    command: Sequence[str] | None
    folder: Path
    site: str
    url: str | None

    def __call__(self, items: Mapping[int, Item]) -> None:
        """Start the command, and do not keep the node waiting for it."""
        if self.command:
            threading.Thread(target=self._run, args=(self.command, dict(items))).start()

    def _run(self, command: Sequence[str], items: Mapping[int, Item]) -> None:
        lines = [
            f"Item {number}: {_WHAT[item.kind]}, from {item.researcher or 'no named researcher'}"
            for number, item in items.items()
        ]
        lines = [f"Waiting for review at {self.site}:", *lines, *filter(None, [self.url])]
        named = {"TREFED_SITE": self.site, "TREFED_ITEMS": " ".join(map(str, items))}
        try:
            subprocess.run(
                command,
                input="".join(f"{printable(line)}\n" for line in lines).encode(),
                stdout=subprocess.DEVNULL,
                cwd=self.folder,
                env=os.environ | named,
                timeout=_PATIENCE,
                check=True,
            )
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            log.warning("the `notify` command failed: %s", error)
