import psycopg
import pytest
from pyspark.sql.connect.session import SparkSession

from benchmarks import servers


@pytest.fixture(scope="session")
def postgres_port():
    with servers.postgres("TimeZone=UTC") as port:
        with psycopg.connect(servers.postgres_address(port)) as connection:
            connection.execute(
                "CREATE COLLATION loose"
                " (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
            )
        yield port


@pytest.fixture(scope="session")
def spark_port():
    # These queries run once on a few rows, so compiling them is most of the work.
    small = [
        "spark.sql.shuffle.partitions=2",
        "spark.sql.codegen.wholeStage=false",
        "spark.sql.codegen.factoryMode=NO_CODEGEN",
        "spark.sql.subexpressionElimination.enabled=false",
        "spark.driver.extraJavaOptions=-XX:TieredStopAtLevel=1",
    ]
    with servers.spark(*small, "spark.sql.session.timeZone=UTC") as port:
        yield port


@pytest.fixture(scope="session")
def spark_session(spark_port):
    session = SparkSession(servers.spark_address(spark_port))
    yield session
    session.stop()
