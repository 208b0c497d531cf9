"""A differential privacy guarantee."""

from typing import Annotated

from pydantic import Field

from trefed.options.settings import Settings

NOT_COVERED = (
    "That covers neither releases without privacy nor the same person's records at another site."
)


class Privacy(Settings):
    """(ε, δ), between datasets that differ by adding or removing one person at one site."""

    epsilon: Annotated[float, Field(ge=1e-3, le=1e4)]
    delta: Annotated[float, Field(ge=1e-15, lt=0.5)] = 1e-6
