"""`follow --mirror` keeps a local table equal to the share."""

import shutil
from datetime import date
from random import Random

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from sharing_server.follow import mirror_files, remote
from tests.support.front import Front
from tests.support.histories import write_history
from tests.support.logs import CHANGE_FEED, Log, field, masked, metadata, protocol, remove
from tests.support.processes import Command, eventually, run
from tests.support.rows import column, deltalake_rows


def source_versions(mirror):
    return [commit["sourceVersion"] for commit in DeltaTable(mirror).history()][::-1]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.slow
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
@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


def files_of(mirror):
    return pa.table(DeltaTable(mirror).get_add_actions(flatten=True)).to_pylist()


@pytest.mark.slow
def test_partitions_are_kept_and_only_those_that_change_are_rewritten(
    serve, sync, mirror, tmp_path
):
    root, days = tmp_path / "t", [date(2026, 1, 1), None] * 3
    rows = pa.table({"id": range(6), "a.b": ["x", "../y %2F", "_z"] * 2, "day": days})
    write_deltalake(root, rows, partition_by=["a.b", "day"], configuration=CHANGE_FEED)
    server = serve({"t": root})
    sync(server)
    assert DeltaTable(mirror).metadata().partition_columns == ["a.b", "day"]
    before = {file["path"] for file in files_of(mirror)}
    DeltaTable(root).delete("id = 1")
    assert "snapshot" not in sync(server)
    assert len(before - {file["path"] for file in files_of(mirror)}) == 1
    assert deltalake_rows(mirror) == deltalake_rows(root)

    write_deltalake(root, rows, partition_by=["day"], mode="overwrite", schema_mode="overwrite")
    assert "partitioned in a new way" in sync(server)
    folders = {file["path"].partition("/")[0] for file in files_of(mirror)}
    assert folders == {"day=2026-01-01", "day=__HIVE_DEFAULT_PARTITION__"}
    assert deltalake_rows(mirror, where="id > 3") == deltalake_rows(root, where="id > 3")


@pytest.mark.slow
def test_it_goes_on_after_its_owner_has_compacted_it(serve, sync, mirror, tmp_path):
    root, rows = tmp_path / "t", pa.table({"id": [1, 2, 3], "area": ["a b", "é/%20", None]})
    server = serve({"t": root})
    for _ in range(2):
        write_deltalake(root, rows, mode="append", partition_by="area", configuration=CHANGE_FEED)
        sync(server)
    DeltaTable(mirror).optimize.compact()
    DeltaTable(mirror).vacuum(0, dry_run=False, enforce_retention_duration=False)
    write_deltalake(root, rows.set_column(0, "id", [[4, 5, 6]]), mode="append")
    DeltaTable(root).delete("id < 4")
    assert "snapshot" not in sync(server)
    assert deltalake_rows(mirror) == deltalake_rows(root)


def with_small_limits():
    mirror_files._FILE_BYTES, mirror_files._ROW_GROUP_BYTES = 100_000, 10_000


@pytest.mark.slow
def test_the_size_of_files_is_its_own(serve, sync, mirror, tmp_path):
    log = Log(tmp_path / "t")
    log.commit(*(log.data(f"{n}", id=range(n, n + 1000)) for n in range(0, 60_000, 1000)))
    sync(serve({"t": log}), prepare=with_small_limits)
    _, *full = sorted(file["size_bytes"] for file in files_of(mirror))
    assert full and all(100_000 < size < 130_000 for size in full)
    assert column(deltalake_rows(mirror)) == list(range(60_000))
    assert all(file["min.id"] < file["max.id"] for file in files_of(mirror))


@pytest.mark.slow
def test_a_share_or_a_schema(serve, tmp_path):
    def follow(name, *options):
        return Command(["follow", f"{server.profile}#{name}", "--mirror", name, *options], tmp_path)

    def ids(path):
        return any((tmp_path / path).glob("_d*/*.json")) and column(deltalake_rows(tmp_path / path))

    Log(tmp_path / "lake/a").append(1), Log(tmp_path / "z").append(26)
    (broken := Log(tmp_path / "lake/broken")).append(2)
    (broken.root / "1.parquet").write_bytes(b"PAR1 nothing PAR1")
    other = {"name": "other", "tables": [{"name": "z", "location": "z"}]}
    found = {"name": "found", "discover": "lake"}
    server = serve({}, shares=[{"name": "s", "schemas": [found, other]}])

    whole = follow("s", "--available-now")
    assert (whole.wait(), "not up to date: s.found.broken." in whole.log) == (1, True)
    assert (ids("s/found/a"), ids("s/other/z")) == ([1], [26])

    running = follow("s.found", "--poll-seconds", 0.05)
    try:
        eventually(lambda: "Cannot mirror s.found.broken" in running.log)
        Log(tmp_path / "lake/new").append(3)
        broken.data("1.parquet", id=[2])
        eventually(lambda: (ids("s.found/found/new"), ids("s.found/found/broken")) == ([3], [2]))
    finally:
        running.kill()
    assert [path.name for path in (tmp_path / "s.found").iterdir()] == ["found"]


@pytest.mark.parametrize("schema", ["..", "a/b", "/tmp", "_delta_log", "a%2Fb"])
@pytest.mark.slow
def test_a_server_cannot_choose_where_a_mirror_is_written(serve, log, tmp_path, schema):
    def listing(request):
        if request.route.endswith("all-tables"):
            return 200, {"items": [{"schema": schema, "name": "t"}, {"schema": "d", "name": "t"}]}

    with Front(serve({"t": log}), listing) as front:
        command = run(
            "follow", f"{front.profile}#s", "--mirror", "in/m", "--available-now", folder=tmp_path
        )
    assert (command.status, "Traceback" in command.log) == (1, False)
    assert [path.name for path in (tmp_path / "in").glob("*/*")] == ["d"]


@pytest.mark.slow
def test_a_running_mirror_notices_a_version_that_was_replaced(serve, log, mirror, tmp_path):
    arguments = ["follow", serve({"t": log}).url(), "--mirror", mirror, "--poll-seconds", 0.1]
    follower = Command(arguments, tmp_path, prepare=shorten_waits)
    try:
        eventually(lambda: "is at version 1" in follower.log)
        log.version = 0
        log.commit(log.data("other", id=[99]))
        eventually(lambda: column(deltalake_rows(mirror)) == [99])
    finally:
        follower.kill()


def test_a_table_of_partition_columns_alone(serve, sync, mirror, tmp_path):
    log = Log(tmp_path / "t", protocol(), metadata(partition_by=["id"]))
    log.commit(log.data("a", {"id": "7"}, other=[1, 2]))
    sync(serve({"t": log}))
    assert column(deltalake_rows(mirror)) == [7, 7]


def test_a_mistyped_name_leaves_no_folder(serve, log, tmp_path):
    profile = serve({"t": log}).profile
    for name in ("s.d.nope", "s.nope", "nope"):
        command = run("follow", f"{profile}#{name}", "--mirror", "m", folder=tmp_path)
        assert (command.status, "does not exist" in command.log) == (1, True)
    assert not (tmp_path / "m").exists()
