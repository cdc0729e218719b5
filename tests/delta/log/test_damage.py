"""Damage to a log spoils only the versions that need the damaged file."""

import asyncio
import errno
import mmap
import resource

import pyarrow.parquet as pq
import pytest
import requests

from sharing_server.delta.actions.keys import key_of
from sharing_server.storage.local import LocalFolder
from sharing_server.storage.location import Location
from tests.support.features import People
from tests.support.logs import Log, add, cdc, field, masked, metadata, minute, protocol
from tests.support.rows import column
from tests.support.servers import DELTA, pages, route


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "t", protocol(), metadata(field("id", "long"), field("pin", "string")))
    for id in (1, 2, 3):
        log.append(id)
    return log


def cut(path, size=40):
    path.write_bytes(path.read_bytes()[:size])


def without_rows(path):
    pq.write_table(pq.read_table(path)[:0], path)


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize(
    ("version", "damage"),
    [(3, cut), (3, lambda path: cut(path, 0)), (2, cut), (2, lambda path: path.unlink())],
    ids=["last cut", "last empty", "inner cut", "inner gone"],
)
@pytest.mark.slow
def test_versions_before_a_damaged_commit_are_served(serve, log, version, damage, is_warm):
    server = serve({"t": log})
    if is_warm:
        server.query()
    damage(log.path(version))
    log.path(3).touch()  # Or a warm server would go on from what it has read.
    # Left to choose the format, the client would first ask about the latest version.
    assert column(server.rows(version=1, use_delta_format=False)) == [1]
    assert column(server.rows(timestamp=minute(1), use_delta_format=True)) == [1]
    assert server.metadata(version=1).version == server.version(startingTimestamp=minute(1)).version
    for ask in (server.query, server.changes):
        paged = pages(ask, startingVersion=0, endingVersion=version - 1, maxFiles=1)
        assert sum(len(page.files) for page in paged) == version - 1
    for answer in (
        *(server.version(), server.metadata(), server.query(), server.query(version=version)),
        server.query(timestamp=minute(version)),
        *(server.query(startingVersion=1), server.changes(startingVersion=1)),
        server.changes(startingVersion=1, endingVersion=9),
        server.changes(startingVersion=1, endingTimestamp=minute(9)),
    ):
        assert "must restore" in answer.refusal()


def test_a_redaction_does_not_guess_what_a_damaged_commit_renamed(serve, log, tmp_path):
    mapped = People(tmp_path / "people")
    cut(log.path(3)), cut(mapped.path(4))
    tables = {
        "t": {"location": log, "hideColumns": "pin"},
        "mapped": {"location": mapped, "hideColumns": "name"},
    }
    server = serve(tables, rewriteLocation="copies")
    assert server.rows(version=1, use_delta_format=True) == [{"id": 1}]
    assert "corrupt" in server.query("mapped", version=1).refusal()


@pytest.mark.parametrize("damage", [lambda path: cut(path, 100), without_rows])
@pytest.mark.parametrize("has_older", [False, True])
@pytest.mark.slow
def test_the_log_before_a_damaged_checkpoint_stands_in_for_it(serve, log, damage, has_older):
    if has_older:
        log.checkpoint()
        log.clean_up(before=3)
    for _ in range(150):  # The listing then starts after version 0.
        log.commit({"commitInfo": {}})
    log.append(4), log.checkpoint()
    damage(log.path(at := log.version, "checkpoint.parquet"))
    log.append(5)
    server = serve({"t": log})
    assert column(server.rows()) == [1, 2, 3, 4, 5]
    assert column(server.rows(version=at)) == [1, 2, 3, 4]
    assert column(server.change_rows(starting_version=at)) == [4, 5]
    assert server.log.count("WARNING") == 1


def test_a_damaged_checkpoint_that_nothing_can_stand_in_for(serve, log):
    log.checkpoint()
    log.clean_up(before=2)
    cut(log.path(3, "checkpoint.parquet"), 100)
    assert "checkpoint.parquet is corrupt" in serve({"t": log}).query().refusal()


