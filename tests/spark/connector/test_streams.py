"""A stream through the server delivers what a stream of the table itself does, exactly once."""

import json
import shutil
from pathlib import Path

import pytest
from pyspark.errors import StreamingQueryException

from tests.spark.connector.recipient import Sink, both_formats, drained, every_history
from tests.spark.tables import collected
from tests.support.manual import examples
from tests.support.processes import eventually

FEED = {"readChangeFeed": True}
both_kinds = pytest.mark.parametrize("kind", [{}, FEED], ids=["plain", "feed"])


@every_history
def test_whole_histories(written, share, name, format):
    table = written(name)
    shared = share(table, format)
    for options in (
        FEED,
        {"startingVersion": 0, **FEED},
        {"startingVersion": 0, "skipChangeCommits": True},
    ):
        expected = drained(table, **options)
        assert expected
        assert drained(shared, **options) == expected, options


@both_formats
@both_kinds
def test_start_and_rate_options(written, share, format, kind):
    table = written("rewritten")
    shared, kind = share(table, format), kind or {"skipChangeCommits": True}
    for start, rate in (
        ({}, {"maxFilesPerTrigger": 2}),
        # In the feed, version 5 has no change files. See the next test for why that matters.
        ({"startingVersion": 1}, {"maxVersionsPerRpc": 5}),
        ({"startingTimestamp": table.time_of(4)}, {}),
    ):
        assert drained(shared, **kind, **start, **rate) == drained(table, **kind, **start), start


@both_formats
@both_kinds
def test_scheduled_runs_with_several_commits_between_them(table, share, format, kind):
    modern = {"enableDeletionVectors": "true", "columnMapping_mode": "name"}
    table.create(**(modern if format == "delta" else {}))
    table.append(0, 4)
    options = {"startingVersion": 1, **(kind or {"skipChangeCommits": True})}
    shared, sink = share(table, format), Sink()
    for run in range(3):
        table.append(10 + run, 11 + run)
        table.sql("OPTIMIZE THIS")
        table.sql(f"UPDATE THIS SET n = -1 WHERE id = {run}")
        if run == 1:
            table.append(20, 22)
        sink.drain(shared.stream(**options))
    assert (
        sink.rows == drained(table, **options) == drained(shared, maxFilesPerTrigger=1, **options)
    )


def test_the_connector_stalls_after_change_files_but_loses_nothing(table, share):
    """The connector bug of docs/streaming.md. Once it is mended, this fails and both can go."""
    table.create()
    table.append(0, 3)
    table.sql("UPDATE THIS SET n = 9 WHERE id = 1")
    shared, sink, options = share(table, "delta"), Sink(), {"startingVersion": 1, **FEED}
    query = sink.start(shared.stream(**options), processingTime="1 second")
    try:
        eventually(lambda: len(sink.rows) == 5, seconds=90)
        table.append(3, 4)
        polls = shared.server.audited("version")
        eventually(lambda: shared.server.audited("version") >= polls + 2, seconds=90)
        assert len(sink.rows) == 5
    finally:
        query.stop()
    assert len(Sink().drain(shared.stream(maxVersionsPerRpc=2, **options))) == 5
    assert sink.drain(shared.stream(**options)) == collected(table.read(**options))


@both_formats
@both_kinds
@pytest.mark.parametrize("origin", [{}, {"startingVersion": 1}], ids=["snapshot", "range"])
def test_resuming_in_the_middle_of_a_version_on_another_replica(table, share, format, kind, origin):
    table.create()
    table.append(0, 10, files=5)
    table.append(10, 14, files=2)
    options, sink, first = {"maxFilesPerTrigger": 2, **kind, **origin}, Sink(), share(table, format)
    expected = drained(table, **kind, **origin)

    def crash(batch):
        if batch == 1:
            first.server.kill()
            raise RuntimeError("crashed")

    with pytest.raises(StreamingQueryException, match="crashed"):
        sink.drain(first.stream(**options), after_batch=crash)
    offset = json.loads(Path(sink.checkpoint, "offsets/1").read_text().splitlines()[-1])
    assert offset["index"] >= 0
    assert len(sink.rows) == 8

    # The second replica starts from a checkpoint, which has the files in another order.
    table.spark._jvm.org.apache.spark.sql.delta.DeltaLog.forTable(
        table.spark._jsparkSession, str(table)
    ).checkpoint()
    assert sink.drain(share(table, format).stream(**options)) == expected


