"""How each of a project's sites stands, as the SuperLink knows it."""

from dataclasses import dataclass

from trefed.runtime.checks import Check, Level
from trefed.runtime.link.control import Control
from trefed.runtime.notice import Notice
from trefed.runtime.project import Project

_BY_FILES = "takes part through an airlock"
_WORDS = {
    "unregistered": "offline: it was removed, and can come back once the SuperLink restarts",
}


@dataclass(frozen=True)
class Presence:
    """`status` is the SuperLink's word, such as online. `troubles` are from the node's notice."""

    status: str
    troubles: list[str]

    @property
    def is_ready(self) -> bool:
        """Whether nothing is known that would stop a study."""
        return self.status in ("online", _BY_FILES) and not self.troubles

    def __str__(self) -> str:
        status = _WORDS.get(self.status, self.status)
        return f"{status}, but {' and '.join(self.troubles)}" if self.troubles else status

    def check(self, site: str) -> Check:
        """Return it as a finding at the hub, which is not itself at fault."""
        return Check(f"site {site}", Level.OK if self.is_ready else Level.WARNING, str(self))


def call_roll(control: Control, project: Project) -> dict[str, Presence]:
    """Register the sites, and compare what each says of itself with a project."""
    roll = {}
    for site, node in control.register().items():
        notice = Notice.within(node.heartbeat_interval) if node.status == "online" else None
        roll[site] = Presence(node.status, notice.troubles(project.fingerprint) if notice else [])
    return roll | {site: Presence(_BY_FILES, []) for site in project.airlocks}
