"""Generalised estimating equations."""

from trefed.analyses import Analysis
from trefed.clients.gee import GeeClient
from trefed.options.gee import GeeOptions
from trefed.results.gee import GeeResult
from trefed.strategies.gee import GeeStrategy

ANALYSIS = Analysis(GeeOptions, GeeClient, GeeStrategy, GeeResult)
