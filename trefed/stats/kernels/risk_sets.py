"""Compiled sweeps over risk sets. `risk_sets` gives the layout and the maths.

Every kernel visits the event times from the latest to the earliest. At time g, the rows
`leavers[leaving[g]:leaving[g + 1]]` leave, rows `first[g]:tied[g]` join, and rows
`tied[g]:first[g + 1]` have their event and join. The risk set starts empty where `fresh[g]`.
"""

from typing import NamedTuple

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.stats.kernels.compiling import kernel
from trefed.stats.products import RUN

compiled = kernel(error_model="numpy", fastmath={"contract"})

# Unsigned indices spare each access a test for wrapping round, which would stop SIMD.
_ONE = np.uint64(1)


class Timeline(NamedTuple):
    """Who joins and leaves the risk set at each event time."""

    first: Integers
    tied: Integers
    fresh: Flags
    leaving: Integers
    leavers: Integers


class Hazards(NamedTuple):
    """For each event time: the hazard, as others and as its own events bear it, and more.

    `between` weighs the gap between the mean of the events and that of the others.
    """

    others: Floats
    own: Floats
    between: Floats


@compiled
def hazards(
    line: Timeline, risk: Floats, weights: Floats, efron: bool, copies: bool
) -> tuple[Hazards, float]:
    """Return the hazards, and the weighted sum of the logs of their denominators."""
    first, tied, fresh, leaving, leavers = line
    others, own, between = np.zeros(len(tied)), np.zeros(len(tied)), np.zeros(len(tied))
    logs, size, members = 0.0, 0.0, 0
    for g in range(len(tied)):
        if fresh[g]:
            size, members = 0.0, 0
        for k in range(leaving[g], leaving[g + 1]):
            members -= risk[leavers[k]] > 0
            size = size - risk[leavers[k]] if members else 0.0
        for i in range(first[g], tied[g]):
            size += risk[i]
            members += risk[i] > 0
        ending, weight, events = 0.0, 0.0, 0
        for i in range(tied[g], first[g + 1]):
            ending += risk[i]
            members += risk[i] > 0
            weight += weights[i]
            events += weights[i] > 0
        parts = (round(weight) if copies else events) if efron else min(events, 1)
        for j in range(parts):
            each, share = weight / parts, 1 - j / parts
            denominator = size + share * ending
            inverse = 1 / denominator
            logs += each * np.log(denominator)
            others[g] += each * inverse
            own[g] += each * share * inverse
            between[g] += each * (size * inverse) * (share * ending * inverse)
        size += ending
    return Hazards(others, own, between), logs


@compiled
def earlier_totals(fresh: Flags, values: Floats) -> Floats:
    """Add up, for each event time, the values at its stratum's earlier times."""
    totals = np.empty(len(values))
    total = 0.0
    for g in range(len(values) - 1, -1, -1):
        totals[g] = total
        total = 0.0 if fresh[g] else total + values[g]
    return totals


@compiled
def exposures(line: Timeline, others: Floats, own: Floats, earlier: Floats) -> Floats:
    """Return the cumulative hazard that each row bears."""
    first, tied, _, leaving, leavers = line
    borne = np.empty(first[-1])
    for g in range(len(tied)):
        for k in range(leaving[g], leaving[g + 1]):
            borne[leavers[k]] -= others[g] + earlier[g]
        for i in range(first[g], first[g + 1]):
            borne[i] = (others[g] if i < tied[g] else own[g]) + earlier[g]
    return borne


