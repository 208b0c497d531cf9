"""How a client declares what each of its steps takes in and releases. Nothing else passes."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from trefed.arrays import Flags, Floats, Integers

Method = TypeVar("Method", bound=Callable[..., None])

SQUARE = ("terms", "terms")
"""The shape of a design's cross-products."""


@dataclass(frozen=True)
class Value:
    """A parameter or a sum, with its meaning in words that an output checker can follow.

    A dimension given by name is the client's (`SumClient.dimensions`), or else is set by the
    step's parameters. A sum travels in 256-bit fixed point, or in 64 bits if `bits` gives the
    number after the point (0 for counts). `when` says which options call for the value. A sum
    that holds each site's `own` figures leaves only if the policy lists `by_site`.
    """

    meaning: str
    shape: tuple[str | int, ...] = ()
    bits: int | None = None
    when: Callable[[Any], bool] = lambda options: True
    own: bool = False


@dataclass(frozen=True)
class Step:
    """One kind of question that a client answers.

    A `trial` step evaluates parameters that may be outside the model's domain. If its sums are
    not finite the site withholds them all, and the Strategy sees NaN instead of a refusal.

    `no_cells` says that all its sums, or those named, have no cells beyond the client's standing
    ones. Any other sum leaves only if the step names its cells, with `Accumulator.rests_on`.
    """

    name: str
    meaning: str
    takes: Mapping[str, Value] = field(default_factory=dict)
    releases: Mapping[str, Value] = field(default_factory=dict)
    trial: bool = False
    when: Callable[[Any], bool] = lambda options: True
    no_cells: bool | tuple[str, ...] = False


@dataclass(frozen=True)
class Cells:
    """How many people are in each of some cells. A cell must hold `min_count` people, or none.

    `subject` names the term or variable, in the study's words. The shape of `people` must not
    depend on the site. A small cell ends the analysis, unless `hides` names sums whose leading
    axes are these cells: then just those entries are withheld. With `known_margin`, a second
    cell along the last axis is withheld too, so that subtraction does not give the first back.
    Where `none_is_small`, an empty cell counts as small too. With `merges`, the last axis is
    consecutive intervals and the sums are running totals at their ends: ends are withheld until
    every interval left holds enough people. What is withheld counts towards the researcher's daily
    ration, unless it only `steers` a search and reaches no result. A site judges its `own` cells
    alone, and tells the other sites nothing of them. With `jointly`, each entry of those sums rests
    on all the cells along the last axis. Once the rule has been applied, the flags of what it
    withheld are in the client's `memory`, if they are to be `noted_as` something.

    Cells that `can_wait` are pooled with the next request, and so cost no exchange. The host has
    had one round's sums by then. That suits only a large model, which every real site signs off,
    and only cells that its Strategy already keeps large enough.
    """

    subject: str
    people: Integers
    hides: tuple[str, ...] = ()
    known_margin: bool = False
    none_is_small: Flags | bool = False
    merges: bool = False
    steers: bool = False
    own: bool = False
    jointly: bool = False
    noted_as: str = ""
    can_wait: bool = False


@dataclass(frozen=True)
class Summed:
    """A value for each of the client's rows, NaN where missing, that goes into a step's sums.

    A few people must not dominate its sum of squares in any of `size` groups. `groups` gives each
    row's, or -1 for none. That ends the analysis, unless `hides` names sums whose first axis is
    the groups, or any sums if there are no groups: then just those entries are withheld.
    """

    subject: str
    values: Floats
    groups: Integers | None = None
    size: int = 1
    hides: tuple[str, ...] = ()


Ingress = Literal["statistics", "trees", "network"]


@dataclass(frozen=True)
class Disclosure:
    """What `trefed plan` and a site's policy need to know of a method, beyond its steps.

    `rounds` completes "Rounds: ...". Each of `risks` is a sentence on something that the rules
    do not stop. `ingress` is what enters a site: pooled statistics and coefficients, or a model
    large enough to hold traces of other sites' rows.

    Unless `rounds` begins with the usual number or range, as in "4 to 8, and up to 100", `usual`
    gives that range, or a function from the options to it, for a study with `few_exchanges`.
    """

    rounds: str = "not stated by the method"
    risks: tuple[str, ...] = ()
    ingress: Ingress = "statistics"
    usual: tuple[int, int] | Callable[[Any], tuple[int, int]] | None = None

    def usual_rounds(self, options: object) -> tuple[int, int] | None:
        """Return the fewest and the most rounds to expect after the opening, if that is stated."""
        if self.usual is not None:
            return self.usual(options) if callable(self.usual) else self.usual
        stated = re.match(r"(\d+)(?: (?:to|or) (\d+))?(?:,|$)", self.rounds)
        return (int(stated[1]), int(stated[2] or stated[1])) if stated else None

    @property
    def is_large_model(self) -> bool:
        """Whether the result can hold traces of the rows that it was trained on."""
        return self.ingress != "statistics"


def step(
    *,
    takes: Mapping[str, Value] | None = None,
    releases: Mapping[str, Value],
    no_cells: bool | tuple[str, ...] = False,
    trial: bool = False,
    when: Callable[[Any], bool] = lambda options: True,
) -> Callable[[Method], Method]:
    """Declare a method `(self, sums, **parameters)` as a step. Its summary line is its meaning."""

    def declare(method: Method) -> Method:
        meaning = (inspect.getdoc(method) or "").partition("\n")[0]
        vars(method)["step"] = Step(
            method.__name__, meaning, takes or {}, releases, trial, when, no_cells
        )
        return method

    return declare


def applicable(values: Mapping[str, Value], options: object) -> dict[str, Value]:
    """Return the values that the options call for."""
    return {name: value for name, value in values.items() if value.when(options)}
