"""Steps that several kinds of client share, which a client holds and does not inherit."""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, overload

from trefed.clients.declaration import Cells, Step, Value
from trefed.clients.measures import Measure
from trefed.formula.terms import Term
from trefed.options.base import Options

if TYPE_CHECKING:
    from trefed.clients.base import SumClient

OptionsT = TypeVar("OptionsT", bound=Options)


class Part(Generic[OptionsT]):
    """Its `@step` methods, `keeps`, dimensions, terms, cells and measures join its client's."""

    keeps: ClassVar[Mapping[str, Value]] = {}

    def __init__(self, client: "SumClient[OptionsT]") -> None:
        # A circle of references would keep the rows in memory after the analysis.
        self.client: SumClient[OptionsT] = weakref.proxy(client)
        self.study, self.options, self.rows = client.study, client.options, client.rows
        self.kept, self.memory, self.min_count = client.kept, client.memory, client.min_count

    def dimensions(self) -> dict[str, int]:
        """Return the sizes of the dimensions that its steps name."""
        return {}

    def terms(self) -> list[Term]:
        """Return the terms that it adds to the client's."""
        return []

    def standing_cells(self) -> list[Cells]:
        """Return the cells that it puts behind every step."""
        return []

    def measures(self) -> Iterable[Measure]:
        """Return what the result shows of the rows through it."""
        return []


PartT = TypeVar("PartT", bound=Part[Any])


class Held(Generic[PartT]):
    """Gives a client a part, built on first use: `search = Held(QuantileSearch)`."""

    def __init__(self, kind: type[PartT]) -> None:
        self.kind = kind

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...

    @overload
    def __get__(self, client: "SumClient[Any]", owner: type) -> PartT: ...

    def __get__(self, client: "SumClient[Any] | None", owner: type) -> Self | PartT:
        if client is None:
            return self
        part = vars(client)[self.name] = self.kind(client)
        return part


def held_by(owner: type) -> list[Held[Any]]:
    """Return the parts that a class of client holds."""
    return list({m.name: m for m in _declarations(owner) if isinstance(m, Held)}.values())


def declared_steps(owner: type) -> dict[str, Step]:
    """Return the steps that are a client's or a part's own methods."""
    steps = (m.step for m in _declarations(owner) if _is_step(m))
    return {step.name: step for step in steps}


def _declarations(owner: type) -> Iterator[Any]:
    return (vars(base)[name] for base, name in _places(owner))


@cache  # Every step asks again, and a client has a hundred other members.
def _places(owner: type) -> list[tuple[type, str]]:
    return [
        (base, name)
        for base in reversed(owner.__mro__)
        for name, member in vars(base).items()
        if isinstance(member, Held) or _is_step(member)
    ]


def _is_step(member: object) -> bool:
    return "step" in getattr(member, "__dict__", ())
