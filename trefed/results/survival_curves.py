"""Survival curves and incidence rates."""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, Literal, Self

import numpy as np
from pydantic import computed_field
from scipy.special import gammaincinv

from trefed.options.survival import TIME_AT_RISK, SurvivalCurvesOptions, weighted_events_label
from trefed.results import words
from trefed.results.base import Blur, Cell, Record, Result, Table
from trefed.results.figures import MOST_COLOURS, Chart, Figure, Line, Scale
from trefed.results.fitted import table_of_tests
from trefed.results.hypotheses import JointTest
from trefed.results.kinds import Count, Estimated, Given, OwnValue
from trefed.results.noise import COUNT_VARIANCE, Noise
from trefed.results.regression import Coefficient, critical_value, wald

_RARE = 0.2
_LIMITS = ["2.5%", "97.5%"]
_WEIGHTED = {"weighted_events": "weighted events", "weighted_person_time": "weighted person-time"}


class Estimate(Record):
    """An estimate with its 95% interval."""

    estimate: float
    std_error: float | None = None
    lower: float | None = None
    upper: float | None = None

    @classmethod
    def of_survival(cls, estimate: float, std_error: float) -> Self:
        """Add limits from the log(-log) scale, which stay within 0 to 1."""
        spread = critical_value(0.95, None) * std_error / (estimate * -math.log(estimate))
        lower, upper = (estimate ** math.exp(min(side * spread, 700)) for side in (1, -1))
        return cls(estimate=estimate, std_error=std_error, lower=lower, upper=upper)

    @classmethod
    def of_rate(cls, estimate: float, std_error: float) -> Self:
        """Add the exact limits of the Poisson count that has this relative error."""
        events = (estimate / std_error) ** 2
        lower, upper = gammaincinv([events, events + 1], [0.025, 0.975]) * estimate / events
        return cls(estimate=estimate, std_error=std_error, lower=lower, upper=upper)

    @classmethod
    def of_mean(cls, estimate: float, std_error: float) -> Self:
        """Add normal limits."""
        reach = critical_value(0.95, None) * std_error
        lower, upper = max(estimate - reach, 0.0), estimate + reach
        return cls(estimate=estimate, std_error=std_error, lower=lower, upper=upper)

    def complement(self) -> Self:
        """Return one minus a chance."""
        ends = [
            None if x is None else round(1 - x, 15) for x in (self.estimate, self.upper, self.lower)
        ]
        return self.model_copy(update=dict(zip(("estimate", "lower", "upper"), ends, strict=True)))


class Difference(Record):
    """A group's restricted mean, or its time lost to a cause, less the first group's."""

    group: dict[str, str]
    reference: dict[str, str]
    cause: str | None
    difference: Coefficient


class Interval(Record):
    """The time after `start`, up to and including `stop`. What is withheld is None.

    `at_risk` is at its start, and `survival` at its stop. `events`, `person_time` and `rate` take
    in the withheld intervals just before it, back to `since`. Counts and `person_time` have no
    weights. With weights, `rate` is the ratio of the two weighted figures. A cause's curve has
    `incidence` in place of `survival`, and no person-time or rate.
    """

    start: Given[float]
    stop: Given[float]
    at_risk: Count[int | None]
    since: Given[float | None] = None
    events: Count[int | None] = None
    person_time: Estimated[float | None] = None
    rate: Estimated[Estimate | None] = None
    survival: Estimated[Estimate | None] = None
    weighted_events: Estimated[float | None] = None
    weighted_person_time: Estimated[float | None] = None
    incidence: Estimated[Estimate | None] = None

    @property
    def spared(self) -> Estimate | None:
        """The chance of not having had the curve's event."""
        return self.incidence.complement() if self.incidence else self.survival


