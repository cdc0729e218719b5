"""Delta logs of any size. They name no data files that exist, and need none."""

import json
from hashlib import sha256

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.delta.actions import z85
from tests.support.logs import EPOCH_MS, field, metadata, protocol

ROWS_PER_FILE = 1000
LATER_COMMITS = 10

_TEXTS = pa.map_(pa.string(), pa.string())
_VECTOR = {
    "storageType": pa.string(),
    "pathOrInlineDv": pa.string(),
    "offset": pa.int32(),
    "sizeInBytes": pa.int32(),
    "cardinality": pa.int64(),
}
_FILE = {
    "path": pa.string(),
    "partitionValues": _TEXTS,
    "size": pa.int64(),
    "dataChange": pa.bool_(),
    "deletionVector": pa.struct(_VECTOR),
}
_NAMES = pa.list_(pa.string())
_CHECKPOINT = pa.schema(
    {
        "txn": pa.struct({"appId": pa.string(), "version": pa.int64()}),
        "add": pa.struct(_FILE | {"modificationTime": pa.int64(), "stats": pa.string()}),
        "remove": pa.struct(_FILE | {"deletionTimestamp": pa.int64()}),
        "metaData": pa.struct(
            {
                "id": pa.string(),
                "format": pa.struct({"provider": pa.string(), "options": _TEXTS}),
                "schemaString": pa.string(),
                "partitionColumns": _NAMES,
                "configuration": _TEXTS,
                "createdTime": pa.int64(),
            }
        ),
        "protocol": pa.struct(
            {
                "minReaderVersion": pa.int32(),
                "minWriterVersion": pa.int32(),
                "readerFeatures": _NAMES,
                "writerFeatures": _NAMES,
            }
        ),
    }
)


def added(number, with_vectors=False):
    """File n holds the ids from 1000n on. A tenth of the files may have a deletion vector."""
    noise, day = sha256(b"%d" % number).digest(), f"2026-{number % 12 + 1:02}-{number % 28 + 1:02}"
    name, first = noise[:16].hex("-", 4), number * ROWS_PER_FILE
    low = {"id": first, "amount": noise[16] % 100 / 100, "name": f"a{number}"}
    high = {"id": first + ROWS_PER_FILE - 1, "amount": 999.5, "name": f"z{number}"}
    low["at"], high["at"] = f"{day}T00:00:00.000Z", f"{day}T23:59:59.000Z"
    stats = {
        "numRecords": ROWS_PER_FILE,
        "minValues": low,
        "maxValues": high,
        "nullCount": dict.fromkeys(low, 0),
    }
    action = {
        "path": f"day={day}/part-00000-{name}.c000.snappy.parquet",
        "partitionValues": {"day": day},
        "size": 10**6 + int.from_bytes(noise[-4:]) % 10**8,
        "modificationTime": EPOCH_MS,
        "dataChange": True,
        "stats": orjson.dumps(stats).decode(),
    }
    if with_vectors and number % 10 == 0:
        place = {"storageType": "u", "pathOrInlineDv": z85.encode(noise[:16]), "offset": 1}
        action["deletionVector"] = place | {"sizeInBytes": 40, "cardinality": 4}
    return {"add": action}


def commit_text(*actions):
    info = {"commitInfo": {"timestamp": EPOCH_MS, "operation": "WRITE"}}
    return "".join(json.dumps(action) + "\n" for action in (info, *actions))


def write_wide_log(root, files, columns):
    """A checkpoint whose files have statistics on every column."""
    names = [f"column_{n}" for n in range(columns)]
    head = [protocol(), metadata(field("id", "long"), *(field(name, "long") for name in names))]
    others = {name: 1_000_000 + number for number, name in enumerate(names)}
    low, nulls = json.dumps(others)[1:], json.dumps(dict.fromkeys(names, 0))[1:]

    def wide(n):
        bounds = f'"minValues":{{"id":{n},{low},"maxValues":{{"id":{n},{low}'
        stats = f'{{"numRecords":1,{bounds},"nullCount":{{"id":0,{nulls}}}'
        return {"add": added(n)["add"] | {"partitionValues": {}, "stats": stats}}

    (log := root / "_delta_log").mkdir(parents=True)
    (log / f"{0:020}.json").write_text(commit_text(*head))
    rows = [pa.Table.from_pylist(head, _CHECKPOINT)]
    for start in range(0, files, 1000):
        rows.append(pa.Table.from_pylist([*map(wide, range(start, start + 1000))], _CHECKPOINT))
    pq.write_table(pa.concat_tables(rows), log / f"{0:020}.checkpoint.parquet")  # One row group.


def write_log(root, files, commits=LATER_COMMITS, with_vectors=False, interval=None):
    """A checkpoint at version 10, and then commits of one file each, up to so many files."""
    log = root / "_delta_log"
    log.mkdir(parents=True)
    types = {"id": "long", "amount": "double", "name": "string", "at": "timestamp", "day": "date"}
    head = [
        protocol("deletionVectors")
        if with_vectors
        else {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}},
        metadata(
            *(field(*column) for column in types.items()), partition_by=["day"], configuration={}
        ),
    ]
    for later in range(commits + 1):
        version, count = 10 + later, files - commits + later
        (log / f"{version:020}.json").write_text(commit_text(added(count - 1, with_vectors)))
        if later == 0 or (interval and later % interval == 0 and later < commits):
            with pq.ParquetWriter(log / f"{version:020}.checkpoint.parquet", _CHECKPOINT) as out:
                for start in range(0, count, 100_000):
                    adds = [
                        added(n, with_vectors) for n in range(start, min(count, start + 100_000))
                    ]
                    out.write(pa.Table.from_pylist(adds if start else head + adds, _CHECKPOINT))
            (log / "_last_checkpoint").write_text(
                json.dumps({"version": version, "size": count + 2})
            )