async def test_a_deleted_checkpoint_is_forgotten_while_others_poll(in_process, log, monkeypatch):
    stat = LocalFolder.stat

    async def slow_stat(folder, name):
        await asyncio.sleep(0.02)  # A store's latency.
        return await stat(folder, name)

    async def poll():
        while True:
            await client.get(f"{route('t')}/version")

    log.checkpoint(), log.append(4)
    monkeypatch.setattr(LocalFolder, "stat", slow_stat)
    client = await in_process({"t": log})
    await client.get(f"{route('t')}/version")
    pollers = [asyncio.create_task(poll()) for _ in range(4)]
    await client.get(f"{route('t')}/version")
    log.path(3, "checkpoint.parquet").unlink()
    try:
        reply = await client.post(f"{route('t')}/query")
        assert (reply.status, (await reply.text()).count(".parquet")) == (200, 4)
    finally:
        for poller in pollers:
            poller.cancel()


def test_a_checkpoint_too_large_for_the_address_space_is_not_corrupt(serve, log):
    log.checkpoint()
    log.clean_up(before=3)
    whole = (path := log.path(3, "checkpoint.parquet")).read_bytes()
    footer = whole[-8 - int.from_bytes(whole[-8:-4], "little") :]
    with path.open("r+b") as file:  # Still sound, with a hole before a second copy of its footer.
        file.seek(64 << 30)
        file.write(footer)
    server = serve({"t": log})
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (32 << 30, resource.RLIM_INFINITY))
    assert "short of memory" in server.query().refusal(503)


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.EMFILE, "Too many open files")])
async def test_the_machines_trouble_passes(in_process, log, monkeypatch, error):
    def failing(*arguments):
        raise error

    log.checkpoint()
    client = await in_process({"t": log})
    with monkeypatch.context() as patch:
        patch.setattr(mmap, "mmap", failing)
        assert (await client.post(f"{route('t')}/query")).status == 503
    assert (await client.post(f"{route('t')}/query")).status == 200


@pytest.mark.parametrize(
    "folder",
    [
        "_delta_log",
        "%5Fdelta_log",
        "x/../_delta_log",
        "{}/_delta_log",
        "_DELTA_LOG",
        "in/_delta_log",
        "../other/_delta_log",
    ],
)
@pytest.mark.slow
def test_nothing_in_a_log_folder_is_signed(serve, tmp_path, folder):
    log, other = (
        Log(tmp_path / "t", protocol("deletionVectors"), metadata()),
        Log(tmp_path / "other"),
    )
    path = f"{folder.format(log.root.as_uri())}/{0:020}.json"
    vector = {"storageType": "p", "pathOrInlineDv": path, "sizeInBytes": 1, "cardinality": 1}
    server = serve({"t": {"location": log, "auxiliaryLocations": str(other)}})
    for action in (cdc(add(path)), masked(add("a"), vector), add(path)):
        log.commit(action)
        assert "log folder" in server.changes("t", DELTA, startingVersion=log.version).refusal()
    assert "log folder" in server.query("t", DELTA).refusal()


def test_nor_does_a_link_lead_into_the_log(serve, log):
    (log.root / "link").symlink_to(log.path(0))
    log.commit(add("link"))
    (file,) = serve({"t": log}).query(startingVersion=4).files
    assert "log folder" in requests.get(file["url"]).json()["message"]


@pytest.mark.parametrize("path", ["dbfs:/mnt/lake/t/a.parquet", "dbfs:///user/hive/a.parquet"])
def test_a_dbfs_path_is_refused_with_the_remedy(serve, log, path):
    log.commit(add(path))
    assert "only Databricks can resolve" in serve({"t": log}).query().refusal()


@pytest.mark.parametrize(
    ("path", "key"),
    [("_delta_log%5C0.json", "_delta_log/0.json"), ("..%5Cu%5Ca", "az://box/u/a"), ("a\\b", "a/b")],
)
def test_a_backslash_separates_folders_on_azure(path, key):
    assert key_of(path, Location.parse("az://box/t")) == key
