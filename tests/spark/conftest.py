"""One Spark session for each test process. It writes the tables, and reads them as the oracle."""

import os
import sys
from functools import cache
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

from tests.spark.histories import HISTORIES
from tests.spark.tables import SparkTable

DELTA_VERSION = "4.4.0"
ICEBERG_VERSION = "1.12.0"
THROUGH_S3 = {"test_engines.py", "test_partitions.py", "test_renewal.py", "test_s3a.py"}
WITH_ICEBERG = THROUGH_S3 | {"test_iceberg_sources.py", "test_foreign_tables.py"}
HERE = Path(__file__).parent
TOOLS = HERE.parents[1] / ".tools"


@pytest.fixture(scope="session")
def spark(request, tmp_path_factory, worker_id):
    folder = tmp_path_factory.mktemp("spark")
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    packages = [f"io.delta:delta-spark_4.1_2.13:{DELTA_VERSION}"]
    settings = {
        "spark.jars.ivy": str(TOOLS / "ivy" / worker_id),  # Ivy takes no locks.
        "spark.jars.ivySettings": str(HERE / "ivysettings.xml"),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.warehouse.dir": str(folder),
        "spark.sql.session.timeZone": "UTC",
        "spark.delta.sharing.streaming.queryTableVersionIntervalSeconds": "10s",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "3g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        # The rest only makes tiny tables faster.
        "spark.driver.extraJavaOptions": (
            "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=400m -XX:+UseSerialGC"
        ),
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
        # With this cache, Spark at times shows deleted rows once an Iceberg key has been widened.
        "spark.sql.iceberg.executor-cache.enabled": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.artifact.isolation.enabled": "false",
        "spark.databricks.delta.snapshotPartitions": "1",
    }
    suites = {item.path.parent.name for item in request.session.items}
    jars = []
    files = {item.path.name for item in request.session.items}
    for name, needed_by in (("spark-runtime-4.1_2.13", WITH_ICEBERG), ("aws-bundle", THROUGH_S3)):
        if files & needed_by:
            packages.append(f"org.apache.iceberg:iceberg-{name}:{ICEBERG_VERSION}")
    if any(item.path.name == "test_s3a.py" for item in request.session.items):
        jars += map(str, sorted((TOOLS / "s3a").iterdir()))
    for variable, artifact, needed_by in (
        (
            "CONNECTOR_JAR",
            f"io.delta:delta-sharing-spark_4.1_2.13:{DELTA_VERSION}",
            {"connector", "catalog"},
        ),
        ("UNITY_SPARK_JAR", "io.unitycatalog:unitycatalog-spark_4.1_2.13:0.6.0", {"catalog"}),
    ):
        if variable in os.environ:
            jars.append(os.environ[variable])
        elif suites & needed_by:
            packages.append(artifact)
    settings["spark.jars"] = ",".join(jars)
    settings["spark.jars.packages"] = ",".join(packages)
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def written(spark, tmp_path_factory):
    """Gives the table of one of HISTORIES, which is written once and must not be changed."""

    @cache
    def written(name):
        table = SparkTable(spark, tmp_path_factory.mktemp(name) / "t")
        HISTORIES[name](table)
        return table

    return written


@pytest.fixture
def table(spark, tmp_path):
    return SparkTable(spark, tmp_path / "t")
