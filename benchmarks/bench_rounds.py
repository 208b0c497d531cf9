"""Rounds over a real SuperLink with TLS, against stock Flower and NVIDIA FLARE's simulator.

Every process shares this machine's cores. FLARE has an environment of its own, .venv/flare, and
needs Linux's `unshare` and `ip`.
"""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import psutil

from benchmarks import harness, walk
from trefed.analyses import parse_results, parse_study
from trefed.polling import polls
from trefed.privacy.policy import Policy
from trefed.runtime.bundle import app_config, bundle
from trefed.runtime.link.control import connect
from trefed.runtime.local import LocalFederation
from trefed.runtime.processes import scratch_folder
from trefed.runtime.submit import Remote
from trefed.strategies.loop.study_strategy import Progress

COLUMNS = 20
FLARE = Path(__file__).parents[1] / ".venv" / "flare" / "bin"
STOCK = {"serverapp": "benchmarks.stock_app:server", "clientapp": "benchmarks.stock_app:client"}


def run(rows: int) -> Iterator[harness.Comparison]:
    """Masks, egress rules and the audit log are on. The peers have none of them."""
    rows = min(rows, 100_000)
    x, rng = harness.covariates(rows, COLUMNS)
    y = (rng.logistic(size=rows) < x @ rng.normal(0, 0.3, COLUMNS) - 1).astype(float)
    frame, terms = harness.frame_of(x, y=y)
    frame = frame.with_columns(x=rng.normal(size=rows))

    with scratch_folder() as root, walk.installed(root, walk="benchmarks.walk"):
        no_ops = {"FLARE's simulator no-op": min(_time_flare(root / "flare", 3))}
        with _federation(root / "stock", frame, 3, stock=True) as federation:
            waited, stock = _run_stock_app(federation, rounds=2, columns=COLUMNS + 1)
            no_ops["stock no-op"] = min(stock["times"])

        with _federation(root / "three", frame, 3) as federation:
            yield _time_rounds(federation, 150, no_ops)
            seconds, results = harness.best_time(lambda: _trefed_run(federation, terms), 2)
            estimates = [c.estimate for c in results["main"].coefficients.values()]
            yield harness.Comparison(
                f"`trefed run`, logistic, {rows:,} × {COLUMNS}",
                seconds,
                {"stock Newton": waited - sum(stock["times"])},
                results.exchanges,
                [harness.agreement(estimates, stock["beta"])],
            )

        with _federation(root / "twenty", frame, 20) as federation:
            yield _time_rounds(federation, 20, {})


@contextmanager
def _federation(
    root: Path, frame: pl.DataFrame, sites: int, *, stock: bool = False
) -> Iterator[LocalFederation]:
    root.mkdir()
    parts = harness.split(frame, sites)
    files = {name: root / f"{name}.parquet" for name in parts}
    with LocalFederation(root, files, Policy(), stock=stock) as federation:
        for name, part in parts.items():
            part.write_parquet(files[name])
            with_constant = part.select(pl.lit(1.0), pl.exclude("x")).to_numpy()
            np.save(federation.folders.sites[name].with_name("rows.npy"), with_constant)
        federation.start_all()
        yield federation


def _run_stock_app(federation: LocalFederation, **given: int) -> tuple[float, Any]:
    """Time from the request to start until the outcome exists, with no client to start up."""
    out = federation.folders.project.with_name("stock.json")
    out.unlink(missing_ok=True)
    app = bundle(app_config({"rounds": 0, "columns": 0, "out": str(out), **given}, STOCK))
    with connect(federation.project) as control:
        control.start(app, {})
    for waited in polls(600):
        if out.exists():
            return waited, json.loads(out.read_text())
    raise federation.failure("superlink")


def _time_flare(folder: Path, sites: int) -> list[float]:
    """FLARE looks for free ports by listening on every interface, so it is given only loopback."""
    folder.mkdir()
    alone = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"']
    app = [FLARE / "python", Path(__file__).with_name("flare_app.py"), str(sites), "3"]
    path = {"PATH": os.pathsep.join([str(FLARE), *os.get_exec_path(), "/usr/sbin"])}
    subprocess.run([*alone, "sh", *app], cwd=folder, env=path, check=True, stdout=subprocess.PIPE)
    return json.loads((folder / "times.json").read_text())


def _time_rounds(
    federation: LocalFederation, rounds: int, peers: dict[str, float]
) -> harness.Comparison:
    """Time an exchange, with a node's memory as the run goes on and the cost of polls after it."""
    node, memory = federation.running["site0"], []

    def sample(progress: Progress) -> None:
        if progress.exchanges >= rounds // 10:
            memory.append(node.memory_info().rss / 1e6)

    study = parse_study({"analyses": {"main": {"method": "walk", "rounds": rounds}}})
    results = Remote(federation.folders.project).run_study(study, sample)
    assert results["main"].options.rounds < results.exchanges
    memory.append(node.memory_info().rss / 1e6)
    shares = _idle_shares(node, federation.running["superlink"])
    remarks = [
        f"a node holds {memory[0]:.0f} MB after {rounds // 10} rounds and {memory[-1]:.0f} MB "
        f"after {rounds}",
        f"awaiting the next study, it uses {shares[0]:.0%} of a core and the SuperLink "
        f"{shares[1]:.0%}",
    ]
    task = f"a round, {len(federation.folders.sites)} nodes"
    return harness.Comparison(task, results.seconds / results.exchanges, peers, None, remarks)


def _idle_shares(*processes: psutil.Process, seconds: float = 3) -> list[float]:
    time.sleep(4)  # Until then the nodes poll for another round.
    before = np.array([sum(process.cpu_times()[:2]) for process in processes])
    time.sleep(seconds)
    return list(([sum(process.cpu_times()[:2]) for process in processes] - before) / seconds)


def _trefed_run(federation: LocalFederation, terms: str) -> Any:
    folder = federation.folders.project.parent
    (folder / "study.toml").write_text(
        f'[analyses.main]\nmethod = "glm"\nformula = "y ~ {terms}"\nfamily = "binomial"\n'
    )
    harness.command(folder, "run", "study.toml")
    return parse_results((folder / "results" / "results.json").read_bytes())
