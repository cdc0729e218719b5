"""The gateway as an S3 client meets it."""

import io
import json
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from sharing_server.scan.engines import files
from tests.support.features import People
from tests.support.gateway import Bucket, checkpoint, is_a_dead_end, log_file
from tests.support.logs import EPOCH_MS, Log, field, masked, metadata, protocol, remove
from tests.support.processes import eventually
from tests.support.rows import column, deltalake_rows
from tests.support.servers import config_of


def in_small_parts():
    files._FILES_PER_PART = 2


def test_objects_ranges_and_conditions(serve, tmp_path):
    (log := Log(tmp_path / "t")).append(1, 2)
    bucket, original = Bucket(serve({"t": log})), (log.root / "1.parquet").read_bytes()
    (key,) = bucket.listed("s/d/t/data/")
    head = bucket.client.head_object(**bucket.at(key))
    assert (bucket.get(key), head["ContentLength"]) == (original, len(original))
    for span, part in (("2-5", original[2:6]), ("-4", b"PAR1"), ("9-", original[9:])):
        assert bucket.get(key, Range=f"bytes={span}", IfMatch=head["ETag"]) == part
    assert bucket.refusal(key, Range="bytes=99999-") == "InvalidRange"
    assert bucket.refusal(key, IfMatch='"other"') == "PreconditionFailed"
    assert bucket.refusal(key, IfNoneMatch=head["ETag"]) == "304"
    bucket.client.head_bucket(Bucket=bucket.name)


@pytest.mark.slow
def test_listing(serve, tmp_path):
    log = Log(tmp_path / "t")
    log.commit(*(log.data(f"f{n}", id=[n]) for n in range(9)))
    bucket = Bucket(serve({"t": log, "t-2": log, "é&<": log}, prepare=in_small_parts))
    assert bucket.listed("", Delimiter="/") == ["s/"]
    assert bucket.listed("s/d/", Delimiter="/") == ["s/d/t-2/", "", "s/d/é&</"]
    assert bucket.listed(Delimiter="/") == ["_delta_log/", "data/"]
    assert bucket.listed("S/D/T/_", Delimiter="/") == ["S/D/T/_delta_log/"]
    assert bucket.listed("s/d/nope/") == bucket.listed("nope/") == bucket.listed("s/d/t/x") == []

    whole = bucket.listed()
    assert whole[:4] == [log_file(0), checkpoint(1), log_file(1), "_delta_log/_last_checkpoint"]
    assert (len(whole), whole) == (13, sorted(whole))
    assert bucket.listed(StartAfter=bucket.at(whole[6])["Key"]) == whole[7:]
    assert bucket.listed(f"s/d/t/{whole[8][:12]}") == [whole[8]]
    everything = bucket.listed("")
    assert len(everything) == 39
    for size in (1, 5):
        assert bucket.listed("", PaginationConfig={"PageSize": size}) == everything
    for item in bucket.client.list_objects_v2(Bucket=bucket.name)["Contents"]:
        assert len(bucket.get(f"s3://{bucket.name}/{item['Key']}")) == item["Size"]


@pytest.mark.slow
def test_a_key_that_the_scan_did_not_name_does_not_exist(provider):
    (provider.log.root / "stray.parquet").write_text("stray")
    tokens = [provider.add(f"r{tenant}", tenant) for tenant in (1, 2)]
    own, other = (Bucket(provider.serve().with_token(token)) for token in tokens)
    theirs = other.listed("s/d/t/data/")
    for key in (
        *(theirs[0], theirs[0].replace(".parquet", f"-{'0' * 16}.parquet"), "stray.parquet"),
        *("tenant=1/11", "data/tenant=1/11", "data/../tenant=2/21", "data/", log_file(9)),
        *("_delta_log/00000000000000000001.crc", f"{own.access['root']}/other/d/t/{log_file(0)}"),
    ):
        assert own.refusal(key) == "NoSuchKey", key
    assert (column(own.rows()), column(other.rows())) == ([11, 12], [21, 22])


