"""The elastic net, from lasso to ridge."""

from trefed.analyses import Analysis
from trefed.options.elastic_net import ElasticNetOptions

ANALYSIS = Analysis(
    ElasticNetOptions,
    "trefed.clients.penalised.elastic_net:ElasticNetClient",
    "trefed.strategies.penalised.elastic_net:ElasticNetStrategy",
    "trefed.results.elastic_net:ElasticNetResult",
    private=(
        "trefed.clients.private.regression.elastic_net:PrivateElasticNetClient",
        "trefed.strategies.private.regression.elastic_net:PrivateElasticNetStrategy",
    ),
    does="Finds which of {predictors} best predict {outcome}.",
    gives="a figure for each factor that is kept, and how well they predict",
)
