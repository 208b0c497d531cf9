"""How long the command takes to start, beside importing Flower."""

import subprocess
import sys
from collections.abc import Iterator

import tomli_w

from benchmarks import harness
from benchmarks.workloads import Shape, analyses, cohort
from trefed.runtime.processes import scratch_folder


def run(rows: int) -> Iterator[harness.Comparison]:
    """The study is small whatever `rows` is. Its time includes writing the report."""
    shape = Shape(2_000, numbers=5)
    bare = [sys.executable, "-c", "import flwr"]
    peers = {"`import flwr`": harness.best_time(lambda: subprocess.run(bare, check=True))[0]}
    with scratch_folder() as root:
        seconds, _ = harness.best_time(lambda: harness.command(root, "--help"))
        yield harness.Comparison("`trefed --help`", seconds, peers)

        study = {"analyses": {"main": analyses(shape)["glm"]}}
        (root / "study.toml").write_text(tomli_w.dumps(study))
        sites = harness.split(cohort(shape))
        for name, part in sites.items():
            part.write_csv(root / f"{name}.csv")
        arguments = ["simulate", "study.toml", *(f"{name}.csv" for name in sites)]
        seconds, _ = harness.best_time(lambda: harness.command(root, *arguments))
        yield harness.Comparison(f"`trefed simulate`, logistic, {shape}", seconds, peers)
