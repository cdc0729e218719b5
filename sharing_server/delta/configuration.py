"""A table's protocol and metadata at one version."""

import json
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from sharing_server.delta.schema.columns import Column, Schema
from sharing_server.delta.schema.field_edits import with_names
from sharing_server.errors import DamagedLog, UnsupportedTable
from sharing_server.memos import HasMemos

Action = Mapping[str, Any]

DELETION_VECTORS = "deletionVectors"
COLUMN_MAPPING = "columnMapping"
TIMESTAMP_NTZ = "timestampNtz"
TYPE_WIDENING = "typeWidening"
VARIANT = "variantType"
VARIANT_SHREDDING = "variantShredding"
FEATURE_OF_OPAQUE_TYPE = {
    **dict.fromkeys(("geometry", "geography"), "geospatial"),
    **dict.fromkeys(("timestamp_nanos", "timestamp_nanos_ntz"), "timestampNanos"),
}
"""The types whose values this server never reads, each with the feature that announces it."""

_READER_FEATURES = {
    DELETION_VECTORS,
    COLUMN_MAPPING,
    TIMESTAMP_NTZ,
    "v2Checkpoint",
    "vacuumProtocolCheck",
    TYPE_WIDENING,
    VARIANT,
    VARIANT_SHREDDING,
    *FEATURE_OF_OPAQUE_TYPE.values(),
    *(f"{name}-preview" for name in (TYPE_WIDENING, VARIANT, VARIANT_SHREDDING, "geospatial")),
}
_CATALOG_FEATURES = {"catalogManaged", "catalogOwned-preview", "coordinatedCommits-preview"}

# The specification omits this name, but older writers used it and Delta's Rust kernel accepts it.
_FORMER_NAMES = {"timestampWithoutTimezone": TIMESTAMP_NTZ}
# Parquet stores all three as INT32, so Spark merges schemas upwards among them with no feature.
_STORED_ALIKE = {("byte", "short"), ("byte", "integer"), ("short", "integer")}


def _features(names: Iterable[object] | None) -> frozenset[str]:
    listed = map(str, names or ())
    return frozenset(_FORMER_NAMES.get(name, name) for name in listed) - _CATALOG_FEATURES


@dataclass(frozen=True)
class Protocol:
    """The `protocol` action: what a reader and a writer must support."""

    reader_version: int
    writer_version: int
    reader_features: frozenset[str]
    writer_features: frozenset[str]

    @classmethod
    def parse(cls, action: Action) -> Self:
        """Reads the action without catalog features, as clients that see them demand a catalog."""
        return cls(
            int(action["minReaderVersion"]),
            int(action["minWriterVersion"]),
            _features(action.get("readerFeatures")),
            _features(action.get("writerFeatures")),
        )

    @classmethod
    def covering(cls, protocols: Iterable["Protocol"]) -> Self:
        """Gives a protocol under which files written under any of these can be read."""
        protocols = set(protocols)
        implied = {COLUMN_MAPPING for protocol in protocols if protocol.reader_version == 2}
        return cls(
            max(protocol.reader_version for protocol in protocols),
            max(protocol.writer_version for protocol in protocols),
            frozenset(implied.union(*(protocol.reader_features for protocol in protocols))),
            frozenset(implied.union(*(protocol.writer_features for protocol in protocols))),
        )

    def require_readable(self) -> None:
        """Refuses a reader version or feature that this server does not know."""
        unknown = [f"feature {name}" for name in sorted(self.reader_features - _READER_FEATURES)]
        if self.reader_version > 3:
            unknown.insert(0, f"version {self.reader_version}")
        if unknown:
            raise UnsupportedTable(
                f"This table needs reader {' and '.join(unknown)}, which this server does not "
                "know. The provider must upgrade the server or drop the feature from the table."
            )


class FormerNames(NamedTuple):
    """The dotted names, in lower case, that columns bore and no longer do, by physical path."""

    ever: Mapping[tuple[str, ...], frozenset[str]]
    under_a_policy: Mapping[tuple[str, ...], frozenset[str]]
    """The names borne since a server first saw the table under a policy on columns."""


