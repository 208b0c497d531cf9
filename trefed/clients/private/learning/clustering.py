"""A site's clipped sums for k-means and Gaussian mixtures."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np

from trefed.arrays import Floats
from trefed.clients.base import BAD_REQUEST
from trefed.clients.declaration import Disclosure, Value, step
from trefed.clients.learning.clustering import (
    COMPONENTS,
    E_STEP,
    EACH,
    POINTS,
    ClusteringClient,
    ClusteringOptionsT,
)
from trefed.clients.private.base import MOST_ROWS, PrivateClient
from trefed.clients.private.clipping import ClippingAccumulator
from trefed.clients.private.regression.row_wise import mapped
from trefed.errors import Refusal
from trefed.options.clustering import MixtureOptions


class PrivateClusteringClient(PrivateClient[ClusteringOptionsT]):
    """Sums distances from the centres, which are small however wide the declared bounds are."""

    disclosure = Disclosure(rounds="7 or 9, plus 4 to 51 Lloyd steps", usual=(11, 60))

    keeps: ClassVar[Mapping[str, Value]] = ClusteringClient.keeps

    @cached_property
    def points(self) -> Floats:
        """The points (x - origin)/scale, shaped (columns, rows)."""
        if not self.keeps.keys() <= self.kept.keys():
            raise Refusal(BAD_REQUEST, "(scale)")
        x = np.array([self.rows.number(item.node) for item in self.options.inputs()])
        return np.asarray((x - self.kept["origin"][:, None]) / self.kept["scale"][:, None])

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"columns": len(self.options.columns)}

    @step(
        takes={"centres": Value("the clusters' centres", POINTS), "most_rows": MOST_ROWS},
        releases={
            "size": Value("rows in each cluster", EACH),
            "sum": Value("sums of their distances from its centre", POINTS),
            "inertia": Value("sum of the squared distances", EACH),
        },
    )
    def lloyd(self, sums: ClippingAccumulator, centres: Floats, most_rows: Floats) -> None:
        """Add up the rows nearest to each centre. A row is in one cluster, so k costs nothing."""
        if len(centres) > self.options.most_cells:
            raise Refusal(BAD_REQUEST, "(centres)")
        z, weights = self.points, self.person_weights(most_rows)
        labels, least = np.zeros(len(weights), np.int64), np.full(len(weights), np.inf)
        for k, centre in enumerate(centres):
            squared = ((z - centre[:, None]) ** 2).sum(axis=0)
            labels[squared < least] = k
            least = np.fmin(squared, least)
        places = labels * len(z) + np.arange(len(z))[:, None]
        sums.binned("size", labels, weights)
        sums.binned("sum", places, weights * (z - centres[labels].T))
        sums.binned("inertia", labels, weights * least)


class PrivateMixtureClient(PrivateClusteringClient[MixtureOptions]):
    """Adds the E step, in each component's own standard units."""

    disclosure = Disclosure(rounds="7 or 9, plus 8 to 102 EM steps", usual=(15, 111))

    @step(
        takes={
            **COMPONENTS,
            "reach": Value("the most standard units that a row counts as lying from a mean"),
            "most_rows": MOST_ROWS,
        },
        releases=E_STEP,
    )
    def expect(
        self,
        sums: ClippingAccumulator,
        constants: Floats,
        means: Floats,
        whitening: Floats,
        reach: Floats,
        most_rows: Floats,
    ) -> None:
        """Share each row among the components, and add up each component's share.

        Responsibilities add up to 1, and each distance is shortened to `reach` R. So a row adds at
        most 1 to the masses, R to the first moments and R² to the second.
        """
        if len(means) > self.options.counts[-1]:
            raise Refusal(BAD_REQUEST, "(means)")
        u = mapped(whitening, self.points - means[:, :, None])
        squared = (u**2).sum(axis=1)
        densities = constants[:, None] - squared / 2
        likelihood = np.logaddexp.reduce(densities, axis=0)
        weights = self.person_weights(most_rows)
        shares = weights * np.exp(densities - likelihood)
        u *= np.minimum(reach / np.sqrt(squared), 1.0)[:, None]
        sums.total("likelihood", weights * likelihood)
        sums.total("mass", shares)
        sums.total("first", shares[:, None] * u)
        if self.options.has_correlations:
            sums.grams("products", u, shares)
        else:
            sums.total("squares", shares[:, None] * u**2)
