"""The tables of people that lie in the cross-products of two terms. Both sides derive them."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from trefed.formula.bases import basis_of
from trefed.formula.inputs import Levels
from trefed.formula.syntax import Node
from trefed.formula.terms import Term, Terms


def variables_of(term: Term) -> list[Node]:
    """Return what a term multiplies, with a basis's variable in place of the basis."""
    return list(dict.fromkeys(part.args[0] if basis_of(part) else part for part in term))


def numbers_in(terms: Terms, outcomes: Sequence[Node], levels: Levels) -> list[Node]:
    """Return the variables that are not factors."""
    variables = [*variables_of(tuple(terms.parts)), *outcomes]
    return [node for node in variables if node.label not in levels]


def crossings(
    terms: Terms,
    levels: Levels,
    cells: Mapping[Node, int],
    outcomes: Sequence[Node],
    *,
    between_terms: bool,
) -> list[dict[Node, int]]:
    """Return each table's variables and their sizes, given how many `cells` each number makes.

    A number with two values makes two. One that is often zero makes one, of the other rows. An
    outcome that makes any is crossed with each term. A table within one term is left out, since the
    cell rule covers it.
    """
    outcomes = [node for node in outcomes if cells.get(node, True)]
    sizes = {
        node: cells[node] if node in cells else len(levels[node.label])
        for node in [*variables_of(tuple(terms.parts)), *outcomes]
        if cells.get(node, True)
    }
    order = {node: position for position, node in enumerate(sizes)}
    own = dict.fromkeys(frozenset(order.keys() & variables_of(term)) for term in terms.terms)
    wide = [variables for variables in own if len(variables) > 1]
    pairs = combinations(own, 2) if between_terms else []
    crossed = dict.fromkeys(first | second for first, second in pairs)
    crossed |= dict.fromkeys(variables | {node} for node in outcomes for variables in own)
    return [
        {node: sizes[node] for node in sorted(table, key=order.__getitem__)}
        for table in crossed
        if len(table) > 1 and not any(table <= variables for variables in wide)
    ]


def sizes_in(tables: list[dict[Node, int]]) -> dict[Node, int]:
    """Return the size of each variable that is in some table."""
    return {node: size for table in tables for node, size in table.items()}
