"""The result of conditional logistic regression."""

from dataclasses import replace
from typing import Any

from trefed.formula.inputs import SET_SIZES
from trefed.options.clogit import ClogitOptions, discordant_labels
from trefed.protocol import Response
from trefed.results import words
from trefed.results.base import Blur, Cell
from trefed.results.fitted import SurvivalModelResult
from trefed.results.kinds import Count
from trefed.results.noise import Noise

# What gives the number of sets of each size.
_BY_SIZE = (
    *("n", "events", "sets", "clusters"),
    *("log_likelihood", "null_log_likelihood", "aic", "tests", "trace"),
)


class ClogitResult(SurvivalModelResult):
    """`events` counts the cases, and `sets` the sets that have both a case and a control."""

    options: ClogitOptions
    sets: Count[int]

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        """A coefficient rests on the sets that are discordant in it, however many are exposed."""
        if noise.covers(SET_SIZES) and not noise.covers():
            whole = blur(self, noise.whole())
            return super().blurred_fields(noise, blur) | {k: getattr(whole, k) for k in _BY_SIZE}
        behind = dict(noise.behind)
        for name in self.coefficients:
            behind[name] = min(behind[label] for label in (name, *discordant_labels(name)))
        return super().blurred_fields(replace(noise, behind=behind), blur)

    def response(self) -> Response:
        """The odds relative to a row of the same set whose terms are all zero."""
        return Response(link="log")

    def outcome_text(self) -> str:
        return words.outcome(self.options.model.response, self.labels)

    def methods_text(self) -> str:
        sets = words.listed(map(self.labels.of, self.options.strata))
        return (
            f"fitted a conditional logistic regression {self.model_text()}, within each site's "
            f"sets of {sets}, by {self._likelihood}{self.errors_text()}"
        )

    @property
    def _likelihood(self) -> str:
        ties = self.options.ties
        return "the exact likelihood" if ties == "exact" else f"{ties.capitalize()}'s method"

    def title(self) -> str:
        return f"{self.options.formula}  (conditional logistic, {self._likelihood})"

    def ratio_name(self) -> str:
        return "odds ratio"

    def own_counts(self) -> dict[str, Cell]:
        return {"cases": self.events, "sets with a case and a control": self.sets}

    def notes(self) -> list[str]:
        return [
            *super().notes(),
            "Cases are compared only with controls of their own set at their own site. A set whose "
            "members are at several sites is split, and a part with no case or no control is lost.",
        ]
