"""Sums over a secret Poisson sample of the people, which need less noise than sums over all."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.base import OptionsT
from trefed.clients.declaration import Step, Value
from trefed.clients.private.base import PrivateClient
from trefed.clients.private.clipping import ClippingAccumulator
from trefed.protocol import Spend


@dataclass(frozen=True)
class Sampled(Value):
    """A sum over a sample. A request for it states the rate, and how many there will be."""


class SamplingAccumulator(ClippingAccumulator):
    """Draws each sample itself, so that a client cannot claim a sampling that did not happen.

    A neighbour's extra person is in the sample with chance `rate`, with all their rows, and then
    adds one clipped term. The sum and its histogram of norms share the sample, and nothing else
    may depend on it: not even its size is released.
    """

    def __init__(
        self,
        step: Step,
        shapes: Mapping[str, tuple[int, ...]],
        spend: Mapping[str, Spend],
        people: Integers,
        fresh_draw: Callable[[], Floats],
    ) -> None:
        super().__init__(step, shapes, spend, people, None)
        self._fresh_draw = fresh_draw

    def sampled(self, name: str, contributions: Callable[[Integers], Iterable[Floats]]) -> None:
        """Add up a sample. Given its rows, `contributions` yields blocks with a line a person."""
        if name not in self:
            return
        sampling, total = self.spend[name].sampling, np.zeros(self.values[name].size)
        if sampling is None:
            raise TypeError(f"'{name}' needs a sampling rate")
        for block in contributions(np.flatnonzero(self._fresh_draw() < sampling.rate)):
            scale = self._scale(name, np.sqrt(np.einsum("ij,ij->i", block, block)))
            total += scale[scale > 0] @ block[scale > 0]
        super()._put(name, total.reshape(self.values[name].shape))

    def _put(self, name: str, summed: Floats) -> None:
        if self.spend[name].sampling:
            raise TypeError(f"'{name}' must be summed over a sample")
        super()._put(name, summed)


class SamplingClient(PrivateClient[OptionsT]):
    """A client with `Sampled` sums."""

    def accumulator(
        self, step: Step, shapes: Mapping[str, tuple[int, ...]], spend: Mapping[str, Spend]
    ) -> ClippingAccumulator:
        if not has_samples(step):
            return super().accumulator(step, shapes, spend)
        return SamplingAccumulator(step, shapes, spend, self.people, self._fresh_draw)

    def _fresh_draw(self) -> Floats:
        """The count is committed with the reply, so no sample serves twice."""
        count = int(self.memory.get("samples", 0))
        self.memory["samples"] = np.array(count + 1)
        return self.draw(f"sample {count}")


def has_samples(step: Step) -> bool:
    """Tell whether a step releases a sum over a sample."""
    return any(isinstance(value, Sampled) for value in step.releases.values())
