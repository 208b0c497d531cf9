"""Terms that turn one number into several columns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from trefed.arrays import Floats
from trefed.errors import StudyError, did_you_mean, nearest
from trefed.formula.literals import constant, constants, flag
from trefed.formula.syntax import Node

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

MAX_DEGREE = 8
MAX_KNOTS = 50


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
        # Unlike BLAS, Horner's rule rounds each row alike, which privacy needs if terms cancel.
        coefficients = state[2:].reshape(self.size, self.size + 1).T
        return np.asarray(np.polynomial.polynomial.polyval((x - state[0]) / state[1], coefficients))


class Spline(Basis):
    """A basis from R's splines package, with R's arguments and R's columns.

    `boundary` and `knots` are None where they must be learned; the inner knots are then the
    quantiles at `probabilities` of the values within the boundary. The state is all the knots in
    order, the boundary included.
    """

    arguments: ClassVar[tuple[str, ...]]
    constraints: ClassVar[int]

    def __init__(self, call: Node) -> None:
        super().__init__(call)
        given = self._given()
        self.degree = self._whole(given, "degree", 1, MAX_DEGREE) or 3
        self.intercept = flag(given.get("intercept"), default=False)
        self.boundary = self._numbers(given, "Boundary.knots")
        self.knots = self._numbers(given, "knots")
        fewest = self.degree + self.intercept - self.constraints
        df = self._whole(given, "df", fewest, fewest + MAX_KNOTS)
        if self.knots is None and df in (None, fewest):
            self.knots = []
        self.size = fewest + len(self.knots) if self.knots is not None else df or fewest
        if df not in (None, self.size):
            raise StudyError(f"the knots in {call.text} give df={self.size}; leave df out")
        spaces = self.size - fewest + 1 if self.knots is None else 1
        self.probabilities = np.arange(1, spaces) * (1 / spaces)
        self.learns = self.boundary is None or self.knots is None
        if self.boundary is not None:
            self._check_boundary(self.boundary)

    def all_knots(self, learned: Mapping[str, Floats]) -> Floats:
        """Return the state, whether it was learned or written in the formula."""
        if self.boundary is None or self.knots is None:
            return learned[self.call.text]
        return np.array([self.boundary[0], *self.knots, self.boundary[1]])

    def b_splines(self, state: Floats) -> "BSpline[np.float64]":
        """Return the B-splines on the knots. Beyond the boundary their end pieces go on."""
        from scipy.interpolate import BSpline  # Too slow an import for analyses with no spline.

        knots = np.pad(self.all_knots({self.call.text: state}), self.degree, mode="edge")
        identity = np.eye(len(knots) - self.degree - 1)
        return BSpline(knots, identity[:, (not self.intercept) :], self.degree)

    def _given(self) -> dict[str, Node]:
        call = self.call
        unnamed = [name for name in self.arguments if name not in call.keywords]
        for name in call.keywords.keys() - set(self.arguments):
            near = did_you_mean(nearest(name, self.arguments))
            raise StudyError(f"{call.value}() has no option '{name}'{near}")
        if len(call.args) > 1 + len(unnamed):
            raise StudyError(f"{call.value}() takes a variable, then {', '.join(self.arguments)}")
        return dict(zip(unnamed, call.args[1:], strict=False)) | call.keywords

    def _whole(self, given: dict[str, Node], name: str, least: int, most: int) -> int | None:
        if name not in given:
            return None
        if given[name].kind != "number" or float(given[name].value) not in range(least, most + 1):
            raise StudyError(f"{name} in {self.call.text} must be from {least} to {most}")
        return int(float(given[name].value))

    def _numbers(self, given: dict[str, Node], name: str) -> list[float] | None:
        if name not in given:
            return None
        node = given[name]
        written = constants(node) if node.kind == "list" else [constant(node)]
        numbers = [value for value in written if isinstance(value, float) and np.isfinite(value)]
        if numbers != written or len(numbers) > MAX_KNOTS:
            raise StudyError(
                f"{name} in {self.call.text} must be at most {MAX_KNOTS} numbers, such as c(50, 70)"
            )
        return sorted(numbers)

    def _check_boundary(self, boundary: list[float]) -> None:
        if len(boundary) != 2 or boundary[0] == boundary[1]:
            raise StudyError(f"Boundary.knots in {self.call.text} must be two different numbers")
        if not all(boundary[0] < knot < boundary[1] for knot in self.knots or []):
            raise StudyError(f"the knots in {self.call.text} must lie between its Boundary.knots")


class BasisSpline(Spline):
    """`bs(x, df)`: B-splines, cubic unless `degree` says otherwise."""

    arguments = ("df", "knots", "degree", "intercept", "Boundary.knots")
    constraints = 0

    def evaluate(self, x: Floats, state: Floats) -> Floats:
        return np.ascontiguousarray(self.b_splines(state)(x).T)


class NaturalSpline(Spline):
    """`ns(x, df)`: cubic between the boundary knots and straight beyond them.

    With C the B-splines' second derivatives at the two boundary knots and C' = QR, the columns
    are the B-splines times all but the first two columns of Q.
    """

    arguments = ("df", "knots", "intercept", "Boundary.knots")
    constraints = 2

    def evaluate(self, x: Floats, state: Floats) -> Floats:
        spline = self.b_splines(state)
        ends = spline.t[[0, -1]]
        # LAPACK takes the sign of a zero pivot, and R's QR does not; adding 0 drops it.
        rotation = np.linalg.qr(spline(ends, 2).T + 0.0, mode="complete").Q
        spline.c = spline.c @ rotation[:, 2:]
        within = np.clip(x, *ends)
        beyond = np.array([np.minimum(x - within, 0), np.maximum(x - within, 0)])
        return np.asarray(spline(ends, 1).T @ beyond + spline(within).T, order="C")


BASES: dict[str, type[Basis]] = {"poly": Polynomial, "ns": NaturalSpline, "bs": BasisSpline}


def basis_of(node: Node) -> Basis | None:
    """Return the basis that a term's part calls for, if any."""
    return BASES[node.value](node) if node.calls(*BASES) else None
