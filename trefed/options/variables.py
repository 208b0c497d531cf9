"""Options of the listing of the sites' columns."""

from typing import Literal

from trefed.formula.inputs import Input
from trefed.options.base import Options


class VariablesOptions(Options):
    """Describes whole datasets, so it takes no filter. `columns` narrows the listing."""

    method: Literal["variables"] = "variables"
    where: None = None
    columns: list[str] | None = None

    def inputs(self) -> list[Input]:
        return []
