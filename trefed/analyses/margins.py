"""Standardised means and risks."""

from trefed.analyses import Analysis
from trefed.options.margins import MarginsOptions

ANALYSIS = Analysis(
    MarginsOptions,
    "trefed.clients.margins:MarginsClient",
    "trefed.strategies.margins:MarginsStrategy",
    "trefed.results.margins:MarginsResult",
    does="Averages what {model} predicts, as if everyone had each value of a factor in turn.",
    gives="an average for each value, and their differences",
)
