"""The Strategy of `quantiles`."""

import numpy as np

from trefed.arrays import Floats
from trefed.errors import AnalysisError
from trefed.formula.inputs import SITE
from trefed.formula.literals import level_name
from trefed.options.search import own_searches
from trefed.options.summaries import QuantilesOptions
from trefed.results.quantiles import ColumnQuantiles, QuantilesResult
from trefed.strategies.base import SumStrategy
from trefed.strategies.levels import Offers
from trefed.strategies.quantile_search import Searcher
from trefed.strategies.rounds import Rounds


class QuantilesStrategy(SumStrategy[QuantilesOptions, QuantilesResult]):
    """Searches for every column, probability and group in the same rounds."""

    def rounds(self, offers: Offers) -> Rounds[QuantilesResult]:
        for probability in {0.0, 1.0}.intersection(self.options.probabilities):
            raise AnalysisError(
                f"the {'maximum' if probability else 'minimum'} of "
                f"{', '.join(map(repr, self.options.columns))} may be one person's value (the "
                "min_count rule); ask for a probability nearer 0.5"
            )
        return super().rounds(offers)

    def solve(self) -> Rounds[QuantilesResult]:
        options = self.options
        ((number, search),) = own_searches(options).items()
        groups = self.levels[options.by] if options.by else []
        names = [
            f"'{variable.label}'" + ("" if k is None else f" where {options.by} is '{groups[k]}'")
            for variable, k in search.series(self.levels)
        ]
        searcher = Searcher(self.study, number, search, self.levels)
        yield from searcher.begin()
        for name, size in zip(names, searcher.sizes, strict=True):
            if not size > 0:
                people = "no rows" if size == 0 else "too few people (the min_count rule)"
                raise AnalysisError(f"{people} have a value of {name}")

        places = searcher.places(options.probabilities)
        refused = ~searcher.allows(places)
        if not refused.any():
            values = (yield from searcher.quantiles(places)).values
            refused = np.isnan(values)
        for series, k in np.argwhere(refused):
            raise AnalysisError(
                f"too few people lie beyond the {options.probabilities[k]} quantile of "
                f"{names[series]} (the min_count rule{self._alone_rule()}); ask for a probability "
                "nearer 0.5, or widen the cohort"
            )

        keys = list(map(level_name, options.probabilities))
        found = [dict(zip(keys, row, strict=True)) for row in values.tolist()]
        step = max(len(groups), 1)
        counts = self._shown(searcher.sizes.reshape(-1, step), searcher.min_count)
        parts = [
            ColumnQuantiles(
                quantiles=dict(zip(options.columns, found[k::step], strict=True)),
                counts=dict(zip(options.columns, counts[k::step], strict=True)),
            )
            for k in range(step)
        ]
        if groups:
            return QuantilesResult(**self.common(), groups=dict(zip(groups, parts, strict=True)))
        return QuantilesResult(**self.common(), **dict(parts[0]))

    def _shown(self, sizes: Floats, min_count: int) -> list[int | None]:
        """Hide each count, by column and group, that is a few short of a known number of rows."""
        in_all, in_group = self.n - sizes.sum(axis=1, keepdims=True), sizes.max(axis=0) - sizes
        hidden = ((in_all > 0) & (in_all < min_count)) | ((in_group > 0) & (in_group < min_count))
        return [None if h else int(size) for h, size in zip(hidden.flat, sizes.flat, strict=True)]

    def _alone_rule(self) -> str:
        pooled = len(self.sites) != 2 and self.study.secure_aggregation
        pooled &= SITE not in self.study.columns(self.options)
        return "" if pooled else ", which each site must meet alone in this study"
