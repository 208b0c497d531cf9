"""A matrix of correlations."""

from trefed.analyses import Analysis
from trefed.options.correlations import CorrelationsOptions

ANALYSIS = Analysis(
    CorrelationsOptions,
    "trefed.clients.summaries.correlations:CorrelationsClient",
    "trefed.strategies.summaries.correlations:CorrelationsStrategy",
    "trefed.results.correlations:CorrelationsResult",
    does="Measures how closely {variables} go together.",
    gives="a figure for each pair",
)
