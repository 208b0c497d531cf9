"""Coefficient tables."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypedDict

import numpy as np
from pydantic import Field
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from trefed.arrays import Floats
from trefed.data.tables import Source
from trefed.errors import AnalysisError, StudyError, did_you_mean, nearest
from trefed.extras import require
from trefed.formula.inputs import Levels
from trefed.formula.layout import Layout
from trefed.formula.syntax import parse
from trefed.formula.terms import expand, term_label
from trefed.predictors.linear import LinearPredictor
from trefed.protocol import Coefficients, Response
from trefed.results import hypotheses, words
from trefed.results.base import Blur, Cell, Combine, Record, Result, Table
from trefed.results.effects import effect_figures, effect_labels
from trefed.results.figures import Figure, convergence
from trefed.results.imputed import FEWEST_OBSERVED, Imputation
from trefed.results.kinds import Count, Estimated, Given
from trefed.results.left_out import APPROXIMATE, ApproximateTest, Gappy, LeftOut, leave_out
from trefed.results.noise import Noise
from trefed.results.states import blur_states
from trefed.stats.imputation import rubin

if TYPE_CHECKING:
    import pandas as pd


_NO_INTERVALS = "No standard errors or intervals would be valid under this privacy noise."


class Ratio(Record):
    """An exponentiated coefficient and its 95% interval. One that overflows is None."""

    estimate: float | None
    lower: float | None
    upper: float | None


class Coefficient(Record):
    """One column's estimate, with its Wald test and 95% interval. All are None if it is aliased."""

    estimate: float | None = None
    std_error: float | None = None
    statistic: float | None = None
    p_value: float | None = None
    lower: float | None = None
    upper: float | None = None
    ratio: Ratio | None = None

    def combined_fields(self, alike: Sequence[Self], combine: Combine) -> dict[str, Any]:
        """Apply Rubin's rules to one estimate from a large sample."""
        if any(one.estimate is None or one.std_error is None for one in alike):
            return dict(Coefficient())
        values = np.array([[one.estimate, one.std_error] for one in alike])
        (mean,), ((total,),), ((between,),) = rubin.combine(values[:, :1], values[:, 1:, None] ** 2)
        df = rubin.degrees_of_freedom(between / (total or 1.0), len(alike), None)
        return dict(wald(mean, np.sqrt(total), df, exponentiate=bool(self.ratio)))


class ApproximateContrast(Coefficient):
    """A contrast whose estimate is exact, and whose error is not."""

    note: str = APPROXIMATE


class Parameter(NamedTuple):
    """A coefficient's linear predictor, which is "" if there is only one, and its column."""

    equation: str
    column: str

    @property
    def name(self) -> str:
        """The coefficient's name."""
        return f"{self.equation}: {self.column}" if self.equation else self.column


