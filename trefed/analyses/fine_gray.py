"""Fine and Gray's model of competing risks, stratified by site."""

from trefed.analyses import Analysis
from trefed.options.survival import FineGrayOptions

ANALYSIS = Analysis(
    FineGrayOptions,
    "trefed.clients.survival.fine_gray:FineGrayClient",
    "trefed.strategies.survival.fine_gray:FineGrayStrategy",
    "trefed.results.fine_gray:FineGrayResult",
    does="Relates the time to an event ({outcome}) to {predictors}, allowing for other events.",
    gives="a figure for each factor, with its uncertainty",
)
