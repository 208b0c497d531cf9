"""Coefficient tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from trefed.arrays import Floats
from trefed.formula.inputs import Levels
from trefed.results.base import Cell, Record, Result, Table


class Ratio(Record):
    """An exponentiated coefficient and its 95% interval. One that overflows is None."""

    estimate: float | None
    lower: float | None
    upper: float | None


class Coefficient(Record):
    """One column's estimate, with its Wald test and 95% interval. All are None if it is aliased."""

    estimate: float | None = None
    std_error: float | None = None
    statistic: float | None = None
    p_value: float | None = None
    lower: float | None = None
    upper: float | None = None
    ratio: Ratio | None = None


class RegressionResult(Result):
    """A model with coefficients.

    `covariance` is over the coefficients that are not aliased, in order. Tests use Student's t
    on `test_df` degrees of freedom, or the normal if that is None. `levels` and `learned` are
    what it takes to build the design for new rows.
    """

    coefficients: dict[str, Coefficient]
    covariance: list[list[float]]
    test_df: float | None
    levels: Levels
    learned: dict[str, list[float]]

    def ratio_name(self) -> str:
        """Say what an exponentiated coefficient is."""
        return "ratio"

    def tables(self) -> list[Table]:
        statistic = "z" if self.test_df is None else "t"
        columns = ["term", "estimate", "std error", statistic, "p", "2.5%", "97.5%"]
        rows: list[list[Cell]] = [
            [name, c.estimate, c.std_error, c.statistic, c.p_value, c.lower, c.upper]
            for name, c in self.coefficients.items()
        ]
        ratios: list[list[Cell]] = [
            [name, c.ratio.estimate, c.ratio.lower, c.ratio.upper]
            for name, c in self.coefficients.items()
            if c.ratio
        ]
        tables = [Table("coefficients", columns, rows)]
        if ratios:
            tables.append(Table("ratios", ["term", self.ratio_name(), "2.5%", "97.5%"], ratios))
        return tables

    def notes(self) -> list[str]:
        aliased = [name for name, c in self.coefficients.items() if c.estimate is None]
        return [f"Not estimated, being aliased with earlier terms: {', '.join(aliased)}."] * bool(
            aliased
        )


def critical_value(level: float, degrees_of_freedom: float | None) -> float:
    """Return how many standard errors a two-sided interval spans on each side."""
    tail = (1 + level) / 2
    return float(ndtri(tail) if degrees_of_freedom is None else stdtrit(degrees_of_freedom, tail))


def wald(
    estimate: float, error: float, degrees_of_freedom: float | None, *, exponentiate: bool = False
) -> Coefficient:
    """Return the test and interval of one estimate."""
    reach = critical_value(0.95, degrees_of_freedom) * error
    with np.errstate(all="ignore"):
        statistic = np.divide(estimate, error)
        below = -abs(statistic)
        p_value = 2 * (
            ndtr(below) if degrees_of_freedom is None else stdtr(degrees_of_freedom, below)
        )
        ratio, low, high = map(_finite, np.exp([estimate, estimate - reach, estimate + reach]))
    return Coefficient(
        estimate=estimate,
        std_error=error,
        statistic=_finite(statistic),
        p_value=_finite(p_value),
        lower=estimate - reach,
        upper=estimate + reach,
        ratio=Ratio(estimate=ratio, lower=low, upper=high) if exponentiate else None,
    )


def coefficient_fields(
    names: Sequence[str],
    fitted: Sequence[str],
    beta: Floats,
    covariance: Floats,
    degrees_of_freedom: float | None,
    *,
    exponentiate: bool,
) -> dict[str, Any]:
    """Return a result's fields for the columns `names`, of which those `fitted` are not aliased."""
    errors = np.sqrt(np.maximum(np.diag(covariance), 0.0))
    found = {
        name: wald(estimate, error, degrees_of_freedom, exponentiate=exponentiate)
        for name, estimate, error in zip(fitted, beta, errors, strict=True)
    }
    return {
        "coefficients": {name: found.get(name, Coefficient()) for name in names},
        "covariance": ((covariance + covariance.T) / 2).tolist(),
        "test_df": degrees_of_freedom,
    }


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
