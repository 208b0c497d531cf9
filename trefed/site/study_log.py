"""The audit log's entries, gathered by study: what left, when, and on whose word."""

import json
from collections.abc import Mapping
from typing import Any

from trefed.protocol import Packed

UNDER_STANDING_APPROVAL = "admitted under a standing approval"


class Decided(Packed):
    """A person's decision on an item, or with no one's name its lapse."""

    time: str
    item: int
    analysis: str
    summary: str
    by: str = ""
    choice: str = ""


class Sent(Packed):
    """What has left for one analysis. `levels` has each input that was named, with its levels."""

    sums: int = 0
    first: str = ""
    last: str = ""
    levels: dict[str, list[str]] = {}
    standing: str = ""
    is_held: bool = False
    blurred: bool = False
    refused: str = ""


class StudyLog(Packed):
    """One run. Times are the audit log's, in UTC."""

    run: str
    began: str
    last: str = ""
    researcher: str = ""
    dataset: str = ""
    study: str = ""
    analyses: dict[str, Sent] = {}
    decisions: list[Decided] = []

    def take(self, entry: Mapping[str, Any]) -> None:
        """Add one of the run's entries."""
        self.last, name = entry["time"], entry.get("analysis", "")
        if "study" in entry:
            self.researcher, self.dataset = entry["researcher"] or "", entry["dataset"]
            self.study = entry["study"]
            # While a study waits, only the first of its analyses is logged.
            waiting = json.loads(self.study)["analyses"]
            self.analyses = {name: Sent(is_held=True) for name in waiting}
        elif "item" in entry:
            bare = {True: "approve", False: "reject"}.get(entry.get("approved", ""), "")
            decided = Decided(
                time=self.last,
                item=entry["item"],
                analysis=name,
                summary=entry["summary"],
                by=entry.get("by", ""),
                choice=entry.get("choice", bare),
            )
            self.decisions.append(decided)
        elif name:
            self._take_for(self.analyses.setdefault(name, Sent()), entry)

    def _take_for(self, sent: Sent, entry: Mapping[str, Any]) -> None:
        summary = entry["summary"]
        if entry["event"] == "decision":
            if summary.startswith(UNDER_STANDING_APPROVAL):
                sent.standing = summary.partition(";")[0]
            sent.refused = sent.refused or summary.partition("refused: ")[2]
        elif entry["event"] == "egress":
            sent.levels |= {k: offer["levels"] for k, offer in entry.get("offers", {}).items()}
            sent.sums += "sums" in entry
            if "sums" in entry or "offers" in entry:
                sent.first, sent.last = sent.first or self.last, self.last
            sent.is_held = summary.startswith("review")
            sent.blurred |= "a key for noise" in summary
            # A name in a study can hold any words, but an egress is summed up in fixed ones.
            sent.refused = sent.refused if summary == "refused" else ""
