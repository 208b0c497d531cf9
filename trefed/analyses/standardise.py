"""Z-scores from the pooled mean and SD."""

from trefed.analyses import Analysis
from trefed.clients.private.summaries import PrivateStandardiseClient
from trefed.clients.standardise import StandardiseClient
from trefed.options.summaries import StandardiseOptions
from trefed.results.standardise import StandardiseResult
from trefed.strategies.private.standardise import PrivateStandardiseStrategy
from trefed.strategies.standardise import StandardiseStrategy

ANALYSIS = Analysis(
    StandardiseOptions,
    StandardiseClient,
    StandardiseStrategy,
    StandardiseResult,
    private=(PrivateStandardiseClient, PrivateStandardiseStrategy),
)
