"""Likelihoods written in logs, for the links whose means round to the edge of their range.

A mean that is clipped there flattens the deviance while the score still pulls, and Newton's method
stalls on one extreme row. These forms hold at any predictor η.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import entr, erfcx, exprel, log_ndtr, xlog1py, xlogy

from trefed.arrays import Flags, Floats
from trefed.stats.regression.families import (
    Binomial,
    Family,
    Gamma,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
)
from trefed.stats.regression.links import LinkName

_LARGEST_EXPONENT = 700.0


class Likelihood(ABC):
    """What rows of unit weight contribute. Each part is computed only if it is asked for."""

    def __init__(self, y: Floats, eta: Floats) -> None:
        self.y, self.eta = y, eta

    @abstractmethod
    def deviance(self) -> Floats:
        """Return d(y, μ)."""

    @abstractmethod
    def score(self) -> Floats:
        """Return -½ ∂d/∂η."""

    @abstractmethod
    def expected(self) -> Floats:
        """Return the mean of ½ ∂²d/∂η² over y."""

    @abstractmethod
    def observed(self) -> Floats:
        """Return ½ ∂²d/∂η²."""


class _Odds:
    """At log odds η, the `lesser` of p and 1 - p keeps all its digits."""

    def __init__(self, eta: Floats) -> None:
        self.ratio = np.exp(-np.abs(eta))
        self.total = 1 + self.ratio
        self.lesser = self.ratio / self.total
        self.favoured = ~np.signbit(eta)

    def variance(self) -> Floats:
        """Return p(1 - p)."""
        return np.asarray(self.lesser / self.total)


class _Logit(Likelihood):
    """Both parts are written in y less the likelier outcome, which is exact."""

    def __init__(self, y: Floats, eta: Floats) -> None:
        super().__init__(y, eta)
        self._odds = _Odds(eta)
        self._surprise = y - self._odds.favoured

    def deviance(self) -> Floats:
        loss = np.log1p(self._odds.ratio) - self.eta * self._surprise
        return np.asarray(2 * (loss - entropy(self.y)))

    def score(self) -> Floats:
        return np.asarray(self._surprise + np.copysign(self._odds.lesser, self.eta))

    def expected(self) -> Floats:
        return self._odds.variance()

    observed = expected


class _CompiledLogit(Likelihood):
    """The same in one pass, since NumPy takes logarithms and exponentials one at a time."""

    def __init__(self, y: Floats, eta: Floats) -> None:
        from trefed.stats.kernels.logistic import logistic_rows

        super().__init__(y, eta)
        self._loss, self._score, self._variance = logistic_rows(y, eta)

    def deviance(self) -> Floats:
        return np.asarray(2 * (self._loss - entropy(self.y)))

    def score(self) -> Floats:
        return self._score

    def expected(self) -> Floats:
        return self._variance

    observed = expected


class _NegativeBinomialLog(Likelihood):
    """A count is the successes before θ failures, at odds μ/θ."""

    def __init__(self, y: Floats, eta: Floats, theta: float) -> None:
        super().__init__(y, eta - np.log(theta))
        self._theta, self._odds = theta, _Odds(self.eta)

    def deviance(self) -> Floats:
        y, theta = self.y, self._theta
        against = np.maximum(theta * self.eta, -y * self.eta)
        loss = (y + theta) * np.log1p(self._odds.ratio) + against
        return np.asarray(2 * (loss + xlogy(y, y / (y + theta)) - xlog1py(theta, y / theta)))

    def score(self) -> Floats:
        return self.y * self._chance(~self._odds.favoured) - self.expected()

    def expected(self) -> Floats:
        return self._theta * self._chance(self._odds.favoured)

    def observed(self) -> Floats:
        return (self.y + self._theta) * self._odds.variance()

    def _chance(self, is_likelier: Flags) -> Floats:
        return np.asarray(np.maximum(self._odds.ratio, is_likelier) / self._odds.total)


class _Side(NamedTuple):
    """The log of μ or of 1 - μ, with its slope and minus its curvature in η."""

    log: Floats
    slope: Floats
    bend: Floats


_Sides = Callable[[Floats], tuple[_Side, _Side]]


def _symmetric(side: Callable[[Floats], _Side]) -> _Sides:
    def sides(eta: Floats) -> tuple[_Side, _Side]:
        other = side(-eta)
        return side(eta), other._replace(slope=-other.slope)

    return sides


def _normal(eta: Floats) -> _Side:
    slope = np.sqrt(2 / np.pi) / erfcx(-eta / np.sqrt(2))
    return _Side(log_ndtr(eta), slope, slope * (slope + eta))


def _cauchy(eta: Floats) -> _Side:
    angle, density = np.arctan2(1, -eta), 1 / (1 + eta**2)
    slope = density / angle
    return _Side(np.log(angle / np.pi), slope, slope * (slope + 2 * eta * density))


def _cloglog(eta: Floats) -> tuple[_Side, _Side]:
    """With h = exp η, 1 - μ = exp(-h) and μ = h·exprel(-h)."""
    eta = np.minimum(eta, _LARGEST_EXPONENT)
    hazard = np.exp(eta)
    slope = 1 / exprel(hazard)
    log = np.where(
        eta > 0, np.log1p(-np.exp(-np.maximum(hazard, 1))), eta + np.log(exprel(-hazard))
    )
    return _Side(log, slope, slope * (slope - 1 + hazard)), _Side(-hazard, -hazard, hazard)


def _log(eta: Floats) -> tuple[_Side, _Side]:
    odds = 1 / np.expm1(-eta)
    failure = _Side(np.log(-np.expm1(eta)), -odds, odds * (1 + odds))
    return _Side(eta, np.ones_like(eta), np.zeros_like(eta)), failure


_SIDES: dict[LinkName, _Sides] = {
    "probit": _symmetric(_normal),
    "cauchit": _symmetric(_cauchy),
    "cloglog": _cloglog,
    "log": _log,
}


class _Binomial(Likelihood):
    def __init__(self, y: Floats, eta: Floats, link: LinkName) -> None:
        super().__init__(y, eta)
        self._success, self._failure = _SIDES[link](eta)

    def deviance(self) -> Floats:
        return -2 * (self._mixed(self._success.log, self._failure.log) + entropy(self.y))

    def score(self) -> Floats:
        return self._mixed(self._success.slope, self._failure.slope)

    def expected(self) -> Floats:
        return -self._success.slope * self._failure.slope

    def observed(self) -> Floats:
        return self._mixed(self._success.bend, self._failure.bend)

    def _mixed(self, success: Floats, failure: Floats) -> Floats:
        return self.y * success + (1 - self.y) * failure


class _PoissonLog(Likelihood):
    @cached_property
    def _mean(self) -> Floats:
        return np.exp(self.eta)

    def deviance(self) -> Floats:
        y = self.y
        return 2 * (y * (np.log(np.maximum(y, 1e-200)) - self.eta) - (y - self._mean))

    def score(self) -> Floats:
        return self.y - self._mean

    def expected(self) -> Floats:
        return self._mean

    observed = expected


class _GammaLog(Likelihood):
    @cached_property
    def _log_ratio(self) -> Floats:
        return np.log(self.y) - self.eta

    @cached_property
    def excess(self) -> Floats:
        """y/μ - 1."""
        return np.expm1(self._log_ratio)

    def deviance(self) -> Floats:
        return 2 * (self.excess - self._log_ratio)

    def score(self) -> Floats:
        return self.excess

    def expected(self) -> Floats:
        return np.ones_like(self.eta)

    def observed(self) -> Floats:
        return self.excess + 1


class _InverseGaussianLog(_GammaLog):
    def deviance(self) -> Floats:
        return self.excess**2 / self.y

    def score(self) -> Floats:
        return self.excess * self.expected()

    def expected(self) -> Floats:
        return np.exp(-self.eta)

    def observed(self) -> Floats:
        return (2 * self.excess + 1) * self.expected()


def in_logs(
    family: Family, link: LinkName, y: Floats, eta: Floats, *, compiled: bool = False
) -> Likelihood | None:
    """Return a likelihood in logs, or None if the plain formulas lose nothing.

    `compiled` allows kernels, which take a while to load.
    """
    match family, link:
        case Binomial(), "logit":
            return _CompiledLogit(y, eta) if compiled else _Logit(y, eta)
        case Binomial(), _ if link in _SIDES:
            return _Binomial(y, eta, link)
        case NegativeBinomial(theta=theta), "log":
            return _NegativeBinomialLog(y, eta, theta)
        case Poisson(), "log":
            return _PoissonLog(y, eta)
        case Gamma(), "log":
            return _GammaLog(y, eta)
        case InverseGaussian(), "log":
            return _InverseGaussianLog(y, eta)
    return None


def entropy(y: Floats) -> Floats | float:
    """Return -y·log y - (1 - y)·log(1 - y), which is 0 for a 0/1 outcome."""
    return entr(y) + entr(1 - y) if ((y > 0) & (y < 1)).any() else 0.0
