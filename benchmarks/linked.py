"""Twenty variables from coded events, against hand-written SQL on the same engine.

    python -m benchmarks.linked --people 2000000 --events 200000000
    python -m benchmarks.linked --people 50000 --events 5000000 --engines postgres spark

Each run has a fresh process, so that its peak memory is its own. Imports are not timed.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import duckdb
import numpy as np
import polars as pl
import psycopg

from benchmarks import servers
from trefed.analyses import parse_study
from trefed.data.dataset import Dataset
from trefed.data.linked.links import Links
from trefed.data.linked.sql import Dialect
from trefed.data.reading import Reading
from trefed.data.tables import Table
from trefed.data.variables import study_rows

# Codes run from A000 to T249. Low numbers are the commonest, and a tenth of events have a value.
_PEOPLE = """
    SELECT k AS id, DATE '2015-01-01' + (hash(k, 0) % 1826)::int AS entry FROM range({people}) t(k)
"""
_EVENTS = """
    SELECT (hash(k) % {people})::bigint AS id, DATE '2005-01-01' + (hash(k + 1) % 7305)::int AS day,
        chr(65 + (n % 20)::int) || lpad((n // 20)::text, 3, '0') AS code,
        CASE WHEN n % 10 = 0 THEN (hash(k + 3) % 2000) / 10 END AS value
    FROM (SELECT 4 * range AS k, floor(5000 * ((hash(k + 2) % 1000003) / 1000003) ^ 2)::int AS n
        FROM range({events}))
"""
_BEFORE, _YEAR = "day < entry", "day < entry & day >= entry - 365"


class Variable(NamedTuple):
    """Its codes, and what is taken of which of their events."""

    codes: list[str]
    take: str
    where: str
    value: str | None = None

    @property
    def is_prefix(self) -> bool:
        return len(self.codes[0]) < 4


def _codes(letter: str, start: int = 0) -> list[str]:
    return [f"{letter}{k:03}" for k in range(start, 250, 5)]


VARIABLES = {
    f"v{k}": variable
    for k, variable in enumerate(
        [
            *(Variable(_codes(letter), "any", _BEFORE) for letter in "BCDEFGHIJL"),
            *(Variable([f"{letter}10", f"{letter}11"], "any", _BEFORE) for letter in "MN"),
            *(Variable(_codes(letter), "count", _YEAR) for letter in "OP"),
            *(Variable(_codes(letter), "min", "day >= entry", "day") for letter in "QR"),
            *(Variable(_codes("A", start), "last", _BEFORE, "value") for start in (0, 1)),
            Variable(_codes("K"), "mean", _YEAR, "value"),
            Variable(_codes("K", 1), "max", _BEFORE, "value"),
        ]
    )
}
STUDY = {
    "cohort": {"person": "id"},
    "codelists": {
        name: {"codes": one.codes, "match": "prefix" if one.is_prefix else "exact"}
        for name, one in VARIABLES.items()
    },
    "derive": {
        name: {"from": "events", "where": f"code in {name} & {one.where}", "take": one.take}
        | ({"value": one.value} if one.value else {})
        | ({"order_by": "day"} if one.take == "last" else {})
        for name, one in VARIABLES.items()
    },
    "analyses": {"main": {"method": "describe", "columns": list(VARIABLES)}},
}


def by_hand(engine: str, people: str, events: str) -> str:
    """Write one scan, which finds codes by a join, since IN takes DuckDB several times as long."""
    last = {
        "parquet": "(max((day, value)) {})[2]",
        "postgres": "(max(ARRAY[day - DATE '1970-01-01', value]) {})[2]",
        "spark": "(max(struct(day, value)) {}).value",
    }
    wanted, columns = [], []
    for k, (name, one) in enumerate(VARIABLES.items()):
        codes = [f"{c}{d}" for c in one.codes for d in range(10)] if one.is_prefix else one.codes
        wanted += [(code, k) for code in codes]
        where = f"FILTER (WHERE list = {k} AND {one.where.replace('&', 'AND')})"
        templates = {"any": "(count(*) {} > 0)", "count": "count(*) {}", "last": last[engine]}
        template = templates.get(one.take, f"{one.take.replace('mean', 'avg')}({one.value}) {{}}")
        columns.append(f"{template.format(where)} AS {name}")
    chosen = f"JOIN (VALUES {', '.join(map(str, wanted))}) codes(code, list) USING (code)"
    return f"""
        SELECT {", ".join(VARIABLES)} FROM {people} p LEFT JOIN (
            SELECT id, {", ".join(columns)} FROM {events} e JOIN {people} p USING (id) {chosen}
            GROUP BY id
        ) s USING (id) ORDER BY id
    """


def with_sql(engine: str, address: str, query: str) -> tuple[pl.DataFrame, int]:
    """Run hand-written SQL."""
    if engine == "parquet":
        with _duckdb() as connection:
            return connection.sql(query).pl(), 1
    if engine == "spark":
        with _spark_session(address) as session:
            return pl.DataFrame(session.sql(query).toArrow()), 1
    with psycopg.connect(address) as connection:
        rows = connection.execute(query, binary=True).fetchall()
    return pl.DataFrame(rows, list(VARIABLES), orient="row", infer_schema_length=None), 1


def with_trefed(people: Reading, events: Reading) -> tuple[pl.DataFrame, int]:
    """Make the variables as a site does, and count the queries on the events."""
    study = parse_study(STUDY)
    cohort, records = (Dataset(Table(one), "id").as_linked(study) for one in (people, events))
    links = Links(study, cohort, lambda name: records)
    with patch.object(Dialect, "written", autospec=True, side_effect=Dialect.written) as queries:
        frame = study_rows(cohort.table, study, list(VARIABLES), links=links).frame
    return frame[cohort.table.column("id").arg_sort()], queries.call_count


class Run(NamedTuple):
    """What one run took, and the totals of the variables that it made."""

    seconds: float
    cpu: float
    peak: float
    scans: int
    totals: list[float]


def _measured(work: Callable[[], tuple[pl.DataFrame, int]], engine: str) -> Run:
    import_module(f"trefed.data.linked.{'embedded' if engine == 'parquet' else engine}")
    import_module("pandas")
    began, cpu = time.perf_counter(), time.process_time()
    frame, scans = work()
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    numbers = frame.select(*VARIABLES).with_columns(pl.selectors.temporal().cast(pl.Date))
    # Weighing by the row shows a value that has gone to the wrong person.
    weighed = pl.all().cast(pl.Float64) * (pl.int_range(pl.len()) + 1)
    return Run(seconds, cpu, peak, scans, list(numbers.select(weighed.sum()).row(0)))


def alone(work: Callable[[], tuple[pl.DataFrame, int]], engine: str) -> Run:
    """Measure some work in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measured, work, engine).result()


def make_data(folder: Path, people: int, events: int) -> dict[str, Path]:
    """Write both tables, unless they are there. Events are in no order."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}-{people}-{events}.parquet" for name in ("people", "events")}
    for path, query in zip(paths.values(), (_PEOPLE, _EVENTS), strict=True):
        if not path.exists():
            with _duckdb() as connection:
                rows = connection.sql(query.format(people=people, events=events))
                rows.write_parquet(str(path.with_suffix(".part")))
            path.with_suffix(".part").rename(path)
    return paths


def _duckdb() -> duckdb.DuckDBPyConnection:
    return duckdb.connect().execute("SET enable_progress_bar = false")


@contextmanager
def _spark_session(address: str) -> Iterator[Any]:
    session = import_module("pyspark.sql.connect.session").SparkSession(address)
    yield session
    session.stop()


@contextmanager
def _loaded(engine: str, paths: dict[str, Path]) -> Iterator[int]:
    """Start a database that holds both tables, and give its port."""
    if engine == "spark":
        with servers.spark("spark.driver.memory=4g", "spark.sql.shuffle.partitions=8") as port:
            with _spark_session(servers.spark_address(port)) as session:
                for name, path in paths.items():
                    session.sql(f"CREATE TABLE {name} USING parquet LOCATION '{path.absolute()}'")
            yield port
        return
    columns = {
        "people": "id int8, entry date",
        "events": "id int8, day date, code text, value float8",
    }
    with servers.postgres("work_mem=256MB") as port:
        with psycopg.connect(servers.postgres_address(port), autocommit=True) as connection:
            for name, path in paths.items():
                connection.execute(f"CREATE TABLE {name} ({columns[name]})")
                with connection.cursor().copy(f"COPY {name} FROM STDIN (FORMAT csv)") as copy:
                    for rows in pl.scan_parquet(path).collect_batches():
                        copy.write(rows.write_csv(include_header=False))
            connection.execute("VACUUM ANALYZE")
        yield port


def compare(engine: str, paths: dict[str, Path], port: int, turns: int) -> str:
    """Return a row of the table."""
    address_of = servers.spark_address if engine == "spark" else servers.postgres_address

    def ours(port: int) -> Callable[[], tuple[pl.DataFrame, int]]:
        if engine == "parquet":
            return partial(with_trefed, *(Reading(path=path) for path in paths.values()))
        readings = (Reading(**{engine: address_of(port)}, table=name) for name in paths)
        return partial(with_trefed, *readings)

    tables = [f"'{path}'" if engine == "parquet" else name for name, path in paths.items()]
    works = [ours(port), partial(with_sql, engine, address_of(port), by_hand(engine, *tables))]
    runs = [[alone(work, engine) for work in works] for _ in range(turns)]
    mine, theirs = min(turn[0] for turn in runs), min(turn[1] for turn in runs)
    np.testing.assert_allclose(mine.totals, theirs.totals, rtol=1e-9)
    received = ""
    if engine != "parquet":
        with closing(servers.Meter(port)) as meter:
            alone(ours(meter.port), engine)
        received = f"{len(meter.received) / 1e6:.1f}"
    times = [f"{run.seconds:.1f} ({run.cpu:.1f})" for run in (mine, theirs)]
    peaks = f"{max(turn[0].peak for turn in runs):.2f}, {theirs.peak:.2f}"
    cells = [engine, *times, f"{mine.seconds / theirs.seconds:.2f}", peaks, mine.scans, received]
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> None:
    """Print a row for each engine."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--people", type=int, default=2_000_000)
    parser.add_argument("--events", type=int, default=200_000_000)
    engines = ["parquet", "postgres", "spark"]
    parser.add_argument("--engines", nargs="+", choices=engines, default=engines[:1])
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="where to keep the data for another time")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        began = time.process_time()
        paths = make_data(given.folder or Path(scratch), given.people, given.events)
        print(f"The data took {time.process_time() - began:.0f} s of CPU to make.\n")
        print(
            "| Engine | trefed, s (its CPU) | By hand, s (its CPU) | Ratio | Peaks, GB | Scans "
            "| MB to the node |\n| --- | ---: | ---: | ---: | ---: | ---: | ---: |"
        )
        for engine in given.engines:
            if engine == "parquet":
                print(compare(engine, paths, 0, given.turns), flush=True)
                continue
            with _loaded(engine, paths) as port:
                print(compare(engine, paths, port, given.turns), flush=True)


if __name__ == "__main__":
    main()
