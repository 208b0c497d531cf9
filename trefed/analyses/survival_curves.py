"""Survival curves and incidence rates by group."""

from trefed.analyses import Analysis
from trefed.options.survival import SurvivalCurvesOptions

ANALYSIS = Analysis(
    SurvivalCurvesOptions,
    "trefed.clients.survival.curves:SurvivalCurvesClient",
    "trefed.strategies.survival.curves:SurvivalCurvesStrategy",
    "trefed.results.survival_curves:SurvivalCurvesResult",
    private=(
        "trefed.clients.private.survival_curves:PrivateSurvivalCurvesClient",
        "trefed.strategies.private.survival_curves:PrivateSurvivalCurvesStrategy",
    ),
    does="Follows the time to an event ({outcome}), in groups by {predictors}.",
    gives="a curve for each group, with counts of people and events over time",
)