def test_writes_are_refused(serve, tmp_path):
    bucket = Bucket(serve({"t": Log(tmp_path / "t")}))
    client, at = bucket.client, bucket.at(log_file(1))
    for write in (
        lambda: client.put_object(**at, Body=b"{}"),
        lambda: client.delete_object(**at),
        lambda: client.create_multipart_upload(**at),
        lambda: client.delete_objects(Bucket=bucket.name, Delete={"Objects": [{"Key": at["Key"]}]}),
        lambda: client.delete_bucket(Bucket=bucket.name),
    ):
        with pytest.raises(client.exceptions.ClientError, match=r"AccessDenied.*read-only"):
            write()


@pytest.mark.parametrize("prepare", [None, in_small_parts])
@pytest.mark.slow
def test_every_version_through_deletes_compactions_and_schemas(serve, tmp_path, prepare):
    root = tmp_path / "t"
    for id in range(4):
        write_deltalake(
            root,
            pa.table({"id": [id, 10 + id], "p": ["a", None]}),
            mode="append",
            partition_by=["p"],
        )
    DeltaTable(root).delete("id = 1")
    DeltaTable(root).optimize.compact()
    write_deltalake(
        root, pa.table({"id": [7], "p": ["b"], "n": [1]}), mode="append", schema_mode="merge"
    )
    DeltaTable(root).delete("id = 12")
    write_deltalake(
        root, pa.table({"id": ["text"]}), mode="overwrite", schema_mode="overwrite", partition_by=[]
    )
    write_deltalake(root, pa.table({"id": ["more"]}), mode="append")
    tables = {"t": root, "copied": {"location": root, "purgeDeletedRows": True}}
    bucket = Bucket(serve(tables, prepare=prepare, rewriteLocation="copies"))
    for version in range(10):
        expected = deltalake_rows(root, version)
        assert bucket.rows("t", version) == bucket.rows("copied", version) == expected
    assert b'"dataChange":true' not in bucket.get(log_file(5)).replace(b" ", b"")


@pytest.mark.slow
def test_renames_and_vectors_reach_readers_as_plain_copies(serve, tmp_path):
    log = People(tmp_path / "t")
    server = serve({"t": log})
    for version in range(5):
        assert Bucket(server).rows(version=version) == server.rows(
            version=version, use_delta_format=True
        )


def test_time_travel_by_time_and_only_as_far_as_is_shared_and_kept(serve, tmp_path):
    log = Log(tmp_path / "t")
    last = log.append(1)
    for id in (2, 3, 4):
        log.commit(remove(last), last := log.data(f"{id}.parquet", id=[id]))
    bucket = Bucket(serve({"t": {"location": log, "startVersion": 2}}))
    (opened := bucket.table()).load_as_version("2026-01-01T00:03:30Z")
    assert opened.version() == 3
    assert column(bucket.rows(version=2)) == [2]
    assert [bucket.refusal(key) for key in (checkpoint(1), log_file(1))] == ["NoSuchKey"] * 2
    assert is_a_dead_end(bucket.get(log_file(2)))
    assert [each["timestamp"] for each in bucket.table().history()] == [
        EPOCH_MS + 60_000 * version for version in (4, 3, 2)
    ]
    (log.root / "2.parquet").unlink()
    assert bucket.listed("s/d/t/_delta_log/")[0] == checkpoint(3)
    assert column(bucket.rows(version=3)) == [3]


