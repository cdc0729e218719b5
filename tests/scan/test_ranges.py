"""Streaming windows and the change data feed."""

import pyarrow as pa
import pytest
from requests import HTTPError

from tests.support.logs import (
    EPOCH_MS,
    Log,
    add,
    cdc,
    field,
    mapped,
    metadata,
    minute,
    protocol,
    remove,
)
from tests.support.servers import DELTA, PARQUET, pages

both_formats = pytest.mark.parametrize("capabilities", [PARQUET, DELTA])


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "t")
    log.commit(add("a"), add("b"))
    log.commit(remove(add("a")), add("c"), cdc(add("_change_data/x")))
    log.commit(remove(add("b"), dataChange=False), add("d", dataChange=False))
    log.commit(metadata(field("id", "long"), field("more", "string")))
    log.commit(remove(add("c")))
    return log


@both_formats
def test_a_window_has_the_adds_and_removes_that_change_data(serve, log, capabilities):
    answer = serve({"t": log}).query(capabilities=capabilities, startingVersion=1)
    assert answer.version == 1
    assert answer.actions == [
        *((1, "add", "a"), (1, "add", "b"), (2, "add", "c"), (2, "remove", "a"), (5, "remove", "c"))
    ]
    assert all(f["timestamp"] == EPOCH_MS + 60_000 * f["version"] for f in answer.files)
    assert [line["version"] for line in answer.all("metaData")] == [1, 4]


@both_formats
def test_changes_prefer_a_commits_change_files(serve, log, capabilities):
    server = serve({"t": log})
    expected = [(2, "cdc", "x"), (5, "remove", "c")]
    for bounds in (
        {"startingVersion": 2, "endingVersion": 99},
        {"startingTimestamp": minute(1, 1), "endingTimestamp": minute(59)},
    ):
        answer = server.changes(capabilities=capabilities, **bounds)
        assert (answer.version, answer.actions) == (2, expected)
        assert len(answer.all("metaData")) == 1
    ending_early = server.changes(startingVersion=2, endingTimestamp=minute(4, 59))
    assert ending_early.actions == expected[:1]
    historical = server.changes(
        "t", capabilities, startingVersion=2, includeHistoricalMetadata=True
    )
    assert [line["version"] for line in historical.all("metaData")] == [2, 4]


def test_a_merge_that_changed_no_row_has_no_changes(serve, log):
    counts = {f"numTargetRows{what}": "0" for what in ("Inserted", "Updated", "Deleted")}
    info = {"commitInfo": {"operation": "MERGE", "operationMetrics": counts}}
    log.commit(info, remove(add("d")), add("e"))
    assert serve({"t": log}).changes(startingVersion=6).files == []


@both_formats
@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.slow
def test_pages_of_a_range_add_up(serve, log, capabilities, size):
    server = serve({"t": log})

    def tail(answers):
        lines = (line for answer in answers for line in answer.lines[2:])
        return [
            (k, v.get("version"), v.get("id"))
            for line in lines
            for k, v in line.items()
            if k != "endStreamAction"
        ]

    feed = {"includeHistoricalMetadata": True}
    for ask, more in ((server.query, {}), (server.changes, feed)):
        fields = {"capabilities": capabilities, "startingVersion": 1, **more}
        answers = pages(ask, maxFiles=size, **fields)
        assert tail(answers) == tail([ask(**fields)])
        assert all(len(answer.files) <= size for answer in answers)
        assert len({tuple(answer.text.splitlines()[:2]) for answer in answers}) == 1


def test_a_protocol_upgrade_is_announced_or_covered(serve, log):
    log.commit(protocol("deletionVectors"))
    server = serve({"t": log})
    (covering,) = server.query(capabilities=DELTA, startingVersion=1).all("protocol")
    assert covering["deltaProtocol"]["readerFeatures"] == ["deletionVectors"]
    for ask in (server.query, server.changes):
        lines = ask("t", DELTA, startingVersion=1, includeHistoricalProtocol=True).all("protocol")
        assert [(p["version"], p["deltaProtocol"]["minReaderVersion"]) for p in lines] == [
            (1, 1),
            (6, 3),
        ]
        assert len(ask(startingVersion=1, includeHistoricalProtocol=True).all("protocol")) == 1


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({}, "need a start"),
        ({"startingVersion": 1, "startingTimestamp": minute(1)}, "only one of"),
        ({"startingVersion": 7}, "the latest is 6"),
        ({"startingVersion": 3, "endingVersion": 2}, "before its start"),
        ({"startingTimestamp": minute(7)}, "after the table's latest version"),
        ({"startingVersion": 5}, "not enabled at version 6"),
    ],
)
def test_impossible_changes_are_refused(serve, log, parameters, cause):
    log.commit(metadata(configuration={}))
    assert cause in serve({"t": log}).changes(**parameters).refusal()


@pytest.mark.parametrize("use_delta_format", [False, True])
def test_changes_across_an_added_column(serve, tmp_path, use_delta_format):
    log = Log(tmp_path / "t")
    log.append(1)
    log.commit(metadata(field("id", "long"), field("n", "long")), log.data("b", id=[2], n=[20]))
    rows = serve({"t": log}).change_rows(starting_version=1, use_delta_format=use_delta_format)
    assert [(r["_commit_version"], r["id"], r["n"]) for r in rows] == [(1, 1, None), (2, 2, 20)]


