"""The result of Fine and Gray's model."""

from trefed.options.survival import FineGrayOptions
from trefed.protocol import Response
from trefed.results import words
from trefed.results.base import Cell, Table
from trefed.results.fitted import SurvivalModelResult, Tests, table_of_tests
from trefed.results.kinds import Count


class FineGrayResult(SurvivalModelResult):
    """`events` are of the cause. `competing_events` is None if they, or the censored, are few.

    `proportional_hazards` has a score test for each term, and `GLOBAL` for them all.
    """

    options: FineGrayOptions
    competing_events: Count[int | None]
    proportional_hazards: Tests

    def response(self) -> Response:
        """The subdistribution hazard relative to a row whose terms are all zero."""
        return Response(link="log")

    def outcomes(self) -> list[str]:
        """A rare competing event does not make the estimates rest on fewer people."""
        return [label for label in super().outcomes() if label != self.options.competing.label]

    def small_parts(self, min_count: int) -> set[str]:
        """A few are a finding, so an exact result with a blank count would say there are none."""
        return {""} if self.competing_events is None else set()

    def outcome_text(self) -> str:
        surv = self.options.surv
        assert surv.event is not None
        return f"time to {self.labels.condition(surv.event)} ({self.labels.of(surv.time)})"

    def methods_text(self) -> str:
        strata = words.strata(self.options.strata, self.labels)
        return (
            f"fitted a Fine-Gray subdistribution hazards model {self.model_text()}, with other "
            f"events as competing risks, {strata}, using each stratum's Kaplan-Meier curve of "
            f"censoring and {self.options.ties.capitalize()}'s method for ties{self.errors_text()}"
        )

    def title(self) -> str:
        return f"{self.options.formula}  (Fine-Gray, cause {self.options.cause})"

    def ratio_name(self) -> str:
        return "subdistribution hazard ratio"

    def own_counts(self) -> dict[str, Cell]:
        return super().own_counts() | {"competing events": self.competing_events}

    def tables(self) -> list[Table]:
        heading = "Tests of proportional subdistribution hazards"
        trends = table_of_tests("proportional_hazards", "term", self.proportional_hazards, heading)
        return [*super().tables(), trends] if trends.rows else super().tables()

    def notes(self) -> list[str]:
        notes = [
            "A ratio above 1 means a higher cumulative incidence of the cause. It is not a ratio "
            "of rates among those still at risk, which a Cox model of the cause gives.",
            "Each site has its own baseline and curve of censoring. Errors treat that curve as "
            "known, and the test of proportional hazards does not use the robust variance.",
        ]
        if self.competing_events is None:
            notes.append(
                "Few people, or none, have a competing event, or are censored. Check that "
                f"{self.options.censored!r} is the code for censoring, or set `censored`."
            )
        return super().notes() + notes
