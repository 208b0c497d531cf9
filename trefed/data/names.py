"""Matching a column's name however a file happens to spell it."""

from collections.abc import Sequence

from trefed.errors import Reason, Refusal
from trefed.formula.names import folded as folded

REPEATED_COLUMN = Reason("repeated_column", "its data has two columns named '{subject}'")


def positions_of(name: str, names: Sequence[str]) -> list[int]:
    """Return where a name stands: as it is spelled if it can, or else folded."""
    exact = [position for position, known in enumerate(names) if known == name]
    key = folded(name)
    return exact or [position for position, known in enumerate(names) if key == folded(known) != ""]


def position_of(name: str, names: Sequence[str]) -> int | None:
    """Return the one place where a name stands, if any."""
    found = positions_of(name, names)
    if len(found) > 1:
        raise Refusal(REPEATED_COLUMN, name)
    return found[0] if found else None
