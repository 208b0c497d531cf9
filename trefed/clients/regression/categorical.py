"""A site's sums for multinomial and ordinal regressions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import Disclosure, Value, step
from trefed.clients.measures import Measure, design_measures
from trefed.clients.regression.likelihood import PARAMETERS, LikelihoodClient, derivatives_in
from trefed.clients.regression.sandwich import Places
from trefed.formula.inputs import OUTCOME_IN
from trefed.options.categorical import CategoricalOptions, MultinomialOptions, OrdinalOptions
from trefed.stats.newton import NoOptimumError, Point, minimise_locally
from trefed.stats.regression.categorical import Cumulative, multinomial
from trefed.stats.regression.likelihood import Derivatives

CategoricalOptionsT = TypeVar("CategoricalOptionsT", bound=CategoricalOptions)

_SAMPLE_ROWS = 16_384


class CategoricalClient(LikelihoodClient[CategoricalOptionsT]):
    """Dimension `categories` is the outcome's levels."""

    disclosure = Disclosure(
        rounds="5 to 10, and up to 100 if the fit is hard",
        risks=(
            "The score and information hold the two-way tables of separate terms, and of each term "
            "with the outcome, whose cells may be small.",
        ),
    )

    @property
    def categories(self) -> list[str]:
        """The outcome's levels."""
        return self.rows.levels[self.options.model.response.label]

    @cached_property
    def y(self) -> Integers:
        """Each row's position among them."""
        return self.rows.codes(self.options.model.response)

    def dimensions(self) -> dict[str, int]:
        sizes = super().dimensions() | {"categories": len(self.categories)}
        if "terms" in sizes:
            sizes["apart"] = sizes["terms"] * (len(self.categories) - 1)
        return sizes

    def parameter_count(self) -> int:
        """An ordinal model's test releases as many sums as a multinomial model does."""
        return super().parameter_count() * (len(self.categories) - 1)

    def idle_parameters(self) -> int:
        return super().idle_parameters() * (len(self.categories) - 1)

    def term_measures(self) -> Iterator[Measure]:
        """A saturated model is a table of the outcome, so it also shows each cell of that."""
        yield from super().term_measures()
        is_saturated = self.options.model.predictors.is_saturated
        for k, level in enumerate(self.categories):
            if is_saturated and not self.options.learned():
                for measure in design_measures(self.frame.design, (self.y == k).astype(float)):
                    labels = [f"{OUTCOME_IN}{label} ({level})" for label in measure.labels]
                    yield replace(measure, labels=labels)

    def derivatives(self, rows: slice | Integers, eta: Floats, extras: Floats) -> Derivatives:
        raise NotImplementedError

    @step(
        releases={"weight": Value("the weight at each level of the outcome", ("categories",))},
        no_cells=True,
    )
    def start(self, sums: Accumulator) -> None:
        """Pool the outcome's shares, which are the fit with no terms."""
        sums.binned("weight", self.y, self.frame.weights)

    @step(
        takes=PARAMETERS,
        releases={
            "information": Value("information at the site's own rough fit", ("parameters",) * 2),
            "target": Value("that times the way to the fit", ("parameters",)),
        },
        no_cells=True,
    )
    def rough(self, sums: Accumulator, parameters: Floats) -> None:
        """Pool a starting point: where the sites' quadratic approximations add up to a peak.

        Each fits a sample, with a weak ridge in case it is separated or has an aliased column.
        """
        if not len(self.rows):
            return
        frame, (count, _) = self.frame, self.shape
        rows, places = frame.sample(_SAMPLE_ROWS), Places(len(frame.x), *self.shape)
        x, offset = frame.x.compact(rows), frame.design.offset_at(rows)
        weights = None if frame.weights is None else frame.weights[rows]
        unit = 1.0 if weights is None else float(weights.mean())
        ridge = 0.25 * unit * np.eye(len(parameters))

        def evaluate(way: Floats) -> Point[None]:
            beta, extras = np.split(parameters + way, [count * len(frame.x)])
            eta = np.stack([line @ x + offset for line in beta.reshape(count, -1)])
            part = self.derivatives(rows, eta, extras).weighted(weights)
            value = float(way @ ridge @ way / 2 - part.value.sum())
            gradient = ridge @ way - places.vector(x, part.scores)
            return Point(value, gradient, places.matrix(x, part.information) + ridge, None, unit)

        try:
            local = minimise_locally(evaluate, np.zeros(len(parameters)), tolerance=3.0)
        except NoOptimumError:
            return
        information = local.point.hessian * len(self.rows) / len(rows)
        sums.add("information", information)
        sums.add("target", information @ local.parameters)


class MultinomialClient(CategoricalClient[MultinomialOptions]):
    """Each level but the first has a linear predictor."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.categories) - 1, 0

    def derivatives(self, rows: slice | Integers, eta: Floats, extras: Floats) -> Derivatives:
        return multinomial(self.y[rows], eta)


class OrdinalClient(CategoricalClient[OrdinalOptions]):
    """The intercept is minus the first threshold, and the extras are the others' gaps from it."""

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.categories) - 2

    def derivatives(self, rows: slice | Integers, eta: Floats, extras: Floats) -> Derivatives:
        return Cumulative(self.y[rows], eta[0], extras).proportional()

    @step(takes=PARAMETERS, releases=derivatives_in("apart"), no_cells=True, trial=True)
    def apart(self, sums: Accumulator, parameters: Floats) -> None:
        """Evaluate, at the fit, the model in which each threshold has its own coefficients."""
        self.add_derivatives(
            sums,
            parameters,
            lambda rows, eta, gaps: Cumulative(self.y[rows], eta[0], gaps).apart(),
            Places(len(self.frame.x), len(self.categories) - 1),
        )
