"""Writes a derived log's checkpoints (Delta protocol, "Checkpoint Schema")."""

from itertools import islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from sharing_server.delta.actions.deletion_vectors import DESCRIPTOR
from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.configuration import Action, TableConfiguration
from sharing_server.derived.commits import add_action, logged_files
from sharing_server.turns import turn

_ROWS_AT_ONCE = 8192
_TEXT, _TEXTS, _MAP = pa.string(), pa.list_(pa.string()), pa.map_(pa.string(), pa.string())
_PROTOCOL = {
    "minReaderVersion": pa.int32(),
    "minWriterVersion": pa.int32(),
    "readerFeatures": _TEXTS,
    "writerFeatures": _TEXTS,
}
_METADATA = {
    "id": _TEXT,
    "format": pa.struct({"provider": _TEXT, "options": _MAP}),
    "schemaString": _TEXT,
    "partitionColumns": _TEXTS,
    "configuration": _MAP,
}
_ADD = {
    "path": _TEXT,
    "partitionValues": _MAP,
    "size": pa.int64(),
    "modificationTime": pa.int64(),
    "dataChange": pa.bool_(),
    "stats": _TEXT,
    "deletionVector": DESCRIPTOR,
}
_SCHEMA = pa.schema(
    {"protocol": pa.struct(_PROTOCOL), "metaData": pa.struct(_METADATA), "add": pa.struct(_ADD)}
)


def write_checkpoint(target: BinaryIO, configuration: TableConfiguration, files: FileSet) -> None:
    """Writes one version's protocol, metadata and live files. Blocks."""
    rows: list[Action] = [{"protocol": configuration.protocol_action}]
    rows.append({"metaData": configuration.metadata})
    adds = ({"add": add_action(file, changes_rows=False)} for file in logged_files(files))
    with pq.ParquetWriter(target, _SCHEMA, compression="zstd") as writer:
        while rows:
            with turn():
                writer.write_batch(pa.RecordBatch.from_pylist(rows, _SCHEMA))
                rows = list(islice(adds, _ROWS_AT_ONCE))
