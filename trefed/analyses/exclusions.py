"""How many people each exclusion removed."""

from trefed.analyses import Analysis
from trefed.options.exclusions import ExclusionsOptions

ANALYSIS = Analysis(
    ExclusionsOptions,
    "trefed.clients.summaries.exclusions:ExclusionsClient",
    "trefed.strategies.summaries.exclusions:ExclusionsStrategy",
    "trefed.results.exclusions:ExclusionsResult",
    private=(
        "trefed.clients.private.exclusions:PrivateExclusionsClient",
        "trefed.strategies.private.summaries.exclusions:PrivateExclusionsStrategy",
    ),
    does="Counts the people whom each condition leaves out.",
    gives="a count for each step",
)
