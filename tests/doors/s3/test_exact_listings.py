"""A listing tells the truth of each object, whichever replica wrote it and however."""

import json
from collections import Counter
from functools import partial, wraps
from pathlib import Path
from random import Random

import pytest

from sharing_server.doors.s3 import commits
from sharing_server.scan.engines import files
from sharing_server.storage.local import LocalFolder
from tests.support.gateway import Bucket, checkpoint, is_a_dead_end, log_file
from tests.support.histories import write_history
from tests.support.logs import Log, field, masked, metadata, protocol, remove
from tests.support.policies import POLICIES, under_every_policy
from tests.support.rows import column, deltalake_rows

REPLICAS = {"signingKeys": "k" * 32, "rewriteLocation": "copies"}
KEYS = {
    "plain": {},
    "no history": {"historyShared": False},
    "startVersion": {"startVersion": 3},
    "row filter": {"rowFilter": "tenant = 1 AND id <> 12"},
    "partition filter": {"partitionFilter": {"tenant": 1}},
}


def with_large_commits():
    commits._ACTIONS_AT_ONCE, files._FILES_PER_PART = 2, 2


def tenants_log(root):
    """Tenant 1 has the ids 10 to 19, and tenant 2 has 20 to 29. Versions 2 and 7 are only 2's."""

    def file(*ids):
        return log.data(f"{ids[0]}.parquet", {"tenant": str(ids[0] // 10)}, id=ids)

    columns = [field("id", "long"), field("tenant", "integer")]
    log = Log(root, protocol("deletionVectors"), metadata(*columns, partition_by=["tenant"]))
    log.commit(first := file(10, 11), second := file(12), third := file(13, 14), file(20))
    log.commit(theirs := file(21, 22))
    log.commit(remove(first), file(15))
    log.commit(remove(third), masked(third, log.vector([0])))
    log.commit(metadata(*columns, field("more", "string"), partition_by=["tenant"]))
    log.commit(remove(second), file(16), file(23))
    log.commit(remove(theirs), masked(theirs, log.vector([1])), file(24))
    log.commit(file(17))
    return log


def require_exact(listing, reading, table="t"):
    """What one replica lists is what another gives, which has listed nothing. Gives the bytes."""
    contents = {}
    for key, about in reversed(listing.described(table).items()):
        expected = about["Size"], about["ETag"], about["LastModified"].replace(microsecond=0)
        at = reading.at(f"{reading.path(table)}/{key}")
        got, head = reading.client.get_object(**at), reading.client.head_object(**at)
        for reply in (got, head):
            assert (reply["ContentLength"], reply["ETag"], reply["LastModified"]) == expected, key
        contents[key] = got["Body"].read()
        assert contents[key] == listing.client.get_object(**at)["Body"].read(), key
    return contents


@pytest.mark.parametrize(
    ("keys", "past"),
    [
        *((keys, "kept") for keys in KEYS),
        *((keys, past) for keys in ("plain", "row filter") for past in ("vacuumed", "cleaned up")),
    ],
)
@pytest.mark.slow
def test_every_listed_object_is_as_listed(serve, tmp_path, keys, past):
    log = tenants_log(tmp_path / "t")
    expected = [deltalake_rows(log.root, version) for version in range(9)]
    first = {"no history": 8, "startVersion": 3}.get(keys, 0)
    if past == "vacuumed":
        (log.root / "10.parquet").unlink()
        first = max(first, 3)
    elif past == "cleaned up":
        log.checkpoint()
        log.clean_up(before=8)
        first = 8
    tables = {"t": {"location": log, **KEYS[keys]}}
    for prepare in (None, with_large_commits):
        listing, reading = (Bucket(serve(tables, prepare=prepare, **REPLICAS)) for _ in range(2))
        contents = require_exact(listing, reading)
        assert sorted(k for k in contents if k.endswith(".json")) == [
            *map(log_file, range(first, 9))
        ]
        for version in range(first, 9):
            rows = [row for row in expected[version] if "filter" not in keys or row["tenant"] == 1]
            rows = [row for row in rows if keys != "row filter" or row["id"] != 12]
            assert listing.rows(version=version) == rows, version


@pytest.mark.slow
def test_a_random_history_under_every_policy(serve, tmp_path):
    write_history(Random(0), root := tmp_path / "t", lambda: None, partitions=["rank"])
    listing, reading = (Bucket(serve(under_every_policy(root), **REPLICAS)) for _ in range(2))
    for name, model in POLICIES.items():
        contents = require_exact(listing, reading, name)
        middle = sum(key.endswith(".json") for key in contents) - 2
        assert column(listing.rows(name, middle)) == column(
            model.shown(deltalake_rows(root, middle))
        )


def test_a_file_whose_size_the_log_has_wrong(serve, tmp_path):
    log = Log(tmp_path / "t")
    log.commit({"add": log.data("file", id=[1])["add"] | {"size": 7}})
    contents = require_exact(*(Bucket(serve({"t": log}, **REPLICAS)) for _ in range(2)))
    assert (log.root / "file").read_bytes() in contents.values()


@pytest.mark.parametrize("prepare", [None, with_large_commits])
@pytest.mark.parametrize("keys", ["row filter", "partition filter", "row filter on a column"])
@pytest.mark.slow
def test_no_commit_tells_of_another_tenants_files(serve, tmp_path, keys, prepare):
    keys = KEYS.get(keys, {"rowFilter": "id < 20"})
    tables = {"t": {"location": (log := tenants_log(tmp_path / "t")), **keys}}
    tables["theirs"] = {"location": log, "partitionFilter": {"tenant": 2}}
    bucket = Bucket(serve(tables, prepare=prepare, **REPLICAS))
    bucket.listed()

    def actions(table, version):
        commit = bucket.get(f"{bucket.path(table)}/{log_file(version)}")
        return [json.loads(line) for line in commit.splitlines()]

    def stems(table):
        lines = (line for version in range(9) for line in actions(table, version))
        named = (line.get("add") or line.get("remove") for line in lines)
        return {action["path"].removeprefix("data/")[:32] for action in named if action}

    assert len(stems("theirs")) == 4 and len(stems("t")) >= 5
    assert stems("t").isdisjoint(stems("theirs"))
    for version in (2, 7):
        assert [[*line] for line in actions("t", version)] == [["commitInfo"]]


def test_a_first_commit_is_a_dead_end_and_has_its_checkpoint(serve, tmp_path):
    tables = {"t": {"location": tenants_log(tmp_path / "t"), "startVersion": 3}}
    bucket = Bucket(serve(tables, **REPLICAS))
    assert bucket.listed()[:3] == [checkpoint(3), log_file(3), log_file(4)]
    assert [is_a_dead_end(bucket.get(log_file(3))), b"add" in bucket.get(log_file(4))] == [True] * 2


def counting_into(path):
    """To `prepare` a process: each store request and each run of commits adds a line to a file."""

    def counted(function):
        @wraps(function)
        async def call(*arguments, **options):
            with Path(path).open("a") as file:
                print(function.__name__, file=file)
            return await function(*arguments, **options)

        return call

    for name in ("stat", "files", "read"):
        setattr(LocalFolder, name, counted(getattr(LocalFolder, name)))
    for name in ("_small_commits", "_large_commit"):
        setattr(commits, name, counted(getattr(commits, name)))


@pytest.mark.slow
def test_a_listing_of_500_commits_is_cheap(serve, tmp_path):
    log, calls = Log(tmp_path / "t"), tmp_path / "calls"
    for id in range(499):
        log.append(id)
    bucket = Bucket(serve({"t": log}, prepare=partial(counting_into, calls)))

    def cost_of_listing(commits):
        calls.write_text("")
        assert sum(key.endswith(".json") for key in bucket.listed("s/d/t/_delta_log/")) == commits
        return Counter(calls.read_text().split())

    first = cost_of_listing(500)
    assert (first["_small_commits"], first["_large_commit"]) == (1, 1)  # Version 0 has no past.
    # Each commit is read once, and each data file's footer.
    assert first["read"] <= 1000 and first.total() <= 1560, first
    again = cost_of_listing(500)
    assert again.keys() <= {"stat", "files"} and again.total() <= 40, again
    log.append(500)
    later = cost_of_listing(500)
    assert (later["_small_commits"], later["_large_commit"]) == (1, 0)
    assert later["read"] == 2 and later.total() <= 40, later
