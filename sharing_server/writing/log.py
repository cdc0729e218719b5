"""Encodes the actions, commits and checkpoints of a Delta log. Everything here blocks."""

import io
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.delta.actions.deletion_vectors import DESCRIPTOR
from sharing_server.delta.configuration import Action
from sharing_server.turns import turn

LogAction = Mapping[str, Action]
"""One action, under its name."""

_ROWS_AT_ONCE = 8192
_TEXT, _LONG = pa.string(), pa.int64()
_TEXTS, _PAIRS = pa.list_(_TEXT), pa.map_(_TEXT, _TEXT)
_FILE = {"path": _TEXT, "partitionValues": _PAIRS, "size": _LONG, "dataChange": pa.bool_()}
_CHECKPOINT = {
    "txn": {"appId": _TEXT, "version": _LONG, "lastUpdated": _LONG},
    "add": _FILE | {"modificationTime": _LONG, "stats": _TEXT, "deletionVector": DESCRIPTOR},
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


class LoggedFile(NamedTuple):
    """A data file or a change file, as a log names it."""

    path: str
    """Its percent-encoded path from the table's folder, or its whole URL."""
    size: int
    modified_ms: int
    partition: Mapping[str, str | None] = {}
    stats: str | None = None
    vector: Action | None = None
    """The descriptor of its deletion vector."""


def protocol(reader_features: Collection[str], *, has_change_feed: bool = False) -> Action:
    """Gives the lowest protocol for a table that has, or has had, some features."""
    if not reader_features:
        return {"minReaderVersion": 1, "minWriterVersion": 4 if has_change_feed else 2}
    return {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": sorted(reader_features),
        "writerFeatures": sorted([*reader_features, *["changeDataFeed"] * has_change_feed]),
    }


def metadata(
    id: str, schema: str, properties: Mapping[str, str], partition_columns: Sequence[str] = ()
) -> Action:
    return {
        "id": id,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema,
        "partitionColumns": list(partition_columns),
        "configuration": dict(properties),
    }


def add_action(file: LoggedFile, changes_rows: bool = True) -> LogAction:
    stats = {"stats": file.stats} if file.stats else {}
    return {"add": _file(file, changes_rows) | {"modificationTime": file.modified_ms, **stats}}


def remove_action(file: LoggedFile, time_ms: int, changes_rows: bool = True) -> LogAction:
    fields = {"deletionTimestamp": time_ms, "extendedFileMetadata": True}
    return {"remove": _file(file, changes_rows) | fields}


def cdc_action(file: LoggedFile) -> LogAction:
    return {"cdc": _file(file, changes_rows=False)}


def encoded_line(action: LogAction) -> bytes:
    return orjson.dumps(action, option=orjson.OPT_APPEND_NEWLINE)


def encoded_commit(actions: Iterable[LogAction]) -> bytes:
    return b"".join(map(encoded_line, actions))


def write_checkpoint(target: BinaryIO, actions: Iterable[LogAction]) -> None:
    """Writes any number of actions, a batch at a time (Delta protocol, "Checkpoint Schema")."""
    schema = pa.schema({name: pa.struct(fields) for name, fields in _CHECKPOINT.items()})
    rest = iter(actions)
    with pq.ParquetWriter(target, schema, store_schema=False) as writer:
        while True:
            with turn():
                if not (rows := list(islice(rest, _ROWS_AT_ONCE))):
                    return
                writer.write_batch(pa.RecordBatch.from_pylist(rows, schema))


def encoded_checkpoint(actions: Iterable[LogAction]) -> bytes:
    write_checkpoint(target := io.BytesIO(), actions)
    return target.getvalue()


def _file(file: LoggedFile, changes_rows: bool) -> dict[str, Any]:
    action = {
        "path": file.path,
        "partitionValues": file.partition,
        "size": file.size,
        "dataChange": changes_rows,
    }
    return action | {"deletionVector": file.vector} if file.vector else action
