"""What the results of survival regressions share."""

from typing import Literal, Self

from scipy.special import chdtrc

from trefed.options.survival import SurvivalModelOptions
from trefed.results.base import Cell, Record, Table
from trefed.results.regression import RegressionResult


class ChiSquare(Record):
    """A chi-square test. The statistic is None where its variance is singular."""

    statistic: float | None
    df: int
    p_value: float | None

    @classmethod
    def of(cls, statistic: float | None, df: int) -> Self:
        """Add the p-value."""
        if statistic is None:
            return cls(statistic=None, df=df, p_value=None)
        statistic = max(float(statistic), 0.0)
        return cls(statistic=statistic, df=df, p_value=float(chdtrc(df, statistic)))


def tests_table(name: str, heading: str, tests: dict[str, ChiSquare]) -> Table:
    """Lay out some tests."""
    rows: list[list[Cell]] = [[k, t.statistic, t.df, t.p_value] for k, t in tests.items()]
    return Table(name, [heading, "chi-square", "df", "p"], rows)


class SurvivalModelResult(RegressionResult):
    """`tests` are of the hypothesis that no covariate has an effect.

    Sampling weights give no likelihood-ratio test and no AIC. `trace` is minus the
    log-likelihood at each accepted Newton step.
    """

    options: SurvivalModelOptions
    events: int
    standard_errors: Literal["model", "robust", "cluster"]
    clusters: int | None
    log_likelihood: float
    null_log_likelihood: float | None
    aic: float | None
    tests: dict[str, ChiSquare]
    trace: list[float]

    def tables(self) -> list[Table]:
        return super().tables() + [tests_table("tests", "test", self.tests)] * bool(self.tests)

    def statistics(self) -> dict[str, Cell]:
        figures: dict[str, Cell] = {
            "events": self.events,
            "clusters": self.clusters,
            "log-likelihood": self.log_likelihood,
            "null log-likelihood": self.null_log_likelihood,
            "AIC": self.aic,
        }
        return super().statistics() | {k: v for k, v in figures.items() if v is not None}

    def notes(self) -> list[str]:
        about_errors = {
            "model": [],
            "robust": ["Standard errors are robust, and treat rows as independent."],
            "cluster": [
                f"Standard errors are clustered by {self.options.cluster}. Each cluster is assumed "
                "to sit in one site."
            ],
        }
        return super().notes() + about_errors[self.standard_errors]
