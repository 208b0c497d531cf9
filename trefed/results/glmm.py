"""The result of a generalised linear mixed model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from trefed.arrays import Floats
from trefed.formula.layout import INTERCEPT
from trefed.options.glmm import GlmmOptions
from trefed.protocol import Response
from trefed.results import words
from trefed.results.base import Blur, Cell, Combine, Table
from trefed.results.effects import random_effect_labels
from trefed.results.figures import MOST_COLOURS, Chart, Figure, Line, Scale
from trefed.results.glm import ratio_name
from trefed.results.kinds import Estimated, Given, Likelihood, Path, Share, Statistic
from trefed.results.mixed import RandomEffects, group_notes, variance_tables
from trefed.results.noise import Noise
from trefed.results.regression import Ratio, RegressionResult, critical_value
from trefed.stats.imputation import rubin

_FAMILIAR = {"logit": "logistic", "probit": "probit", "cloglog": "complementary log-log"}
# Laplace's approximation is poor for a 0/1 outcome whose groups are this small and this unlike.
_SMALL_GROUPS, _LARGE_ICC = 10, 0.15
# An interval that spans more than this factor says nothing.
_WIDEST = np.log(1e3)


class LatentEffects(RandomEffects):
    """Effects on the link's scale. `std_errors` are the variances', and None where one is zero.

    A lone intercept has a `median_ratio`, exp(√2·σ·Φ⁻¹(¾)). It is the median, over pairs of groups,
    of the higher one's odds or rate over the lower's, all else being equal.
    """

    std_errors: Estimated[list[float | None]]
    median_ratio: Estimated[Ratio | None]

    @classmethod
    def of(cls, effects: RandomEffects, errors: list[float | None], *, has_ratios: bool) -> Self:
        """Add what follows from the variances and their errors."""
        made = cls(**dict(effects), std_errors=errors, median_ratio=None)
        if not has_ratios or made.terms != [INTERCEPT]:
            return made
        return made.model_copy(update={"median_ratio": made._median_ratio()})

    def sd_interval(self, effect: int) -> tuple[float, float] | tuple[None, None]:
        """Return Wald's 95% interval for an SD, taken on the log scale."""
        error, variance = self.std_errors[effect], self.covariance[effect][effect]
        if error is None or (reach := critical_value(0.95, None) * error / variance / 2) > _WIDEST:
            return None, None
        return self.std_devs[effect] / np.exp(reach), self.std_devs[effect] * np.exp(reach)

    def _median_ratio(self) -> Ratio:
        rate = np.sqrt(2) * ndtri(0.75)
        estimate, lower, upper = (
            None if sd is None or rate * sd > np.log(np.finfo(float).max) else np.exp(rate * sd)
            for sd in (self.std_devs[0], *self.sd_interval(0))
        )
        return Ratio(estimate=estimate, lower=lower, upper=upper)

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        covariance = super().blurred_fields(noise, blur)["covariance"]
        # The variances' own noise has about this SD, as a share of each.
        share = np.sqrt(2) * noise.share(len(self.terms)) ** 2
        draws = noise.at(self.std_errors).normal(len(self.terms))
        errors = np.array(self.std_errors, float) * np.exp(share * draws)
        return self._with(covariance, np.hypot(errors, share * np.diag(covariance)))

    def combined_fields(self, alike: Sequence[Self], combine: Combine) -> dict[str, Any]:
        """Apply Rubin's rules to the variances."""
        covariances = np.array([one.covariance for one in alike])
        errors = np.array([one.std_errors for one in alike], float)
        between = np.diag(rubin.between(covariances.diagonal(axis1=1, axis2=2)))
        total = np.sqrt(np.mean(errors**2, axis=0) + between)
        return self._with(covariances.mean(axis=0).tolist(), total)

    def _with(self, covariance: list[list[float]], errors: Floats) -> dict[str, Any]:
        """Return the fields that go with other variances, whose errors are NaN if unknown."""
        known = [None if np.isnan(error) else float(error) for error in errors]
        changes = {"covariance": covariance, "std_errors": known}
        changed = self.model_copy(update=changes)
        return changes | {"median_ratio": self.median_ratio and changed._median_ratio()}


