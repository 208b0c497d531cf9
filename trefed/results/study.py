"""The results of a whole study, as results.json holds them."""

import hashlib
import platform
from datetime import UTC, datetime
from functools import cache
from html import escape
from importlib.metadata import version
from typing import Literal, Self

from pydantic import SerializeAsAny, computed_field

from trefed import __version__
from trefed.errors import AnalysisError, did_you_mean, nearest
from trefed.results.base import Failure, Record, Result


class Provenance(Record):
    """The `study` as the sites received it, and the coordinator's software and clock."""

    study: str
    versions: dict[str, str]
    finished: datetime

    @classmethod
    def now(cls, study: str) -> Self:
        """Record a run that has just ended here."""
        return cls(study=study, versions=software_versions(), finished=datetime.now(UTC))

    @property
    def study_hash(self) -> str:
        """The SHA-256 that `trefed plan` gives the study."""
        return hashlib.sha256(self.study.encode()).hexdigest()


@cache
def software_versions() -> dict[str, str]:
    """Return the version of each program that a result may depend on."""
    libraries = {name: version(name) for name in ("flwr", "numpy", "scipy")}
    return {"trefed": __version__, **libraries, "Python": platform.python_version()}


class StudyResults(Record):
    """`exchanges` counts every round trip with the sites, the opening one included."""

    format: Literal[1] = 1
    exchanges: int
    seconds: float
    sites: list[str]
    simulated: bool = False
    provenance: Provenance | None = None
    analyses: dict[str, SerializeAsAny[Result] | Failure]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def dummy(self) -> bool:
        """Whether any result comes from made-up rows."""
        return any(isinstance(found, Result) and found.dummy for found in self.analyses.values())

    @property
    def ok(self) -> bool:
        """Whether every analysis gave a valid result."""
        return not any(isinstance(outcome, Failure) for outcome in self.analyses.values())

    def __repr__(self) -> str:
        return "\n\n".join(f"{name!r}: {outcome!r}" for name, outcome in self.analyses.items())

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return "".join(
            f"<h3>{escape(name)}</h3>"
            + (r._repr_html_() if isinstance(r, Result) else f"<p>Failed: {escape(r.error)}</p>")
            for name, r in self.analyses.items()
        )

    def __getitem__(self, name: str) -> Result:
        if name not in self.analyses:
            near = did_you_mean(nearest(name, self.analyses))
            raise KeyError(f"the study has no analysis '{name}'{near}")
        outcome = self.analyses[name]
        if isinstance(outcome, Failure):
            raise AnalysisError(f"analysis '{name}': {outcome.error}")
        return outcome
