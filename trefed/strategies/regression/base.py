"""What every regression's Strategy shares: coordinates, and the way back to the formula's terms."""

from functools import cached_property
from typing import TypeVar, cast

import numpy as np

from trefed.arrays import AnyArray, Floats
from trefed.errors import AnalysisError
from trefed.formula.layout import INTERCEPT, Layout
from trefed.options.base import WeightedOptions
from trefed.privacy.masking import Totals
from trefed.results.left_out import LeftOut
from trefed.results.noise import FEWEST, FEWEST_IN
from trefed.results.regression import RegressionResult, coefficient_fields
from trefed.stats import exact
from trefed.stats.newton import NoOptimumError
from trefed.stats.regression.coordinates import Coordinates
from trefed.strategies.base import ResultT, SumStrategy
from trefed.strategies.regression.aliasing import absorbing, recover_columns
from trefed.strategies.regression.crossings import small_cells
from trefed.strategies.regression.fields import DesignFields, RegressionFields
from trefed.strategies.rounds import Rounds, ask, together

RegressionOptionsT = TypeVar("RegressionOptionsT", bound=WeightedOptions)


class RegressionStrategy(SumStrategy[RegressionOptionsT, ResultT]):
    """Fits in `coordinates`, which `prepare` pools and hands to the sites."""

    coordinates: Coordinates
    total_weight: float
    _plain: Coordinates | None = None
    _confounded: tuple[str, ...] = ()

    @property
    def plain_coordinates(self) -> Coordinates:
        """The first of `coordinates`, which the cross-products alone gave."""
        return self.coordinates if self._plain is None else self._plain

    @cached_property
    def layout(self) -> Layout:
        """The design's columns."""
        return Layout(self.options.model.predictors, self.levels)

    def _solve_whole(self) -> Rounds[ResultT]:
        if not self.options.model.predictors.terms:
            return (yield from self.solve())
        search = small_cells(self.study, self.options, self.levels, self.keep)
        fit, small = yield from together(self.solve(), search)
        self.scales |= {FEWEST_IN + name: np.array(n) for name, n in small.events.items()}
        spread = (
            self._spread(cast("RegressionResult", fit), small.continuous) if small.tables else 0
        )
        if small.fewest or small.is_solvable(self.options, spread):
            self.scales[FEWEST] = np.array(small.fewest or np.inf)
        elif small.few.any() and not self._is_a_table:
            yield from ask("open_tables", tables=small.few > 0)
        if not small.tables:
            return fit
        return fit.model_copy(update={"left_out": LeftOut(tables=small.tables)})

    def _spread(self, fit: RegressionResult, columns: list[str]) -> float:
        """Return the largest SD that some columns give one of a fit's linear predictors."""
        slopes: dict[object, dict[str, float]] = {}
        for name, parameter in fit.parameters_of(columns).items():
            own = slopes.setdefault(parameter.equation, {})
            own[parameter.column] = fit.coefficients[name].estimate or 0.0
        lines = [[own.get(name, 0.0) for name in self.fitted_columns] for own in slopes.values()]
        to_terms = self.coordinates.matrix(centred=True).T
        return max((float(np.linalg.norm(np.linalg.solve(to_terms, b))) for b in lines), default=0)

    def prepare(self) -> Rounds[Floats]:
        """Choose coordinates, usually in one round, and return Σ w·zz' in them.

        Columns are centred only when there is an intercept to absorb it.
        """
        if not len(self.layout):
            raise AnalysisError("the formula has no terms")
        moments = (yield from ask("moments")).exact("gram")
        self.total_weight = float(exact.to_float(moments[0, :1])[0])
        if self.layout.intercept:
            mean, gram = exact.about_mean(moments)
            centre = np.concatenate([[0.0], mean])
        else:
            centre, gram = np.zeros(len(self.layout)), exact.to_float(moments[1:, 1:])
        sizes = np.sqrt(np.diag(gram) / self.total_weight + centre**2)
        self.adopt((yield from self.choose_coordinates(gram, centre, self.total_weight, sizes)))
        return self.cross_products(moments)

    def choose_coordinates(
        self, gram: Floats, centre: Floats, weight: float, sizes: Floats
    ) -> Rounds[Coordinates]:
        """Choose coordinates for the design's last columns, whose root mean squares are `sizes`.

        Only a column that holds a number can be very nearly aliased, and yet not be.
        """
        columns = self.layout.columns[len(self.layout) - len(gram) :]
        has_number = [any(p.part.label not in self.levels for p in column) for column in columns]
        varies = np.diag(gram) / weight > np.maximum(1e-14 * sizes, exact.SMALLEST_SD) ** 2
        doubtful = varies & np.array(has_number, bool)
        found = self._plain = Coordinates.from_gram(gram, centre, weight, doubtful)
        suspects = np.setdiff1d(np.flatnonzero(doubtful), found.columns)
        if len(suspects):
            found = yield from recover_columns(found, gram / weight, centre, sizes, suspects)
        if isinstance(self.coded_as, RegressionStrategy):
            names = self.layout.names[len(self.layout) - len(gram) :]
            pooled = np.flatnonzero(np.isin(names, self.coded_as.fitted_columns))
            dropped = np.setdiff1d(pooled, found.columns)
            absorbed = absorbing(gram / weight, centre, found.columns, dropped)
            self._confounded = tuple(names[column] for column in absorbed)
        return found

    def adopt(self, coordinates: Coordinates) -> None:
        """Fit in these coordinates, and hand them to the sites."""
        for column in coordinates.columns[coordinates.scale < exact.SMALLEST_SD]:
            raise AnalysisError(f"'{self.layout.names[column]}' varies too little; rescale it")
        self.coordinates = coordinates
        self.keep(**coordinates.arrays())

    def cross_products(
        self, about_origin: AnyArray, extra_centre: tuple[float, ...] = ()
    ) -> Floats:
        """Return Σ w·vv' for v = (z, extras - extra_centre), from a client's `cross_products`.

        Those cannot resolve a coordinate beyond the plain ones, which is taken as uncorrelated.
        """
        extras, plain = len(extra_centre), self.plain_coordinates
        places = plain.columns + (not self.layout.intercept)
        places = np.concatenate([places, len(about_origin) - extras + np.arange(extras)])
        centre = np.zeros(len(about_origin))
        centre[places] = [*plain.centre, *extra_centre]
        gram = exact.to_float(exact.shift(about_origin, -centre[1:]))[np.ix_(places, places)]
        matrix = np.eye(len(places))
        matrix[: len(plain), : len(plain)] = plain.matrix(centred=True)
        products = self.total_weight * np.eye(len(self.coordinates) + extras)
        known = np.r_[: len(plain), len(self.coordinates) : len(products)]
        products[np.ix_(known, known)] = matrix @ gram @ matrix.T
        return products

    @property
    def to_terms(self) -> Floats:
        """The matrix that takes coefficients in coordinates to those of the unaliased columns."""
        return self.coordinates.matrix(centred=0 not in self.coordinates.columns).T

    @property
    def fitted_columns(self) -> list[str]:
        """The names of the design's columns that are not aliased."""
        return [self.layout.names[column] for column in self.coordinates.columns]

    def design_fields(self) -> DesignFields[RegressionOptionsT]:
        """Return the fields that every result has, and those that rebuild the design."""
        return {**self.formula_fields(), "confounded": list(self._confounded)}

    def estimates(
        self,
        beta: Floats,
        covariance: Floats,
        *,
        degrees_of_freedom: float | None = None,
        exponentiate: bool = False,
        without_intercept: bool = False,
    ) -> RegressionFields[RegressionOptionsT]:
        """Return the fields of a `RegressionResult`, from a fit in coordinates."""
        matrix = self.to_terms
        return {
            **self.design_fields(),
            **coefficient_fields(
                self.layout.names[without_intercept:],
                self.fitted_columns,
                matrix @ beta,
                matrix @ covariance @ matrix.T,
                degrees_of_freedom,
                exponentiate=exponentiate,
            ),
        }

    def count_clusters(self, totals: Totals, column: str) -> int:
        """Return how many clusters `column` marks."""
        if totals["clusters"] < 2:
            raise AnalysisError(f"'{column}' must mark at least two clusters")
        return int(totals["clusters"])

    def dominated(self, failure: NoOptimumError, infinite_by: str = "") -> AnalysisError:
        """Explain that the sites stopped a fit. `infinite_by` can make a coefficient infinite."""
        stopped = "a few people carry nearly all the weight in the fit (the max_dominance rule)"
        if failure.runaway and infinite_by:
            return AnalysisError(
                f"{stopped}, and the coefficient of {self.culprits(failure)} was still growing, "
                f"as it does under {infinite_by}; merge levels or leave the term out"
            )
        return AnalysisError(
            f"{stopped}; extreme values, weights, offsets or fitted means do this, so trim or "
            "transform them, or try another link or a simpler model"
        )

    def culprits(self, failure: NoOptimumError) -> str:
        """Name the terms whose coefficients were moving most when a fit failed."""
        size = len(self.coordinates)
        moving = np.abs(self.coordinates.matrix(centred=True).T @ failure.direction[:size])
        moving *= self.coordinates.scale
        names = self.fitted_columns
        if size > 1 and names[0] == INTERCEPT and moving[1:].max() > 1e-3 * moving[0]:
            moving[0] = 0.0
        largest = [k for k in np.argsort(-moving)[:3] if moving[k] >= 0.3 * moving.max()]
        return ", ".join(f"'{names[k]}'" for k in largest)


def invert(information: Floats) -> Floats:
    """Invert an information matrix, failing clearly if it is not positive definite."""
    try:
        root = np.linalg.inv(np.linalg.cholesky(information))
    except np.linalg.LinAlgError:
        raise AnalysisError("the information matrix is singular; simplify the model") from None
    return np.asarray(root.T @ root)
