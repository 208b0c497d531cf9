"""A GEE's equations at one point, and the steps towards their root."""

import numpy as np

from trefed.arrays import Floats
from trefed.privacy.masking import Totals


class Equations:
    """The parameters are β and then α. φ = Σwr²/Σw is substituted, not a parameter.

    β solves the score equations. α is the least-squares fit of each pair's correlation ρ to
    rᵢrⱼ/φ, so it solves Σ wᵢwⱼρ'(rᵢrⱼ/φ - ρ) = 0. Together they minimise nothing.
    """

    def __init__(self, parameters: Floats, totals: Totals, rows: int, weight: float) -> None:
        self.parameters, self.totals = parameters, totals
        self.size = size = len(totals["score"])
        pearson = float(totals["pearson"])
        self.dispersion = pearson / weight
        with np.errstate(all="ignore"):
            products, fitted, products_slope, fitted_slope = totals["pairs"]
            shift = totals["pair_slopes"] - np.outer(products / pearson, totals["pearson_slopes"])
            curvature = fitted_slope - products_slope / self.dispersion
            self.values = np.append(totals["score"], products / self.dispersion - fitted)
            self.observed = curvature != 0
            """Which α any pair of rows bears on. The others stay at zero."""
            curvature = np.where(self.observed, curvature, 1.0)
            self.jacobian = np.block(
                [
                    [totals["bend"] - totals["information"], totals["score_slopes"].T],
                    [shift / self.dispersion, -np.diag(curvature)],
                ]
            )
            self._expected = np.diag(np.append(np.zeros(size), np.abs(curvature)))
            self._expected[:size, :size] = totals["information"]
            self._units = np.repeat([np.sqrt(pearson / rows), weight / rows], [size, len(fitted)])

    @property
    def usable(self) -> bool:
        """Whether the means and the correlation were valid at every site."""
        return bool(np.isfinite(self.jacobian).all() and np.isfinite(self.values).all())

    def alternating_step(self) -> Floats:
        """Return the classical step, which updates β as if α were known and α as if β were."""
        step = np.linalg.lstsq(self._scaled(self._expected), self.values / self._scale, 1e-15)[0]
        step /= self._scale
        if np.abs(step[: self.size]).max() <= 1e-13 * np.abs(self.parameters[: self.size]).max():
            step[: self.size] = 0.0
        return np.asarray(step, float)

    def newton_step(self) -> Floats:
        """Return the step that uses every derivative, and so converges quadratically."""
        if not (alternating := self.alternating_step())[: self.size].any():
            return alternating
        step = np.linalg.lstsq(self._scaled(self.jacobian), -self.values / self._scale, 1e-15)[0]
        return np.asarray(step / self._scale, float)

    def distance(self) -> float:
        """Return about how far off the root is, in standard errors."""
        step = self.alternating_step() / self._units
        return float(np.sqrt(abs(step @ self._expected @ step)))

    @property
    def _scale(self) -> Floats:
        return np.sqrt(np.maximum(np.diag(self._expected), np.finfo(float).tiny))

    def _scaled(self, matrix: Floats) -> Floats:
        return matrix / np.outer(self._scale, self._scale)
