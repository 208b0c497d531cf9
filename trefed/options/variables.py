"""Options of the listing of the sites' columns."""

from typing import Literal, Self

from pydantic import model_validator

from trefed.formula.inputs import Input
from trefed.options.base import Options


class VariablesOptions(Options):
    """Describes whole datasets, so it takes no filter. `columns` narrows the listing."""

    method: Literal["variables"] = "variables"
    where: None = None
    columns: list[str] | None = None

    @model_validator(mode="after")
    def _never_private(self) -> Self:
        if self.privacy:
            raise ValueError(
                "'variables' has no differentially private form, since it names the types and "
                "levels that the data hold; take them from each site's data dictionary and declare "
                "them under [variables]"
            )
        return self

    def inputs(self) -> list[Input]:
        return []
