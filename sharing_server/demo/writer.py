"""Writes just enough Delta for the sample tables.

`deltalake` would be a large download for the first run, and cannot write deletion vectors.
"""

import json
import struct
import time
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap64

from sharing_server.atomic_files import write_atomically
from sharing_server.delta.actions import z85
from sharing_server.delta.log.listing import commit_name

DemoAction = dict[str, Any]

_DELTA_TYPES = {"int64": "long", "double": "double", "string": "string", "date32[day]": "date"}
_VECTOR_MAGIC = 1681511377


class TableWriter:
    """A writer of one table, whose methods write data files and give the actions to commit."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.next_version = 0
        self.files: dict[str, DemoAction] = {}
        """The add action of each live file, oldest first."""
        while (commit := root / commit_name(self.next_version)).exists():
            self._apply(map(json.loads, commit.read_bytes().splitlines()))

    def commit(self, operation: str, *actions: DemoAction) -> None:
        info = {"commitInfo": {"timestamp": _now(), "operation": operation}}
        text = "".join(json.dumps(action) + "\n" for action in (info, *actions))
        path = self.root / commit_name(self.next_version)
        write_atomically(path, text, replace=False, mode=0o644)
        self._apply(actions)

    def define(
        self, schema: pa.Schema, partition_by: Sequence[str] = (), *, tracks_changes: bool = False
    ) -> list[DemoAction]:
        """Gives the protocol and metadata actions of a new table."""
        protocol: DemoAction = {"minReaderVersion": 1, "minWriterVersion": 2}
        configuration = {}
        if tracks_changes:
            protocol = {
                "minReaderVersion": 3,
                "minWriterVersion": 7,
                "readerFeatures": ["deletionVectors"],
                "writerFeatures": ["deletionVectors", "changeDataFeed"],
            }
            configuration = {
                "delta.enableDeletionVectors": "true",
                "delta.enableChangeDataFeed": "true",
            }
        fields = [
            {"name": f.name, "type": _DELTA_TYPES[str(f.type)], "nullable": True, "metadata": {}}
            for f in schema
        ]
        metadata = {
            "id": str(uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": list(partition_by),
            "configuration": configuration,
            "createdTime": _now(),
        }
        return [{"protocol": protocol}, {"metaData": metadata}]

    def add(self, rows: pa.Table, **partition: str) -> DemoAction:
        path = "".join(f"{key}={value}/" for key, value in partition.items()) + f"{uuid4()}.parquet"
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(rows, file)
        stats = {
            "numRecords": len(rows),
            "minValues": {name: pc.min(rows[name]).as_py() for name in rows.schema.names},
            "maxValues": {name: pc.max(rows[name]).as_py() for name in rows.schema.names},
            "nullCount": {name: rows[name].null_count for name in rows.schema.names},
        }
        return {
            "add": {
                "path": path,
                "partitionValues": partition,
                "size": file.stat().st_size,
                "modificationTime": _now(),
                "dataChange": True,
                "stats": json.dumps(stats, default=str),
            }
        }

    def remove(self, path: str) -> DemoAction:
        kept = ("path", "partitionValues", "size", "dataChange", "deletionVector")
        remove = {key: value for key, value in self.files[path].items() if key in kept}
        return {"remove": {**remove, "deletionTimestamp": _now(), "extendedFileMetadata": True}}

    def mask(self, path: str, positions: Sequence[int]) -> list[DemoAction]:
        """Gives a file a deletion vector (Delta protocol, "Deletion Vector Format")."""
        name = uuid4()
        bitmap = struct.pack("<I", _VECTOR_MAGIC) + BitMap64(positions).serialize()
        framed = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
        (self.root / f"deletion_vector_{name}.bin").write_bytes(framed)
        vector = {
            "storageType": "u",
            "pathOrInlineDv": z85.encode(name.bytes),
            "offset": 1,
            "sizeInBytes": len(bitmap),
            "cardinality": len(positions),
        }
        stats = json.dumps(json.loads(self.files[path]["stats"]) | {"tightBounds": False})
        add = self.files[path] | {"deletionVector": vector, "stats": stats}
        return [self.remove(path), {"add": add}]

    def _apply(self, actions: Iterable[DemoAction]) -> None:
        for action in actions:
            if "remove" in action:
                del self.files[action["remove"]["path"]]
            elif "add" in action:
                self.files[action["add"]["path"]] = action["add"]
        self.next_version += 1


def _now() -> int:
    return int(time.time() * 1000)
