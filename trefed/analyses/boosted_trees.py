"""Gradient-boosted trees."""

from trefed.analyses import Analysis
from trefed.clients.boosted_trees import BoostedTreesClient
from trefed.options.trees import BoostedTreesOptions
from trefed.results.trees import BoostedTreesResult
from trefed.strategies.boosted_trees import BoostedTreesStrategy

ANALYSIS = Analysis(
    BoostedTreesOptions, BoostedTreesClient, BoostedTreesStrategy, BoostedTreesResult
)
