"""Random forests."""

from trefed.analyses import Analysis
from trefed.options.trees import RandomForestOptions

ANALYSIS = Analysis(
    RandomForestOptions,
    "trefed.clients.learning.random_forest:RandomForestClient",
    "trefed.strategies.learning.random_forest:RandomForestStrategy",
    "trefed.results.trees:RandomForestResult",
    private=(
        "trefed.clients.private.learning.trees:PrivateForestClient",
        "trefed.strategies.private.learning.random_forest:PrivateForestStrategy",
    ),
    does="Trains decision trees to predict {outcome} from {predictors}.",
    gives="the trained model itself, and how well it predicts",
)
