"""Propensity weights."""

from trefed.analyses import Analysis
from trefed.options.weighting import WeightingOptions

ANALYSIS = Analysis(
    WeightingOptions,
    "trefed.clients.summaries.weighting:WeightingClient",
    "trefed.strategies.summaries.weighting:WeightingStrategy",
    "trefed.results.weighting:WeightingResult",
    does="Weights people by {model}, to compare two groups. The weights stay at the site.",
    gives="each group's size, and how far the groups overlap",
)
