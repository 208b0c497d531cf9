"""A site's rules. Nothing in a request can change them."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from trefed.options.settings import Settings


class Policy(Settings):
    """The defaults follow ACRO's and DataSHIELD's figures."""

    min_count: Annotated[int, Field(ge=1, le=10_000)] = 10
    max_parameters_per_row: PositiveFloat = 0.33
    max_levels: PositiveInt = 40
    require_masking: bool = True
