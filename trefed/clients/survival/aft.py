"""A site's sums for an accelerated failure time model."""

from functools import cached_property

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST
from trefed.clients.declaration import Cells, Disclosure, Value, step
from trefed.clients.regression.likelihood import LikelihoodClient
from trefed.clients.survival.base import EVENTS, add_events, case_cohort, without_times
from trefed.data.follow_up import event_bounds
from trefed.errors import Refusal
from trefed.formula.syntax import Node
from trefed.formula.terms import Term
from trefed.options.survival import AftOptions
from trefed.stats.newton import NoOptimumError, Point, minimise_locally
from trefed.stats.products import gram
from trefed.stats.regression.likelihood import Derivatives
from trefed.stats.survival.aft import (
    ERRORS,
    AftContributions,
    LogTimes,
    Olsen,
    bordered,
    contributions,
)

_SCALE = Value("the scale σ")


class AftClient(LikelihoodClient[AftOptions]):
    """Evaluates the log-likelihood and its derivatives, which `stats.survival.aft` defines."""

    disclosure = Disclosure(
        rounds="4 to 7, and up to 100 if the fit is hard",
        risks=(
            "The score and information reflect the events in each level of a term, and the two-way "
            "tables of separate terms, whose cells may be small.",
        ),
    )

    extras_pick_rows = False

    @cached_property
    def times(self) -> LogTimes:
        """When each row's event happened, as far as is known."""
        with np.errstate(divide="ignore"):
            return LogTimes(*map(np.log, event_bounds(self.rows, self.options.surv)))

    @property
    def shape(self) -> tuple[int, int]:
        return 1, 1

    def derivatives(self, rows: slice, eta: Floats, extras: Floats) -> Derivatives:
        """The extra parameter is σ. The derivatives are in Olsen's parameters about this fit."""
        part = self._contributions(rows, eta[0], extras[0], None)
        information = {(0, 0): part.curvature, (0, 1): part.cross, (1, 1): part.corner}
        return Derivatives(part.value, [part.shift, part.stretch], information)

    def summed_terms(self) -> list[Term]:
        return without_times(super().summed_terms(), self.options)

    def summed_numbers(self) -> list[Node]:
        """An exponential model's rate is its events over the sum of its times."""
        is_rate = self.options.distribution == "exponential"
        return super().summed_numbers() + [self.options.surv.time] * is_rate

    def dimensions(self) -> dict[str, int]:
        sizes = super().dimensions()
        return sizes | {"working": sizes["columns"] + 1}

    @step(
        releases={
            **EVENTS,
            "log_time": Value("sum of the weights, and of log time and its square", (2, 2)),
            "working": Value(
                "weighted cross-products of the design and the site's own rough fit",
                ("working", "working"),
            ),
            "scale": Value("that fit's log scale, times its weight"),
            "null": Value(
                "a weight, times 1 and the site's own null intercept and log scale", (3,)
            ),
        }
    )
    def start(self, sums: Accumulator) -> None:
        """Pool starting points, which blend the sites' own fits by their precision."""
        event = self.times.event
        add_events(sums, self.frame, event)
        people = [self.rows.count_people(chosen) for chosen in (event, ~event)]
        sums.rests_on(Cells("the rows with and without an event", np.array(people)))
        if not len(event):
            return
        chosen, weights = case_cohort(self.frame, event)
        y = self.times[chosen].typical - self.frame.design.offset_at(chosen)
        sums.gram("log_time", np.stack([np.ones(len(y)), y - y[0]]), weights)
        sums.uncentre("log_time", y[:1])

        x = self.frame.centred.block(chosen, extra=1)
        free = self.options.estimates_scale
        guess = Olsen(np.array([y.mean()]), (y.std() or 1.0) if free else 1.0, free)
        if not event.any() or not (null := self._local_fit(chosen, weights, x[:1], guess)):
            return
        intercept, scale, precision = null
        sums.add("null", precision.sum() * np.array([1.0, intercept[0], np.log(scale)]))
        guess = Olsen(np.append(intercept, np.zeros(len(x) - 2)), scale, free)
        beta, scale, precision = self._local_fit(chosen, weights, x[:-1], guess) or (
            guess.beta,
            scale,
            precision,
        )
        x[-1] = beta[1:] @ x[1:-1]
        sums.gram("working", x, precision)
        sums.uncentre("working", np.append(self.frame.local_centre[1:], beta[0]))
        sums.add("scale", precision.sum() * np.log(scale))

    @step(
        takes={"intercept": Value("the null model's intercept"), "scale": _SCALE},
        releases={"null": Value("its log-likelihood, score and information", (6,))},
        no_cells=True,
        trial=True,
    )
    def null(self, sums: Accumulator, intercept: Floats, scale: Floats) -> None:
        """Evaluate the model that has only an intercept and the offset."""
        weights = np.empty(len(self.rows))
        for rows in sums.blocks(len(self.rows)):
            eta = float(intercept) + self.frame.design.offset_at(rows)
            given = None if self.frame.weights is None else self.frame.weights[rows]
            part = self._contributions(rows, eta, scale, given)
            weights[rows] = np.abs(part.curvature)
            sums.total("null", np.stack(part))
        sums.weighs_rows(weights)

    def _contributions(
        self, rows: slice, eta: Floats | float, scale: Floats, weights: Floats | None
    ) -> AftContributions:
        if scale <= 0:
            raise Refusal(BAD_REQUEST, "(scale)")
        errors = ERRORS[self.options.distribution]
        return contributions(errors, self.times[rows], eta, float(scale), weights)

    def _local_fit(
        self, chosen: Integers, weights: Floats, x: Floats, guess: Olsen
    ) -> tuple[Floats, float, Floats] | None:
        """Fit a sample, and return β, σ and each row's weight in the information.

        A weak ridge keeps the fit finite where the site alone has too little to go on.
        """
        errors, times = ERRORS[self.options.distribution], self.times[chosen]
        spread = np.sqrt(np.mean(x**2, axis=1))
        spread[spread == 0] = 1.0
        x, offset = x / spread[:, None], self.frame.design.offset_at(chosen)
        unit = float(weights[times.event].mean())

        def evaluate(parameters: Floats) -> Point[Floats]:
            beta, scale = guess.model(parameters)
            part = contributions(errors, times, beta @ x + offset, scale, weights)
            score = np.append(x @ part.shift, part.stretch.sum())
            information = bordered(gram(x, part.curvature), x @ part.cross, part.corner.sum())
            point = guess.point(
                parameters, part.value.sum(), score, information, part.curvature, unit
            )
            pull = 0.25 * unit * (parameters - guess.origin)
            point.value += float(pull @ (parameters - guess.origin)) / 2
            point.gradient += pull
            point.hessian += 0.25 * unit * np.eye(len(parameters))
            return point

        try:
            fit = minimise_locally(evaluate, guess.origin, tolerance=3.0)
        except NoOptimumError:
            return None
        beta, scale = guess.model(fit.parameters)
        return (beta / spread, scale, fit.point.detail) if scale > 0 else None
