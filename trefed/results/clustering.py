"""What the results of k-means and mixtures share."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

import numpy as np

from trefed.arrays import Floats
from trefed.data.new_rows import new_rows
from trefed.data.tables import Source
from trefed.errors import StudyError
from trefed.results.base import Result


class _Fit(Protocol):
    @property
    def k(self) -> int: ...


FitT = TypeVar("FitT", bound=_Fit)


class ClusteringResult(Result):
    """A result that can place new rows in its clusters."""

    def points(self, source: Source) -> Floats:
        """Return the columns of new rows, shaped (rows, columns). An incomplete row is all NaN."""
        inputs = self.options.inputs()
        rows = new_rows(source, self.setting, inputs, {}, {})
        x = np.full((len(rows) + len(rows.dropped), len(inputs)), np.nan)
        x[rows.positions] = np.column_stack([rows.number(item.node) for item in inputs])
        return x

    @staticmethod
    def fit_for(k: int | None, fits: Sequence[FitT], chosen: FitT) -> FitT:
        """Return the fit with `k` clusters, or the chosen one."""
        found = {fit.k: fit for fit in fits}
        if k is not None and k not in found:
            raise StudyError(f"k must be one of those fitted: {', '.join(map(str, found))}")
        return chosen if k is None else found[k]
