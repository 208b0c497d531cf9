"""Terms that turn one number into several columns."""

from abc import ABC, abstractmethod

import numpy as np

from trefed.arrays import Floats
from trefed.errors import StudyError
from trefed.formula.syntax import Node

MAX_DEGREE = 8


class Basis(ABC):
    """A call such as `poly(age, 2)`. Its constructor checks the call's options."""

    size: int
    learns: bool = True

    def __init__(self, call: Node) -> None:
        self.call = call

    @abstractmethod
    def evaluate(self, x: Floats, state: Floats) -> Floats:
        """Return the columns, shaped (size, rows), given the state learned from pooled data."""


class Polynomial(Basis):
    """`poly(x, degree)`: orthonormal over the pooled rows as in R, or powers if `raw=TRUE`.

    The state is the pooled mean and SD, then the coefficients of each polynomial in
    z = (x - mean) / SD.
    """

    def __init__(self, call: Node) -> None:
        super().__init__(call)
        given = dict(zip(("x", "degree"), call.args, strict=False)) | call.keywords
        degree = given.get("degree")
        if len(call.args) > 2 or given.keys() - {"x", "degree", "raw"}:
            raise StudyError("poly() takes a variable, a degree and optionally raw=TRUE")
        if degree and degree.text not in map(str, range(1, MAX_DEGREE + 1)):
            raise StudyError(f"the degree in {call.text} must be from 1 to {MAX_DEGREE}")
        if "raw" in given and given["raw"].kind != "number":
            raise StudyError(f"raw in {call.text} must be TRUE or FALSE")
        self.size = int(degree.text) if degree else 1
        self.learns = not ("raw" in given and float(given["raw"].value))

    def evaluate(self, x: Floats, state: Floats) -> Floats:
        if not self.learns:
            return np.vander(x, self.size + 1, increasing=True).T[1:]
        powers = np.vander((x - state[0]) / state[1], self.size + 1, increasing=True)
        return np.asarray(state[2:].reshape(self.size, self.size + 1) @ powers.T)


BASES: dict[str, type[Basis]] = {"poly": Polynomial}


def basis_of(node: Node) -> Basis | None:
    """Return the basis that a term's part calls for, if any."""
    return BASES[node.value](node) if node.calls(*BASES) else None
