"""Each person's gradient, from Opacus's gradients for each row."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.validators import ModuleValidator
from torch import Tensor

from trefed.arrays import AnyArray, Floats, Integers
from trefed.errors import AnalysisError
from trefed.networks.network import Network
from trefed.options.neural import NeuralNetworkOptions

# How many numbers a block of gradients may hold.
_BLOCK = 2**22
# Larger batches make fewer calls, and leave more places empty.
_VALUES_A_BATCH, _MOST_PLACES = 2**18, 512


def _draw_places(rows: int, size: int) -> Integers:
    return np.random.default_rng().integers(size, size=rows)


def _batches(rows: int, size: int) -> Iterator[tuple[Integers, Integers]]:
    """Yield batches of rows, each with the places in it that count. The rest only fill it.

    BLAS rounds a row by its place and by the batch's size, and weights that cancel can magnify
    that without limit. So batches have one size, and a row draws its own place. Its result then
    does not depend on the other rows even in the last bit.
    """
    drawn = _draw_places(rows, size)
    queue, waiting = np.argsort(drawn, kind="stable"), np.bincount(drawn, minlength=size)
    fronts = np.cumsum(waiting) - waiting
    for turn in range(waiting.max()):
        yield queue[np.where(waiting > turn, fronts + turn, 0)], np.flatnonzero(waiting > turn)


class PerPersonNetwork(Network):
    """A row's output and gradient depend on that row alone. Any other network is refused."""

    # Clipping and summing happen in double precision.
    precision: ClassVar[str] = "float64"

    def __init__(self, options: NeuralNetworkOptions, inputs: int, outputs: int) -> None:
        super().__init__(options, inputs, outputs)
        self.module.train()
        for name, layer in self.module.named_modules():
            if not any(layer.children()) and not ModuleValidator.is_valid(layer):
                self._refuse(f"its layer {name.removeprefix('inner.')} is a {type(layer).__name__}")
        if not ModuleValidator.is_valid(self.module) or GradSampleModule.validate(self.module):
            self._refuse("it has a layer that Opacus does not support")
        if options.module:
            self._probe()
        else:
            self._hook()

    def gradients(self, x: AnyArray, y: Floats, people: Integers) -> Iterator[Floats]:
        """Yield blocks with a line for each person: the gradient of their rows' summed loss."""
        order = np.argsort(people, kind="stable")
        _, starts, person = np.unique(people[order], return_index=True, return_inverse=True)
        edges, size = np.append(starts, len(order)), max(_BLOCK // self.trainable, 1)
        for first in range(0, len(starts), size):
            last = min(first + size, len(starts))
            block = torch.zeros(last - first, self.trainable, dtype=torch.float64)
            for start in range(edges[first], edges[last], size):
                run = slice(start, min(start + size, edges[last]))
                lines = torch.from_numpy(person[run] - first)
                block.index_add_(0, lines, self._unaffected(x[order[run]], y[order[run]]))
            yield block.numpy()

    def margins(self, x: AnyArray) -> Floats:
        margins = np.empty((self.outputs, len(x)))
        for batch, places in _batches(len(x), _MOST_PLACES):
            margins[:, batch[places]] = super().margins(x[batch])[:, places]
        return margins

    def tensor(self, array: AnyArray) -> Tensor:
        # The copy is always aligned alike in memory, which also affects rounding.
        return super().tensor(array).clone()

    def _unaffected(self, x: AnyArray, y: Floats) -> Tensor:
        """Return rows' gradients, on the CPU because a GPU would add them in no fixed order."""
        size = min(max(_VALUES_A_BATCH // self.trainable, 1), _MOST_PLACES)
        out = torch.empty(len(x), self.trainable, dtype=torch.float64)
        for batch, places in _batches(len(x), size):
            out[batch[places]] = self._row_gradients(x[batch], y[batch])[places].cpu()
        return out

    def _hook(self) -> None:
        self._hooked = GradSampleModule(self.module, loss_reduction="sum")

    def _row_gradients(self, x: AnyArray, y: Floats) -> Tensor:
        self._hooked.train().zero_grad(set_to_none=True)
        with torch.enable_grad():
            margins = self._hooked(self.tensor(x).requires_grad_())
            torch.autograd.backward(self.summed_loss(margins, y))
        pieces = [
            p.new_zeros(len(x), p.numel()) if (rows := vars(p)["grad_sample"]) is None else rows
            for p in self.parameters
        ]
        return torch.cat([piece.reshape(len(x), -1) for piece in pieces], dim=1)

    def _probe(self) -> None:
        """Check Opacus's gradients on made-up rows against those of each row by itself."""
        x, y = np.random.default_rng(0).normal(size=(5, self.inputs)), np.arange(5.0) % 2
        unused, alone = self._generator.get_state(), []
        for row in range(len(x)):
            with torch.enable_grad():
                loss = self.summed_loss(self.module(self.tensor(x[[row]])), y[[row]])
            pieces = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
            alone.append(torch.cat([piece.ravel() for piece in pieces]))
        if not torch.equal(unused, self._generator.get_state()):
            self._refuse("it draws random numbers, as dropout does")
        self._hook()
        if not torch.allclose(self._row_gradients(x, y), torch.stack(alone), rtol=1e-7, atol=1e-10):
            self._refuse("it mixes the rows of a batch, or uses a weight outside its layer")

    def _refuse(self, why: str) -> None:
        raise AnalysisError(
            f"privacy cannot protect the module '{self.options.module}', because {why}; use a "
            "module that treats each row alone, with layer norm for batch norm"
        )
