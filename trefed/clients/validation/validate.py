"""A site's sums for judging predicted risks."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST, SumClient
from trefed.clients.cells import number_cells, people_once
from trefed.clients.declaration import Cells, Disclosure, Summed, Value, step
from trefed.clients.measures import Measure, times
from trefed.clients.predicting import column_measures, sent_predictor
from trefed.clients.threshold import THRESHOLD, add_threshold
from trefed.clients.validation.risks import fitted_risks, published_risks
from trefed.data.follow_up import FollowUp, follow_up
from trefed.errors import Reason, Refusal
from trefed.formula.terms import Term
from trefed.options.placement import PlacedStudy
from trefed.options.validate import CURVES, OUTCOME, ValidateOptions
from trefed.stats import validation
from trefed.stats.regression.links import LINKS
from trefed.stats.survival.kaplan_meier import MOMENTS
from trefed.stats.validation import MEAN_TERMS, TALLIES, Outcomes, mean_terms

NOT_AN_EVENT = Reason("not_an_event", "the outcome '{subject}' must be 0/1 or have two levels")

_KINDS = ("others", "events")
_RISKS = "the predicted risks"
# Nearer to 0 or 1, a risk's logit would be mostly rounding, and would decide the slope alone.
_LEAST_RISK = 1e-8
# A few people at the horizon cannot stand for more than this many each.
_HEAVIEST = 5.0
# Risks with so few values, each shared by some rows, make the measures a table of the outcome.
_MOST_IN_A_TABLE, _ROWS_TO_A_VALUE = 16, 3


def _has_horizon(options: Any) -> bool:
    return options.horizon is not None


def _is_published(options: Any) -> bool:
    return options.of is None


def _is_fitted_survival(options: Any) -> bool:
    return _has_horizon(options) and options.of is not None


def _has_few_values(scores: Floats) -> bool:
    """A weak continuous term moves a sum over the events by less than one event does."""
    values = len(np.unique(scores.round(1)))
    return 0 < values <= min(_MOST_IN_A_TABLE, len(scores) / _ROWS_TO_A_VALUE)


_CUTS = {"cuts": Value("risks that end each cell, closed by 1", ("cells",))}
_PLACEMENTS = {
    "placements": Value(
        "sums for the mean of each line of shares, among those without the event and with it",
        (2, 2, MEAN_TERMS),
    )
}


class ValidateClient(SumClient[ValidateOptions]):
    """Counts by risk are running totals, so that withholding one joins the cells on either side."""

    keeps: ClassVar[Mapping[str, Value]] = {
        "at_horizon": Value(
            "each model's baseline hazard or scale", ("models", "values"), when=_is_fitted_survival
        )
    }
    disclosure = Disclosure(
        rounds="about 6 once the model is fitted, and as many again for each site's own figures",
        usual=(4, 7),
        risks=(
            "To join thin cells of predicted risk, the sites tell one another how many people with "
            "and without the event are in each of about 1,000 cells. Each site's count is masked, "
            "and capped at min_count.",
            "The coordinator learns the mean and variance of the cells in each span of min_count "
            "or more people with the same outcome.",
        ),
    )

    @cached_property
    def risk(self) -> Floats:
        """Each row's predicted risk."""
        if self.options.of is None:
            risk = published_risks(self.options, self.rows)
        else:
            place, name = self._model
            handed = self.handed("at_horizon")[place] if self.options.horizon else None
            risk = fitted_risks(sent_predictor(self.rows, name), self.rows, handed)
        return np.clip(risk, _LEAST_RISK, 1 - _LEAST_RISK)

    @cached_property
    def score(self) -> Floats:
        """The risks on the scale of the calibration slope."""
        return LINKS[self.options.calibration_link].predictor(self.risk)

    @cached_property
    def seen(self) -> Outcomes:
        """What happened to each row."""
        if horizon := self.options.horizon:
            return validation.at_horizon(self._follow_up.stop, self._follow_up.event, horizon)
        response, rows = self.options.model_in(self.study.analyses).response, self.rows
        if self.options.of and len(rows):
            rows = sent_predictor(rows, self._model[1]).reading(rows)
        is_factor = response.label in rows.levels
        y = rows.codes(response) if is_factor else rows.number(response)
        if len(rows.levels.get(response.label, ())) > 2 or not ((y == 0) | (y == 1)).all():
            raise Refusal(NOT_AN_EVENT, response.label)
        return Outcomes(y == 1, np.ones(len(y)))

    def summed_terms(self) -> list[Term]:
        """A time is only compared with the horizon and with other times."""
        if self.options.of or not self.options.horizon:
            return super().summed_terms()
        return [term for term in super().summed_terms() if term != (self.options.surv_in({}).time,)]

    def term_measures(self) -> Iterator[Measure]:
        """Only the events by the horizon are shown, and `overview` measures those."""
        unshown = self.options.surv_in(self.study.analyses).inputs() if self.options.horizon else []
        return self.measures_of([item for item in self.options.inputs() if item not in unshown])

    def dimensions(self) -> dict[str, int]:
        return super().dimensions() | {"columns": len(self.options.columns)}

    def parameter_count(self) -> int:
        return 2

    @step(
        releases={
            "rows": Value("rows with no event, if the site follows next to no one to the horizon")
        },
        no_cells=True,
        when=_has_horizon,
    )
    def unfollowed(self, sums: Accumulator) -> None:
        """Find whether follow-up reaches the horizon."""
        weight, is_free = self.seen.weight, self.seen.classes == 0
        reaches = self._follow_up.stop >= (self.options.horizon or 0.0)
        followed = self.rows.count_people(is_free & reaches)
        if not followed or (followed < self.min_count and weight.max() > _HEAVIEST):
            sums.total("rows", weight * is_free)

    @step(
        releases={
            "events": Value("rows with the event", bits=0),
            "predicted": Value(
                "sums of the risks, of their log odds or hazards, and squares", (3,)
            ),
            "observed": Value("sums for the mean outcome and its error", (MEAN_TERMS,)),
            "brier": Value("the same for the squared error of the risks", (MEAN_TERMS,)),
            "used": Value(
                "sites at which each published column is ever not 0", ("columns",), 0, _is_published
            ),
            "pairs": Value(
                "concordant less discordant pairs, and comparable pairs", (2,), when=_has_horizon
            ),
            "pair_products": Value(
                "cross-products of the rows' shares of those", (2, 2), when=_has_horizon
            ),
            **THRESHOLD,
        },
        no_cells=True,
    )
    def overview(self, sums: Accumulator) -> None:
        """Set the predicted risks beside the outcomes."""
        risk, (event, weight) = self.risk, self.seen
        add_threshold(sums, self.min_count)
        sums.total("events", event)
        sums.total("predicted", np.stack([risk, self.score, self.score**2]))
        sums.total("observed", mean_terms(event.astype(float), weight))
        sums.total("brier", mean_terms((event - risk) ** 2, weight))
        sums.sums_values(Summed(_RISKS, risk))
        sums.shows([Measure([OUTCOME], event.astype(float)), Measure([_RISKS], risk)])
        sums.shows([Measure([f"{_RISKS} of those with the event"], risk * event)])
        sums.shows(self._model_measures())
        if "used" in sums:
            columns = self.options.columns.values()
            sums.add("used", np.array([self.rows.number(node).any() for node in columns]))
        if self.options.horizon:
            self._add_follow_up(sums)

    @step(
        takes={"line": Value("an intercept and a slope", (2,))},
        releases={
            "deviance": Value("deviance of the recalibrated risks"),
            "score": Value("its score", (2,)),
            "hessian": Value("its observed information", (2, 2)),
            "information": Value("its expected information", (2, 2)),
            "meat": Value("cross-products of the rows' scores", (2, 2)),
        },
        no_cells=True,
        trial=True,
    )
    def recalibration(self, sums: Accumulator, line: Floats) -> None:
        """Evaluate a regression of the outcome on the predictions."""
        link = self.options.calibration_link
        found, weights = validation.recalibration(link, self.score, self.seen, line)
        for name, value in found._asdict().items():
            sums.add(name, value)
        sums.weighs_rows(weights)

    @step(
        takes=_CUTS,
        releases={
            "weights": Value(
                "rows without the event and with it up to each cut, and moments of where",
                (2, "cells", MOMENTS),
            )
        },
    )
    def spread(self, sums: Accumulator, cuts: Floats) -> None:
        """Follow each outcome through rising risk, in spans that hold enough people."""
        cells, size = self._classed_cells(self._cells(cuts), len(cuts)), len(cuts)
        mass = np.bincount(cells + 1, self.seen.weight, 2 * size + 1)[1:].reshape(2, size, 1)
        sums.add("weights", np.cumsum(mass * np.vander(np.arange(size), MOMENTS, True), axis=1))
        people = people_once(self.rows, cells, 2, size)
        sums.rests_on(Cells(_RISKS, people, ("weights",), merges=True, steers=True))

    @step(
        takes={
            **_CUTS,
            "shares": Value("the pooled share of the other outcome beyond each cell", (2, "cells")),
        },
        releases=_PLACEMENTS,
        no_cells=True,
    )
    def pooled_ranking(self, sums: Accumulator, cuts: Floats, shares: Floats) -> None:
        """Rank each row against every site's rows of the other outcome, for the AUC."""
        if not (np.abs(shares - 0.5) <= 0.5).all():
            raise Refusal(BAD_REQUEST, "(shares)")
        self._add_placements(sums, shares, self._cells(cuts))

    @step(releases=_PLACEMENTS, no_cells=True)
    def own_ranking(self, sums: Accumulator) -> None:
        """Rank each row against the site's own rows of the other outcome, for its exact AUC."""
        ranks, (event, weight) = validation.tie_ranks(self.risk), self.seen
        mass = np.stack([np.bincount(ranks, weight * (event == kind)) for kind in (0, 1)])
        below = (np.cumsum(mass, axis=1) - mass / 2) / mass.sum(axis=1, keepdims=True)
        self._add_placements(sums, validation.placements(np.nan_to_num(below)), ranks)

    @step(
        takes=_CUTS,
        releases={
            "tally": Value(
                "rows below each cut, their risks, and the weights and squares of each outcome",
                ("cells", TALLIES),
            )
        },
    )
    def tally(self, sums: Accumulator, cuts: Floats) -> None:
        """Add up risks and outcomes below each cut, for the calibration and decision curves."""
        cells, size = self._cells(cuts), len(cuts)
        lines = [np.bincount(cells, v, size) for v in validation.tally_terms(self.risk, self.seen)]
        sums.add("tally", np.cumsum(lines, axis=1).T)
        for people in people_once(self.rows, self._classed_cells(cells, size), 2, size):
            sums.rests_on(Cells("the outcome between two risks", people, ("tally",), merges=True))

    @step(takes=_CUTS, releases={})
    def shown(self, sums: Accumulator, cuts: Floats) -> None:
        """Hear which cuts the result shows, and so which people it counts. No sum leaves."""
        # The last cell is what the others leave of the rows and events, which are measured.
        cells, ends = self._cells(cuts), cuts[:-1].tolist()
        labels = [f"{kind} just below a risk of {end}" for kind in _KINDS for end in ends]
        groups = np.where(cells < len(ends), cells + len(ends) * self.seen.event, -1)
        sums.shows([Measure(labels, groups=groups, part=CURVES)])

    def standing_cells(self) -> list[Cells]:
        """The predictions are a number computed from the columns, and face the same rules."""
        outcome = self.options.model_in(self.study.analyses).response.label
        outcome += " by the horizon" if self.options.horizon else ""
        people = self.rows.people_by(self.seen.classes, 2)
        return [
            *super().standing_cells(),
            Cells(outcome, people, none_is_small=self.none_is_few),
            number_cells(self.rows, _RISKS, self.risk, self.min_count),
        ]

    def _model_measures(self) -> Iterator[Measure]:
        """Measure the model's columns, which may hold fewer people here than where it was fitted.

        If either outcome's risks take few values, the Brier score, the AUC and the slope are each
        an equation in the events at those values. Then the events are measured in each column.
        """
        event = self.seen.event
        is_table = any(_has_few_values(self.score[event == kind]) for kind in (0, 1))
        events = event.astype(float) if is_table else np.zeros(len(self.rows))
        for measure in self._columns():
            yield replace(measure, labels=[f"the model's {label}" for label in measure.labels])
        yield from times(self._columns(), OUTCOME, events)
        yield from times([Measure(["the score"], self.score)], OUTCOME, events)

    def _columns(self) -> Iterable[Measure]:
        if self.options.of is None:
            columns = self.options.columns.items()
            return (Measure([name], self.rows.number(node)) for name, node in columns)
        predictor = sent_predictor(self.rows, self._model[1])
        return column_measures(predictor, predictor.reading(self.rows))

    def _add_placements(self, sums: Accumulator, shares: Floats, cells: Integers) -> None:
        (event, weight), found = self.seen, np.zeros((2, 2, MEAN_TERMS))
        for line, kind in np.ndindex(2, 2):
            terms = mean_terms(shares[line, cells], weight * (event == kind))
            found[line, kind] = terms.sum(axis=1)
        sums.add("placements", found)

    def _add_follow_up(self, sums: Accumulator) -> None:
        # It loads compiled code.
        from trefed.stats.survival.concordance import pair_totals
        from trefed.stats.survival.risk_sets import RiskSets

        sums.weighs_rows(self.seen.weight)
        # Two horizons may differ only in a few who are censored, and the Brier score sums this.
        errors = self.risk**2 * (self.seen.classes == 0)
        sums.shows([Measure(["the errors of those followed to the horizon"], errors)])
        sets = RiskSets(self._follow_up.stop, self.seen.event)
        if len(sets):
            pairs = pair_totals(sets, self.risk[sets.order], np.ones(len(sets)))
            sums.total("pairs", pairs)
            sums.gram("pair_products", pairs)

    def _cells(self, cuts: Floats) -> Integers:
        """A risk equal to a cut lies above it, as one at a threshold is treated."""
        if not len(cuts) or (np.diff(cuts) <= 0).any() or cuts[-1] != 1:
            raise Refusal(BAD_REQUEST, "(cuts)")
        return np.searchsorted(cuts, self.risk, "right")

    def _classed_cells(self, cells: Integers, size: int) -> Integers:
        classes = self.seen.classes
        return np.where(classes < 0, -1, classes * size + cells)

    @cached_property
    def _follow_up(self) -> FollowUp:
        return follow_up(self.rows, self.options.surv_in(self.study.analyses))

    @cached_property
    def _model(self) -> tuple[int, str]:
        """The position and name of the fit that predicts for this site's rows."""
        refits = self.study.refits(self.options) if isinstance(self.study, PlacedStudy) else {}
        if self.rows.site in refits:
            return list(refits).index(self.rows.site), refits[self.rows.site]
        return 0, next(iter(refits.values()), self.options.of or "")
