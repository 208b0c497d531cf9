"""A differential privacy guarantee."""

from typing import Annotated

from pydantic import Field

from trefed.options.settings import Settings


class Privacy(Settings):
    """(ε, δ), between datasets that differ by adding or removing one person at one site."""

    epsilon: Annotated[float, Field(ge=1e-3, le=1e4)]
    delta: Annotated[float, Field(ge=1e-15, lt=0.5)] = 1e-6
