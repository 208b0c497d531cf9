"""Cox's sums from factors held as codes, against the covariances within each risk set."""

import numpy as np
import pytest

from trefed.stats.regression.compact import Compact, dense
from trefed.stats.survival import risk_sets
from trefed.stats.survival.risk_sets import PartialLikelihood, RiskSets


class Coded:
    """A number and factors of four levels, which counts how often dense rows are asked for."""

    is_coded = True

    def __init__(self, number, levels):
        self.slots = np.where(levels > 0, levels + 3 * np.arange(len(levels))[:, None], -1)
        self.number, self.dense_reads = number, 0
        self.shape = (len(number), 1 + 3 * len(levels))

    def compact(self, rows):
        slots, size = self.slots[:, rows].astype(np.int16, order="C"), self.shape[1]
        scale = np.append(1.0, np.linspace(0.4, 2, size - 1))
        return Compact(self.number[rows][None].copy(), np.arange(1), slots, np.zeros(size), scale)

    def blocks(self):
        return [(rows, self.compact(rows)) for rows in (slice(50), slice(50, None))]

    def weighted(self, weights):
        return self.compact(slice(None)) @ weights

    def __getitem__(self, rows):
        self.dense_reads += 1
        return np.ascontiguousarray(dense(self.compact(rows)).T)


def cohort(span, late_entry, rows=300):
    rng = np.random.default_rng(span)
    start = rng.integers(0, span, rows) * float(late_entry)
    stop, event = start + rng.integers(1, span, rows), rng.random(rows) < 0.6
    strata = rng.integers(3, size=rows)
    sets = RiskSets(stop, event, start if late_entry else None, strata)
    return rng, sets, start[sets.order], stop[sets.order], strata[sets.order]


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("late_entry", [False, True])
@pytest.mark.parametrize("span", [4, 40, 4000])
def test_information_is_the_sum_of_the_risk_sets_covariances(span, late_entry, ties, monkeypatch):
    monkeypatch.setattr(risk_sets, "_BLOCK_ROWS", 7)
    rng, sets, start, stop, strata = cohort(span, late_entry)
    x = Coded(rng.normal(size=len(sets)), rng.integers(4, size=(3, len(sets))))
    eta, weights = rng.normal(size=len(sets)), rng.choice([0.0, 0.5, 1.0, 2.3], len(sets))
    trend = np.log(sets.times) - 1
    found = PartialLikelihood(sets, eta, weights, ties).trend_derivatives(x, trend)
    assert not x.dense_reads

    rows, scores, informations = x[:], 0.0, 0.0
    for time, stratum, g in zip(sets.times, sets.strata, trend, strict=True):
        at_risk = (strata == stratum) & (start < time) & (time <= stop)
        ending = at_risk & sets.event & (stop == time) & (weights > 0)
        for j in range(count := ending.sum()):
            risk = weights * np.exp(eta) * (at_risk - ending * j / count * (ties == "efron"))
            about_mean, each = rows - risk @ rows / risk.sum(), weights * ending / count
            scores += np.multiply.outer([1, g], each @ about_mean)
            covariance = about_mean.T * risk @ about_mean / risk.sum()
            informations += np.multiply.outer([1, g, g * g], each.sum() * covariance)
    np.testing.assert_allclose(found[0], scores, rtol=1e-10, atol=1e-9)
    np.testing.assert_allclose(found[1], informations, rtol=1e-10, atol=1e-9)


def test_a_factor_that_is_constant_within_strata_has_no_information_at_all():
    rng, sets, _, _, strata = cohort(40, late_entry=False)
    x = Coded(rng.normal(size=len(sets)), strata[None] + 1)
    _, information = PartialLikelihood(sets, rng.normal(size=len(sets))).derivatives(x)
    assert information[0, 0] > 0
    assert not information[1:].any()
