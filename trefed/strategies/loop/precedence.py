"""Keeping the earlier of two results exact, though a study's analyses share their rounds.

Curves and quantiles learn what they show in their last round, so later analyses overtake them in
the history. Those therefore wait to be released. If the earlier one has a finding, it sets them
aside and is measured again without them, and then they are measured again after it.
"""

from collections.abc import Mapping
from enum import Enum, auto

from trefed.strategies.loop.findings import Findings


class Stage(Enum):
    """How far an analysis has come."""

    SOLVING = auto()
    SOLVED = auto()
    CLOSING = auto()
    ENDED = auto()


class Precedence:
    """Where one of a study's analyses stands among those that the gate judges, in their order."""

    def __init__(self, name: str, study: Mapping[str, tuple[Stage, Findings]]) -> None:
        self._study, (self._stage, self._findings) = study, study[name]
        place = list(study).index(name)
        self._earlier, self._later = list(study)[:place], list(study)[place + 1 :]

    @property
    def unreleased(self) -> dict[str, Findings]:
        """The later analyses that can still be set aside."""
        later = ((name, *self._study[name]) for name in self._later)
        return {
            name: findings
            for name, stage, findings in later
            if stage in (Stage.SOLVING, Stage.SOLVED) and findings.labels
        }

    @property
    def may_appeal(self) -> bool:
        """Whether it could lose a finding by being measured before the later analyses."""
        return self._findings.may_be_due_to(list(self.unreleased.values()))

    def must_wait(self, *, is_needed: bool) -> bool:
        """Tell whether an earlier one may yet overrule it. Waiting must delay no other's start."""
        if self._findings.has_appealed:
            return False
        earlier = (Precedence(name, self._study) for name in self._earlier)
        if is_needed or self._findings.covers_all:
            return self._findings.is_aside and any(other._awaits_verdict for other in earlier)
        return any(other._may_overrule for other in earlier)

    @property
    def _awaits_verdict(self) -> bool:
        """A checker may still release exactly what has been withdrawn for blurring."""
        is_open = self._stage is Stage.SOLVED or self._findings.has_withdrawn
        return self._findings.has_appealed and is_open and self._stage is not Stage.ENDED

    @property
    def _may_overrule(self) -> bool:
        is_unsure = self._stage is Stage.SOLVED and (self._findings.in_doubt or self.may_appeal)
        return self._stage is Stage.SOLVING or is_unsure or self._awaits_verdict
