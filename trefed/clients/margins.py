"""A site's sums of what a regression predicts, had its rows other values of a variable."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
import polars as pl

from trefed.arrays import Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST, SumClient
from trefed.clients.declaration import Cells, Disclosure, Summed, Value, step
from trefed.clients.measures import Measure
from trefed.clients.predicting import sent_regression
from trefed.data.design import Design, blocks
from trefed.data.variables import with_value
from trefed.data.weights import row_weights
from trefed.errors import Reason, Refusal
from trefed.formula.factors import source_of
from trefed.formula.syntax import column
from trefed.options.base import WeightedOptions
from trefed.options.glm import FamilyOptions
from trefed.options.margins import MAX_FIGURES, MarginsOptions, gives_chances, prediction_label
from trefed.options.survival import AftOptions, CoxOptions
from trefed.predictors.linear import LinearPredictor
from trefed.stats import responses
from trefed.stats.regression.links import LINKS
from trefed.stats.survival.aft import ERRORS

if TYPE_CHECKING:
    from trefed.clients.survival.adjusted import OwnBaselines

NO_PREDICTION = Reason(
    "no_prediction",
    "the model has no prediction for some rows at one of the values of '{subject}'; choose values "
    "with `at` that its terms and its link can take",
)
TOO_MANY_MARGINS = Reason(
    "too_many_margins",
    f"the values and the outcome's levels or times make more than {MAX_FIGURES} means; use fewer",
)
LACKS_GROUP = Reason(
    "lacks_group",
    "a Cox model's baseline needs all its rows, and some lack '{subject}'; give that a `missing` "
    "level under [variables], or list it as `complete` in the cohort",
)

_BY_FIGURE = ("groups", "values", "outcomes")
_BY_SPAN = ("groups", "strata", "times")


def _has_times(options: Any) -> bool:
    return options.times is not None


class MarginsClient(SumClient[MarginsOptions]):
    """The values come from the signed study, so a request can ask for no others."""

    keeps: ClassVar[Mapping[str, Value]] = {
        "shown": Value(
            "1 at each time with enough events, in a Cox model", ("times",), when=_has_times
        )
    }
    disclosure = Disclosure(
        rounds="1, or 2 for a Cox model, once the model is fitted",
        usual=(1, 2),
        risks=(
            "The coordinator learns the sum of each of the model's columns in each group, "
            "weighted by the slope of the prediction.",
        ),
    )

    @cached_property
    def fit_options(self) -> WeightedOptions:
        """The options of the regression."""
        return cast("WeightedOptions", self.study.analyses[self.options.of])

    @cached_property
    def predictor(self) -> LinearPredictor:
        """The regression as it was released."""
        return sent_regression(self.rows, self.options.of)

    @cached_property
    def values(self) -> list[str]:
        """What the variable is set to."""
        return self.options.stated_values(self.study, self.predictor.fitted.levels) or ["0", "1"]

    @cached_property
    def weights(self) -> Floats:
        """How many people each row stands for. Precision counts only as a number of trials."""
        fit, weights = self.fit_options, np.ones(len(self.rows))
        is_binomial = isinstance(fit, FamilyOptions) and fit.is_binomial
        if (own := row_weights(self.rows, fit)) is not None:
            weights = own if is_binomial or fit.weight_type != "precision" else weights
        if isinstance(fit, FamilyOptions) and fit.has_trials:
            weights = weights * sum(map(self.rows.number, fit.model.response.args))
        return weights

    @cached_property
    def codes(self) -> Integers:
        """Each row's group."""
        by = self.options.group
        return self.rows.codes(by).astype(np.int64) if by else np.zeros(len(self.rows), np.int64)

    def dimensions(self) -> dict[str, int]:
        sizes = super().dimensions() | {"groups": len(self._groups)}
        sizes |= {"times": len(self.options.times or ()), "all_and_groups": len(self._groups) + 1}
        if self.options.of not in self.rows.predictors:
            return sizes
        fitted, times = self.predictor.fitted, self._times.tolist()
        strata = self.fit_options.strata if isinstance(self.fit_options, CoxOptions) else []
        outcomes = len(times or self.predictor.categories) or 1
        if len(self.values) * outcomes > MAX_FIGURES:
            raise Refusal(TOO_MANY_MARGINS)
        return sizes | {
            "strata": math.prod(len(fitted.levels[node.label]) for node in strata),
            "values": len(self.values),
            "outcomes": outcomes,
            "parameters": fitted.beta.size + (1 if times else len(fitted.response.thresholds)),
            "figures": 1 + len(self.values) * outcomes,
        }

    @step(
        releases={"others": Value("1 where the site has any value but 0 and 1", bits=0)},
        when=lambda options: options.at is None,
    )
    def is_binary(self, sums: Accumulator) -> None:
        """Find whether the variable is 0 or 1 in every row."""
        numbers = self.rows.values(column(self.options.variable)).cast(pl.Float64, strict=False)
        people = self.rows.count_people(~np.isin(numbers.to_numpy(), [0, 1]))
        sums.add("others", people > 0)
        sums.rests_on(Cells(self.options.variable, np.array([people])))

    @step(
        releases={
            "events": Value("the events by each time behind each group's curve", _BY_SPAN, bits=0),
            "weight": Value("each group's weight", ("groups",)),
            "followed": Value("the part in strata still at risk", ("groups", "times")),
        },
        no_cells=("weight", "followed"),
        when=_has_times,
    )
    def spans(self, sums: Accumulator) -> None:
        """Find the times that a Cox model's curves can show."""
        own = self._baselines(np.sort(self.options.times or []))
        sums.add("events", own.events.cumsum(axis=-1))
        sums.add("weight", own.followed[:, 0])
        sums.add("followed", own.followed[:, 1:])
        sums.rests_on(Cells("the events between times", own.events, ("events",), merges=True))
        sums.rests_on(Cells("those at risk", own.at_risk, ("events",)))

    @step(
        takes={"scale": Value("an AFT model's σ", when=_has_times)},
        releases={
            "rows": Value("rows in each group", ("groups",), bits=0),
            "weight": Value("their weight", ("groups",)),
            "predicted": Value("the sum of their predictions, at each value", _BY_FIGURE),
            "gradient": Value("its derivatives", (*_BY_FIGURE, "parameters")),
            "baseline": Value(
                "the covariance that a Cox model's baseline gives those sums",
                ("all_and_groups", "outcomes", "values", "values"),
                when=_has_times,
            ),
            "products": Value(
                "the predictions' cross-products, to size any noise",
                ("groups", "figures", "figures"),
            ),
        },
        no_cells=True,
    )
    def margins(self, sums: Accumulator, scale: Floats | None = None) -> None:
        """Add up each group's predictions, with the variable set to each value in turn."""
        if scale is not None and not scale > 0:
            raise Refusal(BAD_REQUEST, "(scale)")
        members = self._members
        gradient = np.zeros(sums.values["gradient"].shape)
        predicted = np.zeros((*gradient.shape[1:3], len(self.rows)))
        for k, value in enumerate(self.values):
            design = self._design_at(value)
            for group, own in enumerate(members):
                for rows in (own[block] for block in blocks(len(own), len(design.layout))):
                    predicted[k][:, rows], slopes = self._predict(design, rows, scale)
                    gradient[group, k] += slopes
        if not np.isfinite(predicted).all():
            raise Refusal(NO_PREDICTION, self.options.variable)
        if baselines := self._shown_baselines:
            slopes, covariance = baselines.errors(predicted)
            gradient[..., :-1] += slopes
            sums.add("baseline", covariance)
            sums.rests_on(Cells("the events between times", baselines.events))
            sums.rests_on(Cells("those at risk", baselines.at_risk))
            sums.shows(baselines.measures())
        weights, lines = self.weights, predicted.reshape(np.prod(gradient.shape[1:3]), -1)
        sums.binned("rows", self.codes)
        sums.binned("weight", self.codes, weights)
        sums.add("predicted", np.array([predicted[..., own] @ weights[own] for own in members]))
        sums.add("gradient", gradient)
        weighted = (np.vstack([np.ones(len(own)), lines[:, own]]) * weights[own] for own in members)
        sums.add("products", np.array([u @ u.T for u in weighted]))
        sums.weighs_rows(weights)
        for line in lines:
            sums.sums_values(
                Summed(prediction_label(None), self._pull(line), self.codes, len(members))
            )
        sums.shows(self._measures(lines))

    @cached_property
    def _groups(self) -> list[str | None]:
        return list(self.rows.levels[self.options.by]) if self.options.by else [None]

    @cached_property
    def _members(self) -> list[Integers]:
        return [np.flatnonzero(self.codes == k) for k in range(len(self._groups))]

    @property
    def _times(self) -> Floats:
        times = np.array(self.options.times or [], float)
        return np.sort(times)[self.kept["shown"] > 0] if "shown" in self.kept else times

    @cached_property
    def _shown_baselines(self) -> "OwnBaselines | None":
        if not isinstance(self.fit_options, CoxOptions):
            return None
        if not (self.handed("shown") > 0).any():
            raise Refusal(BAD_REQUEST, "(shown)")
        return self._baselines(self._times)

    def _baselines(self, times: Floats) -> "OwnBaselines":
        # It loads compiled code.
        from trefed.clients.survival.adjusted import OwnBaselines

        fit, by = self.fit_options, self.options.group
        if not isinstance(fit, CoxOptions):
            raise Refusal(BAD_REQUEST, "(spans)")
        # `by` is the first input.
        is_extra = by is not None and by not in {source_of(i.node) for i in self.study.inputs(fit)}
        if by and is_extra and (self.rows.first_lacking == 0).any():
            raise Refusal(LACKS_GROUP, by.label)
        return OwnBaselines(
            self.rows, fit, self.predictor, self.weights, self._members, times, self.min_count
        )

    def _design_at(self, value: str) -> Design:
        rows = with_value(self.rows, self.study, self.options.variable, value)
        if len(self.predictor.usable(rows)) < len(rows):
            raise Refusal(NO_PREDICTION, self.options.variable)
        return self.predictor.design(rows)

    def _predict(
        self, design: Design, rows: Integers, scale: Floats | None
    ) -> tuple[Floats, Floats]:
        """Return some rows' predictions, and the gradient of their weighted sum."""
        x, weights, fitted = design.block(rows), self.weights[rows], self.predictor.fitted
        linear = fitted.beta @ x + (design.offset_at(rows) if self.options.offset else 0.0)
        link, fit = fitted.response.link, self.fit_options
        if self._shown_baselines:
            found = self._shown_baselines.predict(linear, rows)
        elif isinstance(fit, AftOptions) and scale is not None:
            found = responses.risks(linear, ERRORS[fit.distribution], float(scale), self._times)
        elif link == "multinomial":
            found = responses.multinomial_chances(linear)
        elif link == "ordinal":
            found = responses.ordinal_chances(linear, np.array(fitted.response.thresholds))
        else:
            found = responses.means(linear, LINKS[link])
        by_beta = ((found.by_linear * weights) @ x.T).reshape(len(found.values), -1)
        return found.values, np.hstack([by_beta, found.by_other @ weights])

    def _pull(self, line: Floats) -> Floats:
        """Return values whose squares say how far each row stands out in a sum of predictions.

        Chances are bounded, so they give someone away only if all the others' are near 0 or 1.
        Single precision leaves out the last digits, in which equal rows' predictions can differ.
        """
        pull = np.sqrt(np.abs(line * (1 - line))) if gives_chances(self.fit_options) else line
        fractions, powers = np.frexp(pull)
        return np.asarray(np.ldexp(fractions.astype(np.float32).astype(float), powers))

    def _measures(self, lines: Floats) -> Iterator[Measure]:
        """Measure the predictions, and the columns whose sums their digits and errors hold."""

        def by_group(name: str, values: Any) -> Measure:
            labels = [name if group is None else f"{name} in {group}" for group in self._groups]
            return Measure(labels, values * self.weights, self.codes)

        labels = list(map(prediction_label, self._groups))
        yield by_group("the weights", 1.0)
        yield Measure(labels, lines[0] * self.weights, self.codes)
        design, line = self.predictor.design(self.rows), np.empty(len(self.rows))
        for name, pieces in zip(design.layout.names, design.layout.columns, strict=True):
            if pieces and not any(self.options.moves(p.part, self.study) for p in pieces):
                design.write(line, pieces, slice(None))
                yield by_group(f"the column {name}", line)
        for k, values in enumerate(lines[1:], 2):
            yield by_group(f"prediction {k}", values)
