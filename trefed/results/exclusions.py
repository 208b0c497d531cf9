"""How many people each exclusion removed."""

from collections.abc import Iterator
from typing import Any, Self

from trefed.formula.inputs import UNITS
from trefed.options.exclusions import BY_VARIABLE, ExclusionsOptions
from trefed.results.base import Blur, Cell, Record, Result, Table
from trefed.results.figures import Figure, Flow, Stage
from trefed.results.kinds import Count, Given
from trefed.results.noise import Noise


class Exclusion(Record):
    """One condition that people had to meet. None is a count that is withheld."""

    condition: Given[str]
    removed: Count[int | None]
    left: Count[int | None]


class ExclusionsResult(Result):
    """`start` counts the people in the sites' data.

    `missing` shares out the last step: the people removed for lacking each variable, in turn.
    Under privacy it is empty, and `count_noise` is the SD of the noise on each step's count.
    """

    options: ExclusionsOptions
    start: Count[int | None]
    steps: list[Exclusion]
    missing: Count[dict[str, int | None]] = {}
    count_noise: Given[float | None] = None

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        changes = super().blurred_fields(noise, blur)
        if noise.covers(UNITS):
            changes |= self._blurred_steps(noise)
        if noise.covers(BY_VARIABLE):
            # Each has noise of its own, or the others would give a small one by subtraction.
            changes["missing"] = {
                name: noise.at("lacking", name).count(count) if count else None
                for name, count in self.missing.items()
            }
        if noise.covers(UNITS) and len(self.missing) == 1:
            changes["missing"] = dict.fromkeys(self.missing, changes["steps"][-1].removed)
        return changes

    def _blurred_steps(self, noise: Noise) -> dict[str, Any]:
        """No one removed, and a few, look alike: the number left stays as it was."""
        left = start = noise.counted(self.start or 0)
        steps: list[Exclusion] = []
        for step in self.steps:
            removed = None
            if step.removed and step.left:
                removed = max(left - noise.counted(step.left), noise.least_count)
                left = max(left - removed, noise.least_count)
            steps.append(step.model_copy(update={"removed": removed, "left": left}))
        return {"start": start, "steps": steps}

    def units(self) -> list[tuple[int, int]]:
        return [(self.n, step.left) for step in self.steps[-1:] if step.left]

    def small_parts(self, min_count: int) -> set[str]:
        counts = {"": [step.removed for step in self.steps], BY_VARIABLE: [*self.missing.values()]}
        return {part for part, own in counts.items() if any(0 < (n or 0) < min_count for n in own)}

    def without_small(self, min_count: int) -> Self:
        steps = [
            step.model_copy(update={"removed": None})
            if 0 < (step.removed or 0) < min_count
            else step
            for step in self.steps
        ]
        missing = {k: None if 0 < (n or 0) < min_count else n for k, n in self.missing.items()}
        return self.model_copy(update={"steps": steps, "missing": missing})

    def figures(self) -> list[Figure]:
        left, last = self.start, self.steps[-1]
        stages = [Stage([f"{_people(left)} in the data"])]
        for step in self.steps[:-1]:
            left, condition = step.left, self.labels.condition(step.condition)
            removed = [f"{_people(step.removed)} excluded", f"Did not meet: {condition}"]
            stages.append(Stage([_people(left)], removed))
        stages += self._missing_stages(left or 0, last)
        stages[-1] = Stage([*stages[-1].lines, "included"], stages[-1].removed)
        return [Flow("flow", "The people excluded at each step, in order.", stages)]

    def _missing_stages(self, left: int, whole: Exclusion) -> Iterator[Stage]:
        """Give each variable a step, unless its counts are such that they need not add up."""
        lacking = {self.labels.of(name): n for name, n in self.missing.items() if n}
        if lacking and sum(lacking.values()) == whole.removed and None not in self.missing.values():
            for label, count in lacking.items():
                left -= count
                yield Stage([_people(left)], [f"{_people(count)} excluded", f"Missing: {label}"])
        elif whole.removed != 0:
            lines = [f"{label}: about {count:,}" for label, count in lacking.items()]
            removed = f"{_people(whole.removed)} excluded for missing values"
            yield Stage([_people(whole.left)], [removed, *lines])

    def methods_text(self) -> str:
        return "counted the people whom each criterion excluded"

    def counts_text(self) -> str:
        return ""

    def title(self) -> str:
        return f"Exclusions from {self.options.of or 'the cohort'}"

    def tables(self) -> list[Table]:
        rows: list[list[Cell]] = [["in the data", 0, self.start]]
        rows += [[self.labels.condition(s.condition), s.removed, s.left] for s in self.steps]
        tables = [Table("exclusions", ["condition", "people removed", "people left"], rows)]
        if len(self.missing) > 1 and any(self.missing.values()):
            rows = [[name, count] for name, count in self.missing.items()]
            heading = "Missing values, each variable in turn"
            tables.append(Table("missing", ["variable", "people removed"], rows, heading))
        return tables

    def statistics(self) -> dict[str, Cell]:
        return super().statistics() if self.options.privacy else {"rows used": self.n}

    def notes(self) -> list[str]:
        notes = ["A condition also removes the people for whom it is missing."]
        if self.count_noise is not None:
            noise = (
                f"The noise on each count of people removed has an SD of {self.count_noise:.2g}."
            )
            return [*notes, *super().notes(), noise]
        if None in [*(step.removed for step in self.steps), *self.missing.values()]:
            notes.append("– is no one, or too few people to show (the min_count rule).")
        return notes + super().notes()


def _people(count: int | None) -> str:
    if count is None:
        return "No one, or too few to show,"
    return f"{count:,} {'person' if count == 1 else 'people'}"
