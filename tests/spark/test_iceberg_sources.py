"""An Iceberg table that Spark writes is served with the rows that Spark reads from it."""

import csv
import json
from collections import Counter
from contextlib import contextmanager

import delta_sharing
import pytest
import yaml

from sharing_server.derived import table as derived_table
from tests.spark.iceberg_tables import ICEBERG_HISTORIES, MERGE_ON_READ, SparkIceberg, hadoop_lake
from tests.support.engines import read
from tests.support.processes import eventually
from tests.support.rows import column, rows_of
from tests.support.servers import DELTA, Server
from tests.support.shares import download, downloaded_rows
from tests.support.values import plain_rows

POLICY = {"rowFilter": "tenant = 'a'", "hideColumns": ["email"]}


@pytest.fixture(scope="module")
def lake(spark, tmp_path_factory):
    return hadoop_lake(spark, tmp_path_factory.mktemp("iceberg"))


def with_frequent_checkpoints():
    derived_table.CHECKPOINT_INTERVAL = 2


def serving(lake, folder, **settings):
    config = lake.discovering() | settings
    limited = lake.discovering(**POLICY)["shares"][0] | {"name": "limited"}
    config["shares"].append(limited)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return Server(["serve", "-c", "config.yaml"], folder, prepare=with_frequent_checkpoints)


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with stopping(serving(lake, tmp_path_factory.mktemp("server"))) as server:
        yield server
    print(server.log)


@contextmanager
def stopping(server):
    try:
        yield server
    finally:
        server.stop()


def published(table, server):
    table.publish()
    for name in (table.name, f"limited.d.{table.name}"):
        eventually(lambda name=name: server.version(name).status != 404)  # It is discovered.
    return server.version(table.name).version


def same_rows(found, expected):
    assert found.column_names == expected.column_names
    assert plain_rows(found) == plain_rows(expected)


def ids_by_the_feed(server, name, first, last):
    """Applies each version's changes to the ids of an earlier one."""
    ids = Counter(downloaded_rows(server, name, version=first)["id"].to_pylist())
    for version in range(first + 1, last + 1):
        if server.changes(name, DELTA, startingVersion=version, endingVersion=version).files:
            # The client's kernel has no change feed for mapped columns.
            is_mapped = "columnMapping" in server.metadata(name, DELTA).text
            changes = delta_sharing.load_table_changes_as_pandas(
                server.url(name), version, version, use_delta_format=not is_mapped
            )
            for id, kind in zip(changes["id"], changes["_change_type"], strict=True):
                ids[id] += {"insert": 1, "delete": -1}[kind]
    assert min(ids.values(), default=0) >= 0
    return sorted(ids.elements())


@pytest.mark.parametrize("name", ICEBERG_HISTORIES)
def test_every_state_has_sparks_rows(spark, lake, server, name, tmp_path):
    table, states = SparkIceberg(spark, lake, name), {}
    limited = f"limited.d.{name}"
    for _ in ICEBERG_HISTORIES[name](table):
        earlier, version = max(states, default=None), published(table, server)
        assert version not in states
        expected = states[version] = table.read().toArrow()
        same_rows(downloaded_rows(server, name), expected)
        if len(expected):
            for use_delta_format in (True, None):
                assert server.rows(name, use_delta_format=use_delta_format) == rows_of(expected)
        if earlier is not None and name != "replaced":
            assert ids_by_the_feed(server, name, earlier, version) == column(rows_of(expected))
    part = table.read().where(POLICY["rowFilter"]).drop("email").toArrow()
    same_rows(downloaded_rows(server, limited), part)
    assert server.rows(limited) == rows_of(part)
    for engine in ("pyiceberg_catalog", "deltalake_gateway"):
        same_rows(read(engine, server, name), expected)
        same_rows(read(engine, server, name, share="limited"), part)
    # A new process reads each version from the checkpoints.
    with_the_log = {"stateDir": str(server.folder / ".sharing-server"), "indexBytes": 0}
    with stopping(serving(lake, tmp_path, **with_the_log)) as restarted:
        for version, rows in states.items():
            same_rows(downloaded_rows(restarted, name, version=version), rows)
    # A server that comes upon the table only now has no earlier version to go by.
    with stopping(serving(lake, tmp_path)) as late:
        same_rows(downloaded_rows(late, name), expected)
        assert late.rows(name) == rows_of(expected)


def test_files_go_out_as_they_are_and_a_compaction_is_no_change(spark, lake, server):
    table = SparkIceberg(spark, lake, "plain")
    table.create(3, partitions="tenant, days(at)", **MERGE_ON_READ)
    table.insert(0, 6)
    first = published(table, server)
    stored = sorted(path.name for path in table.root.glob("data/**/*.parquet"))
    assert server.query("plain").names == stored
    assert server.metadata("plain").metadata["partitionColumns"] == ["tenant"]
    table.sql("DELETE FROM $t WHERE id = 0", "ALTER TABLE $t RENAME COLUMN email TO mail")
    table.insert(6, 9)
    table.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    assert published(table, server) == first + 4
    assert {*server.query("plain", DELTA, version=first + 3).names} < {
        path.name for path in table.root.glob("data/**/*.parquet")
    }
    assert server.query("plain", DELTA, startingVersion=first + 4).files == []


def test_a_branch_shows_only_once_it_is_published(spark, lake, server):
    table = SparkIceberg(spark, lake, "audited")
    table.create(columns="id INT, tenant STRING, email STRING")
    table.sql("INSERT INTO $t VALUES (1, 'a', '')")
    first = published(table, server)
    table.java.manageSnapshots().createBranch("audit").commit()
    table.sql("INSERT INTO $t.branch_audit VALUES (2, 'a', ''), (666, 'a', '')")
    table.sql("DELETE FROM $t.branch_audit WHERE id = 666")
    assert published(table, server) == first
    table.java.manageSnapshots().fastForwardBranch("main", "audit").commit()
    assert published(table, server) == first + 1
    assert column(server.change_rows("audited", starting_version=first + 1)) == [2]


def test_variants_are_served(spark, lake, server):
    table = SparkIceberg(spark, lake, "variants")
    table.create(3, "id INT, tenant STRING, email STRING, v VARIANT")
    table.sql("""INSERT INTO $t SELECT 1, 'a', '', parse_json('{"k": [1, "x"]}')""")
    published(table, server)
    (row,) = csv.DictReader(download(server, "variants", "csv").decode().splitlines())
    assert json.loads(row["v"]) == {"k": [1, "x"]}


@pytest.mark.parametrize("format", ["orc", "avro"])
def test_other_formats_are_refused_until_they_are_rewritten(spark, lake, server, format):
    table = SparkIceberg(spark, lake, format)
    table.create()
    table.insert(0, 2)
    published(table, server)
    table.sql(f"ALTER TABLE $t SET TBLPROPERTIES ('write.format.default' = '{format}')")
    table.insert(2, 4)
    table.publish()
    assert f"data files in {format.upper()}" in server.query(format).refusal()
    table.sql("ALTER TABLE $t SET TBLPROPERTIES ('write.format.default' = 'parquet')")
    table.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    assert published(table, server) == 1
    assert column(server.rows(format)) == [0, 1, 2, 3]
    assert ids_by_the_feed(server, format, 0, 1) == [0, 1, 2, 3]
