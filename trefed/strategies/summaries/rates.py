"""The Strategy of `rates`."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from trefed.arrays import Flags, Floats
from trefed.errors import AnalysisError
from trefed.formula.syntax import Node
from trefed.options.rates import RatesOptions
from trefed.privacy.masking import Totals
from trefed.results import blanks
from trefed.results.noise import FEWEST
from trefed.results.rates import ATTAINED_AGE, INFLUENCES, GroupRates, RatesResult, Standardised
from trefed.stats.summaries.standard_populations import european_standard
from trefed.strategies.base import SumStrategy
from trefed.strategies.rounds import Rounds, ask, together


class RatesStrategy(SumStrategy[RatesOptions, RatesResult]):
    """One round pools the events d and person-time T of each group in each stratum.

    With the standard's shares w, a directly standardised rate is Σ w·d/T. With reference rates
    r, the expected events are Σ r·T. The cohort's own w and r are those of all the groups together.
    """

    def solve(self) -> Rounds[RatesResult]:
        table, rule = yield from together(ask("table"), ask("threshold"))
        enough = round(rule["threshold"][0] / rule["threshold"][1])
        events, time = table["events"], table["time"]
        if not time[-1].sum() > 0:
            raise AnalysisError(
                "no person-time can be shown: too few people have any (the min_count rule), or a "
                "few have nearly all of it (the max_dominance rule); check the times and any ages"
            )
        if self._spares_few(table["spared"], enough):
            self.scales[FEWEST] = np.array(float(enough))
        with np.errstate(invalid="ignore", divide="ignore"):
            sizes = np.sqrt(table["powers"][..., 1] / table["powers"][..., 0])
        sizes = np.fmax(sizes, sizes[-1])
        sizes[:, 0] = np.fmax(sizes[:, 0], 1.0)
        expected, on_expected = self._expected(table, sizes)
        self.scales[INFLUENCES] = np.column_stack([sizes[:, :2], on_expected])
        lines = [
            GroupRates(
                levels=levels,
                per=self.options.per,
                events=blanks.count(events[k].sum()),
                person_time=blanks.figure(time[k].sum()),
                expected=blanks.figure(expected[k]),
                standardised=standardised,
            )
            for k, (levels, standardised) in enumerate(
                zip([*self._groups(), {}], self._standardised(table, enough), strict=True)
            )
        ]
        return RatesResult(
            **self.common(),
            overall=lines[-1],
            groups=lines[:-1],
            has_thin_strata=self._has_thin_strata(table, enough),
        )

    def _spares_few(self, spared: Floats, enough: int) -> bool:
        """Where everyone has the event it must look the same, unless the formula says they do."""
        surv = self.options.surv
        if surv is None or enough == 1:
            return False
        return bool(((spared < enough) & ((spared > 0) | (surv.event is not None))).any())

    def _groups(self) -> list[dict[str, str]]:
        factors = {node.label: self.levels[node.label] for node in self.options.groups}
        if self.options.by_age:
            factors[ATTAINED_AGE] = self.options.band_names
        combinations = product(*factors.values()) if factors else []
        return [dict(zip(factors, levels, strict=True)) for levels in combinations]

    def _has_thin_strata(self, table: Totals, enough: int) -> bool:
        """A stratum with no events counts too, or blurring would tell it from one with a few."""
        options, at_risk = self.options, table["at_risk"]
        if not options.standardises:
            return False
        cases = table["cases"] if options.standard is not None else table["cases"][-1]
        weighs_events = options.standard is not None or options.reference_rates == "cohort"
        has_few: Flags = (at_risk > 0) & (at_risk < enough)
        return bool(has_few.any() or (weighs_events and (cases < enough).any()))

    def _standardised(self, table: Totals, enough: int) -> list[Standardised | None]:
        standard, time = self.options.standard, table["time"]
        if standard is None:
            return [None] * len(time)
        if standard == "cohort":
            people = time[-1]
        elif standard == "esp2013":
            people = np.array(european_standard(self.options.edges))
        else:
            people = np.array(self._stated("standard", standard, self.options.stratifiers))
        counts = people > 0
        shares = self.options.per * people[counts] / people.sum()
        is_known = (table["at_risk"][:, counts] >= enough).all(axis=1)
        cases = table["cases"][:, counts].sum(axis=1)
        is_known &= (cases >= enough) | ((cases == 0) & (enough == 1))
        return [
            _weighed(table["events"][k, counts], shares / time[k, counts]) if known else None
            for k, known in enumerate(is_known)
        ]

    def _expected(self, table: Totals, sizes: Floats) -> tuple[Floats, Floats]:
        """Return each line's expected events, and how far one person may move them."""
        reference, time = self.options.reference_rates, table["time"]
        if reference is None:
            return np.full(len(time), np.nan), np.zeros(len(time))
        if reference == "cohort":
            rates = table["events"][-1] / np.where(time[-1] > 0, time[-1], np.inf)
            return np.append(time[:-1] @ rates, np.nan), 2 * sizes[:, 0]
        stated = self._stated("reference_rates", reference, self.options.stratifiers)
        rates = np.array(stated) / self.options.per
        return time @ rates, sizes[:, 2] * rates.max()

    def _stated(self, name: str, table: Any, strata: Sequence[Node]) -> list[float]:
        """Put a study's numbers in the order of the strata."""
        if not strata:
            return list(table) if self.options.age else [table]
        factor, levels = strata[0].label, self.levels[strata[0].label]
        for level in levels:
            if level not in table:
                raise AnalysisError(f"{name} has nothing for the level '{level}' of '{factor}'")
        for level in table:
            if name == "standard" and level not in levels:
                raise AnalysisError(
                    f"standard weighs the level '{level}' of '{factor}', which no row has"
                )
        return [x for level in levels for x in self._stated(name, table[level], strata[1:])]


def _weighed(events: Floats, weights: Floats) -> Standardised:
    return Standardised(
        estimate=float(weights @ events),
        variance=float(weights**2 @ events),
        heaviest=weights.max(),
    )
