"""A site's clipped gradients for a neural network: DP-SGD (Abadi et al. 2016)."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.clients.declaration import Disclosure, Value, step
from trefed.clients.learning.network import WEIGHTS, NetworkClient
from trefed.clients.private.clipping import ClippingAccumulator
from trefed.clients.private.learning.learner import PrivateLearnerClient
from trefed.clients.private.sampling import Sampled, SamplingAccumulator, SamplingClient
from trefed.extras import require
from trefed.networks.inputs import input_names, raw_inputs
from trefed.options.neural import NeuralNetworkOptions

if TYPE_CHECKING:
    from trefed.networks.per_person import PerPersonNetwork


class PrivateNetworkClient(
    NetworkClient, SamplingClient[NeuralNetworkOptions], PrivateLearnerClient[NeuralNetworkOptions]
):
    """Takes no step itself. Only the noisy total moves the weights.

    A person's term is the gradient of the summed loss of their training rows. Given the weights it
    depends on those rows alone, so clipping it to C gives a sensitivity of C.
    """

    keeps: ClassVar[Mapping[str, Value]] = {**PrivateLearnerClient.keeps, **NetworkClient.keeps}
    disclosure = Disclosure(
        rounds="`rounds`, and about 13 more",
        usual=lambda options: (options.rounds, options.rounds + 13),
        ingress="network",
    )

    def build(self) -> "PerPersonNetwork":
        require("torch")
        require("opacus")
        from trefed.networks.per_person import PerPersonNetwork

        inputs = len(input_names(self.options, self.rows.levels))
        self._per_person = PerPersonNetwork(
            self.options, inputs, self.options.outputs(self.rows.levels)
        )
        return self._per_person

    def final_predictions(self) -> AnyArray:
        return self.kept_predictions(self.held_out)

    @step(
        takes={"scaling": Value("a centre and a scale for each input", (2, "inputs"))},
        releases={
            "sum": Value("sums of the scaled inputs", ("inputs",)),
            "absolute": Value("sums of their absolute values", ("inputs",)),
        },
    )
    def input_spread(self, sums: ClippingAccumulator, scaling: Floats) -> None:
        """Learn roughly where each input lies, and how widely."""
        columns = np.array(list(raw_inputs(self.options, self.rows)))
        scaled = (columns - scaling[0, :, None]) / scaling[1, :, None]
        sums.total("sum", scaled)
        sums.total("absolute", np.abs(scaled))

    @step(
        takes={"weights": WEIGHTS},
        releases={"gradient": Sampled("the gradients of a sample of the people", ("trainable",))},
    )
    def gradient(self, sums: SamplingAccumulator, weights: AnyArray) -> None:
        """Evaluate the loss's gradient on a secret sample of the people who are trained on."""
        self.network.load(weights)
        x, y = self.x, self._targets

        def of_people(rows: Integers) -> Iterator[Floats]:
            rows = rows[~self.is_held_out[rows]]
            return self._per_person.gradients(x[rows], y[rows], self.people[rows])

        sums.sampled("gradient", of_people)

    @cached_property
    def _targets(self) -> Floats:
        return self.standardised(self.y)
