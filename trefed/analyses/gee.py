"""Generalised estimating equations."""

from trefed.analyses import Analysis
from trefed.options.gee import GeeOptions

ANALYSIS = Analysis(
    GeeOptions,
    "trefed.clients.clustered.gee:GeeClient",
    "trefed.strategies.clustered.gee:GeeStrategy",
    "trefed.results.gee:GeeResult",
    private=(
        "trefed.clients.private.regression.gee:PrivateGeeClient",
        "trefed.strategies.private.regression.gee:PrivateGeeStrategy",
    ),
    does="Relates {outcome} to {predictors}, allowing for related records.",
    gives="a figure for each factor, with its uncertainty",
)
