"""K-means."""

from trefed.analyses import Analysis
from trefed.clients.clustering import ClusteringClient
from trefed.options.clustering import KmeansOptions
from trefed.results.kmeans import KmeansResult
from trefed.strategies.kmeans import KmeansStrategy

ANALYSIS = Analysis(KmeansOptions, ClusteringClient, KmeansStrategy, KmeansResult)
