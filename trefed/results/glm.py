"""The result of a generalised linear model."""

from typing import Literal

from trefed.arrays import Floats
from trefed.data.tables import Source
from trefed.options.glm import FamilyOptions, GlmOptions
from trefed.results.base import Cell
from trefed.results.regression import RegressionResult
from trefed.stats.links import LINKS


class GlmResult(RegressionResult):
    """Quasi families and sampling weights have no likelihood, and a private fit no deviance.

    `trace` is the objective at each accepted Newton step.
    """

    options: GlmOptions
    standard_errors: Literal["model", "robust", "cluster"]
    clusters: int | None = None
    deviance: float | None = None
    null_deviance: float | None = None
    df_residual: float | None = None
    df_null: float | None = None
    dispersion: float | None = None
    theta: float | None = None
    log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None
    trace: list[float] = []

    def predict(self, rows: Source) -> Floats:
        """Return the mean outcome for raw rows, or NaN where a variable is missing."""
        return LINKS[self.options.link_name].mean(self.linear_predictor(rows))

    def title(self) -> str:
        options = self.options
        return f"{options.formula}  (GLM, {options.family}, {options.link_name} link)"

    def ratio_name(self) -> str:
        return ratio_name(self.options)

    def statistics(self) -> dict[str, Cell]:
        figures: dict[str, Cell] = {
            "clusters": self.clusters,
            "deviance": self.deviance,
            "null deviance": self.null_deviance,
            "dispersion": self.dispersion if self.options.estimates_dispersion else None,
            "theta": self.theta,
            "log-likelihood": self.log_likelihood,
            "AIC": self.aic,
            "BIC": self.bic,
        }
        return super().statistics() | {k: v for k, v in figures.items() if v is not None}

    def notes(self) -> list[str]:
        about_errors = {
            "model": [],
            "robust": ["Standard errors are robust (HC0)."],
            "cluster": [
                f"Standard errors are clustered by {self.options.cluster}. Each cluster is assumed "
                "to sit in one site."
            ],
        }
        return super().notes() + about_errors[self.standard_errors]


def ratio_name(options: FamilyOptions) -> str:
    """Say what an exponentiated coefficient is, for a family and link."""
    if options.is_binomial:
        return {"logit": "odds ratio", "cloglog": "hazard ratio"}.get(
            options.link_name, "risk ratio"
        )
    return "rate ratio" if options.distribution.fixed_dispersion else "ratio of means"
