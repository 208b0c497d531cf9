"""The people whom each of an analysis's filters removed."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from trefed.arrays import Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import SumClient
from trefed.clients.declaration import Cells, Disclosure, Value, step
from trefed.clients.measures import Measure
from trefed.data.rows import Rows
from trefed.formula.inputs import ROWS_USED
from trefed.options.exclusions import (
    BY_VARIABLE,
    ExclusionsOptions,
    required_variables,
    variable_of,
)
from trefed.stats.summaries.unit_sizes import size_powers


def steps_passed(rows: Rows) -> Integers:
    """Return, for each person, the most steps that any of their rows passed."""
    stages = [*rows.excluded, rows.dropped, rows.persons]
    reached = np.full(max(int(people.max(initial=0)) for people in stages) + 1, -1)
    for stage, people in enumerate(stages):
        reached[people] = stage
    return reached[reached >= 0]


class ExclusionsClient(SumClient[ExclusionsOptions]):
    """Dimension `steps` is the start, each condition in order, and then missing values.

    Dimension `variables` is those that a row must have, in order.
    """

    disclosure = Disclosure(
        rounds="1",
        risks=("The coordinator can find a small exclusion by subtraction. A researcher cannot.",),
    )

    def dimensions(self) -> dict[str, int]:
        sizes = {"steps": len(self.rows.excluded) + 2, "variables": len(self._variables)}
        return super().dimensions() | sizes

    @cached_property
    def _variables(self) -> list[str]:
        return required_variables(self.study.inputs(self.options))

    @cached_property
    def _lacking(self) -> tuple[Integers, Integers]:
        """The people lost to missing values, and the variable that took the last of their rows."""
        rows, inputs = self.rows, self.study.inputs(self.options)
        places = [self._variables.index(variable_of(i)) if i.required else 0 for i in inputs]
        people, of_row = np.unique(rows.dropped, return_inverse=True)
        last = np.zeros(len(people), int)
        np.maximum.at(last, of_row, np.array(places, int)[rows.first_lacking])
        is_lost = ~np.isin(people, rows.persons)
        return people[is_lost], last[is_lost]

    def measures(self) -> Iterator[Measure]:
        yield Measure([ROWS_USED])
        stages = [*self.rows.excluded, self.rows.dropped, self.rows.persons]
        persons = np.unique(np.concatenate(stages))
        labels = [f"those who pass {count} steps" for count in range(len(stages))]
        yield Measure(labels, groups=steps_passed(self.rows), persons=persons)
        if len(self._variables) > 1:
            lost, variables = self._lacking
            labels = [f"those who first lack {name}" for name in self._variables]
            yield Measure(labels, groups=variables, persons=lost, part=BY_VARIABLE)

    @step(releases={}, when=lambda options: False)
    def census(self, sums: Accumulator) -> None:
        """Leave out the usual count of dropped rows, which could be one that the table hides."""

    @step(
        releases={
            "left": Value("people left after each step", ("steps",), bits=0),
            "lacking": Value("people removed for lacking each variable", ("variables",), bits=0),
            "units": Value("people left, their rows and the squares of those", (1, 3), bits=0),
        },
        no_cells=("left", "lacking", "units"),
    )
    def flow(self, sums: Accumulator) -> None:
        """Count the people who have a row that passes each step."""
        passed = np.bincount(steps_passed(self.rows), minlength=len(sums.values["left"]))
        left = np.cumsum(passed[::-1])[::-1]
        sums.add("left", left)
        sums.add("lacking", np.bincount(self._lacking[1], minlength=len(self._variables)))
        sums.add("units", size_powers(self.rows.people, len(self.rows))[None])
        sums.rests_on(Cells("the people left", left))
