"""The sums from which terms such as `scale(age)` and `poly(age, 2)` learn their pooled state."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from trefed.arrays import Floats
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST, OptionsT, SumClient
from trefed.clients.declaration import Value, step
from trefed.errors import Refusal
from trefed.formula.bases import MAX_DEGREE, Polynomial
from trefed.formula.syntax import Node
from trefed.options.base import Options

_CALL = Value("which of the formula's terms")


def _learns(options: Options) -> bool:
    return bool(options.learned())


def _has_polynomial(options: Options) -> bool:
    return any(call.calls("poly") for call in options.learned())


class FormulaClient(SumClient[OptionsT]):
    """The base of every client whose analysis has a formula."""

    keeps: ClassVar[Mapping[str, Value]] = {
        "learned": Value("pooled scaling, polynomials or knots of a term", ("any",), when=_learns)
    }

    @step(
        takes={"call": _CALL},
        releases={"moments": Value("count, sum and sum of squares of its variable", (2, 2))},
        when=_learns,
    )
    def term_moments(self, sums: Accumulator, call: Floats) -> None:
        """Pool the mean and SD of a variable that a term standardises."""
        x = self._variable(self._call(call))
        centre = x.sum(keepdims=True) / max(len(x), 1)
        sums.gram("moments", np.stack([np.ones_like(x), x - centre]))
        sums.uncentre("moments", centre)

    @step(
        takes={"call": _CALL, "scaling": Value("the variable's pooled mean and SD", (2,))},
        releases={
            "powers": Value("sums of its powers, to twice the degree", (2 * MAX_DEGREE + 1,))
        },
        when=_has_polynomial,
    )
    def term_powers(self, sums: Accumulator, call: Floats, scaling: Floats) -> None:
        """Pool what makes a polynomial's columns orthogonal."""
        node = self._call(call)
        if not node.calls("poly"):
            raise Refusal(BAD_REQUEST, "(call)")
        z = (self._variable(node) - scaling[0]) / scaling[1]
        for rows in sums.blocks(len(z)):
            powers = np.vander(z[rows], 2 * MAX_DEGREE + 1, increasing=True).T
            powers[2 * Polynomial(node).size + 1 :] = 0
            sums.total("powers", powers)

    def _call(self, position: Floats) -> Node:
        calls = self.options.learned()
        if float(position) not in range(len(calls)):
            raise Refusal(BAD_REQUEST, "(call)")
        return calls[int(position)]

    def _variable(self, call: Node) -> Floats:
        x = self.rows.number(call.args[0])
        return x[~np.isnan(x)]
