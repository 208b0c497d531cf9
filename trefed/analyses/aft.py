"""Accelerated failure time models."""

from trefed.analyses import Analysis
from trefed.options.survival import AftOptions

ANALYSIS = Analysis(
    AftOptions,
    "trefed.clients.survival.aft:AftClient",
    "trefed.strategies.survival.aft:AftStrategy",
    "trefed.results.aft:AftResult",
    private=(
        "trefed.clients.private.regression.aft:PrivateAftClient",
        "trefed.strategies.private.regression.aft:PrivateAftStrategy",
    ),
    does="Relates the time to an event ({outcome}) to {predictors}.",
    gives="a figure for each factor, with its uncertainty",
)
