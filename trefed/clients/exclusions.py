"""The people whom each of an analysis's filters removed."""

import numpy as np

from trefed.clients.accumulator import Accumulator
from trefed.clients.base import SumClient
from trefed.clients.declaration import Cells, Value, step
from trefed.options.exclusions import ExclusionsOptions


class ExclusionsClient(SumClient[ExclusionsOptions]):
    """Dimension `steps` is the conditions in order, then missing values.

    The number of people at the start is never released, since it would give a hidden count back.
    """

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"steps": len(self.rows.excluded) + 1}

    @step(releases={}, when=lambda options: False)
    def census(self, sums: Accumulator) -> None:
        """Leave out the usual count of dropped rows, which could be one that `flow` hides."""

    @step(
        releases={
            "removed": Value("people removed by each condition", ("steps",), bits=0),
            "left": Value("people left", bits=0),
            "rows": Value("rows left", bits=0),
        }
    )
    def flow(self, sums: Accumulator) -> None:
        """Count each person at the step that removed the last of their rows."""
        stages = [*self.rows.excluded, self.rows.dropped, self.rows.persons]
        reached = np.zeros(max(int(people.max(initial=0)) for people in stages) + 1, np.int64)
        for stage, people in enumerate(stages):
            reached[people] = stage
        counts = np.bincount(reached, minlength=len(stages))
        sums.add("removed", counts[:-1])
        sums.add("left", counts[-1])
        sums.add("rows", len(self.rows))
        sums.rests_on(Cells("the exclusions", counts[:-1], hides=("removed",), known_margin=True))
