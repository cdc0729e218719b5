"""What a commit of a derived log holds, and its actions."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import orjson

from sharing_server.delta.actions.file_set import FileSet
from sharing_server.delta.configuration import (
    COLUMN_MAPPING,
    DELETION_VECTORS,
    FEATURE_OF_OPAQUE_TYPE,
    TIMESTAMP_NTZ,
    TYPE_WIDENING,
    VARIANT,
    Action,
    Protocol,
    TableConfiguration,
)
from sharing_server.delta.schema.columns import Schema
from sharing_server.text_columns import unescape_one
from sharing_server.writing import log
from sharing_server.writing.log import LogAction, LoggedFile

FORMAT_VERSION = 1
NOTE = "sharingServer"
"""The key of `commitInfo` that has the format's version, the table's id and the sources."""

_FEATURE_OF_TYPE = {"timestamp_ntz": TIMESTAMP_NTZ, "variant": VARIANT, **FEATURE_OF_OPAQUE_TYPE}
_VECTOR_COLUMNS = ("dv_id", "dv_offset", "dv_size", "dv_cardinality")


@dataclass(frozen=True)
class TableShape:
    """The columns, partitions and properties of a derived table. Its protocol follows from them."""

    schema: Mapping[str, Any]
    """A struct, in the JSON of Delta's `schemaString`."""
    partition_columns: Sequence[str] = ()
    properties: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, configuration: TableConfiguration) -> Self:
        metadata = configuration.metadata
        schema = orjson.loads(metadata["schemaString"])
        return cls(schema, metadata["partitionColumns"], metadata["configuration"])

    def metadata(self, table_id: str) -> Action:
        properties = {"delta.enableChangeDataFeed": "true", **self.properties}
        schema = orjson.dumps(self.schema).decode()
        return log.metadata(table_id, schema, properties, self.partition_columns)

    def protocol(self, earlier: Protocol | None) -> Action:
        """Gives the protocol that the shape needs, with every feature of the one before."""
        schema = Schema(orjson.dumps(self.schema).decode(), mapped=False)
        features = {_FEATURE_OF_TYPE[name] for name in schema.types if name in _FEATURE_OF_TYPE}
        features.update(earlier.reader_features if earlier else ())
        if any(column.widened for column in schema.walk()):
            features.add(TYPE_WIDENING)
        if "delta.columnMapping.mode" in self.properties:
            features.add(COLUMN_MAPPING)
        if "delta.enableDeletionVectors" in self.properties:
            features.add(DELETION_VECTORS)
        return log.protocol(features, has_change_feed=True)

    def is_that_of(self, configuration: TableConfiguration) -> bool:
        wanted = self.metadata(configuration.id)
        return all(configuration.metadata.get(key) == value for key, value in wanted.items())


@dataclass(frozen=True)
class NewVersion:
    """One commit that is yet to be made. Its files are gone through once, on a thread."""

    operation: str
    sources: Mapping[str, Any]
    """The versions of the sources that it reflects, in JSON's types."""
    shape: TableShape
    added: Iterable[LoggedFile] = ()
    removed: Iterable[LoggedFile] = ()
    change_files: Iterable[LoggedFile] = ()
    restated: Iterable[LoggedFile] = ()
    """Live files that are logged again with other partition values, which changes no row."""
    changes_rows: bool = True
    """False for a commit that only rearranges rows, which streams pass over."""


def commit_actions(
    new: NewVersion, earlier: TableConfiguration | None, table_id: str, attempt: str
) -> Iterator[LogAction]:
    """Yields a commit's actions. The first is its `commitInfo`, where `attempt` tells who won."""
    now = time.time_ns() // 1_000_000
    note = {"version": FORMAT_VERSION, "tableId": table_id, "sources": new.sources}
    yield {
        "commitInfo": {"timestamp": now, "operation": new.operation, "txnId": attempt, NOTE: note}
    }
    protocol = new.shape.protocol(earlier.protocol if earlier else None)
    if earlier is None or Protocol.parse(protocol) != earlier.protocol:
        yield {"protocol": protocol}
    if earlier is None or not new.shape.is_that_of(earlier):
        yield {"metaData": new.shape.metadata(table_id)}
    yield from (log.remove_action(file, now, new.changes_rows) for file in new.removed)
    yield from (log.add_action(file, new.changes_rows) for file in new.added)
    yield from (log.add_action(file, changes_rows=False) for file in new.restated)
    yield from map(log.cdc_action, new.change_files)


def checkpoint_actions(configuration: TableConfiguration, files: FileSet) -> Iterator[LogAction]:
    """Yields one version's protocol, metadata and live files. Blocks."""
    yield {"protocol": configuration.protocol_action}
    yield {"metaData": configuration.metadata}
    yield from (log.add_action(file, changes_rows=False) for file in logged_files(files))


def logged_files(files: FileSet) -> Iterator[LoggedFile]:
    """Yields a snapshot's files in the form in which a commit removes them. Blocks."""
    names = ["path", "size", "time", "partition", "stats", *_VECTOR_COLUMNS]
    for part in files:
        columns = (part.pick(part.batch[name]).to_pylist() for name in names)
        for path, size, modified, partition, stats, *vector in zip(*columns, strict=True):
            yield LoggedFile(
                path=path,
                size=size,
                modified_ms=modified,
                partition=orjson.loads(partition or "{}"),
                stats=unescape_one(stats) if stats else None,
                vector=_descriptor(*vector) if vector[0] else None,
            )


def _descriptor(identity: str, offset: int | None, size: int, cardinality: int) -> Action:
    return {
        "storageType": identity[0],
        "pathOrInlineDv": identity[1:].removesuffix(f"@{offset}"),
        **({} if offset is None else {"offset": offset}),
        "sizeInBytes": size,
        "cardinality": cardinality,
    }
