"""A site's sums for conditional logistic regression."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import Cells, Disclosure, Value, step
from trefed.clients.measures import Measure, arbitrary
from trefed.clients.regression.sandwich import meat_of
from trefed.clients.survival.hazards import BETA, EVALUATION, HazardsClient
from trefed.data.follow_up import FollowUp
from trefed.data.rows import code_count
from trefed.errors import Reason, Refusal
from trefed.formula.inputs import SET_SIZES
from trefed.options.clogit import ClogitOptions, discordant_labels
from trefed.stats.survival.matched_sets import MAX_STATES, MatchedSets

CASE_CODING = Reason(
    "case_coding",
    "'{subject}' must be 1 for a case and 0 for a control; for another coding write a comparison, "
    "as in (status == 'case') ~ x + strata(set)",
)
SET_TOO_LARGE = Reason(
    "set_too_large",
    "a set has too many cases and controls for the exact likelihood; use glm with a term for the "
    "sets, or ties = 'efron'",
)

_MOST_CONTROLS = 10


class ClogitClient(HazardsClient[ClogitOptions, MatchedSets]):
    """Each matched set is a risk set."""

    disclosure = Disclosure(
        rounds="4 to 8, and up to 100 if the fit is hard",
        risks=("A matched set is not a cell, as nothing is released about any one of them.",),
    )

    @cached_property
    def follow_up(self) -> FollowUp:
        response = self.options.model.response
        case = self.rows.number(response)
        if not self.rows.is_binary(case):
            raise Refusal(CASE_CODING, response.label)
        return FollowUp(np.ones(len(case)), case == 1)

    def sets_of(self, rows: slice | Integers, stand_for: Floats | None = None) -> MatchedSets:
        exact, strata = self.options.ties == "exact", self.strata
        case = self.follow_up.event[rows]
        sets = MatchedSets(case, None if strata is None else strata[rows], exact=exact)
        if exact and (sets.sizes * sets.cases > MAX_STATES).any():
            raise Refusal(SET_TOO_LARGE)
        return sets

    @step(releases={}, when=lambda options: False)
    def start(self, sums: Accumulator) -> None:
        """Do nothing, since a sample of rows would break up the sets."""

    @step(releases={"sets": Value("sets with both a case and a control", bits=0)})
    def matched(self, sums: Accumulator) -> None:
        """Count the sets that the fit rests on.

        An odds ratio and its error give back the discordant pairs of each kind, so those are cells.
        """
        sums.add("sets", (self.sets.cases < self.sets.sizes).sum())
        compared, case = self._controls > 0, self.follow_up.event
        people = [self.rows.count_people(compared & kind) for kind in (case, ~case)]
        sums.rests_on(Cells("the matched cases and controls", np.array(people)))
        for term, span in self.frame.layout.spans.items():
            people = [self.rows.count_people(gap > 0) for _, gap in self._gaps(span)]
            sums.rests_on(Cells(f"the sets discordant in {term}", np.array(people)))
        sums.shows(self._set_measures())

    @step(takes=BETA, releases=EVALUATION | meat_of("terms"), no_cells=True, trial=True)
    def final(self, sums: Accumulator, parameters: Floats) -> None:
        """Evaluate the model, with the scores' cross-products if errors are robust."""
        self.newton(sums, parameters)
        if self.frame.clusters is not None:
            sums.add("clusters", code_count(self.frame.clusters))

    def _set_measures(self) -> Iterator[Measure]:
        """Measure the sets that have one case, by their size and by how they are discordant.

        The counts and the null likelihood give how many there are of each size, and so who is
        unmatched, which the estimates do not. A set with several cases gives no count. Arbitrary
        amounts keep rows apart from other measures, but not from the same one in another result.
        """
        controls, case, positions = self._controls, self.follow_up.event, self.rows.positions
        shared = (controls > 0) & (self._in_rows(np.repeat(self.sets.cases, self.sets.sizes)) > 1)

        def counted(chosen: AnyArray, seed: int) -> Floats:
            values = chosen.astype(float)
            values[shared] = arbitrary(positions[shared], seed)
            return values

        yield Measure(["who is matched"], arbitrary(positions, _MOST_CONTROLS + 2) * (controls > 0))
        yield Measure(["the matched rows"], counted(controls > 0, 0), part=SET_SIZES)
        for count in range(1, _MOST_CONTROLS + 1):
            chosen = case & (np.minimum(controls, _MOST_CONTROLS) == count)
            label = f"the cases with {count} controls"
            yield Measure([label], counted(chosen, count), part=SET_SIZES)
        amounts = counted(case, _MOST_CONTROLS + 1)
        for span in self.frame.layout.spans.values():
            yield from (Measure([label], amounts * gap) for label, gap in self._gaps(span))

    def _gaps(self, columns: range) -> Iterator[tuple[str, Floats]]:
        """Yield how far each case is above their lowest control, and below their highest."""
        sets, design, line = self.sets, self.frame.design, np.empty(len(self.rows))
        for column in columns:
            design.write(line, design.layout.columns[column], slice(None))
            labels, values = discordant_labels(design.layout.names[column]), line[sets.order]
            for label, x in zip(labels, (values, -values), strict=True):
                lowest = np.minimum.reduceat(np.where(sets.event, np.inf, x), sets.starts)
                yield label, self._in_rows(sets.event * np.maximum(x - sets.at_joining(lowest), 0))

    @cached_property
    def _controls(self) -> Floats:
        """The controls in each row's set, or 0 if it has no case."""
        return self._in_rows(np.repeat(self.sets.sizes - self.sets.cases, self.sets.sizes))

    def _in_rows(self, sorted_values: AnyArray) -> Floats:
        values = np.zeros(len(self.rows))
        values[self.sets.order] = sorted_values
        return values
