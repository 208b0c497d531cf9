"""The client of `quantiles`, which releases only the counts of the search."""

from trefed.clients.declaration import Disclosure
from trefed.clients.search import NEAR_QUANTILES, SearchClient
from trefed.formula.terms import Term
from trefed.options.summaries import QuantilesOptions


class QuantilesClient(SearchClient[QuantilesOptions]):
    """The search guards each count itself, so only the groups are standing cells."""

    disclosure = Disclosure(
        rounds="2 to 5 for rounded values, and at most 15",
        risks=(
            NEAR_QUANTILES,
            "The coordinator learns how many values of a column are missing, however few.",
        ),
    )

    def terms(self) -> list[Term]:
        return [(item.node,) for item in self.options.group_inputs()]