class Curve(Record):
    """One group's estimates at the times asked for, and its totals over them all."""

    group: Given[dict[str, str]]
    rows: Count[int | None]
    events: Count[int | None]
    person_time: Estimated[float | None]
    rate: Estimated[Estimate | None]
    at_risk_at_end: Count[int | None]
    median: OwnValue[float | None]
    intervals: list[Interval]
    weighted_events: Estimated[float | None] = None
    weighted_person_time: Estimated[float | None] = None
    cause: Given[str | None] = None
    restricted_mean: Estimated[Estimate | None] = None
    time_lost: Estimated[Estimate | None] = None

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        """Noise goes on each step of the hazard, since one event moves every later time alike."""
        cause = [] if self.cause is None else [self.cause]
        own, intervals = noise.at(self.group, *cause), []
        hazard = noisy_hazard = added = 0.0
        labels = [
            weighted_events_label([*self.group.values(), *cause], i.stop) for i in self.intervals
        ]
        spreads = [_spread(i, own, label) for i, label in zip(self.intervals, labels, strict=True)]
        for k, (interval, sd) in enumerate(zip(self.intervals, spreads, strict=True)):
            changes = _noisy_rate(interval, own.at(k), sd)
            changes |= {"at_risk": interval.at_risk and noise.counted(interval.at_risk)}
            if (spared := interval.spared) and interval.events:
                step = -math.log(spared.estimate) - hazard
                shift, stretch = sd * own.at(k, "survival").normal(2)
                hazard, added = hazard + step, added + (step * sd) ** 2
                noisy_hazard += max(step, 1e-12) * math.exp(shift)
                error = (spared.std_error or 0.0) / spared.estimate
                error = math.sqrt(error**2 * math.exp(stretch) + added)
                survival = math.exp(-noisy_hazard)
                noisy = Estimate.of_survival(survival, survival * error)
                changes |= {"incidence": noisy.complement()} if cause else {"survival": noisy}
            intervals.append(interval.model_copy(update=changes))
        events = sum(interval.events or 0 for interval in self.intervals) or noise.min_count
        sd = own.among(events).share() / math.sqrt(events)
        if weights := [i.weighted_events for i in self.intervals if i.weighted_events]:
            # The heaviest person of any span is in the whole too.
            moves = np.multiply(weights, [one for one in spreads if one])
            sd = max(sd, moves.max() / sum(weights))
        median = self.median and self.median * math.exp(2 * sd * float(own.at("median").normal()))
        share = max(own.among(events).share(label=label) for label in labels)
        means = {
            name: mean and _noisy_mean(mean, own.at(name), share)
            for name, mean in (
                ("restricted_mean", self.restricted_mean),
                ("time_lost", self.time_lost),
            )
        }
        return _noisy_rate(self, own, sd) | means | {"intervals": intervals, "median": median}

    def with_noisy_time(self, noise: Noise) -> Self:
        """Blur the person-time and the rates alone."""
        own = noise.at(self.group)
        intervals = [
            interval.model_copy(update=_noisy_time(interval, own.at(k)))
            for k, interval in enumerate(self.intervals)
        ]
        return self.model_copy(update=_noisy_time(self, own) | {"intervals": intervals})

    @property
    def mean(self) -> Estimate | None:
        """The restricted mean, or for a cause the time lost."""
        return self.restricted_mean or self.time_lost

    @property
    def label(self) -> str:
        """Name the group."""
        return ", ".join(f"{name}={level}" for name, level in self.group.items()) or "all"

    @property
    def at_risk(self) -> dict[float, int | None]:
        """The number at risk just after each time that the curve has."""
        ending = {interval.stop: self.at_risk_at_end for interval in self.intervals[-1:]}
        return {interval.start: interval.at_risk for interval in self.intervals} | ending

    def line(self, label: str, *, rising: bool) -> Line:
        """Return the curve for a chart, or if it is `rising` one minus it."""
        known = [(part.stop, part.spared) for part in self.intervals if part.spared]
        times = [self.intervals[0].start, *(time for time, _ in known)]
        figures = np.array([[1.0] * 3, *(_cells(found) for _, found in known)], float).T
        estimates, lower, upper = (1 - figures[[0, 2, 1]] if rising else figures).tolist()
        return Line(label, times, estimates, lower, upper, style="marked")

    @property
    def interpolated(self) -> dict[float, float]:
        """Survival at each withheld time between two that are shown, at a constant hazard."""
        known = {i.start: 1.0 for i in self.intervals[:1]}
        known |= {i.stop: i.survival.estimate for i in self.intervals if i.survival}
        blank = [i.stop for i in self.intervals if not i.survival and i.stop < max(known)]
        if not blank:
            return {}
        logs = np.interp(blank, list(known), np.log(list(known.values())))
        return dict(zip(blank, np.exp(logs).tolist(), strict=True))


