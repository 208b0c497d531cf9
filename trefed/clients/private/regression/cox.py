"""A site's clipped sums for a Cox model, in which small blocks of people are strata."""

import math
from functools import cached_property

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.clients.cells import factor_cells
from trefed.clients.declaration import Disclosure, Value, step
from trefed.clients.private.clipping import ClippingAccumulator
from trefed.clients.private.regression.row_wise import mapped
from trefed.clients.private.regression.survival import PrivateSurvivalClient
from trefed.clients.private.regression.units import EQUATIONS, FIT, REACH, add_scores
from trefed.data.declared import is_usable
from trefed.data.design import Design
from trefed.data.episodes import Episodes, at_exit, split
from trefed.data.follow_up import is_followed
from trefed.data.rows import Rows
from trefed.errors import AnalysisError
from trefed.options.survival import CoxOptions
from trefed.protocol import site_tag
from trefed.stats.regression.leverage import capping_weights
from trefed.stats.survival.risk_sets import PartialLikelihood, RiskSets

MAX_STRATA = 200
_MOST_BLOCKS = 2**31
# Beyond this, subtracting those who enter late from a risk set would leave no digits.
_WIDEST_PREDICTOR = 15.0
_SITES = Value("a checksum of each site's name", ("sites",))
_BY_STRATUM = ("sites", "strata")
BLOCKS = {"sites": _SITES, "blocks": Value("the number of blocks in each stratum", _BY_STRATUM)}


class PrivateCoxClient(PrivateSurvivalClient[CoxOptions]):
    """A risk set ties its people together, so no risk set reaches beyond a block.

    Each person draws a block independently of everyone else, from a number of blocks that the
    request sets. One more person then changes one block, so each sum moves by twice its bound.
    """

    disclosure = Disclosure(
        rounds="8",
        risks=("The number of people in each stratum at each site is released, with noise.",),
    )

    def valid(self, rows: Rows) -> Flags:
        valid = super().valid(rows) & is_followed(rows, self.options.surv)
        if self.options.is_time_varying:
            kept = np.flatnonzero(valid)
            episodes = split(rows.take(kept), self.options.clock())
            for item in self.options.inputs():
                valid[kept[episodes.row[~is_usable(episodes.rows, self.study, item)]]] = False
        return valid

    def _usable_rows(self, rows: Rows) -> Rows:
        return at_exit(super()._usable_rows(rows), self.options.clock())

    @cached_property
    def episodes(self) -> Episodes:
        """The spans of follow-up in which no term changes. All of a person's share one block."""
        return split(self.rows, self.options.clock())

    def event(self) -> Flags:
        return self.episodes.whole.event

    def dimensions(self) -> dict[str, int]:
        strata = math.prod(len(self.rows.levels[node.label]) for node in self.options.strata)
        if strata > MAX_STRATA:
            raise AnalysisError(f"privacy allows at most {MAX_STRATA} strata; merge some")
        sizes = super().dimensions()
        return sizes | {
            "strata": strata,
            "terms": sizes["columns"],
            "equations": sizes["columns"] - 1,
        }

    @cached_property
    def _strata(self) -> Integers:
        return factor_cells(self.episodes.rows, self.options.strata)[0].astype(np.int64)

    @cached_property
    def _homes(self) -> Integers:
        """The stratum of each person's first episode, among whose blocks they draw."""
        return self._strata[np.unique(self.people[self.episodes.row], return_index=True)[1]]

    @cached_property
    def _split_design(self) -> tuple[Floats, Floats | float]:
        """The episodes' scaled design, and their offsets."""
        if not self.episodes.bands:
            return self.scaled, self.design.offset_at()
        design = Design(self.episodes.rows, self.options.model.predictors)
        return self.scaled_to_bounds(design), design.offset_at()

    def _own_line(self, sites: Floats) -> Flags:
        """Mark this site's line of a request. At most one is marked."""
        own = sites == site_tag(self.rows.site)
        return np.asarray(own & (np.cumsum(own) == 1))

    @step(takes={"sites": _SITES}, releases={"people": Value("people", _BY_STRATUM)})
    def strata(self, sums: ClippingAccumulator, sites: Floats) -> None:
        """Count the people in each stratum at each site, to size the blocks."""
        for line in np.flatnonzero(self._own_line(sites)):
            places = line * self.dimensions()["strata"] + self._homes[self.people]
            sums.binned("people", places, 1 / np.bincount(self.people)[self.people])

    @step(
        takes={
            **FIT,
            "reach": REACH,
            **BLOCKS,
        },
        releases=EQUATIONS,
    )
    def newton(
        self,
        sums: ClippingAccumulator,
        whitening: Floats,
        beta: Floats,
        basis: Floats,
        mean_weight: Floats,
        reach: Floats,
        sites: Floats,
        blocks: Floats,
    ) -> None:
        """Evaluate the model at some coefficients."""
        (block, sets), strata = self.risk_sets(sites, blocks), self.dimensions()["strata"]
        if not len(sets):
            return
        scaled, offset = self._split_design
        z = self.in_coordinates(whitening, scaled)
        eta = np.clip(mapped(beta, z) + offset, -_WIDEST_PREDICTOR, _WIDEST_PREDICTOR)
        weights = self.weights[self.episodes.row] / mean_weight
        weights *= capping_weights(z[1:], np.ones(len(eta)), float(reach))
        fit = PartialLikelihood(sets, eta[sets.order], weights[sets.order], self.options.ties)
        x = mapped(basis, z[1:])[:, sets.order]
        add_scores(sums, x * fit.residuals(), block[sets.order])
        d, c, stratum = fit.stratum_factors(np.ascontiguousarray(x.T))
        sums.crossed("information", d, d * c, stratum // strata)

    def risk_sets(self, sites: Floats, blocks: Floats) -> tuple[Integers, RiskSets]:
        """Return each episode's block, and the risk sets within blocks and strata."""
        block = self._blocks(self._own_line(sites) @ blocks)[self.episodes.row]
        seen, strata = self.episodes.follow_up, self.dimensions()["strata"]
        sets = RiskSets(seen.stop, seen.event, seen.start, block * strata + self._strata)
        return block, sets

    def _blocks(self, counts: Floats) -> Integers:
        """Return each row's block, numbered from 0."""
        home = self._homes[self.people]
        counts = np.clip(np.nan_to_num(counts), 1, _MOST_BLOCKS)
        drawn = (self.draw("block") * counts[home]).astype(np.int64)
        return np.unique(home * _MOST_BLOCKS + drawn, return_inverse=True)[1]
