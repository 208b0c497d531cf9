"""A trained neural network, with all that it takes to predict from raw rows."""

import base64
import json
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from trefed.arrays import AnyArray
from trefed.data.rows import Rows
from trefed.errors import StudyError
from trefed.extras import require
from trefed.networks.inputs import INPUT_LIMIT
from trefed.networks.weights import Shapes, Weights
from trefed.options.neural import NeuralNetworkOptions
from trefed.predictors.network import NetworkPredictor
from trefed.protocol import NetworkWeights
from trefed.results import words
from trefed.results.base import FORMAT, Cell, Record, Table
from trefed.results.kinds import Given, Model
from trefed.results.learner import LearnerResult

if TYPE_CHECKING:
    from torch import nn


class Scaling(Record):
    """The network works with (value - centre) / scale."""

    centre: float
    scale: float


def encode_weights(vector: AnyArray) -> str:
    """Return weights as results.json holds them: little-endian single precision, in base 64."""
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


class NeuralNetworkResult(LearnerResult):
    """`rounds` counts the rounds trained, and `weights` are those of round `best_step`."""

    step_name: ClassVar[str] = "round"
    why_estimated: ClassVar[str] = (
        "each site takes its own steps between averages, and the weights depend on a random start "
        "and random batches"
    )

    options: NeuralNetworkOptions
    rounds: Given[int]
    inputs: Model[dict[str, Scaling]]
    outcome: Model[Scaling]
    shapes: Model[Shapes]
    weights: Model[str]

    def methods_text(self) -> str:
        hidden, module = self.options.hidden, self.options.module
        layers = f"hidden layers of {words.listed(hidden)} units" if hidden else "no hidden layer"
        shape = f"the module {module}" if module else layers
        return self.training_text(f"a neural network ({shape})")

    def title(self) -> str:
        return f"{self.options.formula}  (neural network, {self.options.family})"

    def tensors(self) -> dict[str, AnyArray]:
        """Return the weights by their names in the module's `state_dict`."""
        vector = self._vector()
        return Weights(self.shapes, vector, len(vector)).tensors()

    def module(self) -> "nn.Module":
        """Return the trained `torch.nn.Module`, from standardised inputs to margins."""
        network = self.predictor().network
        network.load(self._vector())
        module = network.module
        return module.get_submodule("inner" if self.options.module else "").eval()

    def standardise(self, rows: Rows) -> AnyArray:
        """Return the module's inputs for the rows that `read` gives."""
        return self.predictor().standardise(rows)

    def predictor(self) -> NetworkPredictor:
        fitted = NetworkWeights(
            levels=self.levels,
            learned=self.states(),
            weights=self._vector(),
            inputs=np.array([[s.centre, s.scale] for s in self.inputs.values()]).T,
            outcome=np.array([self.outcome.centre, self.outcome.scale]),
        )
        predictor = NetworkPredictor(self.options, fitted)
        if list(predictor.network.shapes.items()) != list(self.shapes.items()):
            raise StudyError(
                f"the module '{self.options.module}' has changed since this model was trained; "
                "install the version that the sites have"
            )
        return predictor

    def files(self) -> dict[str, bytes]:
        """The metadata `trefed` holds the options, levels, knots and scalings, as JSON."""
        fields = {"options", "setting", "levels", "learned", "inputs", "outcome"}
        reading = self.model_dump(mode="json", by_alias=True, include=fields)
        reading |= {"input_limit": INPUT_LIMIT, "classes": self.classes}
        metadata = {"trefed": json.dumps({"format": FORMAT, **reading})}
        return {".safetensors": require("safetensors.numpy").save(self.tensors(), metadata)}

    def tables(self) -> list[Table]:
        scalings: list[list[Cell]] = [[k, s.centre, s.scale] for k, s in self.inputs.items()]
        return [
            *super().tables(),
            Table("inputs", ["input", "centre", "scale"], scalings, minor=True),
        ]

    def statistics(self) -> dict[str, Cell]:
        return super().statistics() | {"rounds": self.rounds, "weights": len(self._vector())}

    def notes(self) -> list[str]:
        could_stop = self.metrics and self.options.early_stopping
        unfinished = "The held-out loss was still falling in the last round; raise `rounds`."
        return super().notes() + [unfinished] * bool(could_stop and self.best_step == self.rounds)

    def _vector(self) -> AnyArray:
        return np.frombuffer(base64.b64decode(self.weights), "<f4")
