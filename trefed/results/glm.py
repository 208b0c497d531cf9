"""The result of a generalised linear model."""

from typing import Any, Literal

from trefed.formula.inputs import LIKELIHOODS
from trefed.options.glm import FamilyOptions, GlmOptions
from trefed.protocol import Response
from trefed.results import words
from trefed.results.base import Blur, Cell
from trefed.results.kinds import Count, Given, Likelihood, Path, Statistic
from trefed.results.likelihoods import shift_likelihoods
from trefed.results.noise import Noise
from trefed.results.regression import RegressionResult

_FAMILIAR = {
    ("gaussian", "identity"): "a linear regression",
    ("binomial", "logit"): "a logistic regression",
    ("poisson", "log"): "a Poisson regression",
}


class GlmResult(RegressionResult):
    """Quasi families and sampling weights have no likelihood, and a private fit no deviance.

    `trace` is the objective at each accepted Newton step.
    """

    options: GlmOptions
    standard_errors: Given[Literal["model", "robust", "cluster"]]
    clusters: Count[int | None] = None
    deviance: Statistic[float | None] = None
    null_deviance: Statistic[float | None] = None
    df_residual: Count[float | None] = None
    df_null: Count[float | None] = None
    dispersion: Statistic[float | None] = None
    theta: Statistic[float | None] = None
    log_likelihood: Likelihood[float | None] = None
    aic: Likelihood[float | None] = None
    bic: Likelihood[float | None] = None
    trace: Path[list[float]] = []

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        changes = super().blurred_fields(noise, blur)
        if noise.covers() and self.df_residual is not None and self.df_null is not None:
            rows = self.df_residual + len(self.fitted_names)
            shift = noise.counted(rows) - rows
            changes |= {"df_residual": self.df_residual + shift, "df_null": self.df_null + shift}
        if noise.covers(LIKELIHOODS) and not noise.covers():
            changes |= shift_likelihoods(dict(self), noise)
        if not self.options.estimates_dispersion:
            changes["dispersion"] = self.dispersion
        if not self.options.estimates_theta:
            changes["theta"] = self.theta
        return changes

    def response(self) -> Response:
        """The mean outcome."""
        return Response(link=self.options.link_name)

    def methods_text(self) -> str:
        family, link = self.options.family, self.options.link_name
        general = f"a generalised linear model ({words.family(family)} family, {link} link)"
        kind = "model" if self.covariance is None else self.standard_errors
        errors = words.standard_errors(kind, self.options.cluster, self.labels)
        return f"fitted {_FAMILIAR.get((family, link), general)} {self.model_text()}{errors}"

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