@compiled
def deviations(
    line: Timeline,
    begin: int,
    end: int,
    joining: Floats,
    departing: Floats,
    risk: Floats,
    hazard: Hazards,
    earlier: Floats,
    trend: Floats,
    mean: Floats,
    state: Floats,
) -> tuple[Floats, Floats]:
    """Return vectors d and weights c such that times begin:end add Σ c·dd' to the information.

    `joining` and `departing` are the design's rows that join and leave then. There is a line of
    weights for each line of `earlier`, with a rising power of `trend`.
    `mean` and `state` carry the risk set over.
    """
    first, tied, fresh, leaving, leavers = line
    others, own, between = hazard
    columns, lines = len(mean), len(earlier)
    count = len(joining) + len(departing)
    d = np.empty((count + -count % RUN, columns))
    d[count:] = 0.0
    c = np.zeros((lines, len(d)))
    tie = np.zeros(columns)
    size, members, out = state[0], state[1], np.uint64(0)

    # These are closures because passing arrays to a function would count references for each row.
    def absorb(centre: Floats, size: float, risk: float) -> float:
        """Do Welford's update with the row in d[out], and return the weight of dd'."""
        share = risk / (size + risk) if size else 1.0
        for j in range(np.uint64(columns)):
            row = d[out, j]
            d[out, j] = row - centre[j]
            centre[j] = centre[j] + share * (row - centre[j]) if size else row
        return share * size

    def weigh(g: int, now: float, before: float) -> None:
        for m in range(np.uint64(lines)):
            c[m, out] = now + before * earlier[m, g]
            now *= trend[g]

    for g in range(np.uint64(begin), np.uint64(end)):
        if fresh[g]:
            size, members = 0.0, 0.0
        for k in range(leaving[g], leaving[g + _ONE]):
            r, row = risk[leavers[k]], np.uint64(k - leaving[begin])
            members -= r > 0
            for j in range(np.uint64(columns)):
                d[out, j] = departing[row, j]
            scatter = absorb(mean, size, -r if members else 0.0)
            size = size - r if members else 0.0
            weigh(g, scatter * others[g], scatter)
            out += _ONE
        ending = 0.0
        for i in range(first[g], first[g + _ONE]):
            r, row = risk[i], np.uint64(i - first[begin])
            members += r > 0
            if i == tied[g]:
                for j in range(np.uint64(columns)):
                    tie[j] = joining[row, j]
                ending = r
                continue
            for j in range(np.uint64(columns)):
                d[out, j] = joining[row, j]
            if i < tied[g]:
                scatter = absorb(mean, size, r)
                size += r
                weigh(g, scatter * others[g], scatter)
            else:
                scatter = absorb(tie, ending, r)
                ending += r
                weigh(g, scatter * own[g], scatter)
            out += _ONE
        for j in range(np.uint64(columns)):
            d[out, j] = tie[j]
        weigh(g, between[g], absorb(mean, size, ending))
        size += ending
        out += _ONE
    state[0], state[1] = size, members
    return d, c


@compiled
def score_residuals(
    line: Timeline,
    begin: int,
    end: int,
    joining: Floats,
    departing: Floats,
    risk: Floats,
    weights: Floats,
    residuals: Floats,
    efron: bool,
    copies: bool,
    units: Integers,
    totals: Floats,
    present: Flags,
    carried: Floats,
    state: Floats,
) -> None:
    """Add times begin:end of each row's score residual, ∫ (x - mean) dM, to its unit's `totals`.

    `drift` integrates the mean over the hazard. A row is debited with it on joining, and credited
    on leaving. `present`, `carried` and `state` carry the risk set over, and start as zeros.
    """
    first, tied, fresh, leaving, leavers = line
    moment, event_moment, drift = carried[0], carried[1], carried[2]
    columns, size, members, opened = len(drift), state[0], state[1], int(state[2])
    for g in range(begin, end):
        for k in range(leaving[g], leaving[g + 1]):
            i, x = leavers[k], departing[k - leaving[begin]]
            present[i], members = False, members - (risk[i] > 0)
            size = size - risk[i] if members else 0.0
            for j in range(columns):
                totals[units[i], j] += risk[i] * drift[j]
                moment[j] = moment[j] - risk[i] * x[j] if members else 0.0
        ending, weight, events = 0.0, 0.0, 0
        event_moment[:] = 0.0
        for i in range(first[g], first[g + 1]):
            present[i], members, row = True, members + (risk[i] > 0), i - first[begin]
            if i < tied[g]:
                size += risk[i]
            else:
                ending, weight = ending + risk[i], weight + weights[i]
                events += weights[i] > 0
            for j in range(columns):
                totals[units[i], j] += residuals[i] * joining[row, j] - risk[i] * drift[j]
                carried[int(i >= tied[g]), j] += risk[i] * joining[row, j]
        # a[k] and b[k] are the sums of share^k over the denominator, and over its square.
        a0 = a1 = b0 = b1 = b2 = 0.0
        parts = (round(weight) if copies else events) if efron else min(events, 1)
        for part in range(parts):
            share = 1 - part / parts
            inverse = 1 / (size + share * ending)
            a0, a1 = a0 + inverse / parts, a1 + share * inverse / parts
            square = inverse * inverse / parts
            b0, b1, b2 = b0 + square, b1 + share * square, b2 + share * share * square
        for j in range(columns):
            centre = a0 * moment[j] + a1 * event_moment[j]
            step = weight * (b0 * moment[j] + b1 * event_moment[j])
            own_step = weight * (b1 * moment[j] + b2 * event_moment[j])
            for i in range(tied[g], first[g + 1]):
                totals[units[i], j] += risk[i] * (own_step - step) - weights[i] * centre
            drift[j] += step
            moment[j] += event_moment[j]
        size += ending
        if g + 1 == len(tied) or fresh[g + 1]:
            for i in range(opened, first[g + 1]):
                for j in range(columns * present[i]):
                    totals[units[i], j] += risk[i] * drift[j]
            size, members, opened = 0.0, 0.0, first[g + 1]
            carried[:] = 0.0
    state[0], state[1], state[2] = size, members, opened
