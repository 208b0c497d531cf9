"""What the egress rules and the audit log add to a logistic fit."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from unittest import mock

import numpy as np

import trefed
from benchmarks import harness
from trefed.mods import MODS, turn
from trefed.mods.ingress import ingress_mod
from trefed.mods.masking import masking_mod
from trefed.mods.opening import opening_mod
from trefed.runtime import client_app

_REPEATS = 15


def run(rows: int) -> Iterator[harness.Comparison]:
    """The peer is trefed itself, still masked, with its rules and its log taken out."""
    x, rng = harness.covariates(rows, 20)
    y = (rng.logistic(size=rows) < x @ rng.normal(0, 0.3, 20) - 1).astype(float)
    frame, terms = harness.frame_of(x, y=y)
    sites = harness.split(frame)
    study = {
        "analyses": {"main": {"method": "glm", "formula": f"y ~ {terms}", "family": "binomial"}}
    }
    bare = [mod for mod in MODS if mod in (opening_mod, ingress_mod, masking_mod)]

    times, estimates = {True: [], False: []}, {}
    # The two take turns to go first, so that both meet the same load and state of memory.
    for governed in [True, False, False, True] * _REPEATS:
        with (
            nullcontext() if governed else mock.patch.object(client_app, "MODS", bare),
            nullcontext() if governed else mock.patch.object(turn, "log_turn"),
        ):
            began = time.perf_counter(), time.process_time()
            with trefed.simulate(sites) as federation:
                results = federation.run(study)
            times[governed].append((time.perf_counter() - began[0], time.process_time() - began[1]))
        estimates[governed] = [c.estimate for c in results["main"].coefficients.values()]
        if governed:
            exchanges = results.exchanges
    ours, without = np.median(times[True], axis=0), np.median(times[False], axis=0)
    # The difference is about as large as the noise on one run, so it is taken over the pairs.
    added = np.median(np.divide(times[True], times[False]), axis=0) - 1
    yield harness.Comparison(
        f"logistic under rules and audit, {rows:,} × 20",
        ours[0],
        {"trefed without them": without[0]},
        exchanges,
        [
            f"they add {added[0]:.0%} to the time and {added[1]:.0%} to the CPU time",
            harness.agreement(estimates[True], estimates[False]),
        ],
    )
