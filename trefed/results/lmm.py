"""The result of a linear mixed model."""

from collections.abc import Iterable

from trefed.options.lmm import LmmOptions
from trefed.protocol import Response
from trefed.results import words
from trefed.results.base import Cell, Table
from trefed.results.effects import random_effect_labels
from trefed.results.kinds import Given, Likelihood, Path, Share, Statistic
from trefed.results.mixed import RandomEffects, group_notes, variance_tables
from trefed.results.regression import RegressionResult


class LmmResult(RegressionResult):
    """With REML, the likelihood, AIC and BIC are the restricted ones.

    A `singular` fit has a variance at zero, or effects that are perfectly correlated. `trace` is
    minus the log-likelihood at each accepted step. Under privacy there is no likelihood.
    """

    options: LmmOptions
    random_effects: dict[str, RandomEffects]
    residual_variance: Statistic[float]
    icc: Share[float]
    singular: Given[bool]
    log_likelihood: Likelihood[float | None]
    aic: Likelihood[float | None]
    bic: Likelihood[float | None]
    trace: Path[list[float]]

    def row_labels(self, names: Iterable[str]) -> dict[str, str]:
        return super().row_labels(names) | random_effect_labels(self, self.options.blocks)

    def response(self) -> Response:
        """The mean outcome. The groups' own effects stay in the TREs."""
        return Response(link="identity")

    def methods_text(self) -> str:
        criterion = "restricted maximum likelihood" if self.options.reml else "maximum likelihood"
        effects = words.random_effects(self.options.groupings, self.labels)
        return f"fitted a linear mixed model {self.model_text()}, with {effects}, using {criterion}"

    def title(self) -> str:
        criterion = "REML" if self.options.reml else "maximum likelihood"
        return f"{self.options.formula}  (linear mixed model, {criterion})"

    def tables(self) -> list[Table]:
        residual: list[Cell] = ["Residual", "", self.residual_variance, self.residual_variance**0.5]
        return super().tables() + variance_tables(self.random_effects, self.labels, residual)

    def statistics(self) -> dict[str, Cell]:
        if self.options.privacy:
            return super().statistics() | {"ICC": self.icc}
        return super().statistics() | {
            "ICC": self.icc,
            "REML log-likelihood" if self.options.reml else "log-likelihood": self.log_likelihood,
            "AIC": self.aic,
            "BIC": self.bic,
        }

    def notes(self) -> list[str]:
        notes = group_notes(self.random_effects, self.labels, singular=self.singular)
        if self.options.privacy:
            notes.append(
                "Large groups are weighted down, and standard errors are robust. The variances "
                "carry noise, and have no intervals."
            )
        if self.options.reml:
            notes.append("To compare models with different fixed effects, set reml = false.")
        return super().notes() + notes
