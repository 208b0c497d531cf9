"""An exposure's effect within subgroups, with tests of interaction."""

from trefed.analyses import Analysis
from trefed.options.subgroups import SubgroupsOptions

ANALYSIS = Analysis(
    SubgroupsOptions,
    "trefed.clients.summaries.subgroups:SubgroupsClient",
    "trefed.strategies.regression.subgroups:SubgroupsStrategy",
    "trefed.results.subgroups:SubgroupsResult",
    does="Repeats {model} within subgroups.",
    gives="a count and a figure for each subgroup",
)
