"""Matching a column's name however a file happens to spell it."""

from collections.abc import Sequence

from trefed.errors import Reason, Refusal
from trefed.formula.names import folded

REPEATED_COLUMN = Reason("repeated_column", "its data has two columns named '{subject}'")


class Names:
    """Finds a name as it is spelled if it can, or else folded."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self._exact.setdefault(name, []).append(position)
            if folded(name):
                self._folded.setdefault(folded(name), []).append(position)

    def positions(self, name: str) -> list[int]:
        """Return every place where a name stands."""
        return self._exact.get(name) or self._folded.get(folded(name), [])

    def position(self, name: str) -> int | None:
        """Return the one place where a name stands, if any."""
        found = self.positions(name)
        if len(found) > 1:
            raise Refusal(REPEATED_COLUMN, name)
        return found[0] if found else None
