"""The result of `rates`. None is a figure that is withheld or undefined.

Rates and ratios are worked out from the figures that the gate released, so they give nothing back.
"""

import math
from collections.abc import Callable
from typing import Any, Self

from pydantic import computed_field

from trefed.arrays import Floats
from trefed.options.rates import STANDARDISED, RatesOptions
from trefed.results import words
from trefed.results.base import Blur, Cell, Record, Result, Table
from trefed.results.figures import Figure, Forest, Row
from trefed.results.kinds import Count, Estimated, Given
from trefed.results.noise import ROUND_TO, Noise
from trefed.results.tables import format_interval
from trefed.stats.summaries.poisson_sums import PoissonSum

ATTAINED_AGE = "attained age"
INFLUENCES = "a person's influence on each line's events, person-time and expected events"

# The noise's SD, in one person's influence. Events get what any count does.
_ON_EVENTS, _ON_TIME = 2.0, math.sqrt(1.5)
# The SD of the log of a noise's size as an interval shows it, since that is a figure too.
_DOUBT = 0.25
_ESP = "the 2013 European Standard Population (Eurostat 2013)"


class Interval(Record):
    """An estimate and its 95% limits."""

    estimate: Estimated[float]
    lower: Estimated[float]
    upper: Estimated[float]

    @classmethod
    def of(cls, total: PoissonSum | None) -> Self | None:
        """Return a rate's."""
        if total is None:
            return None
        lower, upper = total.limits()
        return cls(estimate=total.estimate, lower=lower, upper=upper)

    @classmethod
    def of_ratio(cls, total: PoissonSum | None, other: PoissonSum | None) -> Self | None:
        """Return that of a ratio of two rates."""
        if total is None or other is None or not other.estimate:
            return None
        lower, upper = total.limits_over(other)
        return cls(estimate=total.estimate / other.estimate, lower=lower, upper=upper)


class Standardised(Record):
    """A directly standardised rate, its variance, and the most that one event adds to it."""

    estimate: Estimated[float]
    variance: Estimated[float]
    heaviest: Estimated[float]

    def noisy(self, noise: Noise, events: float) -> Self:
        """Hide two people's `events` in the stratum where they weigh most."""
        on_rate, on_variance, on_size = noise.normal(3)
        sd, doubt = _ON_EVENTS * events * self.heaviest, math.exp(_DOUBT * on_size)
        variance = max(self.variance + sd * self.heaviest * on_variance, 0.0)
        return type(self)(
            estimate=max(self.estimate + sd * on_rate, 0.0),
            variance=variance + (sd * doubt) ** 2,
            heaviest=self.heaviest * doubt,
        )


class GroupRates(Record):
    """The people with some `levels`. Rates are events in `per` units of person-time.

    `events_noise` is the variance that blurring added to `events`. `time_noise` and
    `expected_noise` are the same for the logs of `person_time` and `expected`.
    """

    levels: Given[dict[str, str]]
    per: Given[float]
    events: Count[int | None]
    person_time: Estimated[float | None]
    expected: Estimated[float | None]
    standardised: Standardised | None
    events_noise: Given[float] = 0.0
    time_noise: Given[float] = 0.0
    expected_noise: Given[float] = 0.0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rate(self) -> Interval | None:
        """The crude rate."""
        return Interval.of(self.crude_sum())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def standardised_rate(self) -> Interval | None:
        """The directly standardised rate."""
        return Interval.of(self.standardised_sum())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def observed_to_expected(self) -> Interval | None:
        """The standardised ratio."""
        return Interval.of(self._events_over(self.expected, self.expected_noise))

    def crude_sum(self) -> PoissonSum | None:
        """Return the crude rate and its variance."""
        rate = self._events_over(self.person_time, self.time_noise)
        return None if rate is None else rate.times(self.per)

    def standardised_sum(self) -> PoissonSum | None:
        """Return the standardised rate and its variance."""
        found = self.standardised
        return PoissonSum(found.estimate, found.variance, found.heaviest) if found else None

    def _events_over(self, amount: float | None, noise: float) -> PoissonSum | None:
        if self.events is None or not amount:
            return None
        variance = self.events + self.events_noise + noise * self.events**2
        return PoissonSum(self.events, variance, 1.0).times(1 / amount)

    def noisy(self, noise: Noise, influences: Floats) -> Self:
        """Blur the standardised figures, and the crude ones if the noise covers them."""
        events, time, expected = influences
        own = noise.at("rates", sorted(self.levels.items()))
        changes: dict[str, Any] = {}
        if noise.covers():
            variance = (_ON_EVENTS * events) ** 2
            if self.events:
                changes["events"] = own.at("events").count(self.events, round(variance))
                # Where people have several events, how many is a figure too.
                doubt = math.exp(2 * _DOUBT * own.at("size").normal()) if events > 1 else 1.0
                changes["events_noise"] = float(variance * doubt + ROUND_TO**2 / 12)
            shown = _stretched(self.person_time, time, own.at("time"))
            changes["person_time"], changes["time_noise"] = shown
        shown = _stretched(self.expected, expected, own.at("expected"))
        changes["expected"], changes["expected_noise"] = shown
        if self.standardised:
            changes["standardised"] = self.standardised.noisy(own.at("standardised"), events)
        return self.model_copy(update=changes)


