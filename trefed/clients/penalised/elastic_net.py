"""A site's sums for an elastic net. The penalty never enters: the coordinator applies it."""

from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST, position_among
from trefed.clients.declaration import Cells, Disclosure, Value, step
from trefed.clients.penalised.folds import blocks_within, deal, fold_cells
from trefed.clients.regression.base import RegressionClient
from trefed.clients.regression.family import FamilyClient, at
from trefed.data.rows import Rows, middle
from trefed.errors import Refusal
from trefed.formula.terms import Term
from trefed.options.elastic_net import MAX_PENALTIES, ElasticNetOptions
from trefed.stats.regression.compact import gram, last_lines

if TYPE_CHECKING:
    from trefed.clients.penalised.deviances import CoxDeviance, Evaluation, FamilyDeviance

_BATCH = {
    "fold": Value("which fold to leave out, or 0 for none"),
    "betas": Value("coefficients of each fit", ("fits", "terms")),
}
_DEVIANCE = {"deviance": Value("each fit's deviance", ("fits",))}
_SLOPES = {**_DEVIANCE, "score": Value("the design times each fit's residuals", ("fits", "terms"))}


def _iterates(options: Any) -> bool:
    return bool(options.family != "gaussian")


def _plain_client(options: ElasticNetOptions) -> Any:
    if options.family != "cox":
        return FamilyClient
    from trefed.clients.survival.cox import CoxClient

    return CoxClient


