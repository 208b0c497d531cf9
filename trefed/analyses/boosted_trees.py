"""Gradient-boosted trees."""

from trefed.analyses import Analysis
from trefed.clients.boosted_trees import BoostedTreesClient
from trefed.clients.private.trees import PrivateBoostedTreesClient
from trefed.options.trees import BoostedTreesOptions
from trefed.results.trees import BoostedTreesResult
from trefed.strategies.boosted_trees import BoostedTreesStrategy
from trefed.strategies.private.boosted_trees import PrivateBoostedTreesStrategy

ANALYSIS = Analysis(
    BoostedTreesOptions,
    BoostedTreesClient,
    BoostedTreesStrategy,
    BoostedTreesResult,
    private=(PrivateBoostedTreesClient, PrivateBoostedTreesStrategy),
)
