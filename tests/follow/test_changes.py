"""`changes()`, appends without a change feed, and tables that were rolled back."""

from random import Random

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from sharing_server.errors import FollowError
from sharing_server.follow import changes
from tests.support.histories import write_history
from tests.support.logs import CHANGE_FEED, Log, field, metadata, protocol
from tests.support.rows import column, deltalake_changes, deltalake_rows, events, rows_of


def drained(server, offset=None, **options):
    batches = list(changes(server.url(), offset, available_now=True, **options))
    return [batch.rows.read_all() for batch in batches], batches[-1].offset if batches else offset


def test_it_goes_on_from_an_offset_and_waits(serve, log):
    server = serve({"t": log}, watchIntervalSeconds=0.01)
    (snapshot,), offset = drained(server)
    assert snapshot.schema.names == ["id", "_change_type", "_commit_version", "_commit_timestamp"]
    assert drained(server, offset) == ([], offset)
    endless = changes(server.url(), offset)
    for id in (4, 5):
        log.append(id)
        assert next(endless).rows.read_all()["id"].to_pylist() == [id]


def test_a_batch_has_one_schema(serve, log):
    log.commit(metadata(field("id", "long"), field("n", "long")), log.data("b", id=[4], n=[40]))
    server = serve({"t": log})
    first, second = changes(server.url(), starting_version=0, available_now=True)
    assert ["n" in batch.rows.schema.names for batch in (first, second)] == [False, True]
    assert [table["n"].to_pylist() for table in drained(server, first.offset)[0]] == [[40]]


def test_the_changes_are_those_that_deltalake_reads(serve, tmp_path):
    write_history(Random(3), tmp_path / "t", lambda: None)
    tables, _ = drained(serve({"t": tmp_path / "t"}), starting_version=0)
    ours = pa.concat_tables(tables, promote_options="default").drop_columns("_commit_timestamp")
    assert rows_of(ours) == deltalake_changes(tmp_path / "t", 0)


def test_mistakes_are_exceptions_that_name_them(serve, log):
    server = serve({"t": log, "u": log})
    _, offset = drained(server)
    with pytest.raises(FollowError, match=r"belongs to s\.d\.t"):
        next(changes(server.url("u"), offset))
    with pytest.raises(FollowError, match="not a checkpoint"):
        next(changes(server.url(), "7"))
    log.commit(log.data("odd", id=["one"]))
    with pytest.raises(FollowError, match="stored as string"):
        drained(server, offset)


def test_appends_need_no_change_feed(serve, drain, sync, mirror, tmp_path):
    def append(*ids):
        write_deltalake(tmp_path / "t", pa.table({"id": ids}), mode="append")

    append(1)
    server = serve({"t": tmp_path / "t"})
    drain(server), sync(server)
    append(2), append(3), DeltaTable(tmp_path / "t").optimize.compact(), append(4)
    assert events(drain(server)) == [(1, "insert", 2), (2, "insert", 3), (4, "insert", 4)]
    assert "snapshot" not in sync(server)
    assert column(deltalake_rows(mirror)) == [1, 2, 3, 4]

    DeltaTable(tmp_path / "t").alter.set_table_properties(CHANGE_FEED)
    DeltaTable(tmp_path / "t").delete("id = 2")
    assert events(drain(server)) == [(6, "delete", 2)]
    assert drained(server, starting_version=0)[0][-1]["_change_type"][-1].as_py() == "delete"


def roll_back(log, to):
    while log.version > to:
        log.path(log.version).unlink()
        log.version -= 1


@pytest.mark.parametrize("settings", [CHANGE_FEED, {}], ids=["feed", "appends"])
@pytest.mark.parametrize("after", ["a snapshot", "changes", "an empty commit"])
@pytest.mark.parametrize("beyond", [0, 1])
@pytest.mark.slow
def test_a_rollback_that_was_overtaken(
    serve, drain, sync, mirror, tmp_path, settings, after, beyond
):
    log = Log(tmp_path / "t", protocol(), metadata(configuration=settings))
    log.append(1)
    server = serve({"t": log})
    if after == "changes":
        drain(server), sync(server)
    log.append(2)
    if after == "an empty commit":
        log.commit({"commitInfo": {}})
    drain(server), sync(server)

    reached = log.version
    roll_back(log, to=reached - 1)
    for id in range(7, 8 + beyond):
        log.commit(log.data(f"other-{id}", id=[id]), at_ms=1_800_000_000_000 + id)
    command = drain(server)
    assert (command.status, command.output, "rolled back" in command.log) == (1, "", True)
    assert "rolled back" in sync(server)
    assert deltalake_rows(mirror) == deltalake_rows(log.root)


def test_cleaning_the_log_is_no_rollback(serve, drain, log):
    server = serve({"t": log})
    drain(server)
    log.append(4), log.checkpoint(), log.clean_up(before=2)
    assert events(drain(server)) == [(2, "insert", 4)]
