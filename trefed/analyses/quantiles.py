"""Exact pooled quantiles."""

from trefed.analyses import Analysis
from trefed.options.summaries import QuantilesOptions

ANALYSIS = Analysis(
    QuantilesOptions,
    "trefed.clients.summaries.quantiles:QuantilesClient",
    "trefed.strategies.summaries.quantiles:QuantilesStrategy",
    "trefed.results.quantiles:QuantilesResult",
    private=(
        "trefed.clients.private.summaries:PrivateQuantilesClient",
        "trefed.strategies.private.summaries.quantiles:PrivateQuantilesStrategy",
    ),
    does="Finds points such as the middle value of {variables}.",
    gives="those values, each of which may be some unnamed person's",
)
