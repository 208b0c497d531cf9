"""Neural networks."""

from trefed.analyses import Analysis
from trefed.clients.neural import NeuralNetworkClient
from trefed.options.neural import NeuralNetworkOptions
from trefed.results.neural import NeuralNetworkResult
from trefed.strategies.neural import NeuralNetworkStrategy

ANALYSIS = Analysis(
    NeuralNetworkOptions, NeuralNetworkClient, NeuralNetworkStrategy, NeuralNetworkResult
)
