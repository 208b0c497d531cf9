"""The architecture that a study declares as data."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from trefed.networks.weights import perceptron_weights
from trefed.options.neural import NeuralNetworkOptions

_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU, "tanh": nn.Tanh}


class Perceptron(nn.Module):
    """A hidden layer is linear, layer norm, activation and dropout, and may add its input.

    It never draws from PyTorch's global generator, which simulated sites would share.
    """

    def __init__(
        self, options: NeuralNetworkOptions, inputs: int, outputs: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        start = perceptron_weights(options, inputs, outputs).tensors()
        sizes = pairwise([inputs, *options.hidden, outputs])
        self.linear = nn.ModuleList(nn.Linear(*pair, device="meta") for pair in sizes)
        self.norm = nn.ModuleList(
            nn.LayerNorm(width) if options.layer_norm else nn.Identity() for width in options.hidden
        )
        self.activation = _ACTIVATIONS[options.activation]()
        self.load_state_dict({k: torch.from_numpy(v) for k, v in start.items()}, assign=True)
        self._kept, self._residual = 1 - options.dropout, options.residual
        self._generator = generator

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.linear
        for depth, (linear, norm) in enumerate(zip(hidden, self.norm, strict=True)):
            layer = self.activation(norm(linear(x)))
            if self.training and self._kept < 1:
                kept = torch.empty_like(layer).bernoulli_(self._kept, generator=self._generator)
                layer = layer * kept / self._kept
            x = x + layer if self._residual and depth else layer
        margins: Tensor = last(x)
        return margins
