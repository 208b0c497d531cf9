"""Logistic and Cox models on one site's Parquet file, each size in a fresh process."""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import trefed
from benchmarks.workloads import Shape, analyses, cohort
from trefed.runtime.processes import scratch_folder

_PART = Shape(500_000, sites=1)


def write(path: Path, rows: int, *, distinct: bool) -> None:
    """Write one cohort many times over, with a little noise in one column.

    Its times are whole days, unless they are to be `distinct`.
    """
    base, rng, parts = cohort(_PART), np.random.default_rng(0), []
    for first in range(0, rows, _PART.rows):
        part = base.head(rows - first)
        noise = rng.random((2, len(part)))
        part = part.with_columns(pl.col("x0") + noise[0], pl.col("time") - distinct * noise[1])
        parts.append(path.with_suffix(f".{first}"))
        part.write_parquet(parts[-1], compression="lz4")
    pl.scan_parquet(parts).sink_parquet(path, compression="lz4")
    for done in parts:
        done.unlink()


def fit(path: Path, method: str) -> tuple[float, float, int]:
    """Return the seconds from the file to the result, the CPU's, and the process's peak bytes."""
    study = {"analyses": {"main": analyses(_PART)[method]}}
    # Loading the kernels takes as long at any size.
    with trefed.simulate({"site": pl.read_parquet(path, n_rows=_PART.rows)}) as federation:
        federation.run(study)["main"]
    began, used = time.perf_counter(), time.process_time()
    with trefed.simulate({"site": path}) as federation:
        federation.run(study)["main"]
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - began, time.process_time() - used, peak


def _apart(work: Any, *arguments: Any, **named: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *arguments, **named).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large", description=__doc__)
    parser.add_argument("methods", nargs="*", default=["glm", "cox"])
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000, 50_000_000])
    parser.add_argument("--distinct", action="store_true", help="no two times are tied")
    given = parser.parse_args()
    print("| Method | Rows × 20 | Seconds | For a million rows | CPU seconds | Peak (GB) |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for size in given.rows:
        with scratch_folder() as root:
            _apart(write, root / "site.parquet", size, distinct=given.distinct)
            for name in given.methods:
                seconds, cpu, most = _apart(fit, root / "site.parquet", name)
                figures = (
                    f"{seconds:.1f} | {1e6 * seconds / size:.2f} | {cpu:.1f} | {most / 1e9:.2f}"
                )
                print(f"| {name} | {size:,} | {figures} |", flush=True)