class RegressionResult(Result):
    """A model with coefficients.

    `covariance` is over the coefficients that are not aliased, in order, or None if privacy
    noise allows no valid one. An entry that is `left_out` is NaN. Tests use Student's t
    on `test_df` degrees of freedom, or the normal if that is None. `levels` and `learned` are
    what it takes to build the design for new rows. In one site's own fit, `confounded` names the
    columns whose coefficients also hold the effect of one that the pooled fit keeps apart. With an
    `imputation`, `test_df` is that of one table's fit, and each coefficient has its own.
    """

    coefficients: Estimated[dict[str, Coefficient]]
    covariance: Estimated[Gappy | None]
    test_df: Count[float | None]
    levels: Given[Levels]
    learned: Estimated[dict[str, list[float]]]
    left_out: Given[LeftOut | None] = None
    imputation: Imputation | None = None
    confounded: Given[list[str]] = Field(default=[], exclude=True)

    @property
    def equations(self) -> list[str]:
        """The names of the linear predictors."""
        return [""]

    def equation_label(self, equation: str) -> str:
        """Name a linear predictor for a reader."""
        return equation

    def row_labels(self, names: Iterable[str]) -> dict[str, str]:
        return super().row_labels(names) | effect_labels(self)

    @property
    def has_ratios(self) -> bool:
        """Whether the coefficients are shown exponentiated."""
        return any(c.ratio for c in self.coefficients.values())

    @property
    def critical_value(self) -> float:
        """How many standard errors a 95% interval spans on each side."""
        each = self.imputation.df.values() if self.imputation else ()
        return critical_value(0.95, min(each, default=self.test_df))

    @property
    def beta(self) -> Floats:
        """The estimates that are not aliased, in the order of `covariance`."""
        return np.array([self.coefficients[name].estimate for name in self.fitted_names], float)

    def parameters_of(self, columns: Sequence[str]) -> dict[str, Parameter]:
        """Map some columns of the design to their coefficients, in the model's order."""
        every = (Parameter(equation, column) for equation in self.equations for column in columns)
        return {one.name: one for one in every if one.name in self.coefficients}

    def estimated_of(self, columns: Sequence[str]) -> list[str]:
        """Name those of some columns' coefficients that are not aliased."""
        own = self.parameters_of(columns)
        return [name for name in self.fitted_names if name in own]

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        changes = super().blurred_fields(noise, blur)
        if not noise.covers():
            return changes
        if self.imputation:
            # An imputation's model may rest on far fewer people than the fit does.
            noise = replace(noise, fewest=min(noise.fewest, float(noise.scales[FEWEST_OBSERVED])))
        changes |= dict(self._blurred_estimates(noise)) | {
            "learned": blur_states(self.learned, noise)
        }
        if self.imputation:
            noisy = blur(self.imputation, noise)
            changes |= _with_own_df(changes, noisy.with_shares(noisy.share, changes["test_df"]))
        return changes

    def combined_fields(self, alike: Sequence[Self], combine: Combine) -> dict[str, Any]:
        """Apply Rubin's rules. A cell that is small in any table leaves its covariances out."""
        fitted, df, about = self.fitted_names, self.test_df, self.imputation
        assert about is not None
        for name in sorted({k for fit in alike for k in set(fit.fitted_names) ^ set(fitted)}):
            raise AnalysisError(f"'{name}' is aliased in only some imputed tables; leave it out")
        shape = len(alike), len(fitted), len(fitted)
        beta, total, between = rubin.combine(
            np.array([fit.beta for fit in alike]),
            np.array([fit.covariance for fit in alike]).reshape(shape),
        )
        df = df and float(np.mean([fit.test_df or df for fit in alike]))
        shares = np.diag(between) / np.where(np.diag(total) > 0, np.diag(total), 1.0)
        about = about.with_shares(dict(zip(fitted, shares.tolist(), strict=True)), df)
        about = about.model_copy(update={"between": between.tolist()})
        names = list(self.coefficients)
        fields = coefficient_fields(names, fitted, beta, total, df, exponentiate=self.has_ratios)
        left_out = LeftOut.of_any([fit.left_out for fit in alike if fit.left_out])
        return fields | _with_own_df(fields, about) | {"left_out": left_out}

    def _blurred_estimates(self, noise: Noise) -> Mapping[str, object]:
        fitted, df = self.fitted_names, self.test_df
        exact = np.array([self.coefficients[name].estimate for name in fitted])
        parameters = self.parameters_of(Layout(self.options.model.predictors, self.levels).names)
        columns = [parameters[name].column for name in fitted]
        beta, covariance = noise.estimates(exact, np.array(self.covariance), columns)
        return coefficient_fields(
            list(self.coefficients),
            fitted,
            beta,
            covariance,
            None if df is None else float(noise.counted(df, len(fitted))),
            exponentiate=self.has_ratios,
        )

    def for_release(self) -> Self:
        """Leave out the covariances that would give a small cell."""
        changes = leave_out(self, self.left_out.tables) if self.left_out else {}
        if self.left_out and self.imputation:
            changes["imputation"] = self.imputation.model_copy(update={"between": None})
        return self.model_copy(update=changes)

    @property
    def params(self) -> "pd.Series[float]":
        """The estimates by name. An aliased one is NaN."""
        return self._series("estimate")

    @property
    def bse(self) -> "pd.Series[float]":
        """The standard errors."""
        return self._series("std_error")

    @property
    def pvalues(self) -> "pd.Series[float]":
        """The two-sided p-values."""
        return self._series("p_value")

    @property
    def fitted_names(self) -> list[str]:
        """The coefficients that are not aliased."""
        return [name for name, c in self.coefficients.items() if c.estimate is not None]

    def conf_int(self, alpha: float = 0.05) -> "pd.DataFrame":
        """Return Wald intervals, with the limits in columns 0 and 1 as statsmodels has them."""
        if not 0 < alpha < 1:
            raise ValueError("alpha must lie between 0 and 1")
        own = self.imputation.df if self.imputation else {}
        reach = self.bse * [
            critical_value(1 - alpha, own.get(name, self.test_df)) for name in self.coefficients
        ]
        return (self.params - reach).to_frame(0).join((self.params + reach).to_frame(1))

    def cov_params(self, *, approximate: bool = False) -> "pd.DataFrame":
        """Return the estimates' covariance matrix. An aliased row or column is NaN.

        So is an entry that is left out, unless `approximate` fills it from rounded correlations.
        """
        fitted, names = self.fitted_names, list(self.coefficients)
        covariance = self._covariance(approximate)
        frame: pd.DataFrame = require("pandas").DataFrame(covariance, fitted, fitted)
        return frame.reindex(index=names, columns=names)

    def response(self) -> Response:
        """Say how the linear predictor becomes a prediction."""
        raise StudyError(f"method '{self.method}' has only a linear predictor")

    def predictor(self, response: Response | None = None) -> LinearPredictor:
        """Return the model as a function of rows, with its own `response` unless given another."""
        columns = Layout(self.options.model.predictors, self.levels).names
        estimates = {name: c.estimate for name, c in self.coefficients.items()}
        beta = [
            [estimates.get(Parameter(e, k).name) or 0.0 for k in columns] for e in self.equations
        ]
        fitted = Coefficients(
            levels=self.levels,
            learned={call: np.array(state) for call, state in self.learned.items()},
            beta=np.array(beta),
            response=response or self.response(),
        )
        return LinearPredictor(self.options, fitted)

    def predict(self, rows: Source) -> Floats:
        """Return raw rows' `response`, or NaN where a variable is missing.

        An outcome with several levels gives a column of chances for each.
        """
        return self.predictor().predict(rows, self.setting)

    def linear_predictor(self, rows: Source) -> Floats:
        """Return Xβ plus any offset for raw rows, or NaN where a variable is missing.

        A model with several linear predictors gives a column for each.
        """
        eta = self.predictor(Response(link="identity")).predict(rows, self.setting, linear=True)
        return eta if self.equations == [""] else eta.reshape(-1, len(self.equations))

    def contrast(self, weights: Mapping[str, float]) -> Coefficient:
        """Estimate and test a weighted sum of coefficients, such as `{"age": 10}`."""
        for name in weights:
            if name not in self.fitted_names:
                near = did_you_mean(nearest(name, self.fitted_names))
                raise StudyError(f"'{name}' is not an estimated coefficient{near}")
        names, vector = list(weights), np.array(list(weights.values()), float)
        covariance, is_exact = self._covariance_of(names)
        error = np.sqrt(vector @ covariance @ vector)
        estimate = float(vector @ np.array([self.coefficients[name].estimate for name in names]))
        df = self.test_df
        if self.imputation:
            df = self.imputation.df_of(names, vector, error**2, df)
        found = wald(estimate, error, df, exponentiate=self.has_ratios)
        return found if is_exact else ApproximateContrast(**dict(found))

    def columns_of(self, terms: str) -> list[str]:
        """Return the estimated coefficients of some of the formula's terms, such as `a + a:b`."""
        predictors = self.options.model.predictors
        layout = Layout(predictors, self.levels)
        labels = {frozenset(term): term_label(term) for term in predictors.terms}
        names = []
        for term in expand(parse(terms)).terms:
            if frozenset(term) not in labels:
                near = did_you_mean(nearest(term_label(term), labels.values()))
                raise StudyError(f"the formula has no term '{term_label(term)}'{near}")
            names += [layout.names[k] for k in layout.spans[labels[frozenset(term)]]]
        return self.estimated_of(names)

    def wald_test(self, terms: str) -> hypotheses.JointTest:
        """Test that every coefficient of some whole terms is zero."""
        return self.joint_test(self.columns_of(terms))

    def joint_test(self, names: list[str]) -> hypotheses.JointTest:
        """Test that some estimated coefficients, in the model's order, are all zero."""
        for made in self.left_out.tests if self.left_out else ():
            if made.coefficients == names:
                return made.test
        covariance, is_exact = self._covariance_of(names)
        estimates = np.array([self.coefficients[name].estimate for name in names], float)
        if self.imputation:
            test = self.imputation.joint_test(names, estimates, covariance, self.test_df)
        else:
            test = hypotheses.wald_test(estimates, covariance, self.test_df)
        return test if is_exact else ApproximateTest(**dict(test))

    def _covariance_of(self, names: list[str]) -> tuple[Floats, bool]:
        """Return some coefficients' covariance, and whether it is exact."""
        if self.covariance is None:
            raise AnalysisError(_NO_INTERVALS)
        places = list(map(self.fitted_names.index, names))
        block = np.array([[self.covariance[j][k] for k in places] for j in places], float)
        if not np.isnan(block).any():
            return block.reshape(len(names), len(names)), True
        return self._covariance(True)[np.ix_(places, places)], False

    def _covariance(self, approximate: bool) -> Floats:
        if self.covariance is None:
            raise AnalysisError(_NO_INTERVALS)
        size = len(self.covariance)
        covariance = np.array(self.covariance, float).reshape(size, size)
        if approximate and self.left_out:
            errors = np.sqrt(np.diag(covariance))
            rounded = np.outer(errors, errors) * self.left_out.correlation
            covariance = np.where(np.isnan(covariance), rounded, covariance)
        return covariance

    def _series(self, field: str) -> "pd.Series[float]":
        values = {name: getattr(c, field) for name, c in self.coefficients.items()}
        series: pd.Series[float] = require("pandas").Series(values, dtype=float)
        return series

    def ratio_name(self) -> str:
        """Say what an exponentiated coefficient is."""
        return "ratio"

    def tables(self) -> list[Table]:
        statistic = "t" if self.test_df or self.imputation else "z"
        columns = ["term", "estimate", "std error", statistic, "p", "2.5%", "97.5%"]
        rows: list[list[Cell]] = [
            [name, c.estimate, c.std_error, c.statistic, c.p_value, c.lower, c.upper]
            for name, c in self.coefficients.items()
        ]
        ratios: list[list[Cell]] = [
            [name, c.ratio.estimate, c.ratio.lower, c.ratio.upper]
            for name, c in self.coefficients.items()
            if c.ratio
        ]
        tables = [Table("coefficients", columns, rows)]
        if ratios:
            columns = ["term", self.ratio_name(), "2.5%", "97.5%"]
            tables.append(Table("ratios", columns, ratios, minor=True))
        if self.imputation and self.imputation.share:
            tables.append(self.imputation.table(self.coefficients))
        return tables

    def report_tables(self) -> list[Table]:
        """Return the Wald test of each term that has several coefficients, if there are any."""
        layout = Layout(self.options.model.predictors, self.levels)
        rows: list[list[Cell]] = []
        for label, span in layout.spans.items() if self.covariance else ():
            own = self.estimated_of([layout.names[k] for k in span])
            if len(own) > 1:
                rows.append([label, None, len(own), None])
                with suppress(AnalysisError):
                    test = self.joint_test(own)
                    rows[-1] = [label, test.statistic, test.df, test.p_value]
        columns = ["term", "F" if self.test_df or self.imputation else "chi-square", "df", "p"]
        return [Table("wald_tests", columns, rows, "Wald tests of whole terms")] if rows else []

    def figures(self) -> list[Figure]:
        return [*effect_figures(self), *convergence(getattr(self, "trace", []))]

    def outcome_text(self) -> str:
        """Name the outcome for a methods section."""
        return words.outcome(self.options.model.response, self.labels)

    def model_text(self) -> str:
        """Say "of y on x and z" for a methods section."""
        terms = words.predictors(self.options.model.predictors, self.learned, self.labels)
        return f"of {self.outcome_text()} on {terms}"

    def notes(self) -> list[str]:
        aliased = [name for name, c in self.coefficients.items() if c.estimate is None]
        notes = super().notes() + [_NO_INTERVALS] * (self.covariance is None)
        notes += [self.left_out.note()] if self.left_out else []
        notes += self.imputation.notes() if self.imputation else []
        if aliased:
            notes.append(f"Not estimated, being aliased with earlier terms: {', '.join(aliased)}.")
        return notes


