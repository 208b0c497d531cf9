"""Conditional logistic regression, for matched sets."""

from trefed.analyses import Analysis
from trefed.options.clogit import ClogitOptions

ANALYSIS = Analysis(
    ClogitOptions,
    "trefed.clients.survival.clogit:ClogitClient",
    "trefed.strategies.survival.clogit:ClogitStrategy",
    "trefed.results.clogit:ClogitResult",
    does="Relates {outcome} to {predictors}, within matched sets of people.",
    gives="a figure for each factor, with its uncertainty",
)
