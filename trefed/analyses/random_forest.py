"""Random forests."""

from trefed.analyses import Analysis
from trefed.clients.private.trees import PrivateForestClient
from trefed.clients.random_forest import RandomForestClient
from trefed.options.trees import RandomForestOptions
from trefed.results.trees import RandomForestResult
from trefed.strategies.private.random_forest import PrivateForestStrategy
from trefed.strategies.random_forest import RandomForestStrategy

ANALYSIS = Analysis(
    RandomForestOptions,
    RandomForestClient,
    RandomForestStrategy,
    RandomForestResult,
    private=(PrivateForestClient, PrivateForestStrategy),
)