class SurvivalCurvesResult(Result):
    """A curve for each combination of levels that has rows, and for each of any causes.

    Results that were stored without an `estimator` are life tables.
    """

    options: SurvivalCurvesOptions
    estimator: Given[Literal["kaplan_meier", "aalen_johansen", "life_table"]] = "life_table"
    curves: list[Curve]
    log_rank: JointTest | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def differences(self) -> list[Difference]:
        """Compare each group's restricted mean with the first's. Groups are independent."""
        first: dict[str | None, Curve] = {}
        found = []
        for curve in self.curves:
            base = first.setdefault(curve.cause, curve)
            if base is not curve and curve.mean and base.mean:
                error = math.hypot(curve.mean.std_error or 0.0, base.mean.std_error or 0.0)
                gap = wald(curve.mean.estimate - base.mean.estimate, error, None)
                found.append(
                    Difference(
                        group=curve.group, reference=base.group, cause=curve.cause, difference=gap
                    )
                )
        return found

    def blurred_fields(self, noise: Noise, blur: Blur) -> dict[str, Any]:
        """One event moves the log-rank test most in the group that has fewest."""
        changes = super().blurred_fields(noise, blur)
        if not noise.covers(TIME_AT_RISK):
            return changes
        if not noise.covers():
            changes["curves"] = [curve.with_noisy_time(noise) for curve in self.curves]
        if self.log_rank:
            events = min(curve.events or noise.min_count for curve in self.curves)
            changes["log_rank"] = blur(self.log_rank, noise.whole().among(events))
        return changes

    def cause_label(self, cause: str | None) -> str:
        """Name a cause for a reader."""
        variable = self.options.written.event
        if cause is None or variable is None:
            return ""
        label = self.labels.level(variable, cause)
        return f"{self.labels.bare(variable)} {cause}" if label.isdigit() else label

    def label_of(self, curve: Curve) -> str:
        """Name a curve's group for a reader."""
        return self.labels.group(curve.group) or curve.label

    def methods_text(self) -> str:
        options, labels = self.options, self.labels
        by = f" by {words.listed(map(labels.of, options.groups))}" if options.groups else ""
        outcome, end = words.survival_outcome(options.written, labels), f"{options.grid[-1]:g}"
        text = f"estimated survival curves ({self.estimator_name}) for {outcome}{by}"
        if options.causes:
            causes = words.listed(map(self.cause_label, options.cause_names))
            text = (
                f"estimated the cumulative incidence ({self.estimator_name}) of {causes}{by}, "
                "allowing for competing risks"
            )
        if options.restricted_mean:
            what = "mean time lost to each cause" if options.causes else "restricted mean survival"
            text += f", with the {what} up to time {end}"
        if self.log_rank:
            text += f", and compared the groups up to time {end} by a log-rank test"
        return text

    def figures(self) -> list[Figure]:
        """Return the curves, in as many charts as it takes to give each a colour of its own.

        A rare outcome's would lie flat along the top, so they rise from zero on a shorter axis.
        """
        causes = dict.fromkeys(curve.cause for curve in self.curves)
        return [chart for cause in causes for chart in self._charts(cause)]

    def _charts(self, cause: str | None) -> list[Figure]:
        shown = [c for c in self.curves if c.cause == cause and any(i.spared for i in c.intervals)]
        found = [i.spared.estimate for curve in shown for i in curve.intervals if i.spared]
        rises = cause is not None or min(found, default=1) > 1 - _RARE
        what, axis = "Survival", Scale("Survival", including=[0, 1])
        if rises:
            what, axis = "One minus survival", Scale("Cumulative incidence", percent=True)
        if cause is not None:
            what = f"Cumulative incidence of {self.cause_label(cause)}"
            axis = Scale(what, percent=True)
        return [
            Chart(
                "survival" if cause is None else "incidence",
                f"{what} ({self.estimator_name}) with 95% intervals, at the marked times only.",
                [curve.line(self.label_of(curve), rising=rises) for curve in curves],
                Scale(self.labels.time(self.options.surv.time), including=self.options.grid),
                axis,
                at_risk=[curve.at_risk for curve in curves],
            )
            for first in range(0, len(shown), MOST_COLOURS)
            for curves in [shown[first : first + MOST_COLOURS]]
        ]

    def title(self) -> str:
        return f"{self.options.formula}  ({self.estimator_name})"

    @property
    def estimator_name(self) -> str:
        """The estimator in words."""
        if self.estimator == "life_table":
            return "life table"
        name = "Aalen-Johansen" if self.options.causes else "Kaplan-Meier"
        return f"weighted {name}" if self.options.weights else name

    def tables(self) -> list[Table]:
        tables = self._incidence_tables() if self.options.causes else self._survival_tables()
        if self.log_rank:
            tables.append(
                table_of_tests("log_rank", "test", {"log-rank": self.log_rank}, "Log-rank test")
            )
        return tables + self._mean_tables() if self.options.restricted_mean else tables

    def _incidence_tables(self) -> list[Table]:
        rows: list[list[Cell]] = [
            [*self._names(c), i.stop, *_cells(i.incidence), _error(i.incidence), i.since, i.events]
            for c in self.curves
            for i in c.intervals
        ]
        columns = ["group", "cause", "time", "incidence", *_LIMITS, "std. error", "since", "events"]
        groups: list[list[Cell]] = [
            [*self._names(c), c.rows, c.events, *_cells(c.intervals[-1].incidence)]
            for c in self.curves
        ]
        whole = ["group", "cause", "rows", "events", f"incidence by {self.options.grid[-1]:g}"]
        return [
            Table("incidence", columns, rows, "Cumulative incidence", minor=True),
            self._at_risk_table(),
            Table("groups", [*whole, *_LIMITS], groups),
        ]

    def _mean_tables(self) -> list[Table]:
        what = "mean time lost" if self.options.causes else "restricted mean"
        gaps = {(str(d.group), d.cause): d.difference for d in self.differences}
        rows: list[list[Cell]] = [
            [*self._names(c), *_cells(c.mean), gap.estimate, gap.lower, gap.upper, gap.p_value]
            for c in self.curves
            for gap in [gaps.get((str(c.group), c.cause), Coefficient())]
        ]
        names = ["group", "cause"] if self.options.causes else ["group"]
        columns = [*names, what, *_LIMITS, "difference", "difference 2.5%", "difference 97.5%", "p"]
        heading = f"{words.capitalised(what)} up to time {self.options.grid[-1]:g}"
        return [Table("restricted_means", columns, rows, heading)]

    def _at_risk_table(self) -> Table:
        times, groups = times_at_risk(self.curves), {self.label_of(c): c for c in self.curves}
        rows: list[list[Cell]] = [[name, *map(c.at_risk.get, times)] for name, c in groups.items()]
        columns = ["group", *(f"{time:.15g}" for time in times)]
        return Table("at_risk", columns, rows, "Numbers at risk", minor=True)

    def _names(self, curve: Curve) -> list[str]:
        return [self.label_of(curve), *filter(None, [self.cause_label(curve.cause)])]

    def _survival_tables(self) -> list[Table]:
        intervals = [(self.label_of(c), interval) for c in self.curves for interval in c.intervals]
        summed = {"events": "events", "person_time": "person-time"}
        summed |= _WEIGHTED if self.options.weights else {}
        sums = attrgetter(*summed)
        survival: list[list[Cell]] = [
            [
                self.label_of(c),
                i.stop,
                *_cells(i.survival),
                _error(i.survival),
                interpolated.get(i.stop),
            ]
            for c in self.curves
            for interpolated in [c.interpolated]
            for i in c.intervals
        ]
        rates: list[list[Cell]] = [
            [label, _since(i), i.stop, *sums(i), *_cells(i.rate)]
            for label, i in intervals
            if i.events is not None
        ]
        groups: list[list[Cell]] = [
            [self.label_of(c), c.rows, c.median, *sums(c), *_cells(c.rate)] for c in self.curves
        ]
        span, rate = ["group", "from", "to"], [*summed.values(), "rate", *_LIMITS]
        return [
            Table(
                "survival",
                ["group", "time", "survival", *_LIMITS, "std. error", "interpolated"],
                survival,
                minor=True,
            ),
            self._at_risk_table(),
            Table("rates", span + rate, rates, minor=True),
            Table("groups", ["group", "rows", "median", *rate], groups),
        ]

    def notes(self) -> list[str]:
        per, causes = self.options.per, self.options.causes
        what = "Incidence" if causes else "Survival"
        notes = [f"Rates are events in {per:,.15g} unit{'s' * (per != 1)} of person-time."]
        if causes:
            notes = [
                f"Every value of the cause but {self.options.censored!r} is a competing event."
            ]
        if self.options.log_rank and not self.log_rank:
            notes.append(
                "There is no log-rank test, since it needs two groups at risk together, and every "
                "group's events to be shown at the last time."
            )
        if self.options.weights:
            weighted = "Incidences" if causes else "Survival, medians and rates"
            notes.append(
                f"{weighted} are weighted by {self.options.weights}. Rows, "
                "events, person-time and numbers at risk are not, unless the heading says so."
            )
        if self.options.weight_type == "sampling":
            notes.append("Errors are robust, and treat the weights as known.")
        if self.estimator == "life_table":
            notes.append("This is a life-table estimate on a grid of times, not Kaplan-Meier.")
        about: dict[str, Callable[[Curve], bool]]
        if self.options.privacy:
            about = {"Noise hides those at risk before the last time": _ends_blank}
        else:
            guide = "" if causes else ". An interpolated value is only a guide"
            about = {
                f"{what} is blank at times with too few events between them and the next or last "
                f"one shown{guide}, so ask for fewer times": (
                    lambda curve: (
                        any(i.events is None for i in curve.intervals)
                        and any(i.events for i in curve.intervals)
                    )
                ),
                "Too few people with an event, or without one, to show any time": (
                    lambda curve: not any(i.events for i in curve.intervals)
                ),
                f"{what} is blank where it rests on too few people at risk. End `times` "
                "sooner, or with start times begin them later": (
                    lambda curve: any(i.events and not i.spared for i in curve.intervals)
                ),
                "A number at risk is blank where it, or the number censored that it implies, may "
                f"be small or zero. {what} stays at its last value once no one is at risk": (
                    lambda curve: None in curve.at_risk.values()
                ),
            }
        for wording, applies in about.items():
            if labels := [", ".join(self._names(c)) for c in self.curves if applies(c)]:
                notes.append(f"{wording} ({'; '.join(labels)}).")
        return super().notes() + notes


