"""Generalised linear mixed models."""

from trefed.analyses import Analysis
from trefed.options.glmm import GlmmOptions

ANALYSIS = Analysis(
    GlmmOptions,
    "trefed.clients.clustered.glmm:GlmmClient",
    "trefed.strategies.clustered.glmm:GlmmStrategy",
    "trefed.results.glmm:GlmmResult",
    does="Relates {outcome} to {predictors}, allowing for groups that differ.",
    gives="a figure for each factor, with its uncertainty, and how much the groups vary",
)