def critical_value(level: float, degrees_of_freedom: float | None) -> float:
    """Return how many standard errors a two-sided interval spans on each side."""
    tail = (1 + level) / 2
    return float(ndtri(tail) if degrees_of_freedom is None else stdtrit(degrees_of_freedom, tail))


def wald(
    estimate: float, error: float, degrees_of_freedom: float | None, *, exponentiate: bool = False
) -> Coefficient:
    """Return the test and interval of one estimate."""
    reach = critical_value(0.95, degrees_of_freedom) * error
    with np.errstate(all="ignore"):
        statistic = np.divide(estimate, error)
        below = -abs(statistic)
        p_value = 2 * (
            ndtr(below) if degrees_of_freedom is None else stdtr(degrees_of_freedom, below)
        )
        ratio, low, high = map(_finite, np.exp([estimate, estimate - reach, estimate + reach]))
    return Coefficient(
        estimate=estimate,
        std_error=error,
        statistic=_finite(statistic),
        p_value=_finite(p_value),
        lower=estimate - reach,
        upper=estimate + reach,
        ratio=Ratio(estimate=ratio, lower=low, upper=high) if exponentiate else None,
    )


class CoefficientFields(TypedDict):
    """The estimates of a `RegressionResult`."""

    coefficients: dict[str, Coefficient]
    covariance: list[list[float]] | None
    test_df: float | None


