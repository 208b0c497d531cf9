"""Learning the pooled state of terms such as `scale(age)` and `poly(age, 2)`."""

from collections.abc import Callable

import numpy as np

from trefed.arrays import Floats
from trefed.errors import AnalysisError
from trefed.formula.bases import Polynomial
from trefed.formula.syntax import Node
from trefed.options.study import Study
from trefed.stats import exact
from trefed.strategies.rounds import Rounds, ask


def learn(study: Study, call: Node, position: int) -> Rounds[Floats]:
    """Return the state of the call at some position in `Options.learned()`."""
    return _LEARNERS[call.value](study, call, position)


def _mean_and_sd(study: Study, call: Node, position: int) -> Rounds[Floats]:
    totals = yield from ask("term_moments", call=position)
    mean, gram = exact.about_mean(totals.exact("moments"))
    sd = np.sqrt(max(gram[1, 1], 0.0) / (gram[0, 0] - 1))
    if not sd > 1e-14 * abs(mean[0]):
        raise AnalysisError(f"the variable in {call.text} is constant")
    return np.array([mean[0], sd])


def _polynomials(study: Study, call: Node, position: int) -> Rounds[Floats]:
    """With M the matrix of Σ zⁱ⁺ʲ and M = LL', the rows of L⁻¹ are orthonormal polynomials."""
    scaling = yield from _mean_and_sd(study, call, position)
    totals = yield from ask("term_powers", call=position, scaling=scaling)
    degrees = np.arange(Polynomial(call).size + 1)
    moments = totals["powers"][degrees[:, None] + degrees]
    try:
        factor = np.linalg.cholesky(moments)
    except np.linalg.LinAlgError:
        factor = np.zeros_like(moments)
    if (np.diag(factor) ** 2 < 1e-11 * np.diag(moments)).any():
        raise AnalysisError(f"the degree in {call.text} must be below its count of distinct values")
    return np.concatenate([scaling, np.linalg.inv(factor)[1:].ravel()])


_LEARNERS: dict[str, Callable[[Study, Node, int], Rounds[Floats]]] = {
    "scale": _mean_and_sd,
    "poly": _polynomials,
}
