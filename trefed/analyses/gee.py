"""Generalised estimating equations."""

from trefed.analyses import Analysis
from trefed.clients.gee import GeeClient
from trefed.clients.private.gee import PrivateGeeClient
from trefed.options.gee import GeeOptions
from trefed.results.gee import GeeResult
from trefed.strategies.gee import GeeStrategy
from trefed.strategies.private.gee import PrivateGeeStrategy

ANALYSIS = Analysis(
    GeeOptions, GeeClient, GeeStrategy, GeeResult, private=(PrivateGeeClient, PrivateGeeStrategy)
)
