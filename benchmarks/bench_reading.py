"""Reading a CSV file."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import harness
from trefed.arrays import Floats
from trefed.data.tables import Table


def run(rows: int) -> Iterator[harness.Comparison]:
    """Only trefed also checks that no row is ragged, tidies the text and joins each column up."""
    x, rng = harness.covariates(rows, 18)
    numbers, _ = harness.frame_of(
        x.round(6),
        age=rng.integers(18, 99, rows),
        sex=pl.Series(["F", "M"]).gather(rng.integers(0, 2, rows)),
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        for kind, frame in {"numbers": numbers, "text, dates and gaps": _mixed(x, rng)}.items():
            frame.write_csv(path)
            for names in (frame.columns, frame.columns[-5:]):
                ours = partial(_read, path, names)
                theirs = partial(
                    pl.read_csv, path, columns=names, try_parse_dates=frame is not numbers
                )
                times = harness.in_turn({"": ours, "polars": theirs}, 3)
                is_same = ours().cast(frame.select(names).schema).equals(frame.select(names))
                remark = "the same values" if is_same else "VALUES DIFFER"
                task = f"reading {len(names)} columns of a {rows:,} × 20 CSV of {kind}"
                yield harness.Comparison(task, times.pop(""), times, remarks=[remark])


def _mixed(x: Floats, rng: np.random.Generator) -> pl.DataFrame:
    """Return ids, and numbers, dates and text that needs quotes, of which a tenth is missing."""
    rows, smoking = len(x), pl.Series(["never", "former, light", "former, heavy", "current"])
    columns = [pl.Series("id", np.arange(rows))]
    for k in range(5):
        columns += [
            pl.Series(f"count{k}", rng.integers(0, 200, rows)),
            pl.Series(f"x{k}", x[:, k].round(3)),
            pl.Series(f"date{k}", rng.integers(0, 20_000, rows)).cast(pl.Date),
            smoking.gather(rng.integers(0, 4, rows)).alias(f"text{k}"),
        ]
    gappy = (column.set(pl.Series(rng.random(rows) < 0.1), None) for column in columns[2:])
    return pl.DataFrame([columns[0], *gappy])


def _read(path: Path, names: list[str]) -> pl.DataFrame:
    table = Table(path)
    table.prefetch(names)
    return pl.DataFrame([table.column(name) for name in names])