class TableConfiguration(HasMemos):
    """A version's protocol, schema, partition columns and properties.

    It cannot be built for a table that this server cannot read.
    """

    former_names: FormerNames = FormerNames({}, {})

    def __init__(self, protocol: Action | None, metadata: Action | None, version: int) -> None:
        if protocol is None or metadata is None:
            raise DamagedLog(
                f"The table's log has no {'protocol' if protocol is None else 'metadata'} action "
                f"at version {version}. The provider must restore the log."
            )
        self.protocol_action = protocol
        self.metadata = metadata
        try:
            self.protocol = Protocol.parse(protocol)
            self.protocol.require_readable()
            self.id = str(metadata["id"])
            self.properties: dict[str, str] = dict(metadata.get("configuration") or {})
            self.mapped = self._setting("delta.columnMapping.mode") in ("name", "id") and (
                self.protocol.reader_version == 2 or COLUMN_MAPPING in self.protocol.reader_features
            )
            self.schema = Schema(metadata["schemaString"], self.mapped)
            self.partition_columns = tuple(
                map(self._partition_column, metadata.get("partitionColumns") or ())
            )
        except (KeyError, ValueError, TypeError, AttributeError, RecursionError) as error:
            fault = f"lacks {error}" if isinstance(error, KeyError) else f"is invalid ({error})"
            raise DamagedLog(
                f"The table's protocol or metadata at version {version} {fault}. "
                "The provider must restore the log."
            ) from None

    def updated(
        self, protocol: Action | None, metadata: Action | None, version: int
    ) -> "TableConfiguration":
        """Gives the configuration after a commit with these actions. Either may be None."""
        if protocol is None and metadata is None:
            return self
        return TableConfiguration(
            protocol or self.protocol_action, metadata or self.metadata, version
        )

    def with_column_names(self, names: Mapping[tuple[str, ...], str]) -> "TableConfiguration":
        """Gives a configuration with column mapping, after renaming the columns at some paths."""
        assert self.mapped
        struct = with_names(json.loads(self.schema.text), self.schema, names)
        partitions = [names.get(c.physical_path, c.name) for c in self.partition_columns]
        metadata = {
            **self.metadata,
            "schemaString": json.dumps(struct, separators=(",", ":")),
            "partitionColumns": partitions,
        }
        return TableConfiguration(self.protocol_action, metadata, version=0)

    def with_former_names(self, names: FormerNames) -> Self:
        knowing = copy(self)
        knowing.former_names = names
        return knowing

    @property
    def is_catalog_managed(self) -> bool:
        lists = (self.protocol_action.get(f"{side}Features") for side in ("reader", "writer"))
        return any(_CATALOG_FEATURES.intersection(map(str, names or ())) for names in lists)

    @property
    def maps_by_id(self) -> bool:
        return self.mapped and self._setting("delta.columnMapping.mode") == "id"

    @property
    def change_feed_enabled(self) -> bool:
        return self._setting("delta.enableChangeDataFeed") == "true"

    @property
    def may_have_deletion_vectors(self) -> bool:
        """Whether the protocol allows vectors. They outlive `delta.enableDeletionVectors`."""
        return DELETION_VECTORS in self.protocol.reader_features

    @cached_property
    def column_features(self) -> frozenset[str]:
        """The reader features that the columns really use; a protocol often lists more."""
        declared = {name.removesuffix("-preview") for name in self.protocol.reader_features}
        used = {
            COLUMN_MAPPING: self.mapped,
            TIMESTAMP_NTZ: "timestamp_ntz" in self.schema.types,
            TYPE_WIDENING: any(column.widened for column in self.schema.walk()),
            VARIANT: "variant" in self.schema.types,
            VARIANT_SHREDDING: "variant" in self.schema.types and VARIANT_SHREDDING in declared,
        }
        opaque = filter(None, map(FEATURE_OF_OPAQUE_TYPE.get, self.schema.types))
        return frozenset([*(feature for feature, is_used in used.items() if is_used), *opaque])

    def reads_files_of(self, older: "TableConfiguration", *, allow_drops: bool) -> bool:
        """Whether files written under an older configuration read correctly under this one."""
        if self.partition_keys != older.partition_keys:
            return False
        current = {column.physical_path: column for column in self.schema.walk()}
        widened = {path for path, column in current.items() if column.widened}
        names = {(path[:-1], column.name.lower()) for path, column in current.items()}
        kept = [old for old in older.schema.walk() if old.physical_path in current]
        dropped = [old for old in older.schema.walk() if old.physical_path not in current]
        # A column that has come back under its old name would pass for the old one, all null.
        is_back = any((old.physical_path[:-1], old.name.lower()) in names for old in dropped)
        if dropped and (is_back or not (allow_drops and self.mapped and kept)):
            return False
        for old in kept:
            path, new = old.physical_path, current[old.physical_path]
            # A void column holds only nulls, and may become anything (Delta protocol, "Void Type").
            if old.type == "void" or (old.type, new.type) in _STORED_ALIKE:
                continue
            if (new.type, new.parameters) != (old.type, old.parameters) and widened.isdisjoint(
                path[: depth + 1] for depth in range(len(path))
            ):
                return False
        return True

    @cached_property
    def needed_protocol(self) -> Protocol:
        """The protocol to tell clients: without the new features that no column uses.

        A client refuses a feature that it does not know by its name alone.
        """
        unused = set(FEATURE_OF_OPAQUE_TYPE.values()) - self.column_features
        unused |= {f"{name}-preview" for name in unused}
        if VARIANT not in self.column_features:
            unused.add(VARIANT_SHREDDING)
        return replace(
            self.protocol,
            reader_features=self.protocol.reader_features - unused,
            writer_features=self.protocol.writer_features - unused,
        )

    @property
    def partition_keys(self) -> tuple[str, ...]:
        """The keys of each file's partition values."""
        return tuple(column.physical_name for column in self.partition_columns)

    @property
    def nbytes(self) -> int:
        """A rough weight, for the cache."""
        return self.schema.nbytes

    def memory_parts(self) -> tuple[Self]:
        return (self,)

    def _setting(self, key: str) -> str:
        return str(self.properties.get(key)).lower()

    def _partition_column(self, name: str) -> Column:
        column = self.schema.find([name])
        if column is None or column.name != name:
            raise ValueError(f"partition column {name} is not in the schema")
        return column
