"""Life tables and incidence rates by group."""

from trefed.analyses import Analysis
from trefed.clients.survival_curves import SurvivalCurvesClient
from trefed.options.survival import SurvivalCurvesOptions
from trefed.results.survival_curves import SurvivalCurvesResult
from trefed.strategies.survival_curves import SurvivalCurvesStrategy

ANALYSIS = Analysis(
    SurvivalCurvesOptions, SurvivalCurvesClient, SurvivalCurvesStrategy, SurvivalCurvesResult
)
