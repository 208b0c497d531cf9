"""Gaussian mixtures."""

from trefed.analyses import Analysis
from trefed.clients.clustering import MixtureClient
from trefed.options.clustering import MixtureOptions
from trefed.results.gaussian_mixture import MixtureResult
from trefed.strategies.gaussian_mixture import MixtureStrategy

ANALYSIS = Analysis(MixtureOptions, MixtureClient, MixtureStrategy, MixtureResult)
