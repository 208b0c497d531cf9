"""The Strategy of `describe`."""

from collections.abc import Sequence

import numpy as np

from trefed.arrays import AnyArray, Floats
from trefed.options.search import own_searches
from trefed.options.summaries import QUARTILES, DescribeOptions
from trefed.privacy.masking import Totals
from trefed.results import blanks
from trefed.results.describe import Counts, DescribeResult, Factor, Number, Spread
from trefed.stats.summaries.means import (
    difference_of_means,
    difference_of_shares,
    mean_and_sd,
    weighted_mean_and_sd,
)
from trefed.strategies.base import SumStrategy
from trefed.strategies.opening.levels import Offers
from trefed.strategies.quantile_search import Searcher
from trefed.strategies.rounds import Rounds, ask, each, together


class DescribeStrategy(SumStrategy[DescribeOptions, DescribeResult]):
    """One round counts and sums every column by group, and begins the search for the quartiles.

    Each figure has a line for each group and then one for all rows. A number's is made
    from the groups', so it is withheld whenever one of theirs is. Weighted sums travel in the same
    round as the unweighted ones, which give the balance before weighting.
    """

    withholds_rare_values = True
    _dates: set[str]
    _approximate: Sequence[str] = ()

    def rounds(self, offers: Offers) -> Rounds[DescribeResult]:
        self._dates = {k for site in offers.values() for k, v in site.items() if v.kind == "date"}
        return super().rounds(offers)

    def solve(self) -> Rounds[DescribeResult]:
        names = self.options.columns
        (groups, *answers), weighted, quartiles = yield from together(
            each(self._asks("")),
            each(self._asks("weighted_") if self.options.weights else []),
            self._quartiles(),
        )
        totals = dict(zip(names, answers, strict=True))
        sizes = groups["rows"]
        columns = {
            name: self._factor(name, totals[name]["rows"], sizes)
            if name in self.levels
            else self._number(name, totals[name], sizes, quartiles[position])
            for position, name in enumerate(names)
        }
        by_group = dict(zip(self._groups, map(int, sizes), strict=False))
        *within, everyone = map(int, groups["people"])
        people = None if everyone == self.n else [everyone, *within[: len(by_group)]]
        result = DescribeResult(
            **self.common(),
            groups=by_group,
            people=people,
            columns=columns,
            approximate=list(self._approximate),
        )
        return self._with_weights(result, totals, *weighted) if weighted else result

    def _asks(self, prefix: str) -> list[Rounds[Totals]]:
        kinds = ["factor" if name in self.levels else "number" for name in self.options.columns]
        columns = [ask(prefix + kind, column=position) for position, kind in enumerate(kinds)]
        return [ask(prefix + "groups"), *columns]

    def _with_weights(
        self, result: DescribeResult, plain: dict[str, Totals], groups: Totals, *answers: Totals
    ) -> DescribeResult:
        """Put weighted figures beside the unweighted ones, or in their place."""
        weight, squares, fourth = self._overall_first(groups["powers"]).T
        self.scales["effective sizes"] = effective = weight**2 / squares
        self.scales["errors of effective sizes"] = np.sqrt(fourth) / squares
        columns = {
            name: self._weighted_factor(column, totals["weight"], weight)
            if isinstance(column, Factor)
            else self._weighted_number(name, column, plain[name]["moments"][:, 0, 0], totals)
            for (name, column), totals in zip(result.columns.items(), answers, strict=True)
        }
        is_sampled = self.options.weight_type == "sampling"
        changes = {
            "columns": columns,
            "total_weights": weight.tolist(),
            "effective_sizes": effective.tolist() if is_sampled else None,
        }
        return result.model_copy(update=changes)

    def _overall_first(self, by_group: AnyArray) -> AnyArray:
        """Return a line for all the rows, and then one for each level of `by`."""
        return np.roll(with_total(by_group), 1, axis=0)[: 1 + len(self._groups)]

    def _weighted_number(self, name: str, column: Number, rows: Floats, totals: Totals) -> Number:
        known = ~np.isnan(totals["squares"] + rows)
        moments = np.zeros((len(known), 2, 2), object)
        moments[known] = totals.exact("moments", known)
        counts = self._overall_first(rows) if self.options.weight_type == "sampling" else None
        figures = np.column_stack(weighted_mean_and_sd(self._overall_first(moments), counts))
        figures[self._overall_first(~known) > 0] = np.nan
        with np.errstate(invalid="ignore"):
            weight = self._overall_first(totals["moments"][:, 0, 0])
            self.scales[f"effective sizes of {name}"] = weight**2 / self._overall_first(
                totals["squares"]
            )
        parts = [
            part.model_copy(
                update={"unweighted_mean": part.mean, "unweighted_sd": part.sd}
                | _known(("mean", "sd"), line)
            )
            for part, line in zip(column.parts, figures, strict=True)
        ]
        return column.with_parts(parts, difference_of_means(*figures[1:].T), column.smd)

    def _weighted_factor(self, column: Factor, cells: Floats, weight: Floats) -> Factor:
        levels = tuple(column.overall.levels)
        cells = np.roll(cells[:, 1 : len(levels) + 2], 1, axis=0)
        parts = [
            part.model_copy(update={"shares": _known(levels, line[1:] / whole)})
            for part, line, whole in zip(column.parts, cells, weight, strict=True)
        ]
        return column.with_parts(parts, difference_of_shares(cells[1:]), column.smd)

    @property
    def _groups(self) -> list[str]:
        return self.levels[self.options.group_label] if self.options.by else []

    def _quartiles(self) -> Rounds[Floats]:
        """The sites withhold the counts of a series wherever they withhold its moments."""
        is_number = [name not in self.levels for name in self.options.columns]
        wanted = np.repeat(np.array(is_number)[:, None], len(self._groups) + 1, axis=1)
        quartiles = np.full((*wanted.shape, len(QUARTILES)), np.nan)
        if wanted.any() and not self.options.weights:
            ((number, search),) = own_searches(self.options).items()
            series = np.flatnonzero(wanted).tolist()
            searcher = Searcher(self.study, number, search, self.levels, series)
            yield from searcher.begin()
            found = yield from searcher.quantiles(searcher.places(QUARTILES))
            quartiles[wanted] = found.values
            rough = np.nonzero(wanted)[0][found.approximate.any(axis=1)]
            self._approximate = [self.options.columns[k] for k in np.unique(rough)]
            yield from searcher.show()
            self.scales |= searcher.scales()
        return quartiles

    def _number(self, name: str, totals: Totals, sizes: Floats, quartiles: Floats) -> Number:
        shown = ~np.isnan(totals["moments"][:, 0, 0])
        moments = totals.exact("moments", shown)
        means, sds = np.full((2, len(shown) + 1), np.nan)
        _, means[:-1][shown], sds[:-1][shown] = mean_and_sd(moments)
        if shown.all():
            _, means[-1], sds[-1] = mean_and_sd(moments.sum(axis=0))
        missing = with_total(totals["missing"])
        lines = np.column_stack([with_total(sizes) - missing, missing, means, sds])
        lines = np.hstack([lines[-len(quartiles) :], quartiles])
        return self.number_from(lines, is_date=name in self._dates)

    def number_from(self, lines: Floats, *, is_date: bool) -> Number:
        """Describe a number, given what `_spread` takes for each group and then for all."""
        spreads = list(map(_spread, lines))
        return Number(
            is_date=is_date,
            overall=spreads[-1],
            groups=dict(zip(self._groups, spreads, strict=False)),
            smd=blanks.figure(difference_of_means(lines[:-1, 2], lines[:-1, 3])),
        )

    def _factor(self, name: str, counts: Floats, sizes: Floats) -> Factor:
        levels = self.levels[name]
        counts = counts if self.options.by else with_total(counts)
        return self.factor_from(levels, counts[:, : len(levels) + 2], sizes)

    def factor_from(self, levels: list[str], counts: Floats, sizes: Floats) -> Factor:
        """Describe a factor, given missing rows, unnamed levels and levels, by group and in all."""
        figures = [
            Counts(
                n=blanks.count(size - line[0]),
                missing=blanks.count(line[0]),
                unnamed=blanks.count(line[1]),
                levels=dict(zip(levels, map(blanks.count, line[2:]), strict=True)),
            )
            for line, size in zip(counts, with_total(sizes), strict=True)
        ]
        return Factor(
            overall=figures[-1],
            groups=dict(zip(self._groups, figures, strict=False)),
            smd=blanks.figure(difference_of_shares(counts[:-1, 1:])),
        )


def with_total(by_group: Floats) -> Floats:
    """Add a line for all the groups."""
    return np.concatenate([by_group, by_group.sum(axis=0, keepdims=True)])


def _known(names: tuple[str, ...], values: Floats) -> dict[str, float | None]:
    return {k: blanks.figure(v) for k, v in zip(names, values.tolist(), strict=True)}


def _spread(line: Floats) -> Spread:
    n, missing = map(blanks.count, line[:2])
    mean, sd, q1, median, q3 = map(blanks.figure, line[2:])
    return Spread(n=n, missing=missing, mean=mean, sd=sd, q1=q1, median=median, q3=q3)
