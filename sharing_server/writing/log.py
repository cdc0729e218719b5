"""Encodes the commits and checkpoints of a table without partitions. Everything here blocks."""

from collections.abc import Iterable, Sequence
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.delta.configuration import TIMESTAMP_NTZ
from sharing_server.writing.schema import PortableSchema
from sharing_server.writing.statistics import statistics_properties

LogAction = dict[str, dict[str, Any]]
"""One action, under its name."""

_TEXT, _LONG = pa.string(), pa.int64()
_TEXTS, _PAIRS = pa.list_(_TEXT), pa.map_(_TEXT, _TEXT)
_FILE = {"path": _TEXT, "partitionValues": _PAIRS, "size": _LONG, "dataChange": pa.bool_()}
_CHECKPOINT = {
    "txn": {"appId": _TEXT, "version": _LONG, "lastUpdated": _LONG},
    "add": _FILE | {"modificationTime": _LONG, "stats": _TEXT},
    "remove": _FILE | {"deletionTimestamp": _LONG, "extendedFileMetadata": pa.bool_()},
    "metaData": {
        "id": _TEXT,
        "name": _TEXT,
        "description": _TEXT,
        "format": pa.struct({"provider": _TEXT, "options": _PAIRS}),
        "schemaString": _TEXT,
        "partitionColumns": _TEXTS,
        "createdTime": _LONG,
        "configuration": _PAIRS,
    },
    "protocol": {
        "minReaderVersion": pa.int32(),
        "minWriterVersion": pa.int32(),
        "readerFeatures": _TEXTS,
        "writerFeatures": _TEXTS,
    },
}


def protocol_action(*, has_ntz: bool) -> LogAction:
    """Gives the lowest protocol for a table that has, or has had, a `timestamp_ntz` or none."""
    if not has_ntz:
        return {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}
    features = {"readerFeatures": [TIMESTAMP_NTZ], "writerFeatures": [TIMESTAMP_NTZ]}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}


def metadata_action(id: str, schema: PortableSchema) -> LogAction:
    return {
        "metaData": {
            "id": id,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": schema.text,
            "partitionColumns": [],
            "configuration": statistics_properties(schema),
        }
    }


def add_action(path: str, size: int, stats: str, time_ms: int) -> LogAction:
    return {"add": _file(path, size) | {"modificationTime": time_ms, "stats": stats}}


def remove_action(path: str, size: int, time_ms: int) -> LogAction:
    fields = {"deletionTimestamp": time_ms, "extendedFileMetadata": True}
    return {"remove": _file(path, size) | fields}


def encoded_commit(actions: Iterable[LogAction]) -> bytes:
    return b"".join(orjson.dumps(each, option=orjson.OPT_APPEND_NEWLINE) for each in actions)


def encoded_checkpoint(actions: Sequence[LogAction]) -> bytes:
    schema = pa.schema({name: pa.struct(fields) for name, fields in _CHECKPOINT.items()})
    target = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(actions, schema), target, store_schema=False)
    return bytes(target.getvalue())


def _file(path: str, size: int) -> dict[str, Any]:
    return {"path": path, "partitionValues": {}, "size": size, "dataChange": True}
