"""Every method on inputs of many shapes, and through each interface. Prints a Markdown table."""

import argparse
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import tomli_w
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import harness
from benchmarks.workloads import Shape, analyses, cohort
from trefed.analyses import parse_study
from trefed.privacy.policy import Policy
from trefed.runtime.local import LocalFederation
from trefed.runtime.processes import scratch_folder
from trefed.runtime.submit import Remote

SMALL, LARGE, LARGEST = Shape(2_000), Shape(1_000_000), Shape(10_000_000)
SHAPES = [
    SMALL,
    Shape(100_000),
    LARGE,
    Shape(1_000_000, numbers=5),
    Shape(100_000, numbers=200),
    Shape(1_000_000, numbers=3, factors=10),
    Shape(100_000, sites=10),
]
LARGE_SHAPES = [LARGEST, Shape(100_000, sites=100)]
# Each site masks every histogram once for each of the others.
_TOO_SLOW_FOR_100_SITES = ("boosted_trees", "random_forest")
Column = tuple[str, list[str]]


def in_python(methods: list[str], large: bool) -> Iterator[Column]:
    """Time each method from frames in memory, with the speed-up where scikit-learn is close."""
    for method in methods:
        harness.simulate(harness.split(cohort(SMALL)), analyses(SMALL)[method])
    for shape in LARGE_SHAPES if large else SHAPES:
        frame, cells = cohort(shape), []
        for method in methods:
            if shape.sites == 100 and method in _TOO_SLOW_FOR_100_SITES:
                cells.append("not run")
                continue
            work = partial(
                harness.simulate, harness.split(frame, shape.sites), analyses(shape)[method]
            )
            seconds, results = _quickly(work)
            peer = _scikit_learn(method, shape, frame)
            speed_up = f" ({_quickly(peer)[0] / seconds:.2g}×)" if peer and results.ok else ""
            cells.append(f"{seconds:.3g}{speed_up}" if results.ok else "refused")
        yield str(shape), cells


def from_files(methods: list[str], large: bool) -> Iterator[Column]:
    """Time `trefed simulate` and real nodes on Parquet files, or watch a node's memory grow."""
    peaks: dict[Shape, list[tuple[int, int]]] = {}
    for shape in (LARGE, LARGEST) if large else (SMALL, LARGE):
        with scratch_folder() as root:
            files = {f"site{k}": root / f"site{k}.parquet" for k in range(shape.sites)}
            for name, part in harness.split(cohort(shape)).items():
                part.write_parquet(files[name])
            studies = [{"analyses": {"main": analyses(shape)[method]}} for method in methods]
            if not large:
                times = [_command_line(root, files, study) for study in studies]
                yield f"`simulate`, {shape.rows:,}", [f"{seconds:.3g}" for seconds in times]
            runs = [_on_nodes(files, study) for study in studies]
        yield f"`nodes`, {shape.rows:,}", [f"{seconds:.3g}" for seconds, _, _ in runs]
        peaks[shape] = [(peak, 8 * used * shape.rows // shape.sites) for _, peak, used in runs]
    if not large:
        return
    growth = [
        (peak - lower_peak) / (size - lower_size)
        for (lower_peak, lower_size), (peak, size) in zip(peaks[LARGE], peaks[LARGEST], strict=True)
    ]
    yield "A node's peak (MB), 10,000,000", [f"{peak / 1e6:,.0f}" for peak, _ in peaks[LARGEST]]
    yield "Its growth over the columns'", [f"{ratio:.2f}×" for ratio in growth]


def _quickly(work: Any) -> tuple[float, Any]:
    seconds, value = harness.best_time(work, 1)
    return harness.best_time(work, 2) if seconds < 1 else (seconds, value)


def _scikit_learn(method: str, shape: Shape, frame: pl.DataFrame) -> Any:
    factors = shape.predictors[shape.numbers :]
    if method == "glm":
        model = LogisticRegression(C=float("inf"), solver="newton-cholesky", tol=1e-8)
        x = frame[shape.predictors].to_dummies(factors, drop_first=True) if factors else None
    elif method == "kmeans":
        model = make_pipeline(StandardScaler(), KMeans(5, init="random", n_init=1, max_iter=20))
        x = frame[shape.measures]
    elif method == "boosted_trees":
        model = HistGradientBoostingClassifier(
            max_iter=10,
            max_depth=6,
            max_leaf_nodes=None,
            early_stopping=False,
            categorical_features=[name in factors for name in shape.predictors],
        )
        x = frame[shape.predictors].with_columns(pl.col(factors).rank("dense"))
    else:
        return None
    x = frame[shape.measures] if x is None else x
    return partial(model.fit, x.cast(pl.Float64).to_numpy(order="c"), frame["y"].to_numpy())


def _command_line(root: Path, files: dict[str, Path], study: dict[str, Any]) -> float:
    (root / "study.toml").write_text(tomli_w.dumps(study))
    work = partial(harness.command, root, "simulate", "study.toml", *files.values())
    return harness.best_time(work, 1)[0]


def _on_nodes(files: dict[str, Path], given: dict[str, Any]) -> tuple[float, int, int]:
    """Return the time on nodes that have just started, one's peak bytes, and the columns used."""
    study = parse_study(given)
    with scratch_folder() as root, LocalFederation(root, files, Policy()) as federation:
        federation.start_all()
        began = time.perf_counter()
        Remote(federation.folders.project).run_study(study)["main"]
        seconds = time.perf_counter() - began
        status = Path(f"/proc/{federation.running['site0'].pid}/status").read_text()
    return seconds, 1024 * int(status.split("VmHWM:")[1].split()[0]), len(study.all_columns())


def _show(methods: list[str], columns: list[Column]) -> None:
    lines = [["Method", *(title for title, _ in columns)], ["---"] * (len(columns) + 1)]
    lines += [[method, *(cells[k] for _, cells in columns)] for k, method in enumerate(methods)]
    print("".join(f"| {' | '.join(line)} |\n" for line in lines), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {"python": in_python, "files": from_files}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shapes", description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(analyses(SMALL)))
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--large", action="store_true", help="10,000,000 rows, and 100 sites")
    arguments = parser.parse_args()
    for part in [arguments.only] if arguments.only else parts:
        _show(arguments.methods, list(parts[part](arguments.methods, arguments.large)))