class RatesResult(Result):
    """`groups` has every combination of levels, with the last variable varying fastest.

    `has_thin_strata` says that a standardised figure weighs a stratum with few events or people.
    """

    options: RatesOptions
    overall: GroupRates
    groups: list[GroupRates]
    has_thin_strata: Given[bool]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rate_ratios(self) -> list[Interval | None]:
        """Each group's crude rate over the first group's."""
        return self._ratios(GroupRates.crude_sum)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def standardised_rate_ratios(self) -> list[Interval | None]:
        """Each group's standardised rate over the first group's."""
        return self._ratios(GroupRates.standardised_sum)

    def _ratios(self, rate: Callable[[GroupRates], PoissonSum | None]) -> list[Interval | None]:
        return [
            Interval.of_ratio(rate(group), rate(self.groups[0])) if k else None
            for k, group in enumerate(self.groups)
        ]

    @property
    def events(self) -> int | None:
        """The events in all."""
        return self.overall.events

    @property
    def lines(self) -> list[GroupRates]:
        """Each group, and then everyone."""
        return [*self.groups, self.overall]

    def small_parts(self, min_count: int) -> set[str]:
        if not all(line.events for line in self.lines):
            return {""}
        return {STANDARDISED} if self.has_thin_strata else set()

    def without_small(self, min_count: int) -> Self:
        return self.model_copy(update=self._changed(list(map(_without_zeros, self.lines))))

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        changes = super().blurred_fields(noise, blur)
        if not noise.covers(STANDARDISED):
            return changes
        pairs = zip(self.lines, noise.scales[INFLUENCES], strict=True)
        return changes | self._changed([line.noisy(noise, sizes) for line, sizes in pairs])

    @staticmethod
    def _changed(lines: list[GroupRates]) -> dict[str, Any]:
        return {"groups": lines[:-1], "overall": lines[-1]}

    def title(self) -> str:
        return f"{self.options.formula}  (rates{self._per})"

    @property
    def _per(self) -> str:
        return "" if self.options.per == 1 else f" per {self.options.per:,.10g}"

    def _measures(self) -> dict[str, dict[str, list[Interval | None]]]:
        """Return the estimates of each table, for each line."""
        options, lines = self.options, self.lines
        tables = {"rates": {"rate": [line.rate for line in lines]}}
        if options.standard is not None:
            rates = [line.standardised_rate for line in lines]
            tables["standardised_rates"] = {"standardised_rate": rates}
        if options.reference_rates is not None:
            ratios = [line.observed_to_expected for line in lines]
            tables["standardised_ratios"] = {"observed_to_expected": ratios}
        if len(self.groups) > 1:
            tables["rates"]["rate_ratio"] = [*self.rate_ratios, None]
            if options.standard is not None:
                tables["standardised_rates"]["rate_ratio"] = [*self.standardised_rate_ratios, None]
        return tables

    def _name(self, line: GroupRates) -> str:
        return self.labels.group(line.levels, " = ") or "overall"

    def tables(self) -> list[Table]:
        tables = []
        for name, measures in self._measures().items():
            amount = "expected" if name == "standardised_ratios" else "person_time"
            columns = ["group", "events", amount]
            rows: list[list[Cell]] = [
                [self._name(line), line.events, getattr(line, amount)] for line in self.lines
            ]
            for measure, found in measures.items():
                prefix = "ratio_" if measure == "rate_ratio" else ""
                columns += [measure, f"{prefix}lower", f"{prefix}upper"]
                for row, one in zip(rows, found, strict=True):
                    row += [one.estimate, one.lower, one.upper] if one else [None] * 3
            tables.append(Table(name, columns, rows))
        return tables

    def report_tables(self) -> list[Table]:
        """Return all the estimates side by side, as a paper has them."""
        options = self.options
        headings = {
            ("rates", "rate"): f"Rate{self._per}",
            ("rates", "rate_ratio"): "Rate ratio",
            ("standardised_rates", "standardised_rate"): f"Standardised rate{self._per}",
            ("standardised_rates", "rate_ratio"): "Standardised rate ratio",
            ("standardised_ratios", "observed_to_expected"): "Observed / expected",
        }
        time = f"Person-{options.time_unit}" if options.time_unit else "Person-time"
        columns = ["Group", "Events", time]
        rows: list[list[Cell]] = [
            [self._name(line), line.events, line.person_time] for line in self.lines
        ]
        for name, measures in self._measures().items():
            for measure, found in measures.items():
                columns.append(f"{headings[name, measure]} (95% CI)")
                texts = list(map(_text, found))
                if measure == "rate_ratio":
                    texts[0], texts[-1] = "reference", ""
                for row, text in zip(rows, texts, strict=True):
                    row.append(text)
        return [Table("rates_for_a_paper", columns, rows, heading="Rates, for a paper")]

    def figures(self) -> list[Figure]:
        titles = {
            "rates": f"Rate{self._per}",
            "standardised_rates": f"Standardised rate{self._per}",
            "standardised_ratios": "Observed / expected",
        }
        figures: list[Figure] = []
        for name, measures in self._measures().items():
            found = next(iter(measures.values()))
            rows = [
                Row(self._name(line), one.estimate, one.lower, one.upper)
                for line, one in zip(self.lines, found, strict=True)
                if one and one.lower > 0
            ]
            is_ratio = name == "standardised_ratios"
            if len(rows) > 1:
                rule = "" if is_ratio or not found[-1] else " The rule is at the overall rate."
                caption = f"{titles[name]} in each group, with 95% intervals.{rule}"
                null = found[-1].estimate if found[-1] and not is_ratio else None
                figures.append(Forest(name, caption, titles[name], rows, is_ratio, null=null))
        return figures

    def methods_text(self) -> str:
        options, labels = self.options, self.labels
        groups = [*map(labels.of, options.groups), *([ATTAINED_AGE] if options.by_age else [])]
        event = options.surv.event if options.surv else options.model.response
        parts = [
            f"calculated rates of {labels.of(event) if event else 'the event'}"
            + (f" by {words.listed(groups)}" if groups else "")
            + ", with exact Poisson intervals"
        ]
        strata = list(map(labels.of, options.stratifiers))
        strata += [f"{ATTAINED_AGE} ({', '.join(options.band_names)})"] if options.age else []
        if options.standard is not None:
            named = {"esp2013": _ESP, "cohort": "the whole cohort's person-time"}
            parts.append(
                f"standardised them directly over {words.listed(strata)} to "
                f"{named.get(str(options.standard), 'stated weights')}, with gamma intervals"
            )
        if options.reference_rates is not None:
            whose = "the whole cohort's" if options.reference_rates == "cohort" else "reference"
            where = words.listed(strata) if options.standard is None else "the same strata"
            parts.append(f"compared the events with those expected at {whose} rates for {where}")
        return "; ".join(parts)

    def notes(self) -> list[str]:
        options, notes = self.options, super().notes()
        if len(self.groups) > 1:
            notes.append(f"Rate ratios are to the first group, {self._name(self.groups[0])}.")
        if options.age and (options.age_bands[0] > 0 or options.age_limit is not None):
            limit = "" if options.age_limit is None else f" until {options.age_limit:g}"
            notes.append(f"Only time and events from age {options.age_bands[0]:g}{limit} count.")
        if options.standard == "esp2013":
            notes.append(f"The standard is {_ESP}, over the ages of the bands.")
        if any(line.events is None for line in self.lines):
            notes.append("– rests on no one or too few people (the min_count rule).")
        if options.standard is not None and any(
            line.events and not line.standardised for line in self.lines
        ):
            notes.append(
                "A group has no standardised rate if no one or too few people are at risk in one "
                "of its strata. Use wider bands, or compare observed with expected events."
            )
        if not options.surv or options.surv.start:
            notes.append(
                "Intervals take events to be independent. If people have several, they are too "
                "narrow: fit a Poisson glm with robust or clustered errors."
            )
        return notes


def _without_zeros(line: GroupRates) -> GroupRates:
    """Make a group with no events, or no people, look like one with a few."""
    changes = {name: getattr(line, name) or None for name in ("events", "person_time", "expected")}
    return line.model_copy(update=changes)


def _stretched(amount: float | None, influence: float, noise: Noise) -> tuple[float | None, float]:
    """Blur a sum of people's time, and say by what variance of its log. One person's is blank."""
    if not amount:
        return None, 0.0
    shift, doubt = noise.normal(2)
    sd = _ON_TIME * influence
    shown = amount + sd * float(shift)
    if shown < 2 * sd:
        return None, 0.0
    return shown, (sd * math.exp(_DOUBT * doubt) / shown) ** 2


def _text(found: Interval | None) -> Cell:
    if found is None:
        return None
    return format_interval(found.estimate, found.lower, found.upper, is_ratio=True)
