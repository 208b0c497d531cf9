"""What a node tells the hub of itself: which project it pins, its version, and if it has a fault.

A stock SuperLink keeps nothing that a node says but its heartbeat interval, and shows that to the
coordinator and researchers. So these 32 bits travel as the interval's fraction of a second.
"""

from dataclasses import dataclass
from typing import Self

from trefed import __version__
from trefed.privacy.hashing import digest

_STEPS = 1 << 32


@dataclass(frozen=True)
class Notice:
    """`project` and `version` are short digests, good only for telling that two differ."""

    project: int
    version: int
    has_fault: bool = False

    @classmethod
    def of(cls, fingerprint: str, *, has_fault: bool = False) -> Self:
        """Return the notice of a node that runs this trefed."""
        project = int.from_bytes(digest("notice", fingerprint)[:3]) >> 2
        return cls(project, digest("notice", __version__)[0], has_fault)

    @property
    def fraction(self) -> float:
        """What to add to a whole number of seconds. It is never 0, as a stock SuperNode's is."""
        return (self.project << 10 | self.version << 2 | self.has_fault << 1 | 1) / _STEPS

    @classmethod
    def within(cls, interval: float) -> Self | None:
        """Return the notice that a heartbeat interval carries, if any."""
        bits = round(interval % 1 * _STEPS)
        return cls(bits >> 10, bits >> 2 & 0xFF, bool(bits & 2)) if bits & 1 else None

    def troubles(self, fingerprint: str) -> list[str]:
        """Say what stands between this node and a study under the project with a fingerprint."""
        ours = self.of(fingerprint)
        found = {
            "it has another project.toml": self.project != ours.project,
            "it runs another version of trefed": self.version != ours.version,
            "it has a fault, which `trefed doctor` there will name": self.has_fault,
        }
        return [words for words, holds in found.items() if holds]
