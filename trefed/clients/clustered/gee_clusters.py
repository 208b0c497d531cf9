"""What a GEE's client knows of its clusters: their order, their times and their correlation."""

from collections.abc import Mapping
from functools import cached_property
from operator import attrgetter
from typing import ClassVar

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST
from trefed.clients.declaration import Cells, Value, step
from trefed.clients.parts import Part
from trefed.data.clusters import Clusters, cluster_order
from trefed.data.rows import Rows
from trefed.errors import Reason, Refusal
from trefed.formula.syntax import column
from trefed.options.gee import GeeOptions
from trefed.stats.clustered.correlations import (
    Autoregressive,
    Correlation,
    Exchangeable,
    Unstructured,
)
from trefed.stats.clustered.gee import TIME_STEPS

REPEATED_TIME = Reason(
    "repeated_time",
    "a cluster has two rows with the same '{subject}', which this working correlation cannot "
    "place; use 'exchangeable', or a finer cluster or time",
)

# A gap this close to a whole number of steps is one, allowing for single precision.
_WHOLE = 1e-4
_IS_AR1 = attrgetter("is_ar1")


class WorkingCorrelation(Part[GeeOptions]):
    """The clusters of rows that are in `row_order`, and the correlation within each."""

    keeps: ClassVar[Mapping[str, Value]] = {
        "time_step": Value("the time that counts as one lag", when=_IS_AR1),
    }

    @staticmethod
    def row_order(options: GeeOptions, rows: Rows) -> Integers | None:
        """Order the rows by cluster, and by time for AR(1)."""
        if not options.is_correlated:
            return None
        return cluster_order(rows, column(options.cluster), _ar1_times(options, rows))

    def dimensions(self) -> dict[str, int]:
        return {"correlations": self.correlations}

    def standing_cells(self) -> list[Cells]:
        """A correlation rests on the rows in pairs, and an unstructured one on each pair."""
        cells, options = [], self.options
        if options.is_correlated:
            paired = np.array([self.rows.count_people(self.clusters.in_pairs)])
            cells.append(Cells(f"the rows that share a {options.cluster}", paired))
        if options.correlation == "unstructured":
            both = np.zeros(self.correlations)
            for rows, starts in self.clusters.blocks():
                ones = np.ones(rows.stop - rows.start)
                both += self.correlation(both * 0, rows, starts).moments(ones, ones)[3]
            cells.append(Cells(f"the pairs of {options.time}", both.astype(int)))
        return cells

    @step(
        releases={
            "clusters": Value("clusters", bits=0),
            "follow_up": Value("time from each cluster's first row to its last", when=_IS_AR1),
            "uneven": Value(
                "sites whose gaps in time are not all multiples of each possible step",
                (len(TIME_STEPS),),
                bits=0,
                when=_IS_AR1,
            ),
        },
        no_cells=True,
        when=lambda options: options.is_correlated,
    )
    def spacing(self, sums: Accumulator) -> None:
        """Count the clusters, and find the spacing of their times."""
        sums.add("clusters", len(self.clusters))
        if "uneven" in sums:
            sums.total("follow_up", self._gaps)
            gaps = np.unique(self._gaps[~self.clusters.is_first])
            even = [_whole(gaps[:16] / s).all() and _whole(gaps / s).all() for s in TIME_STEPS]
            sums.add("uneven", np.logical_not(even))

    @cached_property
    def _occasions(self) -> int:
        return len(self.rows.levels.get(self.options.occasion.label, ()))

    @cached_property
    def correlations(self) -> int:
        """How many parameters the working correlation has."""
        return self.options.correlations(self.rows.levels)

    @cached_property
    def clusters(self) -> Clusters:
        """Where each cluster starts. Their ids never leave."""
        clusters = Clusters(self.rows.values(column(self.options.cluster)))
        times = _ar1_times(self.options, self.rows)
        if self.options.correlation == "unstructured":
            # The rows are in no order of occasion, so sort within clusters to find repeats.
            occasions = self.rows.codes(self.options.occasion)
            times = np.sort(np.cumsum(clusters.is_first) * self._occasions + occasions)
        if times is not None and not (clusters.is_first | (clusters.gaps(times) > 0)).all():
            raise Refusal(REPEATED_TIME, self.options.time or "")
        return clusters

    @cached_property
    def _gaps(self) -> Floats:
        return self.clusters.gaps(np.asarray(_ar1_times(self.options, self.rows)))

    @cached_property
    def _distinct_gaps(self) -> dict[tuple[int, int], tuple[Floats, Integers]]:
        """Those of each block so far."""
        return {}

    def lags(self, rows: slice) -> tuple[Floats, Integers]:
        """Return the distinct gaps before a block's rows, in steps, and which each row has."""
        if not self.kept["time_step"] > 0:
            raise Refusal(BAD_REQUEST, "(time_step)")
        if (ends := (rows.start, rows.stop)) not in self._distinct_gaps:
            self._distinct_gaps[ends] = np.unique(self._gaps[rows], return_inverse=True)
        gaps, which = self._distinct_gaps[ends]
        lags = gaps / self.kept["time_step"]
        return np.rint(lags) if _whole(lags[1:]).all() else lags, which

    def correlation(self, alpha: Floats, rows: slice, starts: Integers) -> Correlation:
        """Return the working correlation of a run of whole clusters."""
        if self.options.correlation == "unstructured":
            occasions = self.rows.codes(self.options.occasion)[rows]
            return Unstructured(alpha, starts, occasions, self._occasions)
        if self.options.is_ar1:
            return Autoregressive(alpha, starts, *self.lags(rows))
        return Exchangeable(alpha, starts, rows.stop - rows.start)


def _ar1_times(options: GeeOptions, rows: Rows) -> Floats | None:
    return rows.number(column(options.time or "")) if options.is_ar1 else None


def _whole(lags: Floats) -> AnyArray:
    return np.asarray((np.abs(lags - np.rint(lags)) < _WHOLE) & (lags > 0.5))
