"""Proportional odds regression."""

from trefed.analyses import Analysis
from trefed.options.categorical import OrdinalOptions

ANALYSIS = Analysis(
    OrdinalOptions,
    "trefed.clients.regression.categorical:OrdinalClient",
    "trefed.strategies.regression.categorical:OrdinalStrategy",
    "trefed.results.categorical:OrdinalResult",
    does="Relates the ordered categories of {outcome} to {predictors}.",
    gives="a figure for each factor, with its uncertainty",
)
