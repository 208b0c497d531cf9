"""The counts that a Cox model gives if its strata are matched sets, as in a case-control study."""

import numpy as np

from trefed.arrays import Flags, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import Value, step
from trefed.clients.parts import Part
from trefed.data.design import Design
from trefed.data.follow_up import stratum_codes
from trefed.data.rows import code_count
from trefed.formula.layout import Column, Layout
from trefed.options.computed import may_be_matched, parting_strata
from trefed.options.survival import HazardsOptions

_FIRST_LOOK = 1024
_LARGEST_SET = 11


class MatchedStrata(Part[HazardsOptions]):
    """A ratio and its error give the discordant sets, and the null likelihood the sets by size."""

    def dimensions(self) -> dict[str, int]:
        if not may_be_matched(self.options):
            return {}
        return {"compared": len(Layout(self.options.model.predictors, self.rows.levels))}

    @step(
        releases={
            "sizes": Value(
                "people in no small stratum with an event, and events by the size of such a "
                "stratum, up to min_count",
                (_LARGEST_SET,),
                bits=0,
            ),
            "discordant": Value(
                "events above, and below, another of their stratum in each column, up to min_count",
                ("compared", 2),
                bits=0,
            ),
        },
        when=may_be_matched,
        # The host uses them only to blur.
        no_cells=True,
    )
    def matched_strata(self, sums: Accumulator) -> None:
        """Find the small counts of matched sets that the result would give."""
        rows, marker = self.rows, self.options.surv.event
        strata = stratum_codes(rows, parting_strata(self.options))
        if strata is None or not len(rows):
            return
        event = rows.number(marker) > 0 if marker else np.ones(len(rows), bool)
        sizes = np.bincount(strata)
        is_set = (sizes <= _LARGEST_SET) & (np.bincount(strata, event) > 0)
        kinds = np.where(is_set, sizes - 1, 0)[strata]
        people = rows.people_by(np.where(event | (kinds == 0), kinds, -1), _LARGEST_SET)
        sums.add("sizes", np.minimum(people, self.min_count))
        design = Design(rows, self.options.model.predictors)
        people = np.array(
            [
                self._discordant(design, column, strata, event) if column else [0, 0]
                for column in design.layout.columns
            ]
        )
        sums.add("discordant", np.minimum(people, self.min_count))

    def _discordant(
        self, design: Design, column: Column, strata: Integers, event: Flags
    ) -> list[int]:
        """More rows are read only while a count is short."""
        first, people = 0, [0, 0]
        while min(people) < self.min_count and first < len(strata):
            first = max(8 * first, _FIRST_LOOK)
            own, line = strata[:first], np.empty(len(strata[:first]))
            design.write(line, column, slice(first))
            for side, x in enumerate((line, -line)):
                lowest = np.full(code_count(own), np.inf)
                np.minimum.at(lowest, own, x)
                people[side] = self.rows.count_people(event[:first] & (x > lowest[own]))
        return people
