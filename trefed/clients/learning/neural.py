"""A site's local training of a neural network."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import Cells, Disclosure, Value, step
from trefed.clients.learning.learner import LOSSES, LearnerClient
from trefed.clients.learning.network import WEIGHTS, NetworkClient
from trefed.clients.moments import add_moments, check_scale
from trefed.networks.inputs import input_names, raw_inputs
from trefed.options.neural import NeuralNetworkOptions
from trefed.stats.learning import losses

RISKS = (
    "A round's pooled change is a sum of the gradients of a few hundred rows. A hidden unit that "
    "just one of them activates gives that row's inputs away, and a dishonest coordinator can "
    "choose weights that make this happen. Only differential privacy prevents it.",
    "The weights, which every site and the researcher receive, can memorise unusual rows, and "
    "can show whether a known person was trained on.",
    "Another site can subtract its own change from the pooled one, to see the others' together.",
    "The rule on parameters a row does not apply, nor that on the dominance of a round's weights.",
)

# The training loss is only shown, so a sample of this many rows at each site serves.
_MOST_SCORED = 10_000


def _corrects_drift(options: Any) -> bool:
    return bool(options.drift_correction)


class NeuralNetworkClient(NetworkClient, LearnerClient[NeuralNetworkOptions]):
    """Takes K steps of size η from the weights that it is sent, and releases rows × change.

    Sites that differ drift towards their own optima. SCAFFOLD (Karimireddy et al. 2020) adds
    c - cᵢ to each gradient, where cᵢ estimates this site's gradient and c the pooled one. After a
    change Δᵢ it sets cᵢ ← cᵢ - c - Δᵢ/Kη. So the next c is -Δ/Kη for the mean change Δ, and cᵢ
    never has to leave the site.
    """

    keeps: ClassVar[Mapping[str, Value]] = {**LearnerClient.keeps, **NetworkClient.keeps}
    disclosure = Disclosure(
        rounds="`rounds` at most, and about 8 more",
        usual=lambda options: (8, options.rounds + 8),
        risks=RISKS,
        ingress="network",
    )

    def final_predictions(self) -> AnyArray:
        return self.kept_predictions(self.held_out)

    @step(
        releases={"moments": Value("each input's count, sum and squares", ("inputs", 2, 2))},
        no_cells=True,
    )
    def input_moments(self, sums: Accumulator) -> None:
        """Pool each input's mean and SD."""
        # Those of the training rows alone would give the held-out rows' small cells away.
        columns = raw_inputs(self.options, self.rows)
        names = input_names(self.options, self.rows.levels)
        add_moments(sums, "moments", map(check_scale, columns, names))

    @step(
        takes={
            "weights": WEIGHTS,
            "control": Value("last round's pooled gradient", ("trainable",), when=_corrects_drift),
        },
        releases={"change": Value("training rows times each weight's change", ("weights",), 24)},
        trial=True,
    )
    def train(self, sums: Accumulator, weights: AnyArray, control: AnyArray | None = None) -> None:
        """Take a few steps on random batches of the training rows."""
        # The site counts the rounds, so that no request can choose or repeat a batch.
        done = int(self.memory.get("rounds", 0))
        self.memory["rounds"] = np.array(done + 1)
        rng = self.generator("batches", done)
        batches = self._batches(rng)
        used = batches if self.rows.people is None else self.rows.people[batches]
        people = np.array([len(np.unique(used))])
        sums.rests_on(Cells("the rows of one round (see `batch_size`)", people))
        if not batches.size:
            return
        correction = None if control is None else control - self.memory.get("control", 0.0)
        self.network.load(weights)
        pairs = ((self.x[rows], self._targets[rows]) for rows in batches)
        change = self.network.descend(pairs, correction, int(rng.integers(2**63)))
        if correction is not None:
            reach = self.options.local_steps * self.options.learning_rate
            self.memory["control"] = -correction - change[: len(correction)] / reach
        sums.add("change", np.multiply(change, len(self.training), dtype=float))

    @step(takes={"weights": WEIGHTS}, releases={"loss": LOSSES}, no_cells=True, trial=True)
    def score(self, sums: Accumulator, weights: AnyArray) -> None:
        """Measure the loss of some weights."""
        rows = np.concatenate([self._scored, self.held_out])
        each = losses.row_losses(self.options.family, self.y[rows], self.predictions(weights, rows))
        training, held_out = np.split(each, [len(self._scored)])
        stands_for = len(self.training) / max(len(training), 1)
        sums.add("loss", np.array([stands_for * training.sum(), held_out.sum()]))

    @cached_property
    def _targets(self) -> Floats:
        return self.standardised(self.y)

    @cached_property
    def _scored(self) -> Integers:
        return np.sort(self.generator("scored").permutation(self.training)[:_MOST_SCORED])

    def _batches(self, rng: np.random.Generator) -> Integers:
        """Return a line of rows for each step. No row comes twice until all have come once."""
        rows, steps = self.training, self.options.local_steps
        size = min(self.options.batch_size, len(rows))
        drawn = rng.choice(rows, min(steps * size, len(rows)), replace=False)
        return np.resize(drawn, (steps, size))
