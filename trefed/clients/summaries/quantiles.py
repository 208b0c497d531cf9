"""The client of `quantiles`, which releases only the counts of the search."""

from collections.abc import Iterator
from itertools import islice

from trefed.clients.declaration import Disclosure
from trefed.clients.measures import Measure
from trefed.clients.parts import Held
from trefed.clients.summaries.grouped import GroupedClient
from trefed.clients.summaries.search import NEAR_QUANTILES, QuantileSearch
from trefed.formula.terms import Term
from trefed.options.computed import ranked_column
from trefed.options.summaries import QuantilesOptions


class QuantilesClient(GroupedClient[QuantilesOptions]):
    """The search guards each count itself, so only the groups are standing cells."""

    search = Held(QuantileSearch)
    disclosure = Disclosure(
        rounds="2 to 6 for rounded values, and at most 17",
        usual=(2, 4),
        risks=(
            NEAR_QUANTILES,
            "The coordinator learns how many values of a column are missing, however few.",
        ),
    )

    def term_measures(self) -> Iterator[Measure]:
        """A column's ranks are measured once they are found, and its values are in no sum."""
        for item in dict.fromkeys(self.options.inputs()):
            is_number = (
                item.node in self.options.variables and item.node.label not in self.rows.levels
            )
            # The first measure is of the rows that have a value. The rest are costly to make.
            count = 1 if is_number and ranked_column(self.study, item.node) else None
            yield from islice(self.measures_of([item]), count)

    def terms(self) -> list[Term]:
        return [(item.node,) for item in self.options.group_inputs()]
