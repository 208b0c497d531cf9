"""Choosing each variable's part in an imputation, from its pooled moments."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from trefed.arrays import Floats
from trefed.errors import AnalysisError
from trefed.formula.inputs import Levels, one_level
from trefed.options.impute import ImputeOptions, Member
from trefed.options.imputed import never_negative, reads
from trefed.options.study import Study
from trefed.privacy.masking import Totals
from trefed.stats.imputation.scheme import MAX_LEVELS, NO_BOUND, Treatment
from trefed.stats.summaries.means import mean_and_sd


@dataclass(frozen=True)
class Observed:
    """What is observed of one variable. A factor has its levels' `shares`."""

    member: Member
    count: int
    mean: float
    sd: float
    whole: bool
    has_zero: bool
    has_negative: bool
    shares: Floats | None

    @classmethod
    def each(cls, members: list[Member], levels: Levels, totals: Totals) -> list[Self]:
        """Read the totals of the step `moments`."""
        ends = np.cumsum([len(names) for names in levels.values()], dtype=int)
        rows = dict(zip(levels, np.split(totals["levels"], ends), strict=False))
        moments = zip(*mean_and_sd(totals.exact("moments")), strict=True)
        return [
            cls(
                member,
                int(count),
                float(mean),
                float(np.nan_to_num(sd)),
                not fraction,
                bool(zero),
                bool(negative),
                rows[member.label] / max(count, 1) if member.label in rows else None,
            )
            for member, (count, mean, sd), (fraction, zero, negative) in zip(
                members, moments, totals["kinds"], strict=True
            )
        ]

    @property
    def level_shares(self) -> Floats | None:
        """The shares of a factor's levels, or of a number's if it has two in a row, as 0 and 1.

        No other whole numbers with the same mean vary so little.
        """
        if self.shares is not None or not self.whole or not self.sd:
            return self.shares
        upper = self.mean % 1
        excess = self.sd**2 * (self.count - 1) - self.count * upper * (1 - upper)
        return np.array([1 - upper, upper]) if excess < 0.5 else None


def treatments(
    study: Study, options: ImputeOptions, observed: list[Observed], rows: int
) -> list[Treatment]:
    """Return each variable's treatment.

    A predictor that only restates an incomplete variable is left out, since each would go on
    imputing the other's last value.
    """
    found: list[Treatment] = []
    sizes, incomplete, sources = never_negative(study, options), list[str](), list[set[str]]()
    for one in observed:
        label, nodes, is_listed = (
            one.member.label,
            one.member.nodes,
            len(found) < len(options.columns),
        )
        own = set(study.sources(nodes))
        treatment = replace(_scaled(study, options, one, label in sizes), imputed=one.count < rows)
        restates = not one.member.hazard and (reads(study, nodes, incomplete) or own in sources)
        if not is_listed and (restates or not one.sd):
            treatment = replace(treatment, used=False, imputed=False)
        if treatment.imputed:
            _check_levels(label, treatment, options.models.get(label))
            incomplete += [label] if is_listed else []
            sources.append(own)
        found.append(treatment)
    return found


def _scaled(study: Study, options: ImputeOptions, one: Observed, is_size: bool) -> Treatment:
    label, shares = one.member.label, one.level_shares
    model, declared = options.models.get(label), study.variables.get(label)
    if shares is not None and model not in ("linear", "lognormal"):
        centre = math.floor(one.mean) if one.shares is None else 0
        return Treatment(levels=len(shares), ordered=model == "ordinal", centre=centre)
    low, high = (declared and declared.bounds) or (-NO_BOUND, NO_BOUND)
    whole = one.whole and model != "lognormal"
    if model == "lognormal":
        low, high = math.log(low) if low > 0 else -NO_BOUND, math.log(high)
    elif is_size and not one.has_negative:
        low = max(low, float(whole and not one.has_zero))
    if whole:
        low, high = float(math.ceil(low)), float(math.floor(high))
    return Treatment(centre=one.mean, scale=one.sd or 1.0, low=low, high=high, whole=whole)


def _check_levels(label: str, treatment: Treatment, model: str | None) -> None:
    if treatment.levels == 1:
        raise AnalysisError(f"{one_level(label)}, so there is nothing to impute it from")
    if treatment.levels > MAX_LEVELS:
        raise AnalysisError(f"'{label}' has over {MAX_LEVELS} levels to impute; group them")
    if model == "logistic" and treatment.levels > 2:
        raise AnalysisError(
            f"'{label}' has over two levels; its model can be multinomial or ordinal"
        )
