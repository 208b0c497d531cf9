"""How many people each exclusion removed."""

from trefed.analyses import Analysis
from trefed.clients.exclusions import ExclusionsClient
from trefed.options.exclusions import ExclusionsOptions
from trefed.results.exclusions import ExclusionsResult
from trefed.strategies.exclusions import ExclusionsStrategy

ANALYSIS = Analysis(ExclusionsOptions, ExclusionsClient, ExclusionsStrategy, ExclusionsResult)
