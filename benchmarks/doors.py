"""Iceberg manifests against PyIceberg's writer, and DuckDB through the gateway against MinIO."""

import json
import shutil
import time

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import write_deltalake
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import ManifestFile, read_manifest_list, write_manifest
from pyiceberg.table.metadata import TableMetadataUtil

from benchmarks.bench import sampled
from benchmarks.report import Figure, Ratio
from tests.support.engines import duck, give_keys
from tests.support.gateway import Bucket, loaded, records_in
from tests.support.logs import Log, add
from tests.support.minio import KEY, SECRET
from tests.support.servers import TOKEN, Caller

_MANIFESTS = "Iceberg manifests of 100,000 files"


def _caller(bench, server):
    return Caller(f"{server.origin}/delta-sharing", TOKEN, bench.folder)


def _written(caller, table):
    """Seconds to load a table and get its manifest list, for which all manifests are written."""
    bucket, started = Bucket(caller), time.perf_counter()
    metadata = loaded(caller, table)["metadata"]
    listed = bucket.get(metadata["snapshots"][-1]["manifest-list"])
    return time.perf_counter() - started, metadata, listed


def manifests(bench):
    def ours():
        shutil.rmtree(root := bench.folder / "manifests", ignore_errors=True)
        shutil.copytree(bench.local("hundred_k"), root)
        with bench.ours(local={"t": root}, rewriteLocation="copies") as server:
            server.query("t")
            first, metadata, listed = _written(caller := _caller(bench, server), "t")
            contents = [Bucket(caller).get(each["manifest_path"]) for each in records_in(listed)]
            version = metadata["last-sequence-number"]
            action = add("one-more", {"numRecords": 1})
            (root / f"_delta_log/{version:020}.json").write_text(json.dumps(action))
            return first, _written(caller, "t")[0], (metadata, listed, contents)

    firsts, seconds, outputs = zip(*sampled(ours, 3), strict=True)
    theirs = _by_pyiceberg(bench.folder, *outputs[0])
    yield Ratio(_MANIFESTS, firsts, "PyIceberg's writer", theirs, at_most=0.1)
    yield Ratio("The same after a one-file commit", seconds, "the first time", firsts, at_most=0.1)

    with bench.ours(local={"t": bench.local("million")}, rewriteLocation="copies") as server:
        peak = server.peak_during(lambda: _read_everything(_caller(bench, server), 1_000_000))
        work = "Peak memory for the manifests and the gateway's checkpoint of a million files"
        yield Figure(work, [peak / 2**30], "GiB", at_most=1)


def _read_everything(caller, files):
    bucket, listed = Bucket(caller), records_in(_written(caller, "t")[2])
    assert sum(each["added_files_count"] for each in listed) == files
    for each in listed:
        bucket.get(each["manifest_path"])
    bucket.get("_delta_log/_last_checkpoint")


def _by_pyiceberg(folder, metadata, listed, contents):
    """Writes the very entries that it reads from our manifests."""
    io, table, entries = PyArrowFileIO(), TableMetadataUtil.parse_obj(metadata), []
    (path := folder / "list.avro").write_bytes(listed)
    for manifest, content in zip(
        read_manifest_list(io.new_input(str(path))), contents, strict=True
    ):
        (own := folder / "ours.avro").write_bytes(content)
        manifest[0] = str(own)
        entries += ManifestFile.fetch_manifest_entry(manifest, io)
    assert len(entries) >= 100_000

    def write():
        started, output = time.perf_counter(), io.new_output(str(folder / "theirs.avro"))
        with write_manifest(2, table.spec(), table.schema(), output, 1, "null") as writer:
            for entry in entries:
                writer.add(entry)
        return time.perf_counter() - started

    return sampled(write, 3)


def gateway_scan(bench):
    for _ in range(8):
        numbers = {f"x{n}": pc.random(2_000_000) for n in range(8)}
        write_deltalake(root := bench.folder / "gigabyte", pa.table(numbers), mode="append")
    size = sum(path.stat().st_size for path in root.glob("*.parquet")) / 1e9
    location = bench.minio.upload(root, "gigabyte")

    def scan(path, *keys):
        with duck() as connection:
            give_keys(connection, *keys)
            started = time.perf_counter()
            connection.sql(f"SELECT sum(COLUMNS(*)) FROM delta_scan('{path}')").fetchall()
            return time.perf_counter() - started

    with bench.ours(local={"t": location}) as server:
        bucket = Bucket(_caller(bench, server))
        keys = [bucket.access[name] for name in ("endpoint", "accessKeyId", "secretAccessKey")]
        direct = (location, bench.minio.endpoint, KEY, SECRET)
        ours, theirs = zip(
            *sampled(lambda: (scan(bucket.path(), *keys), scan(*direct))), strict=True
        )
    work = f"DuckDB scanning {size:.1f} GB through the gateway"
    yield Ratio(work, ours, "from MinIO directly", theirs, at_most=1.5)


def first_loads(bench):
    log = Log(bench.folder / "unbroken")
    for n in range(10_000):
        log.commit(log.data(f"f{n}", id=[n]))

    def first(ask):
        with bench.ours(local={"t": log}) as server:
            caller = _caller(bench, server)
            started = time.perf_counter()
            ask(caller)
            return time.perf_counter() - started

    sharing, iceberg = (sampled(lambda ask=ask: first(ask), 3) for ask in (Caller.query, loaded))
    work = "Iceberg's first load of 10,000 commits without a checkpoint"
    yield Ratio(work, iceberg, "Delta Sharing's", sharing, at_most=1.2)

    log = Log(bench.folder / "listed")
    for n in range(500):
        log.commit(log.data(f"f{n}", id=[n]))

    def listing(bucket):
        started = time.perf_counter()
        assert len(bucket.listed("s/d/t/_delta_log/")) > 500
        return time.perf_counter() - started

    with bench.ours(local={"t": log}) as server:
        bucket = Bucket(_caller(bench, server))
        ours = sampled(lambda: listing(bucket), 7)
    stored = bench.minio.upload(log.root, "listed").removeprefix("s3://lake/")

    def in_minio():
        started = time.perf_counter()
        bench.minio.client.list_objects_v2(Bucket="lake", Prefix=f"{stored}/_delta_log/")
        return time.perf_counter() - started

    yield Ratio("The gateway lists 500 commits", ours, "MinIO", sampled(in_minio, 7))
