"""The sums from which terms such as `scale(age)` and `poly(age, 2)` learn their pooled state."""

from collections.abc import Iterator

import numpy as np

from trefed.arrays import Floats
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST, SumClient, position_among
from trefed.clients.declaration import Cells, Summed, Value, step
from trefed.clients.measures import Measure
from trefed.clients.moments import add_moments, present
from trefed.clients.parts import Part, declared_steps
from trefed.clients.summaries.ranks import rank_measures
from trefed.clients.summaries.search import QuantileSearch
from trefed.errors import Refusal
from trefed.formula.bases import MAX_DEGREE, Polynomial, Spline, basis_of
from trefed.formula.syntax import Node
from trefed.formula.terms import Term
from trefed.options.base import FormulaOptions, Options
from trefed.options.computed import bounds_of

_CALL = Value("which of the formula's terms")


def _learns(options: Options) -> bool:
    return bool(options.learned())


def _has_polynomial(options: Options) -> bool:
    return any(call.calls("poly") for call in options.learned())


class Transforms(Part[Options]):
    """A client with a formula holds this, and a `QuantileSearch` for the knots of splines."""

    def terms(self) -> list[Term]:
        """Add what each term learns from, whose sums leave however the term then uses it."""
        return [(call.args[0],) for call in self.options.learned()]

    def standing_cells(self) -> list[Cells]:
        """Add the people for whom each B-spline is not zero, since knots could single out a few."""
        parts = self.options.learned()
        if isinstance(self.options, FormulaOptions):
            parts = list(dict.fromkeys(parts + self.options.model.predictors.parts))
        splines = [basis for basis in map(basis_of, parts) if isinstance(basis, Spline)]
        ready = [spline for spline in splines if self.client.is_ready(spline.call)]
        return [self._knot_cells(spline) for spline in ready]

    def measures(self) -> Iterator[Measure]:
        """Knots that were found among the rows are quantiles, and are compared with others."""
        found: dict[Node, list[float]] = {}
        for spline in map(basis_of, self.options.learned()):
            if isinstance(spline, Spline) and self.client.is_ready(spline.call):
                variable, knots = spline.call.args[0], spline.all_knots(self.rows.learned)
                cuts = found.setdefault(variable, [])
                cuts.extend(knots[1:-1] if spline.knots is None else [])
                if not (spline.boundary or bounds_of(self.study, variable)):
                    cuts.extend(knots[[0, -1]])
        series = {(node, None, None): np.unique(cuts) for node, cuts in found.items() if cuts}
        return rank_measures(
            self.rows, self.study, self.options, dict(series.items()), self.min_count
        )

    @step(
        takes={"call": _CALL},
        releases={"moments": Value("count, sum and sum of squares of its variable", (1, 2, 2))},
        no_cells=True,
        when=_learns,
    )
    def term_moments(self, sums: Accumulator, call: Floats) -> None:
        """Pool the mean and SD of a variable that a term standardises."""
        add_moments(sums, "moments", [self._variable(sums, self._call(call))])

    @step(
        takes={"call": _CALL, "scaling": Value("the variable's pooled mean and SD", (2,))},
        releases={
            "powers": Value("sums of its powers, to twice the degree", (2 * MAX_DEGREE + 1,))
        },
        no_cells=True,
        when=_has_polynomial,
    )
    def term_powers(self, sums: Accumulator, call: Floats, scaling: Floats) -> None:
        """Pool what makes a polynomial's columns orthogonal."""
        node = self._call(call)
        if not node.calls("poly"):
            raise Refusal(BAD_REQUEST, "(call)")
        z = (self._variable(sums, node) - scaling[0]) / scaling[1]
        for rows in sums.blocks(len(z)):
            powers = np.vander(z[rows], 2 * MAX_DEGREE + 1, increasing=True).T
            powers[2 * Polynomial(node).size + 1 :] = 0
            sums.total("powers", powers)

    def _knot_cells(self, spline: Spline) -> Cells:
        inner = spline.all_knots(self.rows.learned)[1:-1]
        ends = np.pad(inner, spline.degree + 1, constant_values=(-np.inf, np.inf))
        x = self.rows.number(spline.call.args[0])
        spans = zip(ends, ends[spline.degree + 1 :], strict=False)
        people = [self.rows.count_people((low < x) & (x < high)) for low, high in spans]
        return Cells(f"the knots of {spline.call.text}", np.array(people))

    def _call(self, position: Floats) -> Node:
        calls = self.options.learned()
        return calls[position_among(len(calls), position, "call")]

    def _variable(self, sums: Accumulator, call: Node) -> Floats:
        """Declare it here too, since a client may leave it out of its `summed_terms`."""
        x = self.rows.number(call.args[0])
        if (call.args[0],) not in self.client.summed_terms():
            sums.sums_values(Summed(call.args[0].label, x))
        return present(x)


LEARNING_STEPS = frozenset(
    name for owner in (SumClient, QuantileSearch, Transforms) for name in declared_steps(owner)
)
"""The steps that a site answers before the terms have their pooled state."""
