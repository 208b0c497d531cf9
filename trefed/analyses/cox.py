"""The Cox model, stratified by site."""

from trefed.analyses import Analysis
from trefed.options.survival import CoxOptions

ANALYSIS = Analysis(
    CoxOptions,
    "trefed.clients.survival.cox:CoxClient",
    "trefed.strategies.survival.cox:CoxStrategy",
    "trefed.results.cox:CoxResult",
    private=(
        "trefed.clients.private.regression.cox:PrivateCoxClient",
        "trefed.strategies.private.regression.cox:PrivateCoxStrategy",
    ),
    does="Relates the time to an event ({outcome}) to {predictors}.",
    gives="a figure for each factor, with its uncertainty, and any risks over time",
)
