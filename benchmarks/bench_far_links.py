"""A federation whose sites and researcher are each 40 ms from the SuperLink, there and back.

The delay is added by relays on loopback, which do not delay the opening of a TCP connection.
"""

import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import polars as pl

import trefed
from benchmarks import harness, walk
from benchmarks.links import Link
from trefed.privacy.policy import Policy
from trefed.runtime.keys import RESEARCHER_KEY
from trefed.runtime.local import LocalFederation
from trefed.runtime.processes import scratch_folder

ROUND_TRIP = 0.04
COLUMNS, ROUNDS = 20, 50
_THINKING = 1.0


def run(rows: int) -> Iterator[harness.Comparison]:
    """The peer is the same federation with no delay, which stands for the work."""
    rows = min(rows, 100_000)
    x, rng = harness.covariates(rows, COLUMNS)
    y = (rng.logistic(size=rows) < x @ rng.normal(0, 0.3, COLUMNS) - 1).astype(float)
    frame, terms = harness.frame_of(x, y=y)
    frame = frame.with_columns(x=rng.normal(size=rows))
    with scratch_folder() as root, walk.installed(root, walk="benchmarks.walk"):
        near, far = (
            _time(root / name, frame, terms, delay)
            for name, delay in (("near", 0.0), ("far", ROUND_TRIP))
        )
    beyond = f"{(far[0] - near[0]) / ROUND_TRIP:.1f} round trips beyond the work"
    yield harness.Comparison("an exchange, far", far[0], {"no delay": near[0]}, None, [beyond])
    yield harness.Comparison(
        f"a later logistic model, {rows:,} × {COLUMNS}, far",
        far[1],
        {"no delay": near[1]},
        far[2],
        [f"as long as {far[1] / ROUND_TRIP:.0f} round trips"],
    )


def _time(root: Path, frame: pl.DataFrame, terms: str, delay: float) -> tuple[float, float, int]:
    """Return the seconds of an exchange and of a later model, and that model's exchanges."""
    with _federation(root, frame, delay) as project, trefed.connect(project) as federation:
        walked = federation.run({"analyses": {"main": {"method": "walk", "rounds": ROUNDS}}})
        times = []
        for dropped in range(6):
            formula = f"y ~ {terms.rsplit('+', dropped)[0]}"
            model = {"method": "glm", "formula": formula, "family": "binomial"}
            time.sleep(_THINKING)
            began = time.perf_counter()
            fitted = federation.run({"analyses": {"main": model}})
            times.append(time.perf_counter() - began)
    return walked.seconds / walked.exchanges, statistics.median(times[1:]), fitted.exchanges


@contextmanager
def _federation(root: Path, frame: pl.DataFrame, delay: float) -> Iterator[Path]:
    """Yield the researcher's project file."""
    (root / "analyst").mkdir(parents=True)
    parts = harness.split(frame, 3)
    files = {name: root / f"{name}.parquet" for name in parts}
    with LocalFederation(root, files, Policy()) as federation, ExitStack() as links:

        def connect_from(folder: Path) -> Path:
            link = links.enter_context(closing(Link(federation.port, delay)))
            federation.project.at(link.address).save(folder / "project.toml")
            return folder / "project.toml"

        for name, settings in federation.folders.sites.items():
            parts[name].write_parquet(files[name])
            connect_from(settings.parent)
            settings.write_text(settings.read_text().replace("../project.toml", "project.toml"))
        shutil.copy(root / RESEARCHER_KEY, root / "analyst")
        federation.start_all()
        yield connect_from(root / "analyst")
