"""A logistic or Poisson model's sums at many coefficient vectors, in one pass over some rows."""

from typing import NamedTuple

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.stats.kernels.compact import add_by_slot, add_effects
from trefed.stats.kernels.compiling import kernel
from trefed.stats.kernels.logistic import logistic
from trefed.stats.kernels.vector_maths import TILE, exp, scratch


class CodedRows(NamedTuple):
    """Some rows, with a `Compact`'s numbers and slots. `closes` marks each person's last row."""

    numbers: Floats
    slots: Integers
    y: Floats
    weights: Floats
    offset: Floats
    closes: Flags


class Tally(NamedTuple):
    """Each fit's sums so far. `score` is on the numbers, and `by_slot` adds up the residuals.

    They are skipped if `score` is empty. `loss` is minus the log-likelihood, less its constant.
    `weight` adds up the rows' working weights. `heaviest` holds those of the two heaviest people,
    then that of the current one.
    """

    loss: Floats
    score: Floats
    by_slot: Floats
    weight: Floats
    heaviest: Floats


@kernel(fastmath={"reassoc"})
def _summary(losses: Floats, working: Floats, bar: float) -> tuple[float, float, int]:
    loss, weight, above = 0.0, 0.0, 0
    for i in range(TILE):
        loss += losses[i]
        weight += working[i]
        above += working[i] > bar
    return loss, weight, above


@kernel()
def _weigh_people(working: Floats, closes: Flags, heaviest: Floats) -> None:
    for i in range(len(closes)):
        heaviest[2] += working[i]
        if closes[i]:
            heaviest[1] = max(heaviest[1], min(heaviest[0], heaviest[2]))
            heaviest[0], heaviest[2] = max(heaviest[0], heaviest[2]), 0.0


@kernel(fastmath={"contract"})
def add_block(
    block: CodedRows,
    betas: Floats,
    effects: Floats,
    binomial: bool,
    limit: float,
    tally: Tally,
    working_weights: Floats,
) -> None:
    """Add the rows to each fit's sums, and fill in its line of `working_weights` if it has one.

    `betas` are the numbers' coefficients. η is held below `limit`, and a logit above -limit.
    """
    (columns, rows), fits = block.numbers.shape, len(betas)
    x, lines, work = scratch(columns), scratch(5), scratch(fits)
    y, w, offset, losses, working = lines[0], lines[1], lines[2], lines[3], lines[4]
    scores = np.empty((fits, columns))
    shared = not block.closes.all() or tally.heaviest[:, 2].any()
    for start in range(0, rows, TILE):
        stop = min(start + TILE, rows)
        for j in range(columns):
            source = block.numbers[j, start:stop]
            for i in range(stop - start):
                x[j, i] = source[i]
        w[:] = 0.0
        for i in range(stop - start):
            row = start + i
            y[i], w[i], offset[i] = block.y[row], block.weights[row], block.offset[row]
        np.dot(betas, x, work)
        if len(block.slots):
            add_effects(work, block.slots, start, effects)
        for fit in range(fits):
            line = work[fit]
            if binomial:
                for i in range(TILE):
                    eta = min(max(line[i] + offset[i], -limit), limit)
                    loss, residual, variance = logistic(y[i], eta)
                    losses[i], working[i], line[i] = w[i] * loss, w[i] * variance, w[i] * residual
            else:
                for i in range(TILE):
                    eta = min(line[i] + offset[i], limit)
                    mean = exp(eta)
                    losses[i], working[i] = w[i] * (mean - y[i] * eta), w[i] * mean
                    line[i] = w[i] * (y[i] - mean)
            loss, weight, above = _summary(losses, working, tally.heaviest[fit, 1])
            tally.loss[fit] += loss
            tally.weight[fit] += weight
            if shared or above:
                _weigh_people(working, block.closes[start:stop], tally.heaviest[fit])
            for i in range(stop - start if len(working_weights) else 0):
                working_weights[fit, start + i] = working[i]
        if len(tally.score):
            score = tally.score
            score += np.dot(work, x.T, scores)
            if len(block.slots):
                add_by_slot(tally.by_slot, block.slots, start, work)