@both_formats
def test_a_running_stream_outlives_its_server(table, share, format):
    table.create()
    table.append(0, 3)
    first, sink = share(table, format), Sink()
    query = sink.start(first.stream(startingVersion=1, **FEED), processingTime="1 second")
    try:
        eventually(lambda: len(sink.rows) == 3, seconds=90)
        first.server.kill()
        share(table, format, port=first.server.port)
        table.sql("UPDATE THIS SET n = 9 WHERE id = 1")
        eventually(lambda: len(sink.rows) == 5 or query.exception(), seconds=90)
    finally:
        query.stop()
    assert sink.rows == collected(table.read(startingVersion=1, **FEED))


def restarting(sink, source, **options):
    """Spark stops a stream at a change of schema, and expects to be started again."""
    for _ in range(3):
        try:
            return sink.drain(source.stream(**options))
        except StreamingQueryException as error:
            if "DELTA_STREAMING_METADATA_EVOLUTION" not in str(error):
                raise
    raise AssertionError("the stream never got past the change")


@both_kinds
@pytest.mark.parametrize(
    ("change", "format"),
    [
        *(("add", "parquet"), ("add", "delta"), ("rename", "delta"), ("vectors", "delta")),
        *(("timestamps", "parquet"), ("timestamps", "delta")),
    ],
)
def test_a_table_that_changes_mid_stream(table, share, change, format, kind):
    table.create(**({"columnMapping_mode": "name"} if change == "rename" else {}))
    table.append(0, 4)
    sinks = {table: Sink(), share(table, format): Sink()}

    def drain_both():
        results = []
        for source, sink in sinks.items():
            options = kind or {"skipChangeCommits": True}
            if change == "rename":
                options = options | {"schemaTrackingLocation": f"{sink.checkpoint}/schema"}
            results.append(restarting(sink, source, **options))
        assert results[0] == results[1]
        return results[0]

    with table.configured("spark.databricks.delta.streaming.allowSourceColumnRename", "always"):
        before = drain_both()
        table.append(4, 6)
        match change:
            case "add":
                table.sql("ALTER TABLE THIS ADD COLUMN extra INT")
            case "rename":
                table.sql("ALTER TABLE THIS RENAME COLUMN n TO m")
            case "vectors":
                table.set(enableDeletionVectors="true")
            case "timestamps":
                table.set(enableInCommitTimestamps="true")
        table.sql(f"INSERT INTO THIS VALUES (6, 'x', 6{', 60' if change == 'add' else ''})")
        table.sql("DELETE FROM THIS WHERE id = 1")
        assert len(drain_both()) == len(before) + (4 if kind else 3)


@both_kinds
def test_a_parquet_stream_of_deletion_vectors_gets_copies_by_default(written, share, kind):
    table = written("vectors")
    options = {"startingVersion": 0, **(kind or {"skipChangeCommits": True})}
    expected = drained(table, **options)
    assert expected
    assert drained(share(table, "parquet"), **options) == expected


@both_formats
@both_kinds
@pytest.mark.parametrize("accident", ["cleanup", "recreation"])
def test_a_stream_that_cannot_go_on_fails(table, share, format, kind, accident):
    table.create(checkpointInterval=4)
    table.append(0, 2)
    shared, sink = share(table, format), Sink()
    before = sink.drain(shared.stream(**kind))
    if accident == "recreation":
        shutil.rmtree(table.root)
        table.spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
        table.create()
    for id in range(2, 5):
        table.append(id, id + 1)
    if accident == "cleanup":
        for version in range(4):
            (table.root / f"_delta_log/{version:020}.json").unlink()

    cause = (
        "earliest usable version is 4"
        if accident == "cleanup"
        else "doesn't exist|DIFFERENT_DELTA_TABLE"
    )
    with pytest.raises(Exception, match=cause):
        sink.drain(shared.stream(**kind))
    assert sink.rows == before


def test_the_recipe_in_the_manual(spark, written, serve, tmp_path):
    table, sink = written("rewritten"), tmp_path / "orders_changes"
    (recipe,) = examples("docs/streaming.md", "python", "Spark")
    for placeholder, real in (
        ("acme.share#sales.eu.orders", serve({"t": table}).url()),
        ("checkpoints/orders", tmp_path / "checkpoint"),
        ("orders_changes", sink),
    ):
        recipe = recipe.replace(f'"{placeholder}"', repr(str(real)))
    exec(recipe, {"spark": spark})
    assert spark.read.format("delta").load(str(sink)).count() == table.read().count() > 0
