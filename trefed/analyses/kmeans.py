"""K-means."""

from trefed.analyses import Analysis
from trefed.clients.clustering import ClusteringClient
from trefed.clients.private.clustering import PrivateClusteringClient
from trefed.options.clustering import KmeansOptions
from trefed.results.kmeans import KmeansResult
from trefed.strategies.kmeans import KmeansStrategy
from trefed.strategies.private.kmeans import PrivateKmeansStrategy

ANALYSIS = Analysis(
    KmeansOptions,
    ClusteringClient,
    KmeansStrategy,
    KmeansResult,
    private=(PrivateClusteringClient, PrivateKmeansStrategy),
)
