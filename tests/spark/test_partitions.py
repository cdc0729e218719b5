"""Spark skips manifests by their partition summaries, and loses no row by that."""

import json

import pytest

from tests.spark.catalogs import iceberg_catalog
from tests.support.partitioned import (
    VALUES,
    filters,
    in_small_manifests,
    name_of,
    partitioned_tables,
)
from tests.support.servers import Server, config_of


@pytest.fixture(scope="module")
def catalog(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("partitions")
    config = config_of(partitioned_tables(folder), rewriteLocation="copies")
    (folder / "config.yaml").write_text(json.dumps(config))
    server = Server(["serve", "-c", "config.yaml"], folder, prepare=in_small_manifests)
    yield iceberg_catalog(spark, server, token=server.token)
    server.stop()


@pytest.mark.parametrize("kind", VALUES)
def test_filters_on_a_partition_column(spark, catalog, kind):
    table, (sql_type, values) = spark.table(f"{catalog}.d.{name_of(kind)}"), VALUES[kind]
    for condition, ids in filters([f"CAST('{text}' AS {sql_type})" for text in values]).items():
        assert sorted(row.id for row in table.where(condition).collect()) == ids, condition


def test_spark_reads_the_summaries_as_they_are_meant(spark, catalog):
    manifests = spark.table(f"{catalog}.d.{name_of('decimal(9,2)')}.manifests").collect()
    summaries = [summary for each in manifests for summary in each.partition_summaries]
    assert len(summaries) > 1 and sum(each.contains_null for each in summaries) == 1
    assert min(float(each.lower_bound) for each in summaries if each.lower_bound != "null") == -1.29
    assert max(float(each.upper_bound) for each in summaries if each.upper_bound != "null") == 1.28
