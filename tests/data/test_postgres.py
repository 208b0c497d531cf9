"""A table or view in a real PostgreSQL server, which the tests start on loopback."""

from datetime import datetime

import psycopg
import pytest
from support import close, estimates, fit

from benchmarks import servers
from trefed.data.reading import Reading
from trefed.data.source import DatasetSettings
from trefed.data.tables import Table
from trefed.errors import Refusal

pytestmark = pytest.mark.skipif(servers.PG_CTL is None, reason="PostgreSQL is not installed")

SCHEMA = """
    CREATE SCHEMA tre;
    CREATE TABLE tre."Odd ""name" (
        id int, "Sex" text, dose float8, cost numeric(9, 3), died bool, seen date, at timestamptz
    );
    INSERT INTO tre."Odd ""name" VALUES
        (2, NULL, NULL, NULL, false, NULL, NULL),
        (1, E'a,"b"\\nc', 1 / 3::float8, 1.234, true, '2024-02-01', '2024-02-01 05:30+05:30');
    CREATE TYPE grade AS ENUM ('low', 'high');
    CREATE TABLE kinds (
        code varchar, answer text, grade grade, stay interval, at time, small real, until date,
        midnight timestamptz
    );
    INSERT INTO kinds VALUES
        ('0420', 'NA', 'high', '1 day 12 hours', '06:00', 1.2, 'infinity', '2020-07-31 23:00Z'),
        ('420', NULL, 'low', NULL, NULL, NULL, NULL, NULL);
    ALTER DATABASE postgres SET TimeZone = 'UTC';
    CREATE TABLE counts AS SELECT k AS x, 2 * k + (k % 2) * 0.5 AS y FROM generate_series(1, 99) k;
    CREATE VIEW shuffled AS SELECT * FROM counts ORDER BY random();
    CREATE VIEW nobody AS SELECT * FROM counts WHERE false;
    CREATE SEQUENCE numbers;
    CREATE VIEW writes AS SELECT nextval('numbers') AS x;
    ALTER DATABASE postgres SET DateStyle = 'SQL, MDY';
"""


@pytest.fixture(scope="module")
def server():
    with servers.postgres() as port:
        with psycopg.connect(servers.postgres_address(port)) as connection:
            connection.execute(SCHEMA)
        yield servers.postgres_address(port)


def test_types(server):
    table = Table(Reading(postgres=server, table='tre.Odd "name'))
    day = [datetime(2024, 2, 1), None]
    assert {name: values.to_list() for name, values in table.each_column()} == {
        "id": [1, 2],
        "Sex": ['a,"b"\nc', None],
        "dose": [1 / 3, None],
        "cost": [1.234, None],
        "died": [1, 0],
        "seen": day,
        "at": day,
    }


def test_declared_types_are_kept(server):
    london = f"{server} options='-c TimeZone=Europe/London'"
    table = Table(Reading(postgres=london, table="kinds"))
    assert {name: values.to_list() for name, values in table.each_column()} == {
        "code": ["0420", "420"],
        "answer": ["NA", None],
        "grade": ["high", "low"],
        "stay": [1.5, None],
        "at": [0.25, None],
        "small": [1.2, None],
        "until": [datetime(9999, 12, 31), None],
        "midnight": [datetime(2020, 8, 1), None],
    }
    assert table.variable("grade", None)[1].levels == ["low", "high"]
    stated = Table(Reading(postgres=server, table="kinds", time_zone="Europe/London"))
    assert stated.column("midnight")[0] == datetime(2020, 8, 1)


def test_a_view_is_fitted_and_its_order_does_not_matter(server):
    sites = {name: Reading(postgres=server, table="shuffled") for name in "ab"}
    assert Table(sites["a"]).fingerprint == Table(sites["b"]).fingerprint
    # The 50 odd x of 1..99 add a half, and they lie evenly about the mean.
    assert estimates(fit(sites, method="glm", formula="y ~ x")) == close([25 / 99, 2])
    assert Table(Reading(postgres=server, table="nobody")).height == 0


def test_a_write_changes_the_stamp_but_not_an_open_table(server, tmp_path):
    settings = DatasetSettings(postgres=server, table="counts", one_row_per_person=True)
    table, stamp = settings.open(tmp_path).table, settings.stamp(tmp_path)
    before = table.fingerprint
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute("INSERT INTO counts VALUES (0, 0)")
        assert settings.stamp(tmp_path) != stamp
        assert settings.open(tmp_path).table.fingerprint != before
        assert len(table.column("y")) == 99
        connection.execute("DELETE FROM counts WHERE x = 0")


@pytest.mark.parametrize(
    ("more", "table", "code"),
    [
        ("", "absent", "no_table"),
        ("", "counts; DROP TABLE counts", "no_table"),
        ("", "writes", "no_table"),
        (" dbname=secret", "counts", "no_database"),
    ],
)
def test_refusals_say_nothing_of_the_database(server, more, table, code):
    with pytest.raises(Refusal) as caught:
        Table(Reading(postgres=server + more, table=table)).column("x")
    assert (caught.value.code, caught.value.subject) == (code, "")
