"""Rates of events, crude and standardised."""

from trefed.analyses import Analysis
from trefed.options.rates import RatesOptions

ANALYSIS = Analysis(
    RatesOptions,
    "trefed.clients.summaries.rates:RatesClient",
    "trefed.strategies.summaries.rates:RatesStrategy",
    "trefed.results.rates:RatesResult",
    does="Works out how often events happen, from {variables}.",
    gives="events, time followed and a rate for each group",
)
