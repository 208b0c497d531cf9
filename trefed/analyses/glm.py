"""Generalised linear models."""

from trefed.analyses import Analysis
from trefed.clients.glm import GlmClient
from trefed.options.glm import GlmOptions
from trefed.results.glm import GlmResult
from trefed.strategies.glm import GlmStrategy

ANALYSIS = Analysis(GlmOptions, GlmClient, GlmStrategy, GlmResult)