def times_at_risk(curves: Sequence[Curve]) -> list[float]:
    """Return the times at which any curve shows its number at risk."""
    return sorted({time for c in curves for time, count in c.at_risk.items() if count is not None})


def _spread(span: Interval, noise: Noise, label: str) -> float:
    """Return the noise's SD as a share of a span's hazard. Uneven weights make for more."""
    if not span.events:
        return 0.0
    error = 1 / math.sqrt(span.events)
    if span.weighted_events and span.rate and span.rate.std_error:
        error = max(error, span.rate.std_error / span.rate.estimate)
    return noise.among(span.events).share(label=label) * error


def _noisy_rate(span: Interval | Curve, noise: Noise, sd: float) -> dict[str, Any]:
    """Blur events and person-time, and work the rate out from what is then shown."""
    changes: dict[str, Any] = dict.fromkeys(["person_time", "rate", *_WEIGHTED])
    changes["events"] = events = span.events and noise.count(span.events)
    if not events or not span.events or not span.person_time or not span.rate:
        return changes
    stretch = math.exp(sd * noise.at("time").normal())
    changes["person_time"] = span.person_time * stretch
    if span.weighted_events and span.weighted_person_time:
        more, longer = np.exp(sd * noise.at("weighted").normal(2)).tolist()
        rate = span.rate.estimate * more / longer
        share = (span.rate.std_error or 0.0) / span.rate.estimate
        share *= math.exp(sd * noise.at("error").normal())
        return changes | {
            "weighted_events": span.weighted_events * more,
            "weighted_person_time": span.weighted_person_time * longer,
            "rate": Estimate.of_rate(rate, rate * math.sqrt(share**2 + 2 * sd**2)),
        }
    each = span.rate.estimate / span.events / stretch
    error = math.sqrt(events + COUNT_VARIANCE) * each
    return changes | {"rate": Estimate.of_rate(events * each, error)}


