"""Tables that Spark wrote give the Python client, and `follow`, the rows that Spark reads."""

import json
from datetime import datetime

import pytest

from tests.spark.histories import HISTORIES
from tests.spark.tables import collected
from tests.support.processes import run
from tests.support.rows import rows_of
from tests.support.servers import DELTA

# The Python client cannot read shredded variants.
READABLE = [name for name in HISTORIES if name != "shredded"]
FEED = {"readChangeFeed": True, "startingVersion": 0}


@pytest.mark.parametrize("name", READABLE)
def test_the_python_client(written, serve, name):
    table = written(name)
    server = serve({"t": table}, rewriteLocation="copies")
    changes = collected(table.read(**FEED).drop("_commit_timestamp"))
    for use_delta_format in (False, True):
        assert server.rows(use_delta_format=use_delta_format) == collected(table.read())
        earlier = server.rows(timestamp=table.time_of(2), use_delta_format=use_delta_format)
        assert earlier == collected(table.read(versionAsOf=2))
        assert server.change_rows(starting_version=0, use_delta_format=use_delta_format) == changes


@pytest.mark.parametrize("name", READABLE)
def test_follow(written, serve, tmp_path, name):
    table = written(name)
    url = serve({"t": table}).url()
    followed = run("follow", url, "--starting-version", 0, "--available-now", folder=tmp_path)
    rows = [json.loads(line) for line in followed.output.splitlines()]
    for row in rows:
        row["_commit_timestamp"] = round(
            datetime.fromisoformat(row["_commit_timestamp"]).timestamp() * 1000
        )
    assert rows_of(rows) == collected(table.read(**FEED)), followed.log


def test_spark_reads_a_mirror(table, serve, tmp_path):
    def sync():
        command = run(
            "follow", server.url(), "--mirror", "mirror", "--available-now", folder=tmp_path
        )
        mirror = table.spark.read.format("delta").load(str(tmp_path / "mirror"))
        assert collected(mirror) == collected(table.read()), command.log
        return command.log

    nested = (
        "id BIGINT, area STRING, n INT, m MAP<STRING, ARRAY<STRUCT<a: DATE>>>, at TIMESTAMP_NTZ"
    )
    values = "map('k', array(named_struct('a', current_date()))) AS m", "localtimestamp() AS at"
    table.create(
        "PARTITIONED BY (area)", nested, enableDeletionVectors="true", columnMapping_mode="name"
    )
    table.append(0, 9, *values)
    server = serve({"t": table})
    sync()
    table.sql("UPDATE THIS SET n = -1 WHERE id < 2")
    table.sql("DELETE FROM THIS WHERE id = 5")
    assert "snapshot" not in sync()
    table.sql("ALTER TABLE THIS DROP COLUMN n")
    table.sql("ALTER TABLE THIS ADD COLUMN n INT")
    assert "new schema" in sync()


def test_shredded_variants_keep_their_statistics(written, serve):
    table = written("shredded")
    files = serve({"t": table}).query("t", DELTA, predicateHints=["id > 6"]).files
    assert [json.loads(file["stats"])["numRecords"] for file in files] == [3]