@pytest.mark.slow
def test_without_history_a_reader_may_finish_but_not_look_back(serve, tmp_path):
    root = tmp_path / "t"
    write_deltalake(root, pa.table({"id": [0]}))
    tables = {"t": {"location": root, "historyShared": False}}
    (first,) = Bucket(serve({"t": root})).listed("s/d/t/data/")
    write_deltalake(root, pa.table({"id": [1]}), mode="overwrite")
    one, other = (
        serve(tables, signingKeys="k" * 32, preSignedUrlTimeoutSeconds=4) for _ in range(2)
    )
    bucket = Bucket(one)
    elsewhere = Bucket(
        one, **bucket.access | {"endpoint": other.endpoint.removesuffix("/delta-sharing")}
    )
    assert [bucket.refusal(key) for key in (checkpoint(0), log_file(0), first)] == ["NoSuchKey"] * 3
    assert is_a_dead_end(bucket.get(log_file(1)))

    opened, (key,), content = (
        bucket.table(),
        bucket.listed("s/d/t/data/"),
        bucket.get(checkpoint(1)),
    )
    time.sleep(0.01)  # A file's time may lag the clock by a tick.
    write_deltalake(root, pa.table({"id": [2]}), mode="overwrite")
    assert opened.to_pyarrow_table()["id"].to_pylist() == [1]
    assert (elsewhere.get(checkpoint(1)), elsewhere.refusal(key)) == (content, None)
    opened.update_incremental()
    assert opened.to_pyarrow_table()["id"].to_pylist() == [2]
    eventually(
        lambda: (
            {each.refusal(k) for each in (bucket, elsewhere) for k in (key, checkpoint(1))}
            == {"NoSuchKey"}
        )
    )


def test_a_checkpoint_is_the_same_however_a_replica_loaded_the_log(serve, tmp_path):
    struct_only = {
        "delta.checkpoint.writeStatsAsJson": "false",
        "delta.checkpoint.writeStatsAsStruct": "true",
    }
    for id in range(3):
        rows = pa.table(
            {
                "id": [id],
                "s": ["é" * 50],
                "at": pa.array([10**15 + 1234567 + id], pa.timestamp("us", "UTC")),
            }
        )
        write_deltalake(root := tmp_path / "t", rows, mode="append", configuration=struct_only)
    from_commits = Bucket(serve({"t": root})).get(checkpoint(2))
    DeltaTable(root).create_checkpoint()
    assert Bucket(serve({"t": root})).get(checkpoint(2)) == from_commits
    stats = pq.read_table(io.BytesIO(from_commits))["add"][2]["stats"].as_py()
    assert json.loads(stats)["maxValues"]["at"] == "2001-09-09T01:46:41.235Z"


@pytest.mark.slow
def test_a_vacuum_ends_the_copies_that_engines_were_given(serve, tmp_path):
    log = Log(tmp_path / "t", protocol("deletionVectors"), metadata())
    log.commit(file := masked(log.data("file", id=[1, 2]), log.vector([0])))
    bucket = Bucket(serve({"t": log}, rewriteLocation="copies"))
    (key,) = bucket.listed("s/d/t/data/")
    log.commit(remove(file))
    assert bucket.refusal(key) is None
    (log.root / "file").unlink()
    eventually(lambda: bucket.refusal(key) == "NoSuchKey")


@pytest.mark.parametrize("endpoint", ["/", "/api/v2/sharing"])
def test_under_any_endpoint(start, tmp_path, endpoint):
    (log := Log(tmp_path / "t")).append(1)
    (tmp_path / "config.yaml").write_text(json.dumps(config_of({"t": log}, endpoint=endpoint)))
    server = start("serve", "-c", "config.yaml")
    server.endpoint = server.endpoint.replace("/delta-sharing", endpoint.rstrip("/"))
    assert column(Bucket(server).rows()) == [1]


def test_a_file_that_is_added_again_in_another_partition(serve, tmp_path):
    about = metadata(field("id", "long"), field("p", "string"), partition_by=["p"])
    log = Log(tmp_path / "t", protocol(), about)
    for value in "xyz":
        log.commit(log.data("file", {"p": value}, id=[1]))
    assert Bucket(serve({"t": log})).rows(version=2) == [{"id": 1, "p": "y"}]
