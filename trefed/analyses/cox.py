"""The Cox model, stratified by site."""

from trefed.analyses import Analysis
from trefed.clients.cox import CoxClient
from trefed.clients.private.cox import PrivateCoxClient
from trefed.options.survival import CoxOptions
from trefed.results.cox import CoxResult
from trefed.strategies.cox import CoxStrategy
from trefed.strategies.private.cox import PrivateCoxStrategy

ANALYSIS = Analysis(
    CoxOptions, CoxClient, CoxStrategy, CoxResult, private=(PrivateCoxClient, PrivateCoxStrategy)
)