def _noisy_time(span: Interval | Curve, noise: Noise) -> dict[str, Any]:
    """Stretch the person-time as `_noisy_rate` does, beside events that stay exact."""
    if not span.events or not span.person_time:
        return {}
    sd = noise.among(span.events).share() / math.sqrt(span.events)
    stretch, weighted = np.exp(sd * noise.at("time alone").normal(2)).tolist()
    changes: dict[str, Any] = {"person_time": span.person_time * stretch}
    if span.weighted_person_time:
        changes["weighted_person_time"], stretch = span.weighted_person_time * weighted, weighted
    if span.rate:
        error = math.hypot(span.rate.std_error or 0.0, sd * span.rate.estimate)
        changes["rate"] = Estimate.of_rate(span.rate.estimate / stretch, error / stretch)
    return changes


def _noisy_mean(mean: Estimate, noise: Noise, share: float) -> Estimate:
    """Add noise whose SD is a share of the error."""
    error, (shift, stretch) = mean.std_error or 0.0, share * noise.normal(2)
    wider = error * math.hypot(math.exp(stretch * share), share)
    return Estimate.of_mean(max(mean.estimate + error * float(shift), 0.0), wider)


def _error(found: Estimate | None) -> float | None:
    return found.std_error if found else None


def _ends_blank(curve: Curve) -> bool:
    return not (curve.intervals and curve.intervals[-1].survival)


def _since(interval: Interval) -> float:
    return interval.start if interval.since is None else interval.since


def _cells(found: Estimate | None) -> list[Cell]:
    return [found.estimate, found.lower, found.upper] if found else [None] * 3
