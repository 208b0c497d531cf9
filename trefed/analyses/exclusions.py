"""How many people each exclusion removed."""

from trefed.analyses import Analysis
from trefed.clients.exclusions import ExclusionsClient
from trefed.clients.private.exclusions import PrivateExclusionsClient
from trefed.options.exclusions import ExclusionsOptions
from trefed.results.exclusions import ExclusionsResult
from trefed.strategies.exclusions import ExclusionsStrategy
from trefed.strategies.private.exclusions import PrivateExclusionsStrategy

ANALYSIS = Analysis(
    ExclusionsOptions,
    ExclusionsClient,
    ExclusionsStrategy,
    ExclusionsResult,
    private=(PrivateExclusionsClient, PrivateExclusionsStrategy),
)
