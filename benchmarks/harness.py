"""Timing trefed and its peers on the same data, in the same run."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import trefed
from trefed.arrays import Floats

SITES = 3
# A peer that takes longer than this is timed once.
_PATIENCE = 3.0
# Peers that are far from the fastest, and take minutes on more rows, run only up to here.
SLOW_PEER_ROWS = 100_000


@dataclass
class Comparison:
    """One line of the table. Times are in seconds."""

    task: str
    ours: float
    peers: dict[str, float]
    exchanges: int | None = None
    remarks: list[str] = field(default_factory=list)

    def line(self) -> str:
        """Return a Markdown row, whose ratio is to the fastest peer."""
        peers = ", ".join(f"{name} {seconds:.3g}" for name, seconds in self.peers.items())
        ratio = f"{min(self.peers.values()) / self.ours:.2f}×" if self.peers else ""
        cells = [self.task, f"{self.ours:.3g}", self.exchanges or "", peers, ratio]
        return "| " + " | ".join(map(str, [*cells, "; ".join(self.remarks)])) + " |"


HEADING = (
    "| Task | trefed (s) | Exchanges | Peers (s) | Speed-up on the fastest | Remarks |\n"
    "| --- | --- | --- | --- | --- | --- |"
)


def best_time(work: Callable[[], Any], repeats: int = 5) -> tuple[float, Any]:
    """Return the shortest of several runs, and what the work returned."""
    times = []
    while len(times) < repeats and min(times[1:], default=0.0) < _PATIENCE:
        began = time.perf_counter()
        value = work()
        times.append(time.perf_counter() - began)
        if times[0] > 5 * _PATIENCE:
            break
    return min(times), value


def in_turn(works: Mapping[str, Callable[[], Any]], turns: int) -> dict[str, float]:
    """Return each one's shortest time. They take turns, so a slow spell meets them all."""
    times = [{name: best_time(work, 1)[0] for name, work in works.items()} for _ in range(turns)]
    return {name: min(turn[name] for turn in times) for name in works}


def covariates(rows: int, columns: int, seed: int = 0) -> tuple[Floats, np.random.Generator]:
    """Return correlated normal columns, and the generator for drawing an outcome."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1)), rng


def frame_of(x: Floats, **others: Any) -> tuple[pl.DataFrame, str]:
    """Return a frame with columns x0, x1, ..., and their sum as a formula's terms."""
    names = [f"x{j}" for j in range(x.shape[1])]
    return pl.DataFrame(x, schema=names).with_columns(**others).rechunk(), " + ".join(names)


def split(frame: pl.DataFrame, sites: int = SITES) -> dict[str, pl.DataFrame]:
    """Cut a frame into equal runs of rows."""
    size = -(-frame.height // sites)
    return {f"site{k}": part for k, part in enumerate(frame.iter_slices(size))}


def simulate(sites: Mapping[str, pl.DataFrame], options: Mapping[str, Any]) -> Any:
    """Run an analysis called "main" under the default policy, with nothing cached."""
    with trefed.simulate(sites) as federation:
        return federation.run({"analyses": {"main": options}})


def time_trefed(
    sites: Mapping[str, pl.DataFrame], options: Mapping[str, Any]
) -> tuple[float, Any, int]:
    """Time an analysis from frames in memory to its result."""
    simulate(sites, options)  # The first run may wait for kernels to be compiled.
    seconds, results = best_time(lambda: simulate(sites, options))
    return seconds, results["main"], results.exchanges


def race(
    sites: Mapping[str, pl.DataFrame],
    options: Mapping[str, Any],
    peers: Mapping[str, Callable[[], Any]],
    turns: int,
) -> tuple[float, Any, int, dict[str, float]]:
    """Do what `time_trefed` does in turn with peers that are close, and add their times."""
    results = simulate(sites, options)
    times = in_turn({"": lambda: simulate(sites, options), **peers}, turns)
    return times.pop(""), results["main"], results.exchanges, times


def command(folder: Path, *arguments: str | Path) -> None:
    """Run the `trefed` command in a folder."""
    line = [sys.executable, "-m", "trefed", *arguments]
    subprocess.run(line, cwd=folder, check=True, capture_output=True)


def time_in_r(frame: pl.DataFrame, setup: str, call: str, report: str) -> tuple[float, Any]:
    """Time an R call on the frame `d`, and return `report` evaluated on its value `fit`."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "d.csv")
        frame.write_csv(data)
        script = f"""
            d <- as.data.frame(data.table::fread(commandArgs(TRUE)[1]))
            suppressMessages({{{setup}}})
            seconds <- system.time(fit <- {call})[["elapsed"]]
            cat(jsonlite::toJSON(list(seconds, {report}), digits = NA, auto_unbox = TRUE))
        """
        Path(folder, "peer.R").write_text(script)
        command = ["Rscript", str(Path(folder, "peer.R")), str(data)]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds, reported = json.loads(done.stdout)
    return seconds, reported


def agreement(ours: Any, theirs: Any) -> str:
    """Say how far apart two sets of estimates are."""
    return f"estimates differ by {np.abs(np.asarray(ours) - np.asarray(theirs)).max():.0e}"
