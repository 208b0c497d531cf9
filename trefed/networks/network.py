"""A PyTorch module whose weights are one vector, on a GPU where there is one."""

import os
from collections.abc import Iterable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trefed.arrays import AnyArray, Floats
from trefed.data.design import blocks
from trefed.networks.installed import Installed
from trefed.networks.perceptron import Perceptron
from trefed.networks.weights import Weights, checked_size
from trefed.options.neural import NeuralNetworkOptions

# One wild row must not throw a site's weights far away.
_LONGEST_GRADIENT = 5.0


class Network:
    """The vector holds the trainable parameters, then frozen ones and running statistics."""

    precision: ClassVar[str] = "float32"

    def __init__(self, options: NeuralNetworkOptions, inputs: int, outputs: int) -> None:
        self.options, self.inputs, self.outputs = options, inputs, outputs
        self.device = torch.device(os.environ.get("TREFED_DEVICE", "cpu"))
        self._generator = torch.Generator(self.device)
        kind = Installed if options.module else Perceptron
        self.module = kind(options, inputs, outputs, self._generator)
        self.module.to(self.device, getattr(torch, self.precision))

        named: list[tuple[str, Tensor]] = [*self.module.named_parameters()]
        named.sort(key=lambda pair: not pair[1].requires_grad)
        named += [pair for pair in self.module.named_buffers() if pair[1].is_floating_point()]
        self.shapes = {name.removeprefix("inner."): tuple(t.shape) for name, t in named}
        self.size = checked_size(self.shapes)
        self.parameters = [tensor for _, tensor in named if tensor.requires_grad]
        self.trainable = sum(tensor.numel() for tensor in self.parameters)
        self._vector = torch.cat([tensor.detach().ravel() for _, tensor in named])
        views = torch.split(self._vector, [tensor.numel() for _, tensor in named])
        for (_, tensor), view in zip(named, views, strict=True):
            tensor.data = view.view_as(tensor)
        counters = (b for b in self.module.buffers() if not b.is_floating_point())
        self._counters = [(counter, counter.clone()) for counter in counters]

    def weights(self) -> Weights:
        """Return a copy of the present weights."""
        return Weights(self.shapes, self._vector.cpu().numpy().copy(), self.trainable)

    def load(self, vector: AnyArray) -> None:
        """Set the weights, so that nothing of earlier rounds is left."""
        self._vector.copy_(self.tensor(vector))
        for counter, start in self._counters:
            counter.copy_(start)

    def tensor(self, array: AnyArray) -> Tensor:
        """Return an array on the device, in the network's precision."""
        return torch.from_numpy(np.require(array, self.precision, ["C", "W"])).to(self.device)

    def margins(self, x: AnyArray) -> Floats:
        """Return the outputs for rows of standardised inputs, shaped (outputs, rows)."""
        self.module.eval()
        margins = np.empty((self.outputs, len(x)))
        with torch.no_grad():
            for rows in blocks(len(x)):
                margins[:, rows] = self.module(self.tensor(x[rows])).cpu().numpy().T
        return margins

    def summed_loss(self, margins: Tensor, y: AnyArray) -> Tensor:
        """Return half the squared error, or the log loss, added up over the rows."""
        target = self.tensor(y)
        if self.options.family == "multinomial":
            return functional.cross_entropy(margins, target.long(), reduction="sum")
        if self.options.family == "binomial":
            return functional.binary_cross_entropy_with_logits(
                margins[:, 0], target, reduction="sum"
            )
        return functional.mse_loss(margins[:, 0], target, reduction="sum") / 2

    def descend(
        self, batches: Iterable[tuple[AnyArray, AnyArray]], correction: AnyArray | None, seed: int
    ) -> AnyArray:
        """Take a step of SGD on each batch of inputs and outcomes, and return the whole change.

        With w₀ the weights at the start, a step goes down g + correction + μ(w - w₀) + λw.
        """
        options, start = self.options, self._vector.clone()
        weights = self._vector[: self.trainable]
        shift = None if correction is None else self.tensor(correction)
        self._generator.manual_seed(seed)
        self.module.train()
        for x, y in batches:
            with torch.enable_grad():
                loss = self.summed_loss(self.module(self.tensor(x)), y) / len(y)
            pieces = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
            gradient = torch.cat([piece.ravel() for piece in pieces])
            if shift is not None:
                gradient += shift
            gradient *= (_LONGEST_GRADIENT / gradient.dot(gradient).sqrt()).clamp(max=1.0)
            if options.proximal:
                gradient.add_(weights - start[: self.trainable], alpha=options.proximal)
            if options.weight_decay:
                gradient.add_(weights, alpha=options.weight_decay)
            weights.sub_(gradient, alpha=options.learning_rate)
        return (self._vector - start).cpu().numpy()
