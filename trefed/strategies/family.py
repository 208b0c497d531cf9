"""Starting values for models with a GLM's family."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from trefed.arrays import Floats
from trefed.errors import AnalysisError
from trefed.options.glm import FamilyOptions
from trefed.stats.links import LINKS
from trefed.stats.newton import NoOptimumError
from trefed.strategies.base import ResultT
from trefed.strategies.regression import RegressionStrategy
from trefed.strategies.rounds import Rounds, ask, together

FamilyOptionsT = TypeVar("FamilyOptionsT", bound=FamilyOptions)


@dataclass(frozen=True)
class Start:
    """`beta` blends the sites' own fits. `flat` has the same mean everywhere, and is safe."""

    beta: Floats
    flat: Floats
    intercept: float
    prior_weight: float


class FamilyStrategy(RegressionStrategy[FamilyOptionsT, ResultT]):
    """A regression with a family and a link."""

    def prepare_start(self, *, rotate: bool = True) -> Rounds[Start]:
        """Choose coordinates and starting values, in one round."""
        gram, totals = yield from together(self.prepare(rotate=rotate), ask("start"))
        weight, outcome, exposure = totals["outcome"]
        options = self.options
        mean = np.array([outcome / weight])
        if options.distribution.inside(mean) != mean:
            raise self.constant_outcome()
        with np.errstate(all="ignore"):
            offset = np.log(exposure / weight) if options.link_name == "log" else exposure / weight
            intercept = float(np.nan_to_num(LINKS[options.link_name].predictor(mean)[0] - offset))
        flat = np.zeros(len(gram))
        if self.layout.intercept:
            flat[0] = intercept
        working = self.cross_products(totals.exact("working"), (flat[:1].sum(),))
        beta = flat + np.linalg.lstsq(working[:-1, :-1], working[:-1, -1], rcond=1e-13)[0]
        return Start(beta, flat, intercept, weight)

    def constant_outcome(self) -> AnalysisError:
        """Explain that there is nothing to model."""
        return AnalysisError(f"the outcome '{self.options.model.response.label}' never varies")

    def no_fit(self, failure: NoOptimumError) -> AnalysisError:
        """Explain why Newton's method found no optimum."""
        if not failure.direction.any():
            return AnalysisError(
                f"no starting values give valid means with link '{self.options.link_name}'; "
                "try the family's default link"
            )
        terms = self.culprits(failure)
        if failure.runaway:
            return AnalysisError(
                f"separation: {terms} predicts the outcome perfectly for some rows, so its "
                "coefficient is infinite; merge levels or leave the term out"
            )
        return AnalysisError(
            f"the fit did not converge, chiefly in {terms}; the best fit may lie on the edge of "
            f"what link '{self.options.link_name}' allows"
        )
