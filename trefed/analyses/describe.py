"""A paper's Table 1."""

from trefed.analyses import Analysis
from trefed.clients.describe import DescribeClient
from trefed.clients.private.summaries import PrivateDescribeClient
from trefed.options.summaries import DescribeOptions
from trefed.results.describe import DescribeResult
from trefed.strategies.describe import DescribeStrategy
from trefed.strategies.private.describe import PrivateDescribeStrategy

ANALYSIS = Analysis(
    DescribeOptions,
    DescribeClient,
    DescribeStrategy,
    DescribeResult,
    private=(PrivateDescribeClient, PrivateDescribeStrategy),
)
