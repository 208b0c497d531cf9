"""Accelerated failure time models."""

from trefed.analyses import Analysis
from trefed.clients.aft import AftClient
from trefed.options.survival import AftOptions
from trefed.results.aft import AftResult
from trefed.strategies.aft import AftStrategy

ANALYSIS = Analysis(AftOptions, AftClient, AftStrategy, AftResult)
