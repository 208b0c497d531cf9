"""Gaussian mixtures."""

from trefed.analyses import Analysis
from trefed.options.clustering import MixtureOptions

ANALYSIS = Analysis(
    MixtureOptions,
    "trefed.clients.learning.clustering:MixtureClient",
    "trefed.strategies.learning.gaussian_mixture:MixtureStrategy",
    "trefed.results.gaussian_mixture:MixtureResult",
    private=(
        "trefed.clients.private.learning.clustering:PrivateMixtureClient",
        "trefed.strategies.private.learning.gaussian_mixture:PrivateMixtureStrategy",
    ),
    does="Sorts people into groups that are alike in {variables}.",
    gives="each group's size, averages and spreads, but not who is in it",
)
