"""Linear mixed models."""

from trefed.analyses import Analysis
from trefed.clients.lmm import LmmClient
from trefed.clients.private.lmm import PrivateLmmClient
from trefed.options.lmm import LmmOptions
from trefed.results.lmm import LmmResult
from trefed.strategies.lmm import LmmStrategy
from trefed.strategies.private.lmm import PrivateLmmStrategy

ANALYSIS = Analysis(
    LmmOptions, LmmClient, LmmStrategy, LmmResult, private=(PrivateLmmClient, PrivateLmmStrategy)
)
