"""A shared table's protocol and metadata, and the columns of the rows that `follow` gives."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.schema.arrow_types import arrow_schema
from sharing_server.delta.schema.columns import MASK_ID
from sharing_server.errors import DamagedLog, FollowError, UnsupportedTable

JsonObject = dict[str, Any]

CHANGE_TYPE, VERSION, TIMESTAMP = "_change_type", "_commit_version", "_commit_timestamp"
CHANGE_COLUMNS = {
    CHANGE_TYPE: pa.string(),
    VERSION: pa.int64(),
    TIMESTAMP: pa.timestamp("ms", "UTC"),
}

_PHYSICAL_NAME = "delta.columnMapping.physicalName"
# The parquet response format has the name without a prefix.
_CHANGE_FEED_KEYS = ("delta.enableChangeDataFeed", "enableChangeDataFeed")


@dataclass(frozen=True, eq=False)
class Definition:
    """A protocol and a metadata action, as a server sent them."""

    protocol: JsonObject
    metadata: JsonObject

    @property
    def id(self) -> str:
        return str(self.metadata["id"])

    @cached_property
    def configuration(self) -> TableConfiguration:
        try:
            return TableConfiguration(self.protocol, self.metadata, version=0)
        except UnsupportedTable:
            raise FollowError(f"Upgrade to read this table. It needs {self.protocol}.") from None
        except DamagedLog:
            raise FollowError("The server sent a protocol or metadata that is not valid.") from None

    @property
    def has_change_feed(self) -> bool:
        properties = self.configuration.properties
        return any(str(properties.get(key)).lower() == "true" for key in _CHANGE_FEED_KEYS)

    @property
    def asks_for_mapping(self) -> bool:
        """Whether the metadata asks for column mapping, which the protocol must also allow."""
        mode = self.configuration.properties.get("delta.columnMapping.mode")
        return str(mode).lower() in ("name", "id")

    @cached_property
    def row_schema(self) -> pa.Schema:
        """The table's columns, then the change's. A name that both have goes to the change."""
        own = arrow_schema(self.configuration.schema.columns)
        taken, fields = {name.lower() for name in (*own.names, *CHANGE_COLUMNS)}, []
        for field in own:
            name = field.name
            while field.name.lower() in CHANGE_COLUMNS and name.lower() in taken:
                name += "_"
            fields.append(field.with_name(name))
        return pa.schema([*fields, *CHANGE_COLUMNS.items()])

    @cached_property
    def plain_schema(self) -> str:
        """The schema as JSON, with names and types alone."""
        return self._schema(keep=())

    @cached_property
    def layout(self) -> str:
        """The schema as JSON, with physical names and the ids of masks.

        Those tell a column from one that was dropped and added again, or is masked in another way.
        """
        return self._schema(keep=(_PHYSICAL_NAME, MASK_ID))

    def _schema(self, keep: tuple[str, ...]) -> str:
        def stripped(node: JsonObject) -> JsonObject:
            if "name" not in node or not isinstance(metadata := node.get("metadata"), dict):
                return node
            kept = {key: metadata[key] for key in keep if key in metadata}
            return node | {"metadata": kept, "nullable": True}

        schema = json.loads(self.metadata["schemaString"], object_hook=stripped)
        return json.dumps(schema, sort_keys=True)
