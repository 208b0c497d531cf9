"""A paper's Table 1."""

from trefed.analyses import Analysis
from trefed.options.summaries import DescribeOptions

ANALYSIS = Analysis(
    DescribeOptions,
    "trefed.clients.summaries.describe:DescribeClient",
    "trefed.strategies.summaries.describe:DescribeStrategy",
    "trefed.results.describe:DescribeResult",
    private=(
        "trefed.clients.private.summaries:PrivateDescribeClient",
        "trefed.strategies.private.summaries.describe:PrivateDescribeStrategy",
    ),
    does="Describes the people by {variables}.",
    gives="a table of counts, averages and spreads",
)