class GlmmResult(RegressionResult):
    """Coefficients compare rows of the same groups. `icc` is a share on the link's scale.

    A `singular` fit has a variance at zero, or effects that are perfectly correlated. `trace` is
    minus the log-likelihood at each accepted step.
    """

    options: GlmmOptions
    random_effects: dict[str, LatentEffects]
    icc: Share[float]
    singular: Given[bool]
    theta: Statistic[float | None]
    log_likelihood: Likelihood[float | None]
    aic: Likelihood[float | None]
    bic: Likelihood[float | None]
    trace: Path[list[float]]

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        given = {} if self.options.estimates_theta else {"theta": self.theta}
        return super().blurred_fields(noise, blur) | given

    def row_labels(self, names: Iterable[str]) -> dict[str, str]:
        return super().row_labels(names) | random_effect_labels(self, self.options.blocks)

    def response(self) -> Response:
        """The mean outcome in a median group, whose effects are zero."""
        return Response(link=self.options.link_name)

    def ratio_name(self) -> str:
        return ratio_name(self.options)

    @property
    def _kind(self) -> str:
        return _FAMILIAR.get(self.options.link_name) or words.family(self.options.family)

    @property
    def _median_ratios(self) -> dict[str, Ratio]:
        levels = self.random_effects.items()
        return {label: level.median_ratio for label, level in levels if level.median_ratio}

    def methods_text(self) -> str:
        points = self.options.quadrature
        how = "Laplace's approximation"
        if points > 1:
            how = f"adaptive Gauss-Hermite quadrature on {points} points"
        effects = words.random_effects(self.options.groupings, self.labels)
        scale = "latent scale" if self.options.is_binomial else "log scale"
        median = f", and as the median {self.ratio_name()}" if self._median_ratios else ""
        return (
            f"fitted a mixed-effects {self._kind} regression {self.model_text()}, with {effects}, "
            f"by maximum likelihood using {how}, and expressed the variation between groups as "
            f"the intraclass correlation on the {scale}{median}"
        )

    def title(self) -> str:
        points = self.options.quadrature
        how = f"{points} quadrature points" if points > 1 else "Laplace"
        return f"{self.options.formula}  (mixed-effects {self._kind} regression, {how})"

    def tables(self) -> list[Table]:
        variances, *others = variance_tables(self.random_effects, self.labels)
        limits = (
            e.sd_interval(k) for e in self.random_effects.values() for k in range(len(e.terms))
        )
        rows: list[list[Cell]] = [
            [*row, *pair] for row, pair in zip(variances.rows, limits, strict=True)
        ]
        tables = [replace(variances, columns=[*variances.columns, "2.5%", "97.5%"], rows=rows)]
        medians: list[list[Cell]] = [
            [self.labels.of(label), ratio.estimate, ratio.lower, ratio.upper]
            for label, ratio in self._median_ratios.items()
        ]
        if medians:
            columns = ["group", f"median {self.ratio_name()}", "2.5%", "97.5%"]
            others.append(Table("median_ratios", columns, medians))
        return super().tables() + tables + others

    def figures(self) -> list[Figure]:
        """Add the spread of the groups that the fitted variances imply."""
        centiles, name = np.linspace(2.5, 97.5, 39), self.ratio_name()
        lines = [
            Line(self.labels.of(label), list(centiles), list(np.exp(sd * ndtri(centiles / 100))))
            for label in self._median_ratios
            if (sd := self.random_effects[label].std_devs[0])
        ]
        spread = Chart(
            "group_spread",
            f"The {name} of a group against the median group, by its centile. It follows from the "
            "fitted variance, and shows no real group.",
            lines[:MOST_COLOURS],
            Scale("Centile of groups", including=[0, 100]),
            Scale(f"{words.capitalised(name)} (log scale)", log=True, guides={"": 1.0}),
        )
        return [*super().figures(), spread] if lines else super().figures()

    def statistics(self) -> dict[str, Cell]:
        figures: dict[str, Cell] = {
            "ICC": self.icc,
            "theta": self.theta,
            "log-likelihood": self.log_likelihood,
            "AIC": self.aic,
            "BIC": self.bic,
        }
        return super().statistics() | {k: v for k, v in figures.items() if v is not None}

    def notes(self) -> list[str]:
        options = self.options
        notes = group_notes(self.random_effects, self.labels, singular=self.singular)
        if options.is_binomial:
            notes.append(
                "Coefficients hold the groups' effects fixed, so they lie further from zero than "
                "a GEE's, which average over the groups."
            )
        is_binary = options.is_binomial and not options.has_trials and not options.weights
        most = max(level.groups for level in self.random_effects.values())
        is_hard = is_binary and self.n < _SMALL_GROUPS * most and self.icc > _LARGE_ICC
        if is_hard and options.quadrature == 1:
            remedy = " Set quadrature = 15." if options.has_one_intercept else ""
            notes.append(
                "The groups are small and differ much, so Laplace's approximation may be poor, "
                f"above all for the variances.{remedy}"
            )
        return super().notes() + notes
