"""`follow --mirror` keeps a local table equal to the share."""

import shutil
from random import Random

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from sharing_server.follow import remote
from tests.support.histories import write_history
from tests.support.logs import CHANGE_FEED, Log, field, masked, metadata, protocol, remove
from tests.support.processes import Command, eventually, run
from tests.support.rows import column, deltalake_rows


@pytest.fixture
def mirror(tmp_path):
    return tmp_path / "my mirror"


@pytest.fixture
def sync(mirror, tmp_path):
    """Brings the mirror up to date, and gives what the command said."""

    def sync(server):
        command = run(
            "follow", server.url(), "--mirror", mirror, "--available-now", folder=tmp_path
        )
        assert (command.status, command.output) == (0, ""), command.log
        return command.log

    return sync


def source_versions(mirror):
    return [commit["sourceVersion"] for commit in DeltaTable(mirror).history()][::-1]


@pytest.mark.parametrize("seed", [0, 1])
def test_random_histories_need_one_snapshot(serve, sync, mirror, tmp_path, seed):
    random, root, said = Random(seed), tmp_path / "t", []
    server = serve({"t": root})

    def check():
        if random.random() < 0.6:
            said.append(sync(server))
            assert deltalake_rows(mirror) == deltalake_rows(root)
            assert source_versions(mirror)[-1] == DeltaTable(root).version()

    write_history(random, root, check)
    assert "".join(said).count("snapshot") == 1


def test_identical_and_nested_rows_go_one_at_a_time(serve, sync, mirror, tmp_path):
    nested = field("tags", {"type": "array", "elementType": "double", "containsNull": True})
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata(nested))
    same = log.data("a", tags=[[float("nan"), None]] * 3 + [None])
    log.commit(same)
    server = serve({"t": log})
    sync(server)
    log.commit(remove(same), masked(same, log.vector([0, 3])))
    assert "snapshot" not in sync(server)
    assert deltalake_rows(mirror) == [{"tags": [None, None]}] * 2
    sync(server)
    assert source_versions(mirror) == [1, 2]


@pytest.mark.parametrize(
    ("accident", "reason"),
    [
        ("no feed", "not enabled"),
        ("no history", "not shared"),
        ("cleanup", "no longer in the table's log"),
        ("schema", "new schema"),
        ("recreation", "recreated"),
        ("tampering", "rows that the mirror does not have"),
    ],
)
def test_it_takes_a_new_snapshot_and_says_why(serve, sync, mirror, tmp_path, accident, reason):
    root, settings = tmp_path / "t", {} if accident == "no feed" else CHANGE_FEED
    write_deltalake(root, pa.table({"id": [1, 2]}), configuration=settings)
    server = serve({"t": {"location": root, "historyShared": accident != "no history"}})
    sync(server)
    DeltaTable(root).delete("id = 1")
    write_deltalake(root, pa.table({"id": [3]}), mode="append")
    match accident:
        case "cleanup":
            DeltaTable(root).create_checkpoint()
            for version in (0, 1):
                (root / f"_delta_log/{version:020}.json").unlink()
        case "schema":
            wider = pa.table({"id": [4], "at": pa.array([0], pa.timestamp("us"))})
            write_deltalake(root, wider, mode="append", schema_mode="merge")
        case "recreation":
            shutil.rmtree(root)
            write_deltalake(root, pa.table({"id": [9]}), configuration=settings)
        case "tampering":
            DeltaTable(mirror).delete("id = 1")

    said = sync(server)
    assert "Taking a new snapshot" in said
    assert reason in said
    assert deltalake_rows(mirror) == deltalake_rows(root)
    assert sync(server) == ""


def test_exactly_once_however_often_it_is_killed(serve, sync, mirror, tmp_path):
    random, log = Random(1), Log(tmp_path / "t", protocol("deletionVectors"), metadata())
    server = serve({"t": log}, watchIntervalSeconds=0.01)
    arguments = ["follow", server.url(), "--mirror", mirror]
    for _ in range(8):
        follower = Command(arguments, tmp_path)
        try:
            log.append(7)
            eventually(lambda follower=follower: "is at version" in follower.log)
            for _ in range(random.randrange(3, 9)):
                seen, added = follower.log, log.append(7, 7, 8)
                log.commit(remove(added), masked(added, log.vector([0])))
                if random.random() < 0.3:  # Lets it get going, to be killed in mid-stride.
                    eventually(lambda follower=follower, seen=seen: follower.log != seen)
        finally:
            follower.kill()
        reached = source_versions(mirror)[-1]
        assert deltalake_rows(mirror) == deltalake_rows(log.root, reached)
    assert "snapshot" not in sync(server)
    assert deltalake_rows(mirror) == deltalake_rows(log.root)


def test_one_process_at_a_time_and_few_files(serve, mirror, tmp_path):
    log = Log(tmp_path / "t")
    arguments = ["follow", serve({"t": log}, watchIntervalSeconds=0.01).url(), "--mirror", mirror]
    follower = Command(arguments, tmp_path)
    try:
        for id in range(1, 37):
            log.append(id)
            eventually(lambda id=id: f"is at version {id}" in follower.log)
        assert "Another process" in run(*arguments, folder=tmp_path).log
    finally:
        follower.kill()
    assert column(deltalake_rows(mirror)) == list(range(1, 37))
    assert len(DeltaTable(mirror).file_uris()) < 10


def shorten_waits():
    """A rollback just before a wait begins shows only when that wait is over."""
    remote._WAIT_SECONDS = 1


def test_a_running_mirror_outlasts_a_drop_and_a_rollback(serve, mirror, tmp_path):
    log = Log(tmp_path / "t")
    log.append(1)
    url = serve({"t": log}, watchIntervalSeconds=0.01).url()
    arguments = ["follow", url, "--mirror", mirror, "--poll-seconds", 0.1]
    follower = Command(arguments, tmp_path, prepare=shorten_waits)
    try:
        eventually(lambda: "is at version 1" in follower.log)
        shutil.rmtree(log.root)
        eventually(lambda: "Trying again" in follower.log)
        log = Log(log.root, protocol(), metadata(id="other"))
        log.append(2), log.append(3)
        eventually(lambda: column(deltalake_rows(mirror)) == [2, 3])
        log.path(2).unlink()
        eventually(lambda: column(deltalake_rows(mirror)) == [2])
    finally:
        follower.kill()
