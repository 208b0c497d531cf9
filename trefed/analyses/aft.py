"""Accelerated failure time models."""

from trefed.analyses import Analysis
from trefed.clients.aft import AftClient
from trefed.clients.private.aft import PrivateAftClient
from trefed.options.survival import AftOptions
from trefed.results.aft import AftResult
from trefed.strategies.aft import AftStrategy
from trefed.strategies.private.aft import PrivateAftStrategy

ANALYSIS = Analysis(
    AftOptions, AftClient, AftStrategy, AftResult, private=(PrivateAftClient, PrivateAftStrategy)
)
