"""The elastic net, from lasso to ridge."""

from trefed.analyses import Analysis
from trefed.clients.elastic_net import ElasticNetClient
from trefed.clients.private.elastic_net import PrivateElasticNetClient
from trefed.options.elastic_net import ElasticNetOptions
from trefed.results.elastic_net import ElasticNetResult
from trefed.strategies.elastic_net import ElasticNetStrategy
from trefed.strategies.private.elastic_net import PrivateElasticNetStrategy

ANALYSIS = Analysis(
    ElasticNetOptions,
    ElasticNetClient,
    ElasticNetStrategy,
    ElasticNetResult,
    private=(PrivateElasticNetClient, PrivateElasticNetStrategy),
)
