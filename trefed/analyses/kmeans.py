"""K-means."""

from trefed.analyses import Analysis
from trefed.options.clustering import KmeansOptions

ANALYSIS = Analysis(
    KmeansOptions,
    "trefed.clients.learning.clustering:ClusteringClient",
    "trefed.strategies.learning.kmeans:KmeansStrategy",
    "trefed.results.kmeans:KmeansResult",
    private=(
        "trefed.clients.private.learning.clustering:PrivateClusteringClient",
        "trefed.strategies.private.learning.kmeans:PrivateKmeansStrategy",
    ),
    does="Sorts people into groups that are alike in {variables}.",
    gives="each group's size and averages, but not who is in it",
)
