"""A mixed model's groups and random effects, as a site sees them."""

import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import Value, step
from trefed.clients.measures import Measure, arbitrary
from trefed.clients.parts import Part
from trefed.clients.regression.base import RegressionClient
from trefed.clients.regression.family import at
from trefed.data.design import Design
from trefed.data.rows import code_count, middle
from trefed.errors import Reason, Refusal
from trefed.formula.random_effects import RandomLayout
from trefed.formula.terms import Term
from trefed.options.mixed import MixedOptions
from trefed.stats.clustered.covariances import Covariances

CROSSED = Reason(
    "crossed_effects",
    "the groups of {subject} are crossed, not nested. Crossed effects tie groups together, so the "
    "likelihood is no longer a sum over groups. If the inner ids start again in each outer group, "
    "write (1 | outer/inner); or make one of them a fixed effect",
)
GROUPS_ARE_NOT_CELLS = (
    "Groups are not cells. The sums change with the variances by group size, so a "
    "coordinator that tries many values could solve for the means of a group whose size "
    "is unique, or of each site if site is a group."
)
ROOT = {"root": Value("square root of the random effects' covariance", ("covariances",))}


class RandomTerms(Part[MixedOptions]):
    """A random intercept for `site` is one more level, with one group here.

    It is integrated out like the others, before masking.
    """

    client: RegressionClient[MixedOptions]
    keeps: ClassVar[Mapping[str, Value]] = {
        "effect_centre": Value("pooled means of the random effects' columns", ("effects",)),
        "effect_rotation": Value("a rotation that standardises them", ("effects", "effects")),
    }

    @cached_property
    def layout(self) -> RandomLayout:
        """The random effects' columns."""
        return RandomLayout(self.options.groupings, self.rows.levels)

    @cached_property
    def covariances(self) -> Covariances:
        """The parameters of their covariance."""
        return Covariances(self.layout.sizes)

    def dimensions(self) -> dict[str, int]:
        """`effect_moments` is a constant plus the effects."""
        return {
            "groupings": len(self.layout.spans),
            "effects": len(self.layout.names),
            "effect_moments": 1 + len(self.layout.names),
            "covariances": len(self.covariances),
        }

    def terms(self) -> list[Term]:
        """The slopes' terms."""
        return [term for block in self.options.blocks for term in block.terms]

    def measures(self) -> Iterator[Measure]:
        """Twice the groups, less the rows, counts the singles among pairs, or the reverse.

        Larger groups give no count of people, so arbitrary amounts keep them apart.
        """
        for grouping in self.options.groupings:
            codes = self._codes(grouping.ids)
            sizes = np.bincount(codes)[codes]
            label = f"the singles and pairs of {grouping.label}"
            apart = arbitrary(self.rows.positions, zlib.crc32(label.encode()))
            yield Measure([label], np.asarray(np.where(sizes <= 2, sizes, apart), float))

    @step(releases={})
    def few_groups(self, sums: Accumulator) -> None:
        """Hear that the fit could be solved for each group's own figures. No sum leaves."""
        for grouping in self.options.groupings:
            codes = self._codes(grouping.ids)
            is_small = self.rows.people_by(codes, code_count(codes)) < self.min_count
            small = np.where(is_small[codes], 0, -1)
            sums.shows([Measure([f"the small groups of {grouping.label}"], groups=small)])

    @step(
        releases={
            "gram": Value(
                "sums and cross-products of the random effects' columns",
                ("effect_moments", "effect_moments"),
            ),
            "groups": Value("groups at each level", ("groupings",), bits=0),
        },
        no_cells=True,
    )
    def random_effects(self, sums: Accumulator) -> None:
        """Pool what standardises the random effects, and count the groups."""
        frame = self.client.frame
        centre = middle(self._columns(frame.sample(255)))
        for rows in sums.blocks(len(self.rows), len(centre)):
            z = self._columns(rows) - centre[:, None]
            sums.gram("gram", np.vstack([np.ones(z.shape[1]), z]), at(frame.weights, rows))
        sums.uncentre("gram", centre)
        counts = {level: code_count(codes) for level, codes in self._levels.items()}
        sums.add("groups", np.array([counts[level] for level in sorted(counts)]))
        if frame.weights is not None:
            sums.weighs_rows(frame.weights)

    @property
    def spans(self) -> list[slice]:
        """Each level's effects, innermost first."""
        return [self.layout.spans[level] for level in self._levels]

    @property
    def innermost(self) -> Integers:
        """Each row's innermost group."""
        return next(iter(self._levels.values()))

    @cached_property
    def parents(self) -> list[Integers]:
        """Each group's parent, for every level but the outermost. They never fall."""
        return [_parents(inner, outer) for inner, outer in pairwise(self._levels.values())]

    def on_path(self, rows: slice) -> Floats:
        """Return some rows of the standardised effects, in the order of `spans`."""
        rotation = np.vstack([self.client.handed("effect_rotation")[span] for span in self.spans])
        centred = self._columns(rows) - self.client.handed("effect_centre")[:, None]
        return np.asarray(rotation @ centred)

    def _columns(self, rows: slice | Integers) -> Floats:
        return np.vstack([design.block(rows) for design in self._designs])

    @cached_property
    def _designs(self) -> list[Design]:
        return [Design(self.rows, block) for block in self.options.blocks]

    @cached_property
    def _levels(self) -> dict[int, Integers]:
        """Each row's group, by the grouping's position, innermost first.

        The data alone say which lies within which. Groups are numbered so that those with the
        same parent are next to each other.
        """
        groupings = self.options.groupings
        codes = [self._codes(grouping.ids) for grouping in groupings]
        order = sorted(range(len(codes)), key=lambda level: code_count(codes[level]))
        for outer, inner in pairwise(order):
            parents = _parents(codes[inner], codes[outer])
            if (parents[codes[inner]] != codes[outer]).any():
                names = f"'{groupings[outer].label}' and '{groupings[inner].label}'"
                raise Refusal(CROSSED, names)
            codes[inner] = parents.argsort(kind="stable").argsort()[codes[inner]]
        return {level: codes[level] for level in reversed(order)}

    def _codes(self, ids: Term) -> Integers:
        codes = self.rows.groups(ids[0])
        for other in map(self.rows.groups, ids[1:]):
            codes = np.unique(codes * code_count(other) + other, return_inverse=True)[1]
        return codes


def _parents(inner: Integers, outer: Integers) -> Integers:
    """Return the outer group of one of each inner group's rows."""
    parents = np.empty(code_count(inner), np.int64)
    parents[inner] = outer
    return parents
