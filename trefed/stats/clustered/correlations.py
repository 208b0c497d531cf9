"""A GEE's working correlations R(α), for a run of whole clusters.

None forms a matrix over a cluster's rows but the unstructured one, whose times are few. Rows lie
along the last axis, sorted by cluster and then time. Rₖ is ∂R/∂αₖ.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dtbsv

from trefed.arrays import Floats, Integers
from trefed.stats.products import rough_product
from trefed.stats.regression.compact import Block, Compact, add_by_group, dense, gram, is_coded


class Correlation(ABC):
    """`starts` is each cluster's first row."""

    def __init__(self, alpha: Floats, starts: Integers, rows: int) -> None:
        self.alpha, self.starts = alpha, starts
        self.sizes = np.diff(starts, append=rows)

    def by_cluster(self, values: Floats) -> Floats:
        """Add up each cluster's rows."""
        return np.add.reduceat(values, self.starts, axis=-1)

    def totals(self, x: Block, weights: Floats) -> Floats:
        """Return Σ w·x in each cluster."""
        if not isinstance(x, Compact):
            # Rows in order add up faster by runs than by `add_by_group`'s scatter.
            return self.by_cluster(x * weights)
        totals = np.zeros((len(self.starts), len(x)))
        add_by_group(totals, self.clusters, x, weights)
        return totals.T

    @cached_property
    def clusters(self) -> Integers:
        """Each row's cluster."""
        return np.repeat(np.arange(len(self.starts)), self.sizes)

    def to_rows(self, values: Floats) -> Floats:
        """Give each row its cluster's value."""
        return np.repeat(values, self.sizes, axis=-1)

    @abstractmethod
    def solve(self, values: Floats) -> Floats:
        """Return R⁻¹v for each line v. It is NaN where R is not positive definite."""

    @abstractmethod
    def precision(self) -> Floats:
        """Return the diagonal of R⁻¹."""

    @abstractmethod
    def paired(self, x: Block, v: Floats, a: Floats | float = 1.0) -> Floats:
        """Return (ax)'Rₖv for each line x, shaped (parameters, lines)."""

    def products(
        self, x: Block, a: Floats, v: Floats, bend: tuple[Floats, Floats] | None
    ) -> tuple[Floats, Floats, Floats]:
        """With S = R⁻¹aX, return S'aX, S'Rₖv and S'bX + X'cX. `bend` is (b, c), or None for 0."""
        x = dense(x)
        gained = x * a
        solved = self.solve(gained)
        information, slopes = np.dot(gained, solved.T), self.paired(solved, v)
        if bend is None:
            return information, slopes, np.zeros_like(information)
        solved *= bend[0]
        solved += x * bend[1]
        return information, slopes, np.dot(solved, x.T)

    def moments(self, s: Floats, w: Floats) -> Floats:
        """Return Σρ'sᵢsⱼ and Σρ'ρwᵢwⱼ over pairs of rows, and then their derivatives.

        Here ρ is the pair's correlation and ρ' its derivative. Each is given for every αₖ.
        """
        products, pairs = (self.paired(v[None], v)[:, 0] / 2 for v in (s, w))
        return np.stack([products, self.alpha * pairs, np.zeros_like(pairs), pairs])


class _OneParameter(Correlation):
    @abstractmethod
    def _others(self, v: Floats) -> Floats:
        """Return R₁v."""

    def paired(self, x: Block, v: Floats, a: Floats | float = 1.0) -> Floats:
        return np.asarray(x @ (a * self._others(v)))[None]

    def _slopes(self, x: Block, a: Floats, v: Floats) -> Floats:
        """Return S'R₁v without forming S."""
        return np.asarray(x @ (a * self.solve(self._others(v))))[None]


