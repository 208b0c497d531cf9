"""Noise for a likelihood and what follows from it, drawn once so that the figures agree."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from trefed.formula.inputs import LIKELIHOODS
from trefed.results.noise import Noise


def shift_likelihoods(fields: Mapping[str, Any], noise: Noise) -> dict[str, Any]:
    """Hide just the parts that no model changes. Those of one outcome and cohort move together."""
    constant, weight = noise.scales[LIKELIHOODS]
    same = replace(noise, key=noise.cohort_key).at("constant", f"{constant:.9g}")
    likelihood, deviance = map(float, 2 * weight * same.normal(2))
    shifts = dict.fromkeys(("aic", "bic"), -2 * likelihood) | {"log_likelihood": likelihood}
    shifts |= dict.fromkeys(("deviance", "null_deviance"), 2 * deviance)
    moved = {name: fields[name] + by for name, by in shifts.items() if fields[name] is not None}
    return moved | {"trace": []}


def blur_likelihoods(fields: Mapping[str, Any], noise: Noise) -> dict[str, float]:
    """Blur those of a record's fields that have the usual names.

    The criteria move with the log-likelihood. A null model's figure keeps its side of the fit's,
    at a distance whose root, in standard errors, gets an estimate's noise.
    """
    known = {name: value for name, value in fields.items() if isinstance(value, float)}
    changes, own = {}, noise.at("likelihood", fields.get("k"))
    draw, gap_draw = map(float, own.normal(2))

    def stretched(chi_squared: float) -> float:
        return (math.sqrt(max(chi_squared, 0.0)) + own.share() * gap_draw) ** 2

    for name in known.keys() & {"log_likelihood", "quasi_likelihood"}:
        shift = draw * noise.influence * max(abs(known[name]), noise.people)
        changes = {key: known[key] - 2 * shift for key in known.keys() & {"aic", "qicu"}}
        changes[name] = known[name] + shift
    if {"aic", "bic", "log_likelihood"} <= known.keys():
        # BIC less AIC is k(log n - 2), which would give n, or the total of frequency weights.
        parameters = round(known["aic"] / 2 + known["log_likelihood"])
        rows = round(math.exp((known["bic"] - known["aic"]) / max(parameters, 1) + 2))
        changes["bic"] = changes["aic"] + parameters * (math.log(noise.counted(rows)) - 2)
    if {"log_likelihood", "null_log_likelihood"} <= known.keys():
        gap = stretched(2 * (known["log_likelihood"] - known["null_log_likelihood"]))
        changes["null_log_likelihood"] = changes["log_likelihood"] - gap / 2
    if {"deviance", "null_deviance"} <= known.keys():
        unit, stretch = known.get("dispersion") or 1.0, math.exp(-draw * noise.influence)
        gap = unit * stretched((known["null_deviance"] - known["deviance"]) / unit)
        changes["deviance"] = known["deviance"] * stretch
        changes["null_deviance"] = changes["deviance"] + gap * stretch
    return changes
