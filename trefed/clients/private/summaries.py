"""The clients of `standardise`, `quantiles` and `describe` under differential privacy."""

import numpy as np

from trefed.arrays import Floats
from trefed.clients.base import BAD_REQUEST
from trefed.clients.declaration import Disclosure, Value, step
from trefed.clients.private.base import MOST_ROWS, VARIABLE, PrivateClient
from trefed.clients.private.clipping import ClippingAccumulator
from trefed.clients.summaries.standardise import save_scores
from trefed.errors import Refusal
from trefed.options.summaries import OUTLYING, DescribeOptions, QuantilesOptions, StandardiseOptions


class PrivateStandardiseClient(PrivateClient[StandardiseOptions]):
    """Adds the z-scores, which stay at the site."""

    disclosure = Disclosure(rounds="9")

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"columns": len(self.options.columns)}

    @step(
        takes={
            "mean": Value("the columns' noisy means", ("columns",)),
            "sd": Value("their noisy SDs", ("columns",)),
            "most_rows": MOST_ROWS,
        },
        releases={"outlying": Value(f"their rows more than {OUTLYING} SDs out", ("columns",))},
    )
    def z_scores(
        self, sums: ClippingAccumulator, mean: Floats, sd: Floats, most_rows: Floats
    ) -> None:
        """Compute each row's z-scores, which stay at the site, and count the large ones."""
        x = np.array([self.rows.number(variable) for variable in self.options.variables])
        z = (x - mean[:, None]) / sd[:, None]
        sums.total("outlying", (np.abs(z) > OUTLYING) * self.person_weights(most_rows))
        if self.options.save and self.workspace:
            scores = dict(zip(self.options.columns, z, strict=True))
            save_scores(self.workspace, self.rows.positions, scores)


class PrivateQuantilesClient(PrivateClient[QuantilesOptions]):
    """Releases only histograms."""

    disclosure = Disclosure(rounds="7")


class PrivateDescribeClient(PrivateClient[DescribeOptions]):
    """Adds the counts of groups and levels. A row is in one cell of each."""

    disclosure = Disclosure(rounds="4 for factors alone; with numbers, 10", usual=(4, 10))

    def dimensions(self) -> dict[str, int]:
        described = [self.rows.levels.get(name, []) for name in self.options.columns]
        sizes = {"groups": self.measured_groups, "cells": 1 + max(map(len, described))}
        return super().dimensions() | sizes

    @step(
        takes={"most_rows": MOST_ROWS},
        releases={"rows": Value("rows in each group", ("groups",))},
    )
    def group_sizes(self, sums: ClippingAccumulator, most_rows: Floats) -> None:
        """Count the rows in each group."""
        sums.binned(
            "rows", self.measured_series(self.measured_groups), self.person_weights(most_rows)
        )

    @step(
        takes={"variable": VARIABLE, "most_rows": MOST_ROWS},
        releases={"rows": Value("its missing rows and level counts", ("groups", "cells"))},
    )
    def factor(self, sums: ClippingAccumulator, variable: Floats, most_rows: Floats) -> None:
        """Count a factor's levels in each group."""
        node = self.measured_variable(variable)
        if node.label not in self.rows.levels:
            raise Refusal(BAD_REQUEST, "(variable)")
        cells = self.measured_series(self.measured_groups) * self.dimensions()["cells"]
        sums.binned("rows", cells + self.rows.codes(node) + 1, self.person_weights(most_rows))
