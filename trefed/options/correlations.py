"""Options of `correlations`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from trefed.formula.inputs import Input
from trefed.formula.syntax import column
from trefed.options.base import Options
from trefed.options.summaries import distinct

MAX_COLUMNS = 100
MOST_TABULATED = 20
"""With more columns that have two values, their tables would crowd a site's history."""


class CorrelationsOptions(Options):
    """Pearson's correlation of each pair of columns, over the rows that have them all."""

    method: Literal["correlations"] = "correlations"
    columns: Annotated[
        list[str], Field(min_length=2, max_length=MAX_COLUMNS), AfterValidator(distinct)
    ]

    def inputs(self) -> list[Input]:
        return [Input(column(name), "number") for name in self.columns]
