"""A site's sums for a Cox model."""

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import Disclosure, Value, step
from trefed.clients.parts import Held
from trefed.clients.regression.family import at
from trefed.clients.survival.baseline import Baseline
from trefed.clients.survival.hazards import BETA, FINAL, HazardsClient
from trefed.options.survival import CoxOptions
from trefed.stats.survival.concordance import pair_totals
from trefed.stats.survival.risk_sets import RiskSets


class CoxClient(HazardsClient[CoxOptions, RiskSets]):
    """Only its `baseline` tells of any one time."""

    baseline = Held(Baseline)
    disclosure = Disclosure(
        rounds="4 to 7, and up to 100 if the fit is hard",
        risks=(
            "The score and information reflect the events in each level of a term, and the two-way "
            "tables of separate terms, whose cells may be small.",
            "Without `times` strata are not cells, as nothing is released about any one of them.",
        ),
    )

    def sets_of(self, rows: slice | Integers, stand_for: Floats | None = None) -> RiskSets:
        seen = self.follow_up.take(rows)
        strata = None if self.strata is None else self.strata[rows]
        return RiskSets(seen.stop, seen.event, seen.start, strata)

    @step(
        takes=BETA,
        releases={
            **FINAL,
            "pairs": Value("concordant less discordant pairs, and comparable pairs", (2,)),
            "pair_products": Value("cross-products of the units' shares of those", (2, 2)),
        },
        no_cells=True,
        trial=True,
    )
    def final(self, sums: Accumulator, parameters: Floats) -> None:
        """Evaluate the model, its concordance and its test of proportional hazards."""
        self.add_final(sums, parameters)
        pairs = pair_totals(self.sets, self.predictor(parameters), self.sorted_weights)
        sums.total("pairs", pairs)
        if self.frame.clusters is not None or self.episodes.bands:
            pairs = np.stack([np.bincount(self.units, line) for line in pairs])
        sums.gram("pair_products", pairs, at(self.unit_weights, slice(None)))