class ElasticNetClient(RegressionClient[ElasticNetOptions]):
    """Rows are ordered by fold, then by person or time. A request can only name a whole fold."""

    keeps: ClassVar[Mapping[str, Value]] = {
        **{name: value for name, value in RegressionClient.keeps.items() if name != "rotation"},
        "columns": Value("which columns of the design vary", ("terms",)),
    }
    disclosure = Disclosure(
        rounds="1 for the Gaussian family; otherwise 6 to 30, and up to 200 if the fit is hard",
        usual=lambda options: (1, 1) if options.family == "gaussian" else (6, 30),
        risks=(
            "The cross-products of the design hold the two-way tables of separate terms, whose "
            "cells may be small. With cross-validation they hold those tables within each fold.",
            "A path evaluates the score at up to some hundreds of coefficient vectors, which says "
            "more about the data than the few that a plain regression needs.",
        ),
    )

    @classmethod
    def row_order(cls, options: ElasticNetOptions, rows: Rows) -> Integers | None:
        order: Integers | None
        if options.family == "cox":
            order = _plain_client(options).row_order(options.plain, rows)
        else:
            order = None if rows.people is None else np.argsort(rows.people, stable=True)
        if not options.folds:
            return order
        order = np.arange(len(rows)) if order is None else order
        dealt = deal(rows, options.folds, options.seed).astype(np.int8)
        return np.asarray(order[np.argsort(dealt[order], stable=True)])

    @cached_property
    def runs(self) -> list[slice]:
        """Each fold's rows."""
        if not (folds := self.options.folds):
            return [slice(0, len(self.rows))]
        sizes = np.bincount(deal(self.rows, folds, self.options.seed), minlength=folds)
        return [slice(*pair) for pair in pairwise([0, *np.cumsum(sizes).tolist()])]

    @cached_property
    def plain(self) -> Any:
        """The client of the model without a penalty, which reads and checks the outcome."""
        kind = _plain_client(self.options)
        return kind(self.study, self.options.plain, self.rows, self.kept, {}, self.min_count)

    def dimensions(self) -> dict[str, int]:
        sizes = super().dimensions() | {"folds": len(self.runs)}
        if "terms" in sizes:
            sizes["pairs"] = sizes["terms"] * (sizes["terms"] + 1) // 2
        return sizes | {"variables": sizes["columns"] + 1}

    def parameter_count(self) -> int:
        return int(self.plain.parameter_count())

    def summed_terms(self) -> list[Term]:
        return list(self.plain.summed_terms())

    def standing_cells(self) -> list[Cells]:
        """Add each whole fold, whose sums leave. The cells within one reach no result."""
        folds = [fold_cells(self.rows, self.runs)] if self.options.folds else []
        return super().standing_cells() + folds

    @step(
        releases={
            "gram": Value(
                "sums and cross-products of the design and the outcome, in each fold",
                ("folds", "variables", "variables"),
            ),
            "exposure": Value(
                "sum of the offset, or of the exposure",
                when=lambda options: options.family in ("binomial", "poisson"),
            ),
        },
        no_cells=True,
    )
    def moments(self, sums: Accumulator) -> None:
        """Pool the means and SDs of the design, and all that a Gaussian fit needs."""
        family, offset = self.options.family, self.frame.design.offset
        weights = self.frame.weights if family == "cox" else self.plain.prior
        y = self.plain.follow_up.event.astype(float) if family == "cox" else self.plain.y
        if family == "gaussian" and offset is not None:
            y = y - offset
        level = middle(y[self.frame.sample(255)])
        grams = np.zeros(sums.values["gram"].shape)
        for total, run in zip(grams, self.runs, strict=True):
            for rows in blocks_within(run):
                x = self.frame.centred.compact(rows, 1)
                last_lines(x, 1)[0] = y[rows] - level
                total += gram(x, at(weights, rows))
        sums.add("gram", grams)
        sums.uncentre("gram", np.append(self.frame.local_centre[1:], level))
        if "exposure" in sums:
            exposure = np.zeros(len(y)) if offset is None else offset
            exposure = np.exp(exposure) if family == "poisson" else exposure
            sums.total("exposure", exposure * at(weights, slice(None)))
        if weights is not None:
            sums.weighs_rows(weights)

    @step(takes=_BATCH, releases=_SLOPES, no_cells=True, trial=True, when=_iterates)
    def slopes(self, sums: Accumulator, fold: Integers, betas: Floats) -> None:
        """Evaluate the deviance and score of several fits."""
        left_out, betas = self._checked(fold, betas)
        self._add(sums, self._deviance.training(betas, left_out, curvature=False))

    @step(
        takes=_BATCH,
        releases={
            **_SLOPES,
            "information": Value("each fit's weighted cross-products", ("fits", "pairs")),
        },
        no_cells=True,
        trial=True,
        when=_iterates,
    )
    def curvatures(self, sums: Accumulator, fold: Integers, betas: Floats) -> None:
        """Evaluate the deviance, score and information of several fits."""
        left_out, betas = self._checked(fold, betas)
        self._add(sums, self._deviance.training(betas, left_out, curvature=True))

    @step(
        takes=_BATCH,
        releases=_DEVIANCE,
        no_cells=True,
        when=lambda options: _iterates(options) and bool(options.folds),
    )
    def held_out(self, sums: Accumulator, fold: Integers, betas: Floats) -> None:
        """Evaluate the deviance of several fits on the fold that they left out."""
        left_out, betas = self._checked(fold, betas)
        self._add(sums, self._deviance.held_out(betas, left_out))

    @cached_property
    def _deviance(self) -> "CoxDeviance | FamilyDeviance":
        """A Gaussian fit has no need of the compiled kernels, so they are loaded here."""
        from trefed.clients.penalised.deviances import CoxDeviance, FamilyDeviance

        return (CoxDeviance if self.options.family == "cox" else FamilyDeviance)(self.plain)

    def _checked(self, fold: Integers, betas: Floats) -> tuple[slice, Floats]:
        position_among(1 + (self.options.folds or 0), fold, "fold")
        if not 0 < len(betas) <= MAX_PENALTIES or not betas.size:
            raise Refusal(BAD_REQUEST, "(betas)")
        return self.runs[int(fold) - 1] if fold else slice(0, 0), np.array(betas, float, order="C")

    def _add(self, sums: Accumulator, found: "Evaluation") -> None:
        sums.add("deviance", found.deviance)
        sums.weighs_fits(found.weight, found.heaviest)
        if "score" in sums:
            sums.add("score", found.score)
        if "information" in sums:
            sums.add("information", found.information[:, *np.triu_indices(found.score.shape[1])])
