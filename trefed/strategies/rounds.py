"""Algorithms as generators: `totals = yield from ask("step", beta=beta)`."""

from collections.abc import Generator, Sequence
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from trefed.privacy.masking import Totals
from trefed.protocol import Ask

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")

Rounds = Generator[list[Ask], list[Totals], T]
"""Yields one round's asks, is sent their totals, and in the end returns a T."""


def ask(step: str, /, **parameters: ArrayLike) -> Rounds[Totals]:
    """Have every site run one of its client's steps, and return the totals."""
    arrays = {name: np.asarray(value) for name, value in parameters.items()}
    (totals,) = yield [Ask(step=step, parameters=arrays)]
    return totals


def each(algorithms: Sequence[Rounds[T]]) -> Rounds[list[T]]:
    """Run algorithms side by side, so that they take the rounds of the slowest."""
    results: dict[int, T] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(algorithms)))
    while True:
        asking = {}
        for position, answer in answers.items():
            try:
                asking[position] = algorithms[position].send(answer)
            except StopIteration as finished:
                results[position] = finished.value
        if not asking:
            return [results[position] for position in range(len(algorithms))]
        totals = iter((yield [item for asks in asking.values() for item in asks]))
        answers = {position: [next(totals) for _ in asks] for position, asks in asking.items()}


@overload
def together(a: Rounds[T], b: Rounds[U], /) -> Rounds[tuple[T, U]]: ...
@overload
def together(a: Rounds[T], b: Rounds[U], c: Rounds[V], /) -> Rounds[tuple[T, U, V]]: ...
def together(*algorithms: Rounds[Any]) -> Rounds[tuple[Any, ...]]:
    """Do what `each` does, for algorithms that return different types."""
    return tuple((yield from each(algorithms)))
