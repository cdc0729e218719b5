"""Spark's streams go on when a column is released or renamed, also from the middle of a version."""

import json
from pathlib import Path

import pytest
from pyspark.errors import StreamingQueryException

from tests.spark.connector.recipient import Sink, SparkRecipient, both_formats, drained
from tests.spark.tables import SparkTable, collected
from tests.support.processes import eventually

FEED = {"readChangeFeed": True}
both_kinds = pytest.mark.parametrize("kind", [{}, FEED], ids=["plain", "feed"])
BEFORE = {"columns": ["id", "area"]}


def released_at(version):
    return {"columns": ["id", "area", "n"], "columnsSince": {"n": version}}


@pytest.fixture(scope="module")
def appended(spark, tmp_path_factory):
    """Versions 1 and 2 add six files each, and version 3 two."""
    table = SparkTable(spark, tmp_path_factory.mktemp("appended") / "t")
    table.create()
    for start, end in ((0, 6), (6, 12), (12, 14)):
        table.append(start, end, files=end - start)
    return table


@pytest.fixture
def under(spark, serve):
    def under(table, format, keys, **settings):
        return SparkRecipient(spark, serve({"t": {"location": table, **keys}}, **settings), format)

    return under


def stopped_in_the_middle(shared, **options):
    """Gives a sink that has two batches of two files, of which Spark will repeat the second."""
    sink = Sink()

    def crash(batch):
        if batch == 1:
            raise RuntimeError("crashed")

    with pytest.raises(StreamingQueryException, match="crashed"):
        sink.drain(shared.stream(maxFilesPerTrigger=2, **options), after_batch=crash)
    offset = json.loads(Path(sink.checkpoint, "offsets/1").read_text().splitlines()[-1])
    assert offset["index"] >= 0
    del sink.batches[1]
    shared.server.kill()
    return sink


@both_formats
@both_kinds
@pytest.mark.parametrize(
    ("origin", "since"),
    [({}, 3), ({"startingVersion": 1}, 1), ({"startingVersion": 1}, 2)],
    ids=["in its snapshot", "in its version", "before it"],
)
def test_a_stream_goes_on_across_a_release(appended, under, format, kind, origin, since):
    sink = stopped_in_the_middle(under(appended, format, BEFORE), **kind, **origin)
    early = {row["id"] for row in sink.rows}
    shared = under(appended, format, released_at(since))
    rows = sink.drain(shared.stream(maxFilesPerTrigger=4, **kind, **origin))
    assert early and sorted(row["id"] for row in rows) == [*range(14)]
    for row in rows:
        is_withheld = row["id"] in early or (since == 2 and row["id"] < 6)
        assert row.get("n") == (None if is_withheld else row["id"])


@both_formats
def test_a_running_stream_stops_at_a_release_as_at_an_added_column(table, under, format):
    table.create()
    table.append(0, 3)
    first, sink = under(table, format, BEFORE), Sink()
    query = sink.start(first.stream(), processingTime="1 second")
    try:
        eventually(lambda: len(sink.rows) == 3, seconds=90)
        first.server.kill()
        shared = under(table, format, released_at(1), port=first.server.port)
        table.append(3, 4)
        eventually(query.exception, seconds=90)
        assert "schema change" in str(query.exception()).lower()
    finally:
        query.stop()
    rows = sink.drain(shared.stream())
    assert sorted((row["id"], row.get("n")) for row in rows) == [
        (0, None),
        (1, None),
        (2, None),
        (3, 3),
    ]


@both_formats
def test_batches_show_a_column_from_its_release_on(appended, under, format):
    shared = under(appended, format, released_at(2))
    assert collected(shared.read()) == collected(appended.read())
    assert collected(shared.read(versionAsOf=1)) == collected(
        appended.read(versionAsOf=1).drop("n")
    )
    assert collected(shared.read().where("n = 7")) == collected(appended.read().where("n = 7"))
    options = {"startingVersion": 1, **FEED}
    expected = collected(appended.read(**options))
    expected = [row | {"n": None} if row["_commit_version"] < 2 else row for row in expected]
    assert collected(shared.read(**options)) == expected


@both_formats
@both_kinds
@pytest.mark.parametrize("keys", [{}, {"rowFilter": "n >= 0"}], ids=["whole", "filtered"])
def test_a_stream_does_not_notice_a_rename(table, under, format, kind, keys):
    table.create("PARTITIONED BY (area)", columnMapping_mode="name")
    table.append(0, 6, files=6)
    options = {"startingVersion": 1, **kind}
    sink = stopped_in_the_middle(under(table, format, keys), **options)
    table.sql("ALTER TABLE THIS RENAME COLUMN n TO m")
    table.sql("ALTER TABLE THIS RENAME COLUMN area TO zone")
    table.sql("INSERT INTO THIS (id, zone, m) VALUES (6, 'north', 6)")
    shared = under(table, format, keys | {"renameColumns": {"m": "n", "zone": "area"}})
    expected = collected(table.read().withColumnsRenamed({"m": "n", "zone": "area"}))
    rows = sink.drain(shared.stream(**options))
    assert rows == drained(shared, **options)
    assert sorted(({key: row[key] for key in expected[0]} for row in rows), key=repr) == expected
    assert collected(shared.read()) == expected
    assert [row["id"] for row in collected(shared.read().where("n = 6 AND area = 'north'"))] == [6]
