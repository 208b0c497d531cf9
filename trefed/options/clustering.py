"""Options of k-means and Gaussian mixtures."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from trefed.formula.inputs import Input
from trefed.formula.syntax import column
from trefed.options.base import Options

MAX_CLUSTERS = 100
MAX_RUNS = 500
_RESTARTS = 10
_CELLS_A_CLUSTER = 8
_TOLERANCE = 1e-12

Count = Annotated[int, Field(ge=1, le=MAX_CLUSTERS, strict=True)]
Points = Annotated[list[list[float]], Field(min_length=1, max_length=MAX_CLUSTERS)]


class ClusteringOptions(Options):
    """What both methods share. `k` is one number of clusters, or several to compare."""

    columns: Annotated[list[str], Field(min_length=1, max_length=500)]
    k: Annotated[list[Count], Field(min_length=1)] | None = None
    restarts: PositiveInt | None = None
    seed: NonNegativeInt = 0

    @field_validator("k", mode="before")
    @classmethod
    def _listed(cls, k: Any) -> Any:
        return [k] if isinstance(k, int) else k

    @model_validator(mode="after")
    def _one_way_to_start(self) -> Self:
        name, points = self.given_start
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("a column is listed twice")
        if points is None and self.k is None:
            raise ValueError(f"give k, or {name}")
        if points is not None:
            if any(len(point) != len(self.columns) for point in points):
                raise ValueError(f"each of {name} needs {len(self.columns)} numbers, one a column")
            if self.k not in (None, [len(points)]):
                raise ValueError(f"k must be the number of {name}, or left out")
            if self.restarts not in (None, 1):
                raise ValueError(f"restarts cannot be used with {name}")
        if self.privacy and self.restarts not in (None, 1):
            raise ValueError("privacy pays for one start; leave restarts out")
        if len(self.counts) * self.starts > MAX_RUNS:
            raise ValueError(f"the values of k times the restarts must be at most {MAX_RUNS}")
        return self

    @property
    def given_start(self) -> tuple[str, list[list[float]] | None]:
        """The name and value of the option that gives starting points."""
        raise NotImplementedError

    @property
    def counts(self) -> list[int]:
        """Each number of clusters to fit, in rising order."""
        return sorted(set(self.k or [len(self.given_start[1] or [])]))

    @property
    def starts(self) -> int:
        """How many starts each number of clusters gets."""
        return 1 if self.given_start[1] or self.privacy else self.restarts or _RESTARTS

    @property
    def most_cells(self) -> int:
        """The most centres that a step may have. A start cuts the rows finer than k."""
        return (
            self.counts[-1] if self.given_start[1] else _CELLS_A_CLUSTER * max(self.counts[-1], 4)
        )

    def inputs(self) -> list[Input]:
        return [Input(column(name), "number") for name in self.columns]


class KmeansOptions(ClusteringOptions):
    """K-means. `initial_centres` are in the columns' own units, even with `standardise`."""

    method: Literal["kmeans"] = "kmeans"
    initial_centres: Points | None = None
    standardise: bool = False
    max_iterations: PositiveInt = 300

    @model_validator(mode="after")
    def _distinct_centres(self) -> Self:
        centres = self.initial_centres or []
        if len(set(map(tuple, centres))) < len(centres):
            raise ValueError("two of initial_centres are the same")
        return self

    @property
    def given_start(self) -> tuple[str, list[list[float]] | None]:
        return "initial_centres", self.initial_centres


class MixtureOptions(ClusteringOptions):
    """A Gaussian mixture. `ridge` is added to every variance.

    `initial_covariances` are whole matrices, one a component, whatever the `covariance`.
    """

    method: Literal["gaussian_mixture"] = "gaussian_mixture"
    covariance: Literal["full", "diagonal", "tied", "spherical"] = "full"
    initial_means: Points | None = None
    initial_weights: list[PositiveFloat] | None = None
    initial_covariances: list[list[list[float]]] | None = None
    ridge: NonNegativeFloat = 0.0
    tolerance: NonNegativeFloat = _TOLERANCE
    max_iterations: PositiveInt = 1000

    @model_validator(mode="after")
    def _valid_start(self) -> Self:
        if self.privacy and self.tolerance != _TOLERANCE:
            raise ValueError("under privacy the budget sets the steps; leave tolerance out")
        weights, matrices = self.initial_weights, self.initial_covariances
        if self.initial_means is None:
            if weights is not None or matrices is not None:
                raise ValueError("initial_weights and initial_covariances need initial_means")
            return self
        k, size = len(self.initial_means), len(self.columns)
        if weights is not None and (len(weights) != k or abs(sum(weights) - 1) > 1e-6):
            raise ValueError(f"initial_weights must be {k} numbers that add up to 1")
        if matrices is None:
            return self
        if [[len(row) for row in matrix] for matrix in matrices] != [[size] * size] * k:
            raise ValueError(f"initial_covariances must be {k} matrices, each {size} by {size}")
        if not all(map(_is_covariance, matrices)):
            raise ValueError("initial_covariances must be symmetric and positive definite")
        return self

    @property
    def given_start(self) -> tuple[str, list[list[float]] | None]:
        return "initial_means", self.initial_means

    @property
    def has_correlations(self) -> bool:
        """Whether a component's covariance has entries off its diagonal."""
        return self.covariance in ("full", "tied")

    def parameter_count(self, k: int) -> int:
        """Return the number of free parameters in a mixture of `k` components."""
        size = len(self.columns)
        matrix = size * (size + 1) // 2
        spread = {"full": k * matrix, "diagonal": k * size, "tied": matrix, "spherical": k}
        return k - 1 + k * size + spread[self.covariance]


def _is_covariance(rows: list[list[float]]) -> bool:
    matrix = np.array(rows)
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return np.allclose(matrix, matrix.T, rtol=1e-8, atol=0)
