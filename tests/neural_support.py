"""Data for the tests of networks, and modules that a site might install."""

import numpy as np
import polars as pl
import support
from torch import nn


def cohort(rows=1_500, seed=0):
    """The outcomes depend on a product, which no linear model finds."""
    rng = np.random.default_rng(seed)
    a, b, group = rng.normal(size=rows), rng.normal(size=rows), rng.choice(list("pqr"), rows)
    signal = 2 * a * b + (group == "q")
    return pl.DataFrame(
        {
            "age": 60 + 10 * a,
            "dose": b / 1000,
            "group": group,
            "signal": signal,
            "cost": 5_000 + 100 * (signal + 0.3 * rng.normal(size=rows)),
            "ill": (rng.logistic(size=rows) < 2 * signal).astype(int),
            "grade": np.array(["low", "mid", "top"])[np.digitize(signal, [-0.3, 0.8])],
        }
    )


def network(sites, outcome="cost", run=support.fit, **options):
    family = {"cost": "gaussian", "ill": "binomial", "grade": "multinomial"}[outcome]
    formula = f"{outcome} ~ age + dose + group"
    return run(
        sites, **{"method": "neural_network", "formula": formula, "family": family, **options}
    )


def normed(inputs, outputs, width=8):
    layers = nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def frozen(inputs, outputs):
    first = nn.Linear(inputs, 8).requires_grad_(False)
    return nn.Sequential(first, nn.Tanh(), nn.Linear(8, outputs))


def misshapen(inputs, outputs):
    return nn.Linear(inputs, outputs + 1)


def dropping(inputs, outputs):
    return nn.Sequential(nn.Dropout(0.01), nn.Linear(inputs, outputs))


class Centring(nn.Module):
    """Mixes the rows of a batch, with no layer that gives it away."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, x):
        return self.linear(x - x.mean(dim=0))


class Bare(nn.Module):
    """Uses a layer's weight without calling the layer, which Opacus's hooks do not see."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, x):
        return x @ self.linear.weight.T
