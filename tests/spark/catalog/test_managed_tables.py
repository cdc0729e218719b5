"""Spark writes through the real Unity Catalog, and recipients who know nothing of it read."""

import pytest

from tests.spark.connector.recipient import Sink, SparkRecipient
from tests.spark.tables import collected
from tests.support.unity import RealCatalog


@pytest.fixture
def catalog(spark, tmp_path):
    catalog = RealCatalog(tmp_path)
    spark.conf.set("spark.sql.catalog.main", "io.unitycatalog.spark.UCSingleCatalog")
    spark.conf.set("spark.sql.catalog.main.uri", catalog.url)
    spark.conf.set("spark.sql.catalog.main.token", "unused")
    yield catalog
    catalog.stop()


def test_snapshots_changes_and_a_stream_across_a_checkpoint(spark, serve, catalog):
    name = f"main.{catalog.new_schema()}.t"
    spark.sql(
        f"CREATE TABLE {name} (id BIGINT, n INT) USING delta TBLPROPERTIES "
        "('delta.feature.catalogManaged' = 'supported', 'delta.enableChangeDataFeed' = 'true')"
    )
    server = serve({"t": f"catalog://uc/{name}"}, catalogs=catalog.settings())
    shared, sink = SparkRecipient(spark, server, "delta"), Sink()
    for step in range(4):
        spark.sql(f"INSERT INTO {name} SELECT id, 0 FROM range({step * 5}, {step * 5 + 5})")
        spark.sql(f"UPDATE {name} SET n = n + 1 WHERE id % 4 = {step}")
        spark.sql(f"DELETE FROM {name} WHERE id = {step * 5}")
        # Spark publishes at once, but the catalog has yet to hear of it: take that back.
        (published,) = catalog.root.rglob(f"{step * 3 + 3:020}.json")
        published.rename(aside := published.with_name("aside"))
        rows, streamed = (
            server.rows(),
            sink.drain(shared.stream(readChangeFeed=True, startingVersion=1)),
        )
        changes = server.change_rows(starting_version=1, use_delta_format=True)
        batch = collected(shared.read())
        aside.rename(published)

        feed = spark.sql(f"SELECT * FROM table_changes('{name}', 1)")
        assert rows == batch == collected(spark.table(name))
        assert changes == collected(feed.drop("_commit_timestamp"))
        assert streamed == collected(feed)
    assert list(catalog.root.rglob("*.checkpoint.*"))
    assert server.rows(version=4) == collected(spark.sql(f"SELECT * FROM {name} VERSION AS OF 4"))
