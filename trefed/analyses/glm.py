"""Generalised linear models."""

from trefed.analyses import Analysis
from trefed.clients.glm import GlmClient
from trefed.clients.private.glm import PrivateGlmClient
from trefed.options.glm import GlmOptions
from trefed.results.glm import GlmResult
from trefed.strategies.glm import GlmStrategy
from trefed.strategies.private.glm import PrivateGlmStrategy

ANALYSIS = Analysis(
    GlmOptions, GlmClient, GlmStrategy, GlmResult, private=(PrivateGlmClient, PrivateGlmStrategy)
)
