"""Reading a CSV file."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import harness
from trefed.data.tables import Table


def run(rows: int) -> Iterator[harness.Comparison]:
    """Only trefed also checks that no row is ragged, and tidies the text."""
    x, rng = harness.covariates(rows, 18)
    frame, _ = harness.frame_of(
        x.round(6), age=rng.integers(18, 99, rows), sex=pl.Series(rng.choice(["F", "M"], rows))
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        frame.write_csv(path)
        for names in (frame.columns, frame.columns[-5:]):
            ours, found = harness.best_time(partial(_read, path, names))
            theirs, expected = harness.best_time(partial(pl.read_csv, path, columns=names))
            remark = "the same values" if found.equals(expected) else "VALUES DIFFER"
            task = f"reading {len(names)} columns of a {rows:,} × 20 CSV"
            yield harness.Comparison(task, ours, {"polars": theirs}, remarks=[remark])


def _read(path: Path, names: list[str]) -> pl.DataFrame:
    table = Table(path)
    table.prefetch(names)
    return pl.DataFrame([table.column(name) for name in names])
