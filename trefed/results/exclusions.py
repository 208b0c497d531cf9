"""How many people each exclusion removed."""

from trefed.options.exclusions import ExclusionsOptions
from trefed.results.base import Cell, Record, Result, Table


class Exclusion(Record):
    """One condition that people had to meet. None is a count that is withheld."""

    condition: str
    removed: int | None
    left: int | None


class ExclusionsResult(Result):
    """`start` counts the people in the sites' data, unless a count is withheld."""

    options: ExclusionsOptions
    start: int | None
    steps: list[Exclusion]

    def title(self) -> str:
        return f"Exclusions from {self.options.of or 'the cohort'}"

    def tables(self) -> list[Table]:
        rows: list[list[Cell]] = [["in the data", 0, self.start]]
        rows += [[step.condition, step.removed, step.left] for step in self.steps]
        return [Table("exclusions", ["condition", "people removed", "people left"], rows)]

    def statistics(self) -> dict[str, Cell]:
        return {"rows used": self.n}

    def notes(self) -> list[str]:
        notes = ["A condition also removes the people for whom it is missing."]
        if self.start is None:
            notes.append("A small count is withheld, with the counts that would give it back.")
        return notes
