"""Neural networks."""

from trefed.analyses import Analysis
from trefed.options.neural import NeuralNetworkOptions

ANALYSIS = Analysis(
    NeuralNetworkOptions,
    "trefed.clients.learning.neural:NeuralNetworkClient",
    "trefed.strategies.learning.neural:NeuralNetworkStrategy",
    "trefed.results.neural:NeuralNetworkResult",
    private=(
        "trefed.clients.private.learning.neural:PrivateNetworkClient",
        "trefed.strategies.private.learning.neural:PrivateNetworkStrategy",
    ),
    does="Trains a neural network to predict {outcome} from {predictors}.",
    gives="the trained model itself, and how well it predicts",
)
