"""One cohort of any shape, and a usual call of every method on it.

The columns differ in scale and skew, some are rounded, and the sites' rows are in no order.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

_LEVELS = 20
_VISITS = 8


@dataclass(frozen=True)
class Shape:
    """`factors` have 20 levels each, so ten of them make a design of about 200 columns."""

    rows: int
    numbers: int = 20
    factors: int = 0
    sites: int = 3

    def __str__(self) -> str:
        factors = f" and {self.factors} factors" * bool(self.factors)
        sites = f", {self.sites} sites" * (self.sites != 3)
        return f"{self.rows:,} × {self.numbers}{factors}{sites}"

    @property
    def measures(self) -> list[str]:
        """The numeric predictors."""
        return [f"x{j}" for j in range(self.numbers)]

    @property
    def predictors(self) -> list[str]:
        """The numeric predictors, then the factors."""
        return self.measures + [f"f{j}" for j in range(self.factors)]


def cohort(shape: Shape, seed: int = 1) -> pl.DataFrame:
    """Return the predictors, outcomes of each kind, and a `clinic` that lies within a site."""
    rng, rows = np.random.default_rng(seed), shape.rows
    common, signal, columns = rng.normal(size=rows), np.zeros(rows), {}
    spread = 1 / np.sqrt(len(shape.predictors))
    for j, name in enumerate(shape.measures):
        z = rng.normal(size=rows) + 0.4 * common
        signal += rng.normal(0, spread) * z
        columns[name] = [z, (60 + 9 * z).round(1), np.exp(0.4 * z)][j % 3]
    names = pl.Series([f"level {k}" for k in range(_LEVELS)])
    chances = np.linspace(1, 3, _LEVELS) / (2 * _LEVELS)
    for name in shape.predictors[shape.numbers :]:
        codes = rng.choice(_LEVELS, rows, p=chances)
        signal += rng.normal(0, spread, _LEVELS)[codes]
        columns[name] = names[codes]
    per_site = -(-rows // shape.sites)
    clinics = max(per_site // _VISITS, 1)
    clinic = np.arange(rows) // per_site * clinics + rng.integers(clinics, size=rows)
    signal += 0.4 * rng.normal(size=clinic.max() + 1)[clinic]
    time, end = rng.weibull(1.3, rows) * np.exp(-0.5 * signal), rng.exponential(2.0, rows)
    return pl.DataFrame(columns).with_columns(
        clinic=clinic,
        y=(rng.logistic(size=rows) < signal - 1).astype(np.int64),
        score=signal + rng.normal(size=rows),
        time=np.ceil(365 * np.minimum(time, end)),
        event=(time < end).astype(np.int64),
    )


def analyses(shape: Shape) -> dict[str, dict[str, Any]]:
    """Return options for each method. Iterative ones stop after a fixed number of steps."""
    terms = " + ".join(shape.predictors)
    logistic = {"formula": f"y ~ {terms}", "family": "binomial"}
    survival = {"formula": f"Surv(time, event) ~ {terms}"}
    numbers = {"columns": shape.measures}
    options: dict[str, dict[str, Any]] = {
        "glm": logistic,
        "cox": survival,
        "aft": survival,
        "gee": {**logistic, "cluster": "clinic", "correlation": "exchangeable"},
        "lmm": {"formula": f"score ~ {terms} + (1 | clinic)"},
        "elastic_net": logistic,
        "kmeans": {**numbers, "k": 5, "restarts": 1, "standardise": True, "max_iterations": 20},
        "gaussian_mixture": {**numbers, "k": 3, "restarts": 1, "max_iterations": 10},
        "boosted_trees": {**logistic, "n_estimators": 10, "max_depth": 6, "holdout": 0},
        "random_forest": {**logistic, "n_estimators": 5, "max_depth": 8, "holdout": 0},
        "neural_network": {**logistic, "rounds": 10},
        "quantiles": {**numbers, "probabilities": [0.25, 0.5, 0.75]},
        "standardise": numbers,
        "describe": {"columns": shape.predictors, "by": "y"},
        "survival_curves": {"formula": "Surv(time, event) ~ y", "times": [90, 365, 730]},
    }
    return {method: {"method": method, **given} for method, given in options.items()}
