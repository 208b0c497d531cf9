"""Linear mixed models."""

from trefed.analyses import Analysis
from trefed.options.lmm import LmmOptions

ANALYSIS = Analysis(
    LmmOptions,
    "trefed.clients.clustered.lmm:LmmClient",
    "trefed.strategies.clustered.lmm:LmmStrategy",
    "trefed.results.lmm:LmmResult",
    private=(
        "trefed.clients.private.regression.lmm:PrivateLmmClient",
        "trefed.strategies.private.regression.lmm:PrivateLmmStrategy",
    ),
    does="Relates {outcome} to {predictors}, allowing for groups that differ.",
    gives="a figure for each factor, with its uncertainty, and how much the groups vary",
)
