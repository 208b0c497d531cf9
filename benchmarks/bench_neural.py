"""Neural networks over a real SuperLink with TLS: a large one's rounds, and a small one's memory.

Every process shares this machine's cores. Fewer `--rows` than the default make a short trial.
"""

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks import harness
from trefed.analyses import parse_study
from trefed.privacy.masking import Totals, mask
from trefed.privacy.policy import Policy
from trefed.protocol import Slot
from trefed.runtime.local import LocalFederation
from trefed.runtime.processes import scratch_folder
from trefed.runtime.submit import Remote
from trefed.strategies.loop.study_strategy import Progress

COLUMNS = 20
# The exchanges before the first round of training, and the slow first rounds.
_WARM_UP = 5


@dataclass(frozen=True)
class _Sample:
    """The state of a run after an exchange. Sizes are in MB."""

    exchanges: int
    time: float
    node: float
    coordinator: float
    journal: float


def run(rows: int) -> Iterator[harness.Comparison]:
    """Masks, egress rules, the audit log and the journal are on."""
    full, rows = rows >= 1_000_000, min(rows, 60_000)
    x, rng = harness.covariates(rows, COLUMNS)
    y = (rng.logistic(size=rows) < x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2])).astype(float)
    frame, terms = harness.frame_of(x, y=y)
    options = {"formula": f"y ~ {terms}", "family": "binomial", "early_stopping": False}

    with scratch_folder() as root:
        parts = harness.split(frame)
        files = {name: root / f"{name}.parquet" for name in parts}
        for name, part in parts.items():
            part.write_parquet(files[name])
        with LocalFederation(root, files, Policy()) as federation:
            federation.start_all()

            rounds = 15 if full else 12
            fit, samples = _train(federation, **options, hidden=[1000, 1000], rounds=rounds)
            size, seconds = fit.statistics()["weights"], _round_time(samples)
            masking = _masking_time(size, list(files))
            remarks = [
                f"masking at all {len(files)} sites in turn and unmasking take {masking:.3f} s, "
                f"{masking / seconds:.1%} of it",
                f"the journal peaks at {max(s.journal for s in samples):.0f} MB in {rounds} rounds",
            ]
            yield harness.Comparison(
                f"a round of {size:,} weights, nodes", seconds, {}, None, remarks
            )

            rounds = 200 if full else 100
            fit, samples = _train(federation, **options, rounds=rounds)
            early, late = next(s for s in samples if s.exchanges >= rounds // 10), samples[-1]
            remarks = [
                f"from exchange {early.exchanges} to {late.exchanges:,} a node goes from "
                f"{early.node:.0f} to {late.node:.0f} MB, and the coordinator from "
                f"{early.coordinator:.0f} to {late.coordinator:.0f} MB",
                f"held-out AUC {fit.metrics.auc:.3f}",
            ]
            task = f"a round of {fit.statistics()['weights']:,} weights, nodes"
            yield harness.Comparison(task, _round_time(samples), {}, None, remarks)


def _train(federation: LocalFederation, **options: Any) -> tuple[Any, list[_Sample]]:
    node, coordinator = federation.running["site0"], federation.running["coordinator"]
    root, samples = federation.folders.project.parent, []

    def sample(progress: Progress) -> None:
        if _WARM_UP <= progress.exchanges <= options["rounds"] and not progress.waiting_for:
            memory = max(p.memory_info().rss for p in coordinator.children(recursive=True))
            journal = sum(
                path.stat().st_size for path in root.glob("**/journals/*/rounds-2/state.db*")
            )
            sizes = (size / 1e6 for size in (node.memory_info().rss, memory, journal))
            samples.append(_Sample(progress.exchanges, time.perf_counter(), *sizes))

    study = parse_study({"analyses": {"main": {"method": "neural_network", **options}}})
    return Remote(federation.folders.project).run_study(study, sample)["main"], samples


def _round_time(samples: list[_Sample]) -> float:
    return (samples[-1].time - samples[0].time) / (samples[-1].exchanges - samples[0].exchanges)


def _masking_time(size: int, sites: list[str]) -> float:
    """Time encoding, masking, adding and decoding, as the sites and the coordinator do them."""
    slots = [Slot(name="change", shape=[size], bits=24)]
    change, times = np.random.default_rng(0).normal(size=size), []
    for _ in range(5):
        began = time.perf_counter()
        shares = [
            mask(slots, {"change": change}, site, {p: bytes(32) for p in sites if p != site}, b"")
            for site in sites
        ]
        total = Totals.of(shares)["change"]
        times.append(time.perf_counter() - began)
        assert np.allclose(total, len(sites) * change, atol=1e-6)
    return statistics.median(times)