def test_changes_across_a_dropped_column(serve, tmp_path):
    settings = {"delta.columnMapping.mode": "name", "delta.enableChangeDataFeed": "true"}
    id, secret = mapped("id", "long", 1), mapped("secret", "string", 2)
    log = Log(
        tmp_path / "t", protocol("columnMapping"), metadata(id, secret, configuration=settings)
    )
    log.commit(log.data("a", **{"col-1": [1], "col-2": ["x"]}))
    log.commit(metadata(id, configuration=settings))
    log.commit(log.data("b", **{"col-1": [2]}))
    assert serve({"t": log}).change_rows(starting_version=1, use_delta_format=True) == [
        {"_change_type": "insert", "_commit_version": 1, "id": 1},
        {"_change_type": "insert", "_commit_version": 3, "id": 2},
    ]


def test_changes_across_a_replaced_schema_are_refused(serve, tmp_path):
    log = Log(tmp_path / "t")
    old = log.append(1)
    log.commit(metadata(field("s", "string")), remove(old), log.data("b", s=["x"]))
    server = serve({"t": log})
    assert "replaced at version 2" in server.changes(startingVersion=1).refusal()
    # That commit's removes are of files that the new schema would read as nulls.
    assert "replaced at version 2" in server.changes(startingVersion=2).refusal()


MAPPING = {"delta.columnMapping.mode": "name", "delta.enableChangeDataFeed": "true"}
TWO_COLUMNS = (field("id", "long"), field("p", "string"))


@pytest.mark.parametrize("overwrites", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (metadata(*TWO_COLUMNS), metadata(*TWO_COLUMNS, partition_by=["p"])),
        (metadata(field("d", "decimal(10,4)")), metadata(field("d", "decimal(10,0)"))),
        (
            metadata(mapped("a", "long", 1), mapped("b", "long", 2), configuration=MAPPING),
            metadata(mapped("a", "long", 1), mapped("b", "long", 3), configuration=MAPPING),
        ),
    ],
)
def test_no_change_row_is_read_under_a_schema_that_misreads_it(
    serve, tmp_path, old, new, overwrites
):
    log = Log(tmp_path / "t", protocol("columnMapping"), old, add("a"))
    log.commit(new, *([remove(add("a"))] if overwrites else []))
    server = serve({"t": log})
    with pytest.raises(HTTPError, match="replaced at version 1"):
        server.change_rows(starting_version=0, use_delta_format=True)
    told_of_it = server.changes("t", DELTA, startingVersion=0, includeHistoricalMetadata=True)
    assert told_of_it.status == (400 if overwrites else 200)


def test_removes_whose_schema_has_been_cleaned_up_are_refused(serve, tmp_path):
    log = Log(tmp_path / "t")
    old = log.append(1)
    log.commit(metadata(field("s", "string")), remove(old))
    log.checkpoint()
    log.clean_up(before=2)
    assert "earliest usable version is 3" in serve({"t": log}).changes(startingVersion=2).refusal()


@pytest.mark.parametrize("policy", [{}, {"purgeDeletedRows": True}], ids=["originals", "copies"])
@pytest.mark.parametrize(
    ("old", "new", "before", "after"),
    [
        ("void", "string", None, pa.array(["x"])),
        ("void", {"type": "struct", "fields": [field("a", "long")]}, None, pa.array([{"a": 1}])),
        ("short", "integer", pa.array([7], pa.int16()), pa.array([70_000], pa.int32())),
        ("byte", "short", pa.array([7], pa.int8()), pa.array([700], pa.int16())),
    ],
)
@pytest.mark.slow
def test_changes_of_type_that_need_no_feature(serve, tmp_path, old, new, before, after, policy):
    log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), field("v", old)))
    log.commit(log.data("a", id=[1], **({"v": before} if before else {})))
    log.commit(metadata(field("id", "long"), field("v", new)), log.data("b", id=[2], v=after))
    server = serve({"t": {"location": log, **policy}}, rewriteLocation="copies")
    for use_delta_format in (False, True):
        rows = server.change_rows(starting_version=0, use_delta_format=use_delta_format)
        assert [row["v"] for row in rows] == [before and before[0].as_py(), after[0].as_py()]


def test_a_narrowed_type_is_still_a_replaced_schema(serve, tmp_path):
    log = Log(tmp_path / "t", protocol(), metadata(field("v", "integer")))
    log.commit(metadata(field("v", "short")))
    assert "schema was replaced" in serve({"t": log}).changes(startingVersion=0).refusal()


@pytest.mark.parametrize("unborn", [1, 3])
def test_versions_from_before_the_table_had_a_schema(serve, tmp_path, unborn):
    bare = {"metaData": {k: v for k, v in metadata()["metaData"].items() if k != "schemaString"}}
    log = Log(tmp_path / "t", protocol(), bare)
    for _ in range(1, unborn):
        log.commit(bare)
    log.commit(metadata(), log.data("a", id=[1]))
    broken = Log(tmp_path / "broken", protocol(), bare, add("a"))
    broken.commit(metadata())
    server = serve({"t": log, "broken": broken})
    for answer in (server.query(startingVersion=0), server.changes(startingVersion=0)):
        assert answer.actions == [(unborn, "add", "a")]
        assert '"id"' in answer.metadata["schemaString"]
    assert server.query(version=0).files == []
    assert [row["id"] for row in server.change_rows(starting_version=0)] == [1]
    assert "restore the log" in server.query("broken", startingVersion=0).refusal()
