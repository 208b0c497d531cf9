"""The table of exclusions, in one round."""

import numpy as np

from trefed.arrays import Floats
from trefed.options.exclusions import ExclusionsOptions, required_variables
from trefed.results import blanks
from trefed.results.exclusions import Exclusion, ExclusionsResult
from trefed.results.noise import SHORT_OF_REGULAR
from trefed.stats.summaries.unit_sizes import missed_rows
from trefed.strategies.base import SumStrategy
from trefed.strategies.opening.levels import Offers
from trefed.strategies.rounds import Rounds, ask


class ExclusionsStrategy(SumStrategy[ExclusionsOptions, ExclusionsResult]):
    """Works back from the people left."""

    def rounds(self, offers: Offers) -> Rounds[ExclusionsResult]:
        return self.solve()

    def solve(self) -> Rounds[ExclusionsResult]:
        totals = yield from ask("flow")
        self.n = int(totals["units"][0, 1])
        self.scales[SHORT_OF_REGULAR] = missed_rows(totals["units"])
        table = self.table(-np.diff(totals["left"]), float(totals["left"][-1]))
        variables = required_variables(self.study.inputs(self.options))
        missing = dict(zip(variables, map(blanks.count, totals["lacking"]), strict=True))
        return table.model_copy(update={"missing": missing})

    def table(self, removed: Floats, at_end: float) -> ExclusionsResult:
        """Return the result, given the people removed at each step and those left after all."""
        left = at_end + np.append(np.cumsum(removed[::-1])[::-1], 0)
        kept = [condition.text for condition in self.study.conditions(self.options)]
        steps = [
            Exclusion(
                condition=text, removed=blanks.count(removed[k]), left=blanks.count(left[k + 1])
            )
            for k, text in enumerate([*kept, "no missing values"])
        ]
        return ExclusionsResult(**self.common(), start=blanks.count(left[0]), steps=steps)
