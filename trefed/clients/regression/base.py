"""What every regression's client shares: its frame, and the sums that choose coordinates."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import ClassVar, TypeVar

import numpy as np

from trefed.arrays import Floats
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import SumClient, position_among
from trefed.clients.declaration import Summed, Value, step
from trefed.clients.measures import Measure, design_measures, times
from trefed.clients.parts import Held
from trefed.clients.regression.crossings import Crossings
from trefed.clients.regression.strata import MatchedStrata
from trefed.clients.summaries.search import QuantileSearch
from trefed.clients.transforms import Transforms
from trefed.data.design import blocks
from trefed.data.model_frame import ModelFrame
from trefed.formula.crossings import variables_of
from trefed.formula.inputs import Input
from trefed.formula.syntax import Node
from trefed.formula.terms import Term
from trefed.options.base import WeightedOptions
from trefed.options.computed import is_linear, plain_source
from trefed.stats.regression.compact import Block, gram
from trefed.stats.regression.coordinates import Coordinates

RegressionOptionsT = TypeVar("RegressionOptionsT", bound=WeightedOptions)


class RegressionClient(SumClient[RegressionOptionsT]):
    """Dimension `columns` is a constant plus the design's other columns, aliased or not.

    Dimension `terms` is the number of coordinates, once the Strategy has handed them over.
    """

    search = Held(QuantileSearch)
    transforms = Held(Transforms)
    small_tables = Held(Crossings)
    matching = Held(MatchedStrata)
    keeps: ClassVar[Mapping[str, Value]] = {
        "columns": Value("which columns of the design are not aliased", ("terms",)),
        "centre": Value("their pooled means", ("terms",)),
        "scale": Value("their pooled SDs", ("terms",)),
        "rotation": Value("a rotation that makes them uncorrelated", ("terms", "terms")),
    }

    @cached_property
    def frame(self) -> ModelFrame:
        """The design, weights and clusters."""
        return ModelFrame(self.rows, self.options, self.kept)

    def dimensions(self) -> dict[str, int]:
        layout = self.frame.layout
        sizes = super().dimensions() | {"columns": len(layout) + (not layout.intercept)}
        sizes["design"] = len(layout)
        return sizes | ({"terms": len(self.kept["columns"])} if "columns" in self.kept else {})

    def parameter_count(self) -> int:
        return len(self.frame.layout)

    def idle_parameters(self) -> int:
        return int((~self.frame.design.block(slice(None)).any(axis=1)).sum())

    def terms(self) -> list[Term]:
        return [*super().terms(), *self.options.model.predictors.terms]

    def summed_numbers(self) -> list[Node]:
        """Other models weigh their terms by fitted values, but `scale()` still holds a mean."""
        if is_linear(self.options):
            return super().summed_numbers()
        terms = set(variables_of(tuple(self.options.model.predictors.parts)))
        terms.update(self.options.model.predictors.parts)
        others = [node for node in super().summed_numbers() if node not in terms]
        return others + [call.args[0] for call in self.options.learned()]

    def term_measures(self) -> Iterator[Measure]:
        """The design's columns, then the outcome and whatever else the fit reads."""
        predictors = self.options.model.predictors
        in_design: set[Input] = set()
        if all(map(self.is_ready, predictors.parts)):
            yield from design_measures(self.frame.design, self.frame.weights)
            in_design = set(map(Input.of_term, predictors.parts))
        yield from self.measures_of([i for i in self.options.inputs() if i not in in_design])
        if all(self.is_ready(item.node) for item in self.options.inputs()) and all(
            map(self.is_ready, predictors.parts)
        ):
            yield from self._products(in_design)

    def _products(self, in_design: set[Input]) -> Iterator[Measure]:
        """Measure the cross-products that have a made variable in them, be it the weight.

        Those of plain variables would cost too much, and `Crossings` counts their cells.
        """
        frame, summed = self.frame, set(self.summed_terms())
        numbers = [
            item
            for item in dict.fromkeys(self.options.inputs())
            if item.role != "group" and item.node.label not in self.rows.levels
        ]
        made = {item.node.label for item in numbers if not plain_source(self.study, item.node)}
        numbers = [item for item in numbers if item.node.label != self.options.weights]
        outside = [item for item in numbers if item not in in_design]

        def values(item: Input) -> Floats:
            x = self.rows.number(item.node)
            return x if item in in_design or (item.node,) in summed else np.arcsinh(x)

        for item in numbers:
            label = item.node.label
            if label in made or (self.options.weights in made and item in outside):
                x = values(item) if frame.weights is None else values(item) * frame.weights
                others = chain(
                    [] if frame.weights is None else [Measure([f"{self.options.weights}"])],
                    design_measures(frame.design, None),
                    (Measure([other.node.label], values(other)) for other in outside),
                )
                yield from times(others, label, x)

    @step(
        releases={
            "gram": Value("sums and cross-products of the design's columns", ("columns", "columns"))
        },
        no_cells=True,
    )
    def moments(self, sums: Accumulator) -> None:
        """Pool the design's means, SDs and correlations."""
        weights = self.frame.weights
        self.cross_products(sums, "gram", lambda rows, x: 1.0 if weights is None else weights[rows])
        if weights is not None:
            sums.weighs_rows(weights)

    @step(
        takes={
            "centre": Value("the pooled means of the design's columns", ("design",)),
            "lines": Value("combinations of them that are uncorrelated", ("design", "design")),
            "suspects": Value("which of those may be nothing but rounding", ("suspects",)),
        },
        releases={
            "products": Value("their cross-products with all of those", ("suspects", "design")),
            "weight": Value("the weight behind them"),
        },
        no_cells=True,
        when=lambda options: options.method != "elastic_net",
    )
    def leftovers(self, sums: Accumulator, centre: Floats, lines: Floats, suspects: Floats) -> None:
        """Measure what the other columns leave of those that seem to be aliased."""
        chosen = [position_among(len(lines), suspect, "suspects") for suspect in suspects]
        columns = np.arange(len(self.frame.layout))[len(self.frame.layout) - len(lines) :]
        coordinates = Coordinates(columns, centre, np.ones(len(lines)), lines)
        x, left = self.frame.in_coordinates(coordinates), np.empty((len(chosen), len(self.rows)))
        for rows in sums.blocks(len(self.rows), x.width):
            left[:, rows] = x.block(rows)[chosen]
        products, weight = self.spread_of(coordinates)
        sums.add("products", products[chosen])
        sums.add("weight", weight)
        for place, values in enumerate(left):
            # A leftover that is one person's must stay aliased.
            own = np.full(len(values), place)
            sums.sums_values(Summed("the leftovers", values, own, len(left), hides=("products",)))

    def spread_of(self, coordinates: Coordinates) -> tuple[Floats, float]:
        """Return the cross-products that decide what is aliased, and the weight behind them."""
        x, weights = self.frame.in_coordinates(coordinates), self.frame.weights
        total = np.zeros((len(coordinates),) * 2)
        for rows in blocks(len(self.rows), x.width):
            total += gram(x.block(rows), 1.0 if weights is None else weights[rows])
        return total, len(self.rows) if weights is None else weights.sum()

    def cross_products(
        self,
        sums: Accumulator,
        name: str,
        weigh: Callable[[slice, Block], Floats | float],
        extra_centre: tuple[float, ...] = (),
    ) -> None:
        """Add Σ w·uu' about the origin, losing no digits, for u = (1, other columns, extras).

        `weigh` gets each block of `centred`, with zeros for the extras. It fills in these
        `last_lines`, less `extra_centre`, and returns the weights.
        """
        centred = self.frame.centred
        for rows, x in centred.sweep(sums.blocks(len(self.rows), centred.width), len(extra_centre)):
            sums.gram(name, x, weigh(rows, x))
        sums.uncentre(name, np.concatenate([self.frame.local_centre[1:], extra_centre]))
