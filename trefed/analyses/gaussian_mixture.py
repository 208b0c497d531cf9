"""Gaussian mixtures."""

from trefed.analyses import Analysis
from trefed.clients.clustering import MixtureClient
from trefed.clients.private.clustering import PrivateMixtureClient
from trefed.options.clustering import MixtureOptions
from trefed.results.gaussian_mixture import MixtureResult
from trefed.strategies.gaussian_mixture import MixtureStrategy
from trefed.strategies.private.gaussian_mixture import PrivateMixtureStrategy

ANALYSIS = Analysis(
    MixtureOptions,
    MixtureClient,
    MixtureStrategy,
    MixtureResult,
    private=(PrivateMixtureClient, PrivateMixtureStrategy),
)
