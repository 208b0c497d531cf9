"""How many people each exclusion removed."""

from trefed.options.exclusions import ExclusionsOptions
from trefed.results.base import Cell, Record, Result, Table


class Exclusion(Record):
    """One condition that people had to meet. None is a count that is withheld."""

    condition: str
    removed: int | None
    left: int | None


class ExclusionsResult(Result):
    """`start` counts the people in the sites' data, unless a count is withheld.

    Under privacy, `count_noise` is the SD of the noise on each step's count.
    """

    options: ExclusionsOptions
    start: int | None
    steps: list[Exclusion]
    count_noise: float | None = None

    def title(self) -> str:
        return f"Exclusions from {self.options.of or 'the cohort'}"

    def tables(self) -> list[Table]:
        rows: list[list[Cell]] = [["in the data", 0, self.start]]
        rows += [[step.condition, step.removed, step.left] for step in self.steps]
        return [Table("exclusions", ["condition", "people removed", "people left"], rows)]

    def statistics(self) -> dict[str, Cell]:
        return super().statistics() if self.options.privacy else {"rows used": self.n}

    def notes(self) -> list[str]:
        notes = ["A condition also removes the people for whom it is missing."]
        if self.count_noise is not None:
            noise = (
                f"The noise on each count of people removed has an SD of {self.count_noise:.2g}."
            )
            notes += [*super().notes(), noise]
        if self.start is None:
            notes.append("A small count is withheld, with the counts that would give it back.")
        return notes
