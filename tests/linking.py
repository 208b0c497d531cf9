"""One site's tables, put on any engine, and the summaries that the site computes from them."""

import itertools

import polars as pl
import psycopg
from psycopg import sql

from benchmarks.servers import postgres_address, spark_address
from trefed.analyses import parse_study
from trefed.data.dataset import Dataset
from trefed.data.linked.links import Links
from trefed.data.reading import Reading
from trefed.data.tables import Table
from trefed.data.variables import study_rows
from trefed.errors import Refusal

ENGINES = ["frame", "csv", "parquet", "postgres", "spark"]
_POSTGRES = {
    pl.Int64: "bigint",
    pl.Float64: "float8",
    pl.Float32: "real",
    pl.Boolean: "bool",
    pl.Date: "date",
    pl.Decimal: "numeric",
    # Neither the order nor the equality of this collation is that of code points.
    pl.String: "text COLLATE loose",
}
_numbers = itertools.count()


def place(frame, engine, request, port=None, **settings):
    """Put a frame where an engine reads it, and return its source. `port` stands for a server's."""
    name, folder = f"t{next(_numbers)}", request.getfixturevalue("tmp_path_factory").mktemp("table")
    if engine == "frame":
        return frame
    if engine == "csv":
        frame.write_csv(folder / "table.csv")
        return Reading(path=folder / "table.csv", **settings)
    if engine == "postgres":
        server = request.getfixturevalue("postgres_port")
        _copy(frame, name, postgres_address(server))
        return Reading(postgres=postgres_address(port or server), table=name, **settings)
    frame.write_parquet(folder / "table.parquet")
    if engine == "parquet":
        return Reading(path=folder / "table.parquet", **settings)
    session, server = (
        request.getfixturevalue("spark_session"),
        request.getfixturevalue("spark_port"),
    )
    session.sql(f"CREATE TABLE {name}_raw USING parquet LOCATION '{folder}'")
    columns = (
        f"{quoted} COLLATE UNICODE_CI_AI AS {quoted}" if kind == pl.String else quoted
        for column, kind in frame.schema.items()
        for quoted in ["`" + column.replace("`", "``") + "`"]
    )
    session.sql(f"CREATE VIEW {name} AS SELECT {', '.join(columns)} FROM {name}_raw")
    return Reading(spark=spark_address(port or server), table=name, **settings)


def _copy(frame, name, address):
    def kind(of):
        if of == pl.Datetime:
            return "timestamptz" if of.time_zone else "timestamp"
        return _POSTGRES[type(of)]

    columns = (
        sql.SQL("{} " + kind(of)).format(sql.Identifier(k)) for k, of in frame.schema.items()
    )
    table = sql.Identifier(name)
    with psycopg.connect(address) as connection:
        connection.execute(
            sql.SQL("CREATE TABLE {} ({})").format(table, sql.SQL(",").join(columns))
        )
        with connection.cursor().copy(sql.SQL("COPY {} FROM STDIN").format(table)) as copy:
            for row in frame.iter_rows():
                copy.write_row(row)


def summarised(people, events, derive, codelists=None):
    """Return each derived variable's values, or else the code of its refusal."""
    analysis = {"method": "describe", "columns": list(derive)}
    study = parse_study(
        {
            "cohort": {"person": "id"},
            "codelists": codelists or {},
            "derive": {
                k: v if isinstance(v, str) else {"from": "events", **v} for k, v in derive.items()
            },
            "analyses": {"main": analysis},
        }
    )
    cohort, records = (Dataset(Table(source)).as_linked(study) for source in (people, events))
    links, found = Links(study, cohort, lambda name: records), {}
    for name, item in zip(derive, study.analyses["main"].inputs(), strict=True):
        try:
            rows = study_rows(cohort.table, study, study.needed([item.node]), "a", links=links)
            found[name] = rows.frame[name].to_list()
        except Refusal as refusal:
            if refusal.__cause__:
                raise
            found[name] = refusal.code
    return found