class Exchangeable(_OneParameter):
    """Rᵢⱼ = α. In a cluster of m rows, R⁻¹ = (I - c11')/(1 - α), with c = α/(1 + (m - 1)α)."""

    @cached_property
    def _shared(self) -> Floats:
        inflation = 1 + (self.sizes - 1) * self.alpha
        return np.where((inflation > 0) & (self.alpha < 1), self.alpha / inflation, np.nan)

    def solve(self, values: Floats) -> Floats:
        solved = self.to_rows(self.by_cluster(values) * -self._shared)
        solved += values
        solved *= 1 / (1 - self.alpha)
        return solved

    def precision(self) -> Floats:
        return self.to_rows((1 - self._shared) / (1 - self.alpha))

    def products(
        self, x: Block, a: Floats, v: Floats, bend: tuple[Floats, Floats] | None
    ) -> tuple[Floats, Floats, Floats]:
        """Each is a sum over rows less a sum over clusters, so S is never formed."""
        own, shared = a / (1 - self.alpha), self._shared / (1 - self.alpha)
        information = gram(x, own * a)
        bent = np.zeros_like(information) if bend is None else gram(x, own * bend[0] + bend[1])
        if sign := np.sign(self.alpha).item():
            # With a root on each side the product is a square, of which BLAS computes half.
            root = self.to_rows(np.sqrt(np.abs(shared)))
            totals = self.totals(x, a * root)
            information -= sign * gram(totals)
            if bend is not None:
                bent -= sign * rough_product(totals, self.totals(x, bend[0] * root))
        return information, self._slopes(x, a, v), bent

    def _others(self, v: Floats) -> Floats:
        return self.to_rows(self.by_cluster(v)) - v


class Autoregressive(_OneParameter):
    """Rᵢⱼ = α^|tᵢ - tⱼ|. The rows are then a Markov chain, so R⁻¹ is tridiagonal.

    Row i comes `gaps[which[i]]` after the row before it. A gap of 0 starts a cluster.
    """

    def __init__(self, alpha: Floats, starts: Integers, gaps: Floats, which: Integers) -> None:
        super().__init__(alpha, starts, len(which))
        self._gaps, self._which = gaps, which
        self._known: dict[tuple[int, int], Floats] = {}

    def _links(self, order: int, power: int = 1) -> Floats:
        """Return a derivative of α^(power·gap), which ties each row to the one before."""
        if (order, power) not in self._known:
            lags = power * self._gaps
            factor = np.prod([np.sign(lags), *(lags - k for k in range(order))], axis=0)
            links = factor * self.alpha ** np.where(factor != 0, lags - order, 0.0)
            # At α = 0 a fraction of a lag has no derivative, but R itself is still needed.
            links[np.isinf(links)] = 0.0
            self._known[order, power] = np.where(np.abs(self.alpha) < 1, links, np.nan)[self._which]
        return self._known[order, power]

    def solve(self, values: Floats) -> Floats:
        solved = values * self.precision()
        solved[..., 1:] += self._beside * values[..., :-1]
        solved[..., :-1] += self._beside * values[..., 1:]
        return solved

    def products(
        self, x: Block, a: Floats, v: Floats, bend: tuple[Floats, Floats] | None
    ) -> tuple[Floats, Floats, Floats]:
        """For coded terms, each is a sum over rows and one over neighbours, so S is not formed."""
        if not is_coded(x):
            return super().products(x, a, v, bend)
        earlier, later, own = x.among(slice(-1)), x.among(slice(1, None)), a * self.precision()

        def neighbours(left: Floats, right: Floats) -> Floats:
            return earlier.cross(later, self._beside * left[:-1] * right[1:])

        linked = neighbours(a, a)
        information = x.gram(own * a) + linked + linked.T
        slopes = self._slopes(x, a, v)
        if bend is None:
            return information, slopes, np.zeros_like(information)
        b, c = bend
        return information, slopes, x.gram(own * b + c) + neighbours(a, b) + neighbours(b, a).T

    @cached_property
    def _beside(self) -> Floats:
        """The entries of R⁻¹ next to its diagonal."""
        return -self._links(0)[1:] * self._innovation[1:]

    @cached_property
    def _innovation(self) -> Floats:
        return 1 / (1 - self._links(0) ** 2)

    def precision(self) -> Floats:
        return np.asarray(self._innovation + np.append(self._innovation[1:] - 1, 0.0))

    def _earlier(self, v: Floats, order: int, power: int = 1, way: int = 1) -> list[Floats]:
        """Return fᵢ = Σ ρᵢⱼvⱼ over j ≤ i, or j ≥ i if `way` is -1, and its derivatives in α.

        The recursion fᵢ = vᵢ + cᵢfᵢ₋₁ is a bidiagonal system, and so is each of its derivatives.
        """
        links = [self._links(k, power)[1:][::way] for k in range(order + 1)]
        band = np.zeros((2, len(v)), order="F")
        band[1, :-1] = -links[0]
        found = [dtbsv(1, band, v[::way], lower=1, diag=1)]
        for k in range(1, order + 1):
            source = links[k] * found[0][:-1] + (2 * links[1] * found[1][:-1] if k == 2 else 0.0)
            found.append(dtbsv(1, band, np.append(0.0, source), lower=1, diag=1))
        return [f[::way] for f in found]

    def _others(self, v: Floats) -> Floats:
        return self._earlier(v, 1)[1] + self._earlier(v, 1, way=-1)[1]

    def moments(self, s: Floats, w: Floats) -> Floats:
        products = [s @ f for f in self._earlier(s, 2)[1:]]
        pairs = [w @ f / 2 for f in self._earlier(w, 2, power=2)[1:]]
        return np.array([products[0], pairs[0], products[1], pairs[1]])[:, None]

    def misfit(self, s: Floats, w: Floats) -> Floats:
        """Return Σρsᵢsⱼ and Σρ²wᵢwⱼ over pairs, which give the least-squares loss of α."""
        return np.array([v @ (self._earlier(v, 0, k)[0] - v) for k, v in ((1, s), (2, w))])


