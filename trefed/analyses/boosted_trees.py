"""Gradient-boosted trees."""

from trefed.analyses import Analysis
from trefed.options.trees import BoostedTreesOptions

ANALYSIS = Analysis(
    BoostedTreesOptions,
    "trefed.clients.learning.boosted_trees:BoostedTreesClient",
    "trefed.strategies.learning.boosted_trees:BoostedTreesStrategy",
    "trefed.results.trees:BoostedTreesResult",
    private=(
        "trefed.clients.private.learning.trees:PrivateBoostedTreesClient",
        "trefed.strategies.private.learning.boosted_trees:PrivateBoostedTreesStrategy",
    ),
    does="Trains decision trees to predict {outcome} from {predictors}.",
    gives="the trained model itself, and how well it predicts",
)
