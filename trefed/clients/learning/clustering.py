"""A site's sums for k-means and Gaussian mixtures."""

import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import ClassVar, TypeVar

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST, SumClient
from trefed.clients.declaration import Cells, Disclosure, Value, step
from trefed.clients.learning.memberships import Cloud, Memberships
from trefed.clients.measures import Measure, times
from trefed.clients.overlaps import overlaps
from trefed.clients.threshold import THRESHOLD, add_threshold
from trefed.data.rows import code_count, middle
from trefed.errors import Refusal
from trefed.options.clustering import ClusteringOptions, MixtureOptions
from trefed.options.computed import plain_source
from trefed.stats.kernels import clustering as kernels
from trefed.stats.kernels.compact import number_products
from trefed.stats.kernels.in_place import InPlace, read
from trefed.stats.kernels.vector_maths import for_kernel

ClusteringOptionsT = TypeVar("ClusteringOptionsT", bound=ClusteringOptions)

EACH = ("clusters",)
POINTS = ("clusters", "columns")
_MATRICES = ("clusters", "columns", "columns")
COMPONENTS = {
    "constants": Value("each component's log weight and normalising constant", EACH),
    "means": Value("the components' means", POINTS),
    "whitening": Value("inverse square roots of their covariances", _MATRICES),
}
E_STEP = {
    "likelihood": Value("log-likelihood"),
    "mass": Value("sum of the responsibilities of each component", EACH),
    "first": Value("weighted sums of the distances from each mean", POINTS),
    "products": Value(
        "their weighted cross-products",
        _MATRICES,
        when=lambda options: options.has_correlations,
    ),
    "squares": Value(
        "their weighted squares", POINTS, when=lambda options: not options.has_correlations
    ),
}
_FIT = Value("the number of the fit, or -1 for cells that are used once")
_APART = "people, up to min_count, whose value of each column is not 0, and is not 1, "
_SHOWN = {
    "people": Value("people in each cluster, up to twice min_count", EACH, bits=0),
    "apart": Value(_APART + "in each cluster", ("clusters", "sides"), bits=0),
    **THRESHOLD,
}

_LATE_STEPS = (
    "Late Lloyd steps move only a few people between clusters, so the difference between two "
    "steps' sums can be those people's values, or one person's. The same holds when a small "
    "cluster is removed, and between restarts that end almost alike."
)


