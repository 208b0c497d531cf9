"""The Strategy of `correlations`."""

import numpy as np

from trefed.errors import AnalysisError
from trefed.options.correlations import MOST_TABULATED, CorrelationsOptions
from trefed.results import blanks
from trefed.results.correlations import INFLUENCES, CorrelationsResult
from trefed.results.noise import FEWEST
from trefed.strategies.base import SumStrategy
from trefed.strategies.rounds import Rounds, ask

# A constant differs from its pooled mean by no more than this share of it.
_ROUNDING = 1e-14


class CorrelationsStrategy(SumStrategy[CorrelationsOptions, CorrelationsResult]):
    """One round pools the means, and the next the cross-products about them.

    A person with z-scores a and b moves a correlation by about a·b/n. The z-score that matters is
    the root of the kurtosis, or for a column with two values the distance between them.
    """

    def solve(self) -> Rounds[CorrelationsResult]:
        first = yield from ask("means")
        names, means, varied = self.options.columns, first["sums"] / self.n, first["varied"] > 0
        totals = yield from ask("products", means=means, varied=varied.astype(float))
        if np.count_nonzero(~varied) > MOST_TABULATED:
            # The sites have not measured these tables, so they may not leave exactly.
            self.scales[FEWEST] = np.array(np.inf)
        variances = np.diag(totals["products"]) / self.n
        sds = np.sqrt(variances)
        for name, mean, sd in zip(names, means, sds, strict=True):
            if not sd > _ROUNDING * abs(mean):
                raise AnalysisError(f"'{name}' has one value in the rows used; leave it out")
        kurtosis = totals["fourth"] / self.n / variances**2
        reach = np.sqrt(np.where(varied, kurtosis, kurtosis + 3))
        self.scales[INFLUENCES] = np.outer(reach, reach) / self.n
        matrix = np.clip(totals["products"] / self.n / np.outer(sds, sds), -1, 1)
        np.fill_diagonal(matrix, 1.0)
        return CorrelationsResult(
            **self.common(),
            matrix={
                name: dict(zip(names, map(blanks.figure, line), strict=True))
                for name, line in zip(names, matrix, strict=True)
            },
        )
