"""Exact pooled quantiles."""

from trefed.analyses import Analysis
from trefed.clients.private.summaries import PrivateQuantilesClient
from trefed.clients.quantiles import QuantilesClient
from trefed.options.summaries import QuantilesOptions
from trefed.results.quantiles import QuantilesResult
from trefed.strategies.private.quantiles import PrivateQuantilesStrategy
from trefed.strategies.quantiles import QuantilesStrategy

ANALYSIS = Analysis(
    QuantilesOptions,
    QuantilesClient,
    QuantilesStrategy,
    QuantilesResult,
    private=(PrivateQuantilesClient, PrivateQuantilesStrategy),
)
