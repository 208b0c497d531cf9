"""What an analysis reads from each row, and the levels that sites agree on for it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from trefed.errors import Reason
from trefed.formula.bases import basis_of
from trefed.formula.factors import FACTOR_FUNCTIONS
from trefed.formula.grammar import learned_calls
from trefed.formula.syntax import Node

SITE = "site"
DUMMY = "trefed_dummy"
"""A table with a column of this name is made up."""
ROWS_USED = "the rows used"
DROPPED = "the rows dropped"
SUMS_BY_LEVEL = "the outcome by level"
CELLS_APART = "the cells by which two cohorts differ"
UNITS = "the numbers of people or clusters"
LIKELIHOODS = "the deviances and likelihoods"
MADE_CELLS = "the cells of computed terms"
SET_SIZES = "the counts and likelihoods"
BASELINE = "the baseline"
SITES_BASELINES = "the baseline at each site"
OUTCOME_IN = "the outcome in "

TEXT_IN_NUMBERS = Reason(
    "text_in_numbers",
    "'{subject}' holds text where numbers are needed; ask the site to correct it, or declare "
    "its levels under [variables] if it is a factor",
)
NUMBERS_AS_TEXT = Reason(
    "numbers_as_text",
    "'{subject}' holds numbers stored as text, or codes such as 007; write as.numeric({subject}) "
    "for a number, or C({subject}) for a factor",
)
LIMITS_IN_NUMBERS = Reason(
    "limits_in_numbers",
    "'{subject}' holds text such as a detection limit, with < or >, among numbers; have the site "
    "recode it or list it as missing, or write C({subject}) for a factor",
)

_LIMIT = re.compile(r"([<≤>≥])=? ?([-+]?[0-9]*[.,]?[0-9]+)")
_MOST_IN_A_COUNT = 10

Role = Literal["number", "factor", "either", "group"]
Levels = dict[str, list[str]]
"""The levels of each factor by its label, reference first. Any other input is a number."""


@dataclass(frozen=True)
class Input:
    """One expression that an analysis reads.

    A `group` holds ids that are local to a site and never leave it. `either` is a factor when
    its values are text or the study declares its levels. A row is dropped when a `required`
    input is missing. `made_of` is what the study wrote, where the method has combined it.
    """

    node: Node
    role: Role
    required: bool = True
    made_of: tuple[Node, ...] = ()

    @staticmethod
    @lru_cache(maxsize=4096)
    def of_term(node: Node, *, required: bool = True) -> "Input":
        """Return the input behind one part of a formula's term."""
        if basis_of(node):
            return Input(node.args[0], "number", required)
        is_factor = node.calls(*FACTOR_FUNCTIONS, "interaction")
        return Input(node, "factor" if is_factor else "either", required)


def one_level(label: str) -> str:
    """Say that a factor does not vary, in words that do not tell whether it has rare levels."""
    return (
        f"'{label}' has only one level in the rows used, leaving aside any that are too rare to "
        "be named (the min_count rule)"
    )


def has_limits(levels: Iterable[str]) -> bool:
    """Tell whether some levels are limits, as '<5' is. The top of a count, as '>3', is not one."""
    return any(
        found[1] in "<≤" or not found[2].isdigit() or int(found[2]) > _MOST_IN_A_COUNT
        for found in filter(None, map(_LIMIT.fullmatch, levels))
    )


def calls_to_learn(nodes: Iterable[Node]) -> list[Node]:
    """Return each distinct call that needs pooled state, in a fixed order."""
    return list(_calls_to_learn(tuple(nodes)))


@lru_cache(maxsize=1024)  # Every round asks again.
def _calls_to_learn(nodes: tuple[Node, ...]) -> list[Node]:
    calls = dict.fromkeys(call for node in nodes for call in learned_calls(node))
    return [call for call in calls if (basis := basis_of(call)) is None or basis.learns]
