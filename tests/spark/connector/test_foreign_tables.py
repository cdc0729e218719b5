"""Spark reads and streams Iceberg tables and Parquet folders as it does Delta tables."""

import shutil

import pytest
from pyspark.errors import StreamingQueryException

from tests.spark.connector.recipient import Sink, both_formats
from tests.spark.iceberg_tables import ICEBERG_HISTORIES, MERGE_ON_READ, SparkIceberg, hadoop_lake
from tests.spark.tables import collected
from tests.support.folders import always_listing, as_parquet, put
from tests.support.iceberg_sources import in_catalog
from tests.support.rows import column


@pytest.fixture(scope="module")
def lake(spark, tmp_path_factory):
    return hadoop_lake(spark, tmp_path_factory.mktemp("iceberg"))


@pytest.mark.parametrize("name", ["schema_changes", "default_values"])
def test_every_state_of_an_iceberg_table(spark, lake, share, name):
    table, shared = (
        SparkIceberg(spark, lake, name),
        share(in_catalog(name), "delta", **lake.settings),
    )
    for _ in ICEBERG_HISTORIES[name](table):
        table.publish()
        assert collected(shared.read()) == collected(table.read())


@both_formats
def test_the_feed_of_an_iceberg_table_as_a_stream(spark, lake, share, format):
    table, sink = SparkIceberg(spark, lake, f"streamed_{format}"), Sink()
    table.create(3, partitions="tenant", **MERGE_ON_READ)
    table.publish()
    shared = share(in_catalog(table.name), format, **lake.settings)
    assert shared.server.version().version == 0  # From which Spark starts no delta-format stream.
    table.insert(0, 4)
    table.publish()
    sink.drain(shared.stream(readChangeFeed=True))
    table.sql("DELETE FROM $t WHERE id = 3")
    table.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    table.insert(4, 5)
    table.publish()
    rows = sink.drain(shared.stream(readChangeFeed=True))
    assert sorted((row["_commit_version"], row["_change_type"], row["id"]) for row in rows) == [
        *((1, "insert", id) for id in range(4)),
        (2, "delete", 3),
        (4, "insert", 4),
    ]


@both_formats
def test_a_folders_stream_goes_on_until_its_log_is_lost(share, format, tmp_path):
    folder, sink = tmp_path / "exports", Sink()
    put(folder, "k=a/1.parquet", id=[1])
    shared = share(as_parquet(folder), format, prepare=always_listing)
    assert shared.server.version().version == 0
    put(folder, "k=a/0.parquet", id=[0])
    assert sink.drain(shared.stream()) == [{"id": 0, "k": "a"}, {"id": 1, "k": "a"}]
    put(folder, "k=b/2.parquet", id=[2])
    assert column(sink.drain(shared.stream())) == [0, 1, 2]
    shutil.rmtree(tmp_path / ".sharing-server/derived")
    for id in range(3, 8):
        put(folder, f"k=a/{id}.parquet", id=[id])
        assert shared.server.version().version == id - 3
    with pytest.raises(StreamingQueryException):
        sink.drain(shared.stream())
    assert column(sink.rows) == [0, 1, 2]
