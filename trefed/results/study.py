"""The results of a whole study, as results.json holds them."""

from typing import Literal

from pydantic import SerializeAsAny

from trefed.errors import AnalysisError
from trefed.results.base import Failure, Record, Result


class StudyResults(Record):
    """`exchanges` counts every round trip with the sites, the opening one included."""

    format: Literal[1] = 1
    exchanges: int
    seconds: float
    sites: list[str]
    analyses: dict[str, SerializeAsAny[Result] | Failure]

    @property
    def ok(self) -> bool:
        """Whether every analysis gave a valid result."""
        return not any(isinstance(outcome, Failure) for outcome in self.analyses.values())

    def __getitem__(self, name: str) -> Result:
        outcome = self.analyses[name]
        if isinstance(outcome, Failure):
            raise AnalysisError(f"analysis '{name}': {outcome.error}")
        return outcome
