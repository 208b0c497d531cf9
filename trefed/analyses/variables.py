"""The columns, types and safe levels at each site."""

from trefed.analyses import Analysis
from trefed.options.variables import VariablesOptions

ANALYSIS = Analysis(
    VariablesOptions,
    "trefed.clients.summaries.variables:VariablesClient",
    "trefed.strategies.summaries.variables:VariablesStrategy",
    "trefed.results.variables:VariablesResult",
    does="Lists every column that the policy allows.",
    gives="each site's column names, types and common categories, unmasked",
)
