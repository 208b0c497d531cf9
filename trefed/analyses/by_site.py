"""A model at each site, and the meta-analysis of one of its coefficients."""

from trefed.analyses import Analysis
from trefed.options.by_site import BySiteOptions

ANALYSIS = Analysis(
    BySiteOptions,
    "trefed.clients.regression.by_site:BySiteClient",
    "trefed.strategies.regression.by_site:BySiteStrategy",
    "trefed.results.by_site:BySiteResult",
    does="Fits {model} again at each site alone, and compares the sites.",
    gives="one figure for each named site, and their summary",
)
