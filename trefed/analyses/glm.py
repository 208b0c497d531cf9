"""Generalised linear models."""

from trefed.analyses import Analysis
from trefed.options.glm import GlmOptions

ANALYSIS = Analysis(
    GlmOptions,
    "trefed.clients.regression.glm:GlmClient",
    "trefed.strategies.glm:GlmStrategy",
    "trefed.results.glm:GlmResult",
    private=(
        "trefed.clients.private.regression.glm:PrivateGlmClient",
        "trefed.strategies.private.regression.glm:PrivateGlmStrategy",
    ),
    does="Relates {outcome} to {predictors}.",
    gives="a figure for each factor, with its uncertainty",
)
