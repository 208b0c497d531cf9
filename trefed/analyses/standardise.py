"""Z-scores from the pooled mean and SD."""

from trefed.analyses import Analysis
from trefed.options.summaries import StandardiseOptions

ANALYSIS = Analysis(
    StandardiseOptions,
    "trefed.clients.summaries.standardise:StandardiseClient",
    "trefed.strategies.summaries.standardise:StandardiseStrategy",
    "trefed.results.standardise:StandardiseResult",
    private=(
        "trefed.clients.private.summaries:PrivateStandardiseClient",
        "trefed.strategies.private.summaries.standardise:PrivateStandardiseStrategy",
    ),
    does="Puts {variables} on a common scale. The scores stay at the site.",
    gives="each one's average and spread",
)
