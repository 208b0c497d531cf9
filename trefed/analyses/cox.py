"""The Cox model, stratified by site."""

from trefed.analyses import Analysis
from trefed.clients.cox import CoxClient
from trefed.options.survival import CoxOptions
from trefed.results.cox import CoxResult
from trefed.strategies.cox import CoxStrategy

ANALYSIS = Analysis(CoxOptions, CoxClient, CoxStrategy, CoxResult)