class Unstructured(Correlation):
    """Each pair of `times` has its own α. `occasions` says which time each row is."""

    def __init__(self, alpha: Floats, starts: Integers, occasions: Integers, times: int) -> None:
        super().__init__(alpha, starts, len(occasions))
        self._times = times
        self._occasions = occasions
        self._places = self.clusters * times + occasions
        self._sources = np.full(len(starts) * times, -1)
        self._sources[self._places] = np.arange(len(occasions))

    def _on_grid(self, values: Floats) -> Floats:
        """Return lines shaped (clusters, times), with zero where a cluster has no row."""
        grid = np.take(values, self._sources, axis=1)
        grid[:, self._sources < 0] = 0.0
        return grid.reshape(len(values), -1, self._times)

    @cached_property
    def _inverses(self) -> Floats:
        """Each cluster's R⁻¹, padded with the identity. Clusters with the same times share it."""
        seen = self._on_grid(np.ones((1, len(self._places))))[0] > 0
        keys = np.packbits(seen, axis=1)
        _, first, which = np.unique(
            keys.view(f"V{keys.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        both = seen[first, :, None] & seen[first, None, :]
        padded = np.where(both, unstructured_matrix(self.alpha, self._times), np.eye(self._times))
        try:
            root = np.linalg.inv(np.linalg.cholesky(padded))
        except np.linalg.LinAlgError:
            root = padded * np.nan
        return np.asarray(root.swapaxes(1, 2) @ root)[which]

    def solve(self, values: Floats) -> Floats:
        grid = self._on_grid(np.atleast_2d(values))
        solved = np.empty_like(grid)
        np.matmul(grid.swapaxes(0, 1), self._inverses, out=solved.swapaxes(0, 1))
        return np.take(solved.reshape(len(grid), -1), self._places, axis=1).reshape(values.shape)

    def precision(self) -> Floats:
        return np.asarray(self._inverses[self.clusters, self._occasions, self._occasions])

    def paired(self, x: Block, v: Floats, a: Floats | float = 1.0) -> Floats:
        crossed = self._on_grid(dense(x) * a).swapaxes(1, 2) @ self._on_grid(v[None])[0]
        first, second = np.triu_indices(self._times, 1)
        return np.asarray(crossed[:, first, second] + crossed[:, second, first]).T


def unstructured_matrix(alpha: Floats, times: int) -> Floats:
    """Return the correlation matrix whose upper triangle is α, row by row."""
    upper = np.zeros((times, times))
    upper[np.triu_indices(times, 1)] = alpha
    return upper + upper.T + np.eye(times)
