"""The one way in to the modules that need PyTorch."""

from typing import TYPE_CHECKING

from trefed.extras import require
from trefed.options.neural import NeuralNetworkOptions

if TYPE_CHECKING:
    from trefed.networks.network import Network


def build_network(options: NeuralNetworkOptions, inputs: int, outputs: int) -> "Network":
    """Import PyTorch, which nothing does sooner, and build the network at its starting weights."""
    require("torch")
    from trefed.networks.network import Network

    return Network(options, inputs, outputs)
