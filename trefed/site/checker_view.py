"""A reply as a site's own checker sees it: labelled, and not masked. None of this leaves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trefed.arrays import AnyArray
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import SumClient
from trefed.clients.declaration import Value
from trefed.clients.regression.base import RegressionClient
from trefed.protocol import Ask, Packed, WireArray, sum_name
from trefed.stats import exact


class Labelled(Packed):
    """An array with its meaning. An axis with no `labels` is numbered."""

    name: str
    meaning: str
    values: WireArray
    labels: list[list[str]]


class Shown(Packed):
    """One question, with what came in for it and what would go out."""

    meaning: str
    parameters: list[Labelled]
    sums: list[Labelled]


def show_asks(
    client: SumClient[Any], asks: Sequence[Ask], sums: Sequence[Accumulator]
) -> list[Shown]:
    """Describe each ask of a round and its sums."""
    axes = _axes(client)

    def labelled(name: str, declared: Value, array: AnyArray) -> Labelled:
        # A histogram of norms travels beside a noisy sum, with no declared shape.
        sizes = declared.shape if len(declared.shape) == array.ndim else array.shape
        labels = [axes.get(str(size), []) for size in sizes]
        return Labelled(
            name=name,
            meaning=declared.meaning,
            values=exact.to_float(array) if array.dtype == object else np.asarray(array),
            labels=[
                names if len(names) == size else []
                for names, size in zip(labels, array.shape, strict=True)
            ],
        )

    return [
        Shown(
            meaning=made.step.meaning,
            parameters=[labelled(k, made.step.takes[k], v) for k, v in ask.parameters.items()],
            sums=[
                labelled(
                    sum_name(position, name), made.step.releases[name], client.readable(name, array)
                )
                for name, array in made.values.items()
            ],
        )
        for position, (ask, made) in enumerate(zip(asks, sums, strict=True))
    ]


def _axes(client: SumClient[Any]) -> Mapping[str, list[str]]:
    levels = client.rows.levels
    axes = {"levels": [f"{name} = {level}" for name in levels for level in levels[name]]}
    if isinstance(client, RegressionClient):
        names = client.frame.layout.names
        axes["columns"] = ["1", *names[client.frame.layout.intercept :]]
        axes["working"] = [*axes["columns"], "working outcome"]
        axes["terms"] = [names[int(column)] for column in client.kept.get("columns", ())]
        others = range(len(axes["terms"]), client.dimensions().get("parameters", 0))
        axes["parameters"] = [*axes["terms"], *(f"parameter {k + 1}" for k in others)]
    return axes
