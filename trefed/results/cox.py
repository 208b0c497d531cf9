"""The result of a Cox model."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, Self

import numpy as np

from trefed.arrays import Floats
from trefed.data.new_rows import new_rows
from trefed.data.tables import Source
from trefed.errors import StudyError
from trefed.formula.inputs import SITES_BASELINES, Input
from trefed.options.survival import NO_ONE_HAZARD, CoxOptions
from trefed.predictors.linear import LinearPredictor
from trefed.protocol import Response
from trefed.results import blanks, words
from trefed.results.base import Blur, Cell, Combine, Table
from trefed.results.baseline import Baseline
from trefed.results.fitted import SurvivalModelResult, Tests, table_of_tests
from trefed.results.kinds import Given, Share, Statistic
from trefed.results.noise import Noise


class CoxResult(SurvivalModelResult):
    """`proportional_hazards` has a score test for each term, and `GLOBAL` for them all.

    Concordance is over pairs within a site and stratum. It is None if there are no such pairs.
    Under privacy there is neither, and people are compared in random blocks of about `block_size`.
    """

    options: CoxOptions
    concordance: Share[float | None]
    concordance_std_error: Statistic[float | None]
    proportional_hazards: Tests
    block_size: Given[int | None] = None
    baseline: Baseline | None = None

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        baseline = self.baseline and blur(self.baseline, noise)
        return super().blurred_fields(noise, blur) | {"baseline": baseline}

    def combined_fields(self, alike: Sequence[Self], combine: Combine) -> dict[str, Any]:
        """Average the log cumulative hazards of the first table's reference person."""
        changes, baseline = super().combined_fields(alike, combine), self.baseline
        if baseline is None:
            return changes
        reference = baseline.reference
        tables = [(fit.baseline, fit._log_ratio(reference)) for fit in alike if fit.baseline]
        curves = []
        for curve in baseline.curves:
            logs = [
                [own.log_hazard(time, curve.stratum, curve.site) + shift for time in own.times]
                for own, shift in tables
            ]
            survival = list(map(blanks.figure, np.exp(-np.exp(np.mean(logs, axis=0)))))
            curves.append(curve.model_copy(update={"survival": survival}))
        return changes | {"baseline": baseline.model_copy(update={"curves": curves})}

    def _log_ratio(self, design: Mapping[str, float]) -> float:
        """Return someone's log hazard ratio against the baseline's reference person."""
        own = self.baseline.reference if self.baseline else {}
        return sum((self.coefficients[k].estimate or 0.0) * (design[k] - own[k]) for k in own)

    def small_parts(self, min_count: int) -> set[str]:
        return {SITES_BASELINES} if self.baseline and self.baseline.gives_back_a_site() else set()

    @property
    def strata(self) -> list[dict[str, str]]:
        """The levels of each stratum that may have a baseline. The last variable varies fastest."""
        names = [node.label for node in self.options.strata]
        crossed = product(*(self.levels[name] for name in names))
        return [dict(zip(names, levels, strict=True)) for levels in crossed]

    def log_hazards(self, time: float, site: str | None = None) -> Floats:
        """Return each stratum's log cumulative hazard at Xβ = 0, or NaN where it is withheld."""
        if self.baseline is None:
            raise StudyError("a risk needs the baseline survival; fit the model with `times`")
        if site is not None and all(curve.site != site for curve in self.baseline.curves):
            raise StudyError(f"the site '{site}' has no baseline of its own here; see `by_site`")
        reference = self.baseline.reference.items()
        centre = sum((self.coefficients[name].estimate or 0.0) * x for name, x in reference)
        return np.array([self.baseline.log_hazard(time, one, site) - centre for one in self.strata])

    def predict(self, rows: Source, time: float | None = None, site: str | None = None) -> Floats:
        """Return raw rows' risks by one of the model's `times`, or else their relative hazards.

        A risk rests on the sites' mean baseline, or on one `site`'s. It is NaN if that is withheld.
        """
        if self.options.is_time_varying or (time is None and site is None):
            return super().predict(rows)
        if time is None:
            raise StudyError("a site matters only to a risk; give its time")
        hazards, model = self.log_hazards(time, site), self.predictor()
        inputs = self.options.predictor_inputs() + [Input(n, "factor") for n in self.options.strata]
        known = new_rows(rows, self.setting, inputs, self.levels, self.learned)
        strata = np.zeros(len(known), int)
        for node in self.options.strata:
            strata = strata * len(self.levels[node.label]) + known.codes(node)
        risks = np.full(len(known) + len(known.dropped), np.nan)
        risks[known.positions] = -np.expm1(-np.exp(model.linear(known)[0] + hazards[strata]))
        return risks

    def predictor(self, response: Response | None = None) -> LinearPredictor:
        if self.options.is_time_varying:
            raise StudyError(f"this model cannot predict: {NO_ONE_HAZARD}")
        return super().predictor(response)

    def response(self) -> Response:
        """The hazard relative to a row whose terms are all zero, and any baseline."""
        times = self.baseline.times if self.baseline else []
        hazards = [list(map(blanks.figure, self.log_hazards(time))) for time in times]
        return Response(link="log", log_hazards=hazards)

    def methods_text(self) -> str:
        strata = words.strata(self.options.strata, self.labels)
        text = f"fitted a Cox proportional hazards model {self.model_text()}, {strata}"
        if self.block_size:
            text += f" and within random blocks of about {self.block_size} people"
        ties = self.options.ties.capitalize()
        text += f", using {ties}'s method for ties{self.errors_text()}"
        if scales := self.options.clock().scales:
            text += f". {words.splitting(scales, self.labels)}"
        if self.baseline:
            text += (
                ". We estimated baseline survival from the mean of the sites' cumulative baseline "
                "hazards, weighted by their sizes"
            )
        return text

    def title(self) -> str:
        return f"{self.options.formula}  (Cox, {self.options.ties.capitalize()} ties)"

    def ratio_name(self) -> str:
        return "hazard ratio"

    def tables(self) -> list[Table]:
        trends = table_of_tests(
            "proportional_hazards",
            "term",
            self.proportional_hazards,
            "Tests of proportional hazards",
        )
        baseline = self.baseline.tables() if self.baseline else []
        return super().tables() + [table for table in (trends, *baseline) if table.rows]

    def statistics(self) -> dict[str, Cell]:
        if self.block_size:
            return super().statistics()
        return super().statistics() | {
            "concordance": self.concordance,
            "std error of concordance": self.concordance_std_error,
        }

    def notes(self) -> list[str]:
        trend = "time" if self.options.time_transform == "identity" else "log time"
        notes = [
            "Each site has its own baseline hazard, so a term that is constant within every site "
            "or stratum cannot be estimated.",
        ]
        if self.options.is_time_varying:
            notes.append("Some terms change during follow-up. Counts are of rows before splitting.")
        if self.block_size:
            notes.append(
                f"People are compared only within random blocks of about {self.block_size}. "
                "Proportional hazards are assumed, and not tested."
            )
            return super().notes() + notes
        notes.append(
            f"The test of proportional hazards is for coefficients that are linear in {trend}."
        )
        if None in self.proportional_hazards.values():
            notes.append(
                "A missing test of proportional hazards has too few event times, or a few very "
                "late ones that would dominate it; try time_transform = 'log'."
            )
        if self.baseline:
            notes += self.baseline.notes()
        if self.standard_errors != "model":
            notes.append("Only the Wald and robust score tests use the robust variance.")
        return super().notes() + notes
