"""Multiple imputation by chained equations."""

from trefed.analyses import Analysis
from trefed.options.impute import ImputeOptions

ANALYSIS = Analysis(
    ImputeOptions,
    "trefed.clients.imputation.impute:ImputeClient",
    "trefed.strategies.imputation.impute:ImputeStrategy",
    "trefed.results.impute:ImputeResult",
    does="Fills in missing values from {variables}. The values stay at the site.",
    gives="how many were missing, and averages of what was filled in",
)
