"""The result of an accelerated failure time model."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import computed_field

from trefed.arrays import Floats
from trefed.data.tables import Source
from trefed.errors import StudyError
from trefed.formula.layout import INTERCEPT
from trefed.options.survival import AftOptions
from trefed.protocol import Response
from trefed.results.base import Blur, Cell, Combine, Table
from trefed.results.fitted import SurvivalModelResult
from trefed.results.kinds import Estimated
from trefed.results.noise import Noise
from trefed.results.regression import Coefficient, Ratio, wald
from trefed.stats.imputation import rubin
from trefed.stats.survival.aft import ERRORS

_DISTRIBUTIONS = {"weibull": "Weibull", "lognormal": "log-normal", "loglogistic": "log-logistic"}


class AftResult(SurvivalModelResult):
    """Coefficients are on log time, so their ratios are time ratios.

    `scale_covariance` is between `log_scale` and each coefficient that is not aliased. `events`
    counts those known to have happened, whether at, before or between known times.
    """

    options: AftOptions
    scale: Estimated[float]
    log_scale: Estimated[Coefficient | None]
    scale_covariance: Estimated[list[float]]

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        changes = super().blurred_fields(noise, blur)
        changes |= {
            name: getattr(self, name) for name in ("scale", "log_scale", "scale_covariance")
        }
        if noise.covers() and self.log_scale:
            own, variance = noise.at("scale"), np.array([[(self.log_scale.std_error or 0) ** 2]])
            (log_scale,), ((variance,),) = own.estimates(np.log([self.scale]), variance)
            spread = np.sqrt(np.diag(changes["covariance"]) * variance) * own.share() ** 2
            changes |= {
                "scale": float(np.exp(log_scale)),
                "log_scale": wald(log_scale, np.sqrt(variance), None),
                "scale_covariance": (
                    self.scale_covariance + spread * own.normal(len(spread))
                ).tolist(),
            }
        return changes

    def combined_fields(self, alike: Sequence[Self], combine: Combine) -> dict[str, Any]:
        changes = super().combined_fields(alike, combine)
        if self.log_scale:
            lines = np.array([[*fit.beta, np.log(fit.scale)] for fit in alike])
            within = np.mean([fit.scale_covariance for fit in alike], axis=0)
            changes["scale_covariance"] = (within + rubin.between(lines)[-1, :-1]).tolist()
            changes["scale"] = float(np.exp(lines[:, -1].mean()))
        return changes

    @computed_field  # type: ignore[prop-decorator]
    @property
    def hazard_ratios(self) -> dict[str, Ratio | None]:
        """exp(-β/σ), with delta-method intervals. Only a Weibull or exponential model has them."""
        if self.options.distribution not in ("weibull", "exponential"):
            return {}
        if self.covariance is None:
            slopes = {k: c.estimate for k, c in self.coefficients.items() if k != INTERCEPT}
            alone = np.exp(-np.array(list(slopes.values()), float) / self.scale)
            return {
                name: Ratio(estimate=ratio if np.isfinite(ratio) else None, lower=None, upper=None)
                for name, ratio in zip(slopes, alone, strict=True)
            }
        scale_variance = (self.log_scale.std_error or 0.0) ** 2 if self.log_scale else 0.0
        ratios, variances = {}, np.diag(self.covariance)
        for k, name in enumerate(self.fitted_names):
            beta = self.coefficients[name].estimate or 0.0
            shared = beta * (beta * scale_variance - 2 * self.scale_covariance[k])
            error = np.sqrt(max(variances[k] + shared, 0.0)) / self.scale
            ratios[name] = wald(-beta / self.scale, error, None, exponentiate=True).ratio
        ratios.pop(INTERCEPT, None)
        return ratios

    def response(self, quantile: float = 0.5) -> Response:
        """The median time, or the time by which another share have the event."""
        if not 0 < quantile < 1:
            raise StudyError("quantile must lie between 0 and 1")
        error = ERRORS[self.options.distribution].quantile(quantile)
        return Response(link="log", shift=self.scale * error)

    def predict(self, rows: Source, quantile: float = 0.5) -> Floats:
        """Return raw rows' median times, or the times by which another share have the event."""
        return self.predictor(self.response(quantile)).predict(rows, self.setting)

    def predict_survival(self, rows: Source, times: Sequence[float] | Floats) -> Floats:
        """Return the chance of no event by each time, shaped (rows, times)."""
        grid = np.atleast_1d(np.asarray(times, float))
        if grid.ndim > 1 or not (grid >= 0).all():
            raise StudyError("times must be a list of numbers that are not negative")
        eta = self.linear_predictor(rows)
        with np.errstate(all="ignore"):
            z = (np.log(grid) - eta[:, None]) / self.scale
            return np.exp(ERRORS[self.options.distribution].log_survival(z))

    def methods_text(self) -> str:
        kind = _DISTRIBUTIONS.get(self.options.distribution, self.options.distribution)
        model = f"an accelerated failure time model ({kind})"
        return f"fitted {model} {self.model_text()}{self.errors_text()}"

    def title(self) -> str:
        return f"{self.options.formula}  (accelerated failure time, {self.options.distribution})"

    def ratio_name(self) -> str:
        return "time ratio"

    def tables(self) -> list[Table]:
        rows: list[list[Cell]] = [
            [name, ratio.estimate, ratio.lower, ratio.upper]
            for name, ratio in self.hazard_ratios.items()
            if ratio
        ]
        hazards = Table("hazard_ratios", ["term", "hazard ratio", "2.5%", "97.5%"], rows)
        return super().tables() + [hazards] * bool(rows)

    def statistics(self) -> dict[str, Cell]:
        figures: dict[str, Cell] = {"scale": self.scale}
        if self.log_scale:
            figures["std error of log scale"] = self.log_scale.std_error
        return super().statistics() | figures
