"""Options of the table of exclusions."""

from typing import Literal

from trefed.formula.inputs import Input
from trefed.options.base import Options


class ExclusionsOptions(Options):
    """How many people each filter removed: the cohort's, or those `of` another analysis."""

    method: Literal["exclusions"] = "exclusions"
    of: str | None = None

    def inputs(self) -> list[Input]:
        return []

    def follows(self) -> str | None:
        return self.of
