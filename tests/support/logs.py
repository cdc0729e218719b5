"""Writes Delta logs by hand, for the states that no writer at hand will produce."""

import json
import os
import struct
import zlib
from pathlib import Path
from urllib.parse import quote
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from pyroaring import BitMap64

from sharing_server.delta.actions import z85

EPOCH_MS = 1_767_225_600_000
"""2026-01-01T00:00:00Z. Unless told otherwise, version n is committed n minutes later."""

CHANGE_FEED = {"delta.enableChangeDataFeed": "true"}
ODD_NAMES = ["a b", "100%", "%20", "x=1%3A2/c+d", "12:30", "naïve/日本語", "~?#&[]{}'"]


def minute(n, seconds=0):
    return f"2026-01-01T00:{n:02}:{seconds:02}Z"


def protocol(*features, writer=()):
    if not features and not writer:
        return {"protocol": {"minReaderVersion": 1, "minWriterVersion": 4}}
    action = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": list(features)}
    return {"protocol": action | {"writerFeatures": [*features, *writer, "changeDataFeed"]}}


def field(name, type, **metadata):
    return {"name": name, "type": type, "nullable": True, "metadata": metadata}


def mapped(name, type, id):
    mapping = {"delta.columnMapping.id": id, "delta.columnMapping.physicalName": f"col-{id}"}
    return field(name, type, **mapping)


def metadata(*fields, partition_by=(), configuration=CHANGE_FEED, id="table-id"):
    schema = {"type": "struct", "fields": list(fields or [field("id", "long")])}
    return {
        "metaData": {
            "id": id,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps(schema),
            "partitionColumns": list(partition_by),
            "configuration": configuration,
            "createdTime": EPOCH_MS,
        }
    }


def add(path, stats=None, partition=None, **more):
    action = {"path": path, "partitionValues": partition or {}, "size": 100, "dataChange": True}
    action["modificationTime"] = EPOCH_MS
    return {"add": action | ({"stats": json.dumps(stats)} if stats else {}) | more}


def remove(added, **more):
    kept = ("path", "partitionValues", "size", "dataChange", "deletionVector")
    action = {key: value for key, value in added["add"].items() if key in kept}
    return {"remove": action | {"deletionTimestamp": EPOCH_MS, "extendedFileMetadata": True} | more}


def cdc(added):
    kept = {key: added["add"][key] for key in ("path", "partitionValues", "size")}
    return {"cdc": kept | {"dataChange": False}}


def masked(added, vector):
    return {"add": added["add"] | {"deletionVector": vector}}


class Log:
    def __init__(self, root, *actions):
        """Commits version 0: the actions given, or a table of ids with a change feed."""
        self.root = Path(root)
        self.version = -1
        (self.root / "_delta_log").mkdir(parents=True)
        self.commit(*(actions or (protocol(), metadata())))

    def __str__(self):
        return str(self.root)

    def path(self, version, suffix="json"):
        return self.root / "_delta_log" / f"{version:020}.{suffix}"

    def commit(self, *actions, at_ms=None):
        self.version += 1
        draft = self.root / "draft"
        draft.write_text("".join(json.dumps(action) + "\n" for action in actions))
        nanoseconds = (at_ms or EPOCH_MS + 60_000 * self.version) * 1_000_000
        os.utime(draft, ns=(nanoseconds, nanoseconds))
        draft.rename(self.path(self.version))

    def data(self, name, partition=None, **columns):
        """Writes a data file, and gives its add action."""
        file, rows = self.root / name, pa.table(columns)
        file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(rows, file)
        stats = {"numRecords": len(rows)}
        return add(quote(name, safe="/="), stats, partition, size=file.stat().st_size)

    def append(self, *ids):
        added = self.data(f"{self.version + 1}.parquet", id=ids)
        self.commit(added)
        return added

    def vector(self, positions, storage="u", folder="", name=None):
        """Writes a deletion vector, and gives its descriptor."""
        bitmap = struct.pack("<I", 1681511377) + BitMap64(positions).serialize()
        descriptor = {"storageType": storage, "sizeInBytes": len(bitmap)}
        descriptor["cardinality"] = len(positions)
        if storage == "i":
            return descriptor | {"pathOrInlineDv": z85.encode(bitmap)}
        name = name or uuid4()
        file = self.root / folder / f"deletion_vector_{name}.bin"
        file.parent.mkdir(parents=True, exist_ok=True)
        checksum = struct.pack(">I", zlib.crc32(bitmap))
        file.write_bytes(struct.pack(">BI", 1, len(bitmap)) + bitmap + checksum)
        where = file.as_uri() if storage == "p" else folder + z85.encode(name.bytes)
        return descriptor | {"pathOrInlineDv": where, "offset": 1}

    def checkpoint(self):
        DeltaTable(self.root).create_checkpoint()

    def clean_up(self, before):
        for version in range(before):
            self.path(version).unlink(missing_ok=True)