class ClusteringClient(SumClient[ClusteringOptionsT]):
    """Pools the columns' moments, and the sums of the rows nearest to each of some centres."""

    disclosure = Disclosure(
        rounds="2 or 3, plus the Lloyd steps, often 10 to 50", usual=(12, 53), risks=(_LATE_STEPS,)
    )

    keeps: ClassVar[Mapping[str, Value]] = {
        "origin": Value("the columns' pooled means, or zeros", ("columns",)),
        "scale": Value("their pooled SDs, or ones", ("columns",)),
    }

    @cached_property
    def points(self) -> InPlace:
        """The points (x - origin)/scale, on which every step but `moments` works."""
        if self.kept.keys() != self.keeps.keys() or (self.kept["scale"] <= 0).any():
            raise Refusal(BAD_REQUEST, "(scale)")
        return InPlace(self._columns, len(self.rows), self.kept["origin"], self.kept["scale"])

    @cached_property
    def _columns(self) -> list[Floats]:
        return [self.rows.number(item.node) for item in self.options.inputs()]

    @cached_property
    def _cloud(self) -> Cloud:
        return Cloud(self.points, copies=self.options.method == "kmeans")

    @cached_property
    def _fits(self) -> dict[float, Memberships]:
        return {}

    def _memberships(self, centres: Floats, fit: Floats) -> Memberships:
        if not 0 < len(centres) <= self.options.most_cells:
            raise Refusal(BAD_REQUEST, "(centres)")
        found = self._fits.pop(float(fit), None)
        if found is None or found.clusters != len(centres):
            found = Memberships(self._cloud, len(centres))
        found.follow(centres)
        # A label takes a byte. Together they may take half of what the columns do.
        if fit >= 0 and len(self._fits) < 4 * len(self._columns):
            self._fits[float(fit)] = found
        return found

    def dimensions(self) -> dict[str, int]:
        columns = len(self.options.columns)
        return super().dimensions() | {
            "columns": columns,
            "moments": columns + 1,
            "sides": 2 * columns,
        }

    def parameter_count(self) -> int:
        return len(self.options.columns)

    @step(
        releases={"gram": Value("count, sums and cross-products", ("moments", "moments"))},
        no_cells=True,
    )
    def moments(self, sums: Accumulator) -> None:
        """Pool the columns' means and covariances."""
        centre = middle(np.array([x[:: len(x) // 255 + 1] for x in self._columns]))
        centred = InPlace(self._columns, len(self.rows), centre, np.ones(len(centre)))
        for rows in sums.blocks(len(self.rows), len(centre)):
            block = np.empty((len(centre) + 1, rows.stop - rows.start))
            block[0] = 1.0
            read(centred.addresses, rows.start, block, np.arange(1, len(block)))
            sums.add("gram", number_products(block, block[0]))
        sums.uncentre("gram", centre)

    @step(
        takes={"centres": Value("the clusters' centres", POINTS), "fit": _FIT},
        releases={
            "size": Value("rows in each cluster", EACH, bits=0),
            "sum": Value("sums of the columns in each cluster", POINTS),
            "inertia": Value("sum of squared distances to each centre", EACH),
            "small": Value("zeros, withheld to mark clusters of too few people", EACH, bits=0),
        },
    )
    def lloyd(self, sums: Accumulator, centres: Floats, fit: Floats) -> None:
        """Add up the rows nearest to each centre."""
        members = self._memberships(centres, fit)
        names, found = ("size", "sum", "inertia"), members.sums()
        for name, values in zip(names, found, strict=True):
            sums.add(name, values)
        people = found[0].astype(int)
        if self.rows.people is not None:
            people = self.rows.people_by(members.labels.astype(int), len(centres))
        sums.rests_on(Cells("the clusters", people, hides=names, known_margin=True))
        sums.rests_on(Cells("the clusters", people, hides=("small",)))

    @step(
        takes={
            "centres": Value("the centres from which a reported fit's clusters came", POINTS),
            "fit": _FIT,
        },
        releases=_SHOWN,
        when=lambda options: options.method == "kmeans",
        no_cells=True,
    )
    def shown_clusters(self, sums: Accumulator, centres: Floats, fit: Floats) -> None:
        """Hear which clusters the result shows, and find the small cells in their centres."""
        labels = self._memberships(centres, fit).labels.astype(int)
        self._show(sums, [Measure(_numbered("cluster", centres), groups=labels)], labels)

    def _show(self, sums: Accumulator, clusters: list[Measure], nearest: Integers) -> None:
        """A mean within a cluster sums a column over its people, of whom few may have any."""
        sums.shows([*clusters, *self._products(clusters)])
        numbers = np.arange(len(sums.values["apart"]))[:, None]
        apart = overlaps(
            self.rows, lambda run: nearest[run] == numbers, self._sides, self.min_count
        )
        sums.add("apart", apart)
        sums.add("people", np.minimum(self.rows.people_by(nearest, len(apart)), 2 * self.min_count))
        add_threshold(sums, self.min_count)

    def _products(self, measures: list[Measure]) -> Iterator[Measure]:
        for item, x in zip(self.options.inputs(), self._columns, strict=True):
            if not plain_source(self.study, item.node):
                yield from times(measures, item.node.label, x)

    def _sides(self, run: slice) -> Flags:
        sources = (plain_source(self.study, i.node) or i.node for i in self.options.inputs())
        return np.array([x[run] != k for x in map(self.rows.number, sources) for k in (0, 1)])


class MixtureClient(ClusteringClient[MixtureOptions]):
    """Adds the E step of a Gaussian mixture."""

    disclosure = Disclosure(
        rounds="2 to 4, plus the EM steps, often 10 to 500",
        usual=(12, 504),
        risks=(
            "Narrow components act as k-means clusters do: the difference between two steps' sums "
            "can be the values of the few people who changed component.",
        ),
    )

    @step(takes=COMPONENTS, releases=E_STEP, no_cells=("likelihood",))
    def expect(
        self, sums: Accumulator, constants: Floats, means: Floats, whitening: Floats
    ) -> None:
        """Share each row among the components, and add up each component's share."""
        if len(means) not in self.options.counts:
            raise Refusal(BAD_REQUEST, "(means)")
        full = self.options.has_correlations
        shares = np.empty((len(means), 0 if self.rows.people is None else len(self.rows)))
        constants, means, whitening = map(for_kernel, (constants, means, whitening))
        likelihood, mass, first, second = kernels.expect(
            self.points.addresses, constants, means, whitening, full, shares
        )
        spread = "products" if full else "squares"
        sums.add("likelihood", likelihood)
        sums.add("mass", mass)
        sums.add("first", first)
        sums.add(spread, second if full else second.diagonal(axis1=1, axis2=2))
        people = self._whole_people(mass, shares)
        # The weighted mean of a component far from everyone would be the nearest person.
        hides = ("mass", "first", spread)
        sums.rests_on(Cells("the components", people, hides, known_margin=True, none_is_small=True))

    def term_measures(self) -> Iterator[Measure]:
        """Covariances sum the columns' products."""
        columns = list(super().term_measures())
        yield from columns
        if self.options.has_correlations:
            yield from self._products(columns)

    @step(
        takes=COMPONENTS,
        releases={
            **_SHOWN,
            "pairs": Value(
                _APART + "in each two columns",
                ("sides", "sides"),
                bits=0,
                when=lambda options: options.has_correlations,
            ),
        },
        no_cells=True,
    )
    def shown_components(
        self, sums: Accumulator, constants: Floats, means: Floats, whitening: Floats
    ) -> None:
        """Hear which components the result shows, and find the small cells in their moments."""
        if len(means) not in self.options.counts:
            raise Refusal(BAD_REQUEST, "(means)")
        shares, full = np.empty((len(means), len(self.rows))), self.options.has_correlations
        constants, means, whitening = map(for_kernel, (constants, means, whitening))
        kernels.expect(self.points.addresses, constants, means, whitening, full, shares)
        named = zip(_numbered("component", means), shares, strict=True)
        self._show(sums, [Measure([label], share) for label, share in named], shares.argmax(axis=0))
        if "pairs" in sums:
            sums.add("pairs", overlaps(self.rows, self._sides, self._sides, self.min_count))

    def _whole_people(self, mass: Floats, shares: Floats) -> Integers:
        """Count each person as their largest responsibility, which is at most 1.

        A component that passes the small-cell rule then has no one who dominates its weights.
        """
        if self.rows.people is not None:
            largest = np.zeros((len(shares), code_count(self.rows.people)))
            for target, share in zip(largest, shares, strict=True):
                np.maximum.at(target, self.rows.people, share)
            mass = largest.sum(axis=1)
        return np.nan_to_num(mass + 1e-9).astype(np.int64)


def _numbered(kind: str, centres: Floats) -> list[str]:
    fit = zlib.crc32(centres.tobytes())
    return [f"{kind} {number + 1} of fit {fit:08x}" for number in range(len(centres))]
