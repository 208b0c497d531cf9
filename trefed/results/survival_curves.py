"""Life tables."""

from trefed.options.survival import SurvivalCurvesOptions
from trefed.results.base import Cell, Record, Result, Table

_LIMITS = ["2.5%", "97.5%"]


class Estimate(Record):
    """An estimate with its 95% interval."""

    estimate: float
    std_error: float | None = None
    lower: float | None = None
    upper: float | None = None


class Interval(Record):
    """The time after `start`, up to and including `stop`.

    `at_risk` is at its start, and is None if too few to show. `survival` is at its stop, and is
    None if no one was followed that far.
    """

    start: float
    stop: float
    at_risk: int | None
    events: int
    person_time: float
    rate: Estimate | None
    survival: Estimate | None


class Curve(Record):
    """One group's life table, and its totals. It has no intervals if its events are too few."""

    group: dict[str, str]
    rows: int | None
    events: int | None
    person_time: float | None
    rate: Estimate | None
    at_risk_at_end: int | None
    median: float | None
    intervals: list[Interval]

    @property
    def label(self) -> str:
        """Name the group."""
        return ", ".join(f"{name}={level}" for name, level in self.group.items()) or "all"

    @property
    def at_risk(self) -> dict[float, int | None]:
        """The number at risk just after each time that the curve has."""
        ending = {interval.stop: self.at_risk_at_end for interval in self.intervals[-1:]}
        return {interval.start: interval.at_risk for interval in self.intervals} | ending


class SurvivalCurvesResult(Result):
    """A curve for each combination of levels that has rows."""

    options: SurvivalCurvesOptions
    curves: list[Curve]

    def title(self) -> str:
        return f"{self.options.formula}  (life table)"

    def tables(self) -> list[Table]:
        intervals = [(c.label, interval) for c in self.curves for interval in c.intervals]
        survival: list[list[Cell]] = [
            [label, i.start, i.stop, i.at_risk, i.events, *_cells(i.survival)]
            for label, i in intervals
        ]
        rates: list[list[Cell]] = [
            [label, i.start, i.stop, i.events, i.person_time, *_cells(i.rate)]
            for label, i in intervals
        ]
        times = sorted({time for curve in self.curves for time in curve.at_risk})
        at_risk: list[list[Cell]] = [[c.label, *map(c.at_risk.get, times)] for c in self.curves]
        groups: list[list[Cell]] = [
            [c.label, c.rows, c.median, c.events, c.person_time, *_cells(c.rate)]
            for c in self.curves
        ]
        span, rate = ["group", "from", "to"], ["events", "person-time", "rate", *_LIMITS]
        return [
            Table("survival", [*span, "at risk", "events", "survival", *_LIMITS], survival),
            Table("at_risk", ["group", *(f"{time:.15g}" for time in times)], at_risk),
            Table("rates", span + rate, rates),
            Table("groups", ["group", "rows", "median", *rate], groups),
        ]

    def notes(self) -> list[str]:
        options = self.options
        basis = "the rate in each interval" if options.surv.start else "the actuarial method"
        notes = [
            f"This is a life-table estimate on a grid of times, by {basis}, not Kaplan-Meier.",
            f"Rates are events in {options.per:,.15g} unit{'s' * (options.per != 1)} of "
            "person-time.",
        ]
        shown = [curve for curve in self.curves if curve.intervals]
        if options.privacy:
            ended = [c.label for c in self.curves if not (c.intervals and c.intervals[-1].survival)]
            hidden = f"Noise hides those at risk before the last time, for: {'; '.join(ended)}."
            return super().notes() + notes + [hidden] * bool(ended)
        about = {
            "Intervals with too few events are merged for: {}.": [
                curve for curve in shown if len(curve.intervals) < len(options.grid) - 1
            ],
            "Too few events to show any interval for: {}.": [
                curve for curve in self.curves if not curve.intervals
            ],
            "The last estimate rests on very few people followed that far, for: {}.": [
                curve for curve in shown if curve.at_risk_at_end is None
            ],
            "No one was followed to the last time, so survival then is unknown, for: {}.": [
                curve for curve in shown if curve.intervals[-1].survival is None
            ],
        }
        return notes + [
            wording.format("; ".join(curve.label for curve in curves))
            for wording, curves in about.items()
            if curves
        ]


def _cells(found: Estimate | None) -> list[Cell]:
    return [found.estimate, found.lower, found.upper] if found else [None] * 3
