"""What clients with a GLM's family share: the outcome, and a start from the site's own fit."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.declaration import Value, step
from trefed.clients.measures import Measure, design_measures
from trefed.clients.regression.base import RegressionClient
from trefed.errors import Reason, Refusal
from trefed.formula.inputs import OUTCOME_IN
from trefed.options.glm import FamilyOptions
from trefed.stats.newton import NoOptimumError, Point, minimise_locally
from trefed.stats.regression.compact import Block, last_lines, rough_gram
from trefed.stats.regression.families import Family, Gamma, NegativeBinomial, Poisson, Weights
from trefed.stats.regression.glm import Contributions
from trefed.stats.regression.links import LINKS

FamilyOptionsT = TypeVar("FamilyOptionsT", bound=FamilyOptions)

NOT_BINARY = Reason(
    "not_binary",
    "the outcome '{subject}' must be 0/1 or have two levels; for successes out of trials write "
    "cbind(successes, failures)",
)
OUT_OF_RANGE = Reason(
    "out_of_range",
    "the outcome '{subject}' has values that the family does not allow: counts cannot be "
    "negative, shares lie from 0 to 1, and gamma and inverse Gaussian outcomes are positive",
)
NOT_COUNTS = Reason(
    "not_counts", "the outcome '{subject}' must be whole numbers; a quasi family allows fractions"
)
LOG_THETA = {"log_theta": Value("log of the shape θ", when=lambda options: options.estimates_theta)}

_SAMPLE_ROWS = 16_384
# A row whose weight is less than this share of its score has no usable working outcome.
_LIGHTEST = 1e-12


class FamilyClient(RegressionClient[FamilyOptionsT]):
    """A regression with a family and a link."""

    @cached_property
    def trials(self) -> Floats | None:
        """Each row's successes plus failures, if the response gives them."""
        if not self.options.has_trials:
            return None
        successes, failures = map(self.rows.number, self.options.model.response.args)
        return successes + failures

    @cached_property
    def y(self) -> Floats:
        """The outcome. A binomial one is a share of the trials; its second level is a success."""
        options, response = self.options, self.options.model.response
        if response.label in self.rows.levels:
            if len(self.rows.levels[response.label]) != 2:
                raise Refusal(NOT_BINARY, response.label)
            return self.rows.codes(response).astype(float)
        counts = y = self.rows.number(response.args[0] if options.has_trials else response)
        if self.trials is not None:
            y = np.where(self.trials > 0, counts / self.trials, np.nan)
        single = options.family == "binomial" and self.precision is None
        if single and not ((y == 0) | (y == 1)).all():
            raise Refusal(NOT_BINARY, response.label)
        if not options.distribution.allows(y).all():
            raise Refusal(OUT_OF_RANGE, response.label)
        counted = options.has_trials or isinstance(options.distribution, Poisson)
        if counted and not options.is_quasi and (counts != np.rint(counts)).any():
            raise Refusal(NOT_COUNTS, response.label)
        return y

    @cached_property
    def precision(self) -> Floats | None:
        """What divides each row's variance: its trials, or else its precision weight."""
        by_weight = self.trials is None and self.options.weight_type == "precision"
        return self.frame.weights if by_weight else self.trials

    @cached_property
    def prior(self) -> Floats | None:
        """Each row's weight times its trials."""
        if self.frame.weights is None or self.trials is None:
            return self.trials if self.frame.weights is None else self.frame.weights
        return self.frame.weights * self.trials

    def term_measures(self) -> Iterator[Measure]:
        """A saturated model is a table of a 0/1 outcome, so it also shows each cell's events."""
        yield from super().term_measures()
        is_saturated = self.options.model.predictors.is_saturated
        if is_saturated and not self.options.learned() and not self.options.has_trials:
            # A site of a few cannot tell a 0/1 outcome from any other.
            is_plain = self.options.is_binomial or len(self.rows) >= 2 * self.min_count
            events = self.y if is_plain and self.rows.is_binary(self.y) else np.zeros(len(self.y))
            for measure in design_measures(self.frame.design, events):
                yield replace(measure, labels=[OUTCOME_IN + x for x in measure.labels])

    def contributions(
        self, rows: slice | Integers, linear: Floats, family: Family | None = None
    ) -> Contributions:
        """Return what some rows contribute, given Xβ without the offset."""
        offset = self.frame.design.offset
        eta = linear if offset is None else linear + offset[rows]
        family = family or self.options.distribution
        y, prior, compiled = self.y[rows], at(self.prior, rows), self.frame.centred.is_large
        return Contributions(family, self.options.link_name, y, eta, prior, compiled=compiled)

    @cached_property
    def has_flat_weights(self) -> bool:
        """Whether the working weights stay level however extreme the coefficients are."""
        is_flat = isinstance(self.options.distribution, Gamma | NegativeBinomial)
        return is_flat and self.options.link_name == "log"

    def row_weights(self, part: Contributions) -> Floats:
        """Return the working weights and, if those are flat, a line for the observed ones.

        The observed weights grow with the outcome, so their root keeps a skewed one from failing.
        """
        if not self.has_flat_weights:
            return part.expected
        return np.stack([part.expected, np.sqrt(np.abs(part.observed))])

    def family(self, log_theta: Floats | None) -> Family:
        """Return the family, with the shape that the request gives if it gives one."""
        if log_theta is None:
            return self.options.distribution
        return NegativeBinomial(np.exp(log_theta).item())

    def constant(self, rows: slice, family: Family) -> Floats:
        """Return what some rows add to the log-likelihood, beyond minus half their deviance."""
        copies = None if self.precision is self.frame.weights else self.frame.weights
        return at(copies, rows) * family.constant(self.y[rows], at(self.precision, rows))

    @step(
        releases={
            "working": Value(
                "weighted cross-products of the design and the working outcome, at the site's "
                "own rough fit",
                ("working", "working"),
            ),
        },
        no_cells=True,
        trial=True,
    )
    def start(self, sums: Accumulator) -> None:
        """Pool a starting point for the fit.

        Around any η, a site's deviance is nearly Σ W(z - xβ)², with z = η + (y - μ)/μ'. The
        pooled least-squares solution is then off by the square of the distance between the
        sites' fits and the pooled one.
        """
        local = self._local_fit()
        weights = np.empty(len(self.rows))
        level = float(np.nan_to_num(self._saturated(slice(1))).sum() if local is None else local[0])

        def weigh(rows: slice, x: Block) -> Floats:
            linear = self._saturated(rows) if local is None else np.append(local, 0.0) @ x
            part = self.contributions(rows, linear)
            # Rows outside the sample may fall outside the link's domain.
            valid = np.isfinite(part.expected) & (part.expected > _LIGHTEST * np.abs(part.score))
            last_lines(x, 1)[0] = np.where(valid, linear - level + part.score / part.expected, 0.0)
            weights[rows] = np.where(valid, part.expected, 0.0)
            return weights[rows]

        self.cross_products(sums, "working", weigh, (level,))
        sums.weighs_rows(weights)

    @step(
        releases={"outcome": Value("sums of the weights, outcome and offset or exposure", (3,))},
        no_cells=True,
    )
    def outcome(self, sums: Accumulator) -> None:
        """Pool the outcome's mean, for the model that has only an intercept."""
        offset = self.frame.design.offset_at()
        exposure = np.exp(offset) if self.options.link_name == "log" else offset
        sums.add("outcome", np.array([self._weighted_sum(v) for v in (1.0, self.y, exposure)]))

    def _weighted_sum(self, values: Floats | float) -> float:
        values = values if self.prior is None else values * self.prior
        return float(np.sum(values) if np.ndim(values) else values * len(self.rows))

    def dimensions(self) -> dict[str, int]:
        sizes = super().dimensions()
        return sizes | {"working": sizes["columns"] + 1}

    def _saturated(self, rows: slice | Integers) -> Floats:
        """Return the Xβ that would fit each row alone, which is where R starts."""
        eta = LINKS[self.options.link_name].predictor(
            self.options.distribution.inside(self.y[rows])
        )
        return eta if self.frame.design.offset is None else eta - self.frame.design.offset[rows]

    def _local_fit(self) -> Floats | None:
        """Fit a sample of the site's rows, for coefficients on `centred`, or return None.

        A weak ridge keeps the fit finite where the site alone is separated or has an aliased
        column. A linear model needs no fit, since its deviance is exactly quadratic. Where
        the start could decide the answer there is none either, so that the split does not.
        """
        family = self.options.distribution
        link = self.options.link_name
        if link == "identity" or link not in family.convex or not len(self.rows):
            return None
        rows = self.frame.sample(max(_SAMPLE_ROWS, 50 * len(self.frame.layout)))
        x = self.frame.centred.compact(rows)
        mean = family.inside(np.mean(self.y[rows], keepdims=True))
        start = np.zeros(len(x))
        start[0] = LINKS[self.options.link_name].predictor(mean)[0]
        if self.frame.design.offset is not None:
            start[0] -= self.frame.design.offset[rows].mean()
        first = self.contributions(rows, start @ x)
        at_start = rough_gram(x, first.expected)
        spread = np.sqrt(at_start.diagonal() / first.expected.sum())
        spread[~(spread > 0)] = 1.0
        ridge = 0.25 * np.mean(first.expected)
        dispersion = float(np.mean(first.pearson))

        def evaluate(beta: Floats) -> Point[None]:
            part = self.contributions(rows, (beta / spread) @ x)
            pull = ridge * (beta - start)
            value = (part.deviance.sum() + pull @ (beta - start)) / 2
            information = at_start if beta is start else rough_gram(x, part.expected)
            hessian = information / np.outer(spread, spread) + ridge * np.eye(len(x))
            return Point(value, pull - x @ part.score / spread, hessian, None, dispersion)

        try:
            return np.asarray(minimise_locally(evaluate, start, tolerance=3.0).parameters / spread)
        except NoOptimumError:
            return None


def at(weights: Floats | None, rows: slice | Integers) -> Weights:
    """Return some rows' weights, or 1 if there are none."""
    return 1.0 if weights is None else weights[rows]
