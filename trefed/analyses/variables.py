"""The columns, types and safe levels at each site."""

from trefed.analyses import Analysis
from trefed.clients.variables import VariablesClient
from trefed.options.variables import VariablesOptions
from trefed.results.variables import VariablesResult
from trefed.strategies.variables import VariablesStrategy

ANALYSIS = Analysis(VariablesOptions, VariablesClient, VariablesStrategy, VariablesResult)