def coefficient_fields(
    names: Sequence[str],
    fitted: Sequence[str],
    beta: Floats,
    covariance: Floats | None,
    degrees_of_freedom: float | None,
    *,
    exponentiate: bool,
) -> CoefficientFields:
    """Return a result's fields for the columns `names`, of which those `fitted` are not aliased."""
    if covariance is None:
        alone = {name: Coefficient(estimate=b) for name, b in zip(fitted, beta, strict=True)}
        return {"coefficients": alone, "covariance": None, "test_df": None}
    errors = np.sqrt(np.maximum(np.diag(covariance), 0.0))
    found = {
        name: wald(estimate, error, degrees_of_freedom, exponentiate=exponentiate)
        for name, estimate, error in zip(fitted, beta, errors, strict=True)
    }
    return {
        "coefficients": {name: found.get(name, Coefficient()) for name in names},
        "covariance": ((covariance + covariance.T) / 2).tolist(),
        "test_df": degrees_of_freedom,
    }


def _with_own_df(fields: Mapping[str, Any], about: Imputation) -> dict[str, Any]:
    """Return an imputation, and the `coefficients` on the degrees of freedom that it gives them."""
    given = fields["coefficients"]
    own = {
        name: wald(
            given[name].estimate, given[name].std_error, df, exponentiate=bool(given[name].ratio)
        )
        for name, df in about.df.items()
    }
    return {"coefficients": given | own, "imputation": about}


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
