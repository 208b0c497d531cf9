"""Linear mixed models."""

from trefed.analyses import Analysis
from trefed.clients.lmm import LmmClient
from trefed.options.lmm import LmmOptions
from trefed.results.lmm import LmmResult
from trefed.strategies.lmm import LmmStrategy

ANALYSIS = Analysis(LmmOptions, LmmClient, LmmStrategy, LmmResult)
