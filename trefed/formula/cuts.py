"""`cut(x, breaks)`, which turns a number into bands."""

from dataclasses import dataclass
from itertools import pairwise

from trefed.errors import StudyError
from trefed.formula.literals import constants, flag, level_name
from trefed.formula.syntax import Node

MAX_BREAKS = 1_000
_OPTIONS = ("x", "breaks", "labels", "include.lowest", "right")


@dataclass(frozen=True)
class Cut:
    """R's `cut` with stated breaks. A value outside them is missing."""

    breaks: list[float]
    labels: list[str]
    right: bool
    include_lowest: bool

    @classmethod
    def of(cls, call: Node) -> "Cut":
        """Check a call's options."""
        given = dict(zip(_OPTIONS, call.args, strict=False))
        unknown = call.keywords.keys() - (set(_OPTIONS[1:]) - given.keys())
        given |= call.keywords
        if unknown or "breaks" not in given or not 1 <= len(call.args) <= 3:
            raise StudyError(
                "write cut(x, c(50, 60, Inf)), optionally with labels=c(...), right=FALSE or "
                "include.lowest=TRUE"
            )
        written = constants(given["breaks"])
        breaks = [value for value in written if isinstance(value, float)]
        if written != sorted(set(breaks)) or not 2 <= len(breaks) <= MAX_BREAKS:
            raise StudyError(f"cut() needs 2 to {MAX_BREAKS:,} breaks, in increasing order")
        right = flag(given.get("right"), default=True)
        include_lowest = flag(given.get("include.lowest"), default=False)
        if "labels" not in given:
            return cls(breaks, _intervals(breaks, right, include_lowest), right, include_lowest)
        labels = [level_name(label) for label in constants(given["labels"])]
        if len(labels) != len(breaks) - 1:
            raise StudyError(f"cut() needs {len(breaks) - 1} labels, one for each band")
        return cls(breaks, labels, right, include_lowest)


def _intervals(breaks: list[float], right: bool, include_lowest: bool) -> list[str]:
    opening, closing = "(]" if right else "[)"
    names = [f"{opening}{a},{b}{closing}" for a, b in pairwise(map(level_name, breaks))]
    if include_lowest and right:
        names[0] = "[" + names[0][1:]
    elif include_lowest:
        names[-1] = names[-1][:-1] + "]"
    return names
