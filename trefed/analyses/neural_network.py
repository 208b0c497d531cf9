"""Neural networks."""

from trefed.analyses import Analysis
from trefed.clients.neural import NeuralNetworkClient
from trefed.clients.private.neural import PrivateNetworkClient
from trefed.options.neural import NeuralNetworkOptions
from trefed.results.neural import NeuralNetworkResult
from trefed.strategies.neural import NeuralNetworkStrategy
from trefed.strategies.private.neural import PrivateNetworkStrategy

ANALYSIS = Analysis(
    NeuralNetworkOptions,
    NeuralNetworkClient,
    NeuralNetworkStrategy,
    NeuralNetworkResult,
    private=(PrivateNetworkClient, PrivateNetworkStrategy),
)
